"""Looking rows up in a table."""

from dataclasses import dataclass

from memorywall.workloads.operand import Operand, result
from memorywall.workloads.ops.op import Op, Problem, measured_in_bf16, rowwise_records, swept_by


@dataclass(frozen=True)
class Gather(Op):
    """m rows of n elements. `x` is the rows that are looked up, not the whole table."""

    def operands(self, kernel: Problem) -> tuple[Operand, ...]:
        return Operand("x", kernel.dtype, (kernel.m, kernel.n)), result(kernel.dtype, kernel.m, kernel.n)

    def flops(self, kernel: Problem) -> int:
        return 0


@dataclass(frozen=True, kw_only=True)
class WeightedSum(Op):
    """Each of m rows of n elements is a weighted sum of k rows that are looked up."""

    sizes: tuple[str, ...] = ("m", "n", "k")

    def operands(self, kernel: Problem) -> tuple[Operand, ...]:
        m, n, k, dtype = kernel.m, kernel.n, kernel.k, kernel.dtype
        return Operand("x", dtype, (m * k, n)), Operand("weights", dtype, (m, k)), result(dtype, m, n)

    def flops(self, kernel: Problem) -> int:
        return 2 * kernel.m * kernel.n * kernel.k


# The measured kernel is compiled for eight rows. Fewer are taken to run one that is compiled for them.
_EIGHT_ROWS = measured_in_bf16("compiled", m=(1, 2**16), n=(384, 2**14), k=(8, 8))

OPS = (
    Gather("embedding", error_class=rowwise_records),
    WeightedSum("weighted_sum", sweep=swept_by("weighted_sum"), error_class=_EIGHT_ROWS, like="add"),
)
