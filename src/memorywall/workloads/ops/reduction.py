"""Reductions: each of m rows of n elements is summed up, and perhaps rescaled by what that gives."""

from dataclasses import dataclass

from memorywall.workloads.operand import Operand, result
from memorywall.workloads.ops.op import Op, Problem, rowwise_records


@dataclass(frozen=True, kw_only=True)
class Reduction(Op):
    flops_per_element: int
    instructions: int  # roughly, for each element
    rescales: bool = True  # if not, the result is one value for each row
    holds_row: bool = False  # whether the row stays in registers. If not, rescaling reads it again.
    weights_per_column: int = 0

    def operands(self, kernel: Problem) -> tuple[Operand, ...]:
        m, n, dtype = kernel.m, kernel.n, kernel.dtype
        weights = [Operand("scale", dtype, (self.weights_per_column, n))] if self.weights_per_column else []
        return Operand("x", dtype, (m, n)), *weights, result(dtype, m, n if self.rescales else 1)

    def flops(self, kernel: Problem) -> int:
        return self.flops_per_element * kernel.m * kernel.n


OPS = (
    Reduction(
        "layer_norm", flops_per_element=8, instructions=25, weights_per_column=2, error_class=rowwise_records
    ),
    Reduction("rms_norm", flops_per_element=4, instructions=25, weights_per_column=1, like="layer_norm"),
    Reduction("softmax", flops_per_element=5, instructions=30, holds_row=True, error_class=rowwise_records),
    Reduction("sum", flops_per_element=1, instructions=2, rescales=False),
)
