"""Ops that stream through m rows of n elements: element-wise ops, gathers and reductions."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from memorywall.workloads.operand import Layout, Operand, result
from memorywall.workloads.ops.op import UNMEASURED, Op, Problem, measured_in_bf16, rowwise_records, swept_by


class Argument(NamedTuple):
    """An argument has m rows of n elements, in the kernel's precision unless it has its own."""

    name: str
    read: bool = True
    written: bool = False
    precision: str | None = None
    layout: Layout = "plain"
    most_rows: float = math.inf  # a smaller operand is broadcast
    most_columns: float = math.inf

    def shape(self, kernel: Problem) -> tuple[int, int]:
        return int(min(kernel.m, self.most_rows)), int(min(kernel.n, self.most_columns))


_X, _Y, _RESULT = Argument("x"), Argument("y"), Argument("result", read=False, written=True)


@dataclass(frozen=True, kw_only=True)
class Elementwise(Op):
    """An element-wise op is any function of the elements at the same place in a few arrays."""

    arguments: tuple[Argument, ...] = (_X, _RESULT)
    flops_per_element: int
    instructions: int = 2  # roughly, for each element
    special_functions: bool = False  # whether it needs the SM's few units for exp and tanh

    def operands(self, kernel: Problem) -> tuple[Operand, ...]:
        return tuple(
            Operand(
                argument.name,
                argument.precision or kernel.dtype,
                argument.shape(kernel),
                argument.layout,
                argument.read,
                argument.written,
            )
            for argument in self.arguments
        )

    def flops(self, kernel: Problem) -> int:
        return self.flops_per_element * kernel.m * kernel.n


@dataclass(frozen=True)
class Gather(Op):
    """A gather looks up m rows of n elements. `x` is those rows, not the whole table."""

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


@dataclass(frozen=True, kw_only=True)
class Reduction(Op):
    """A reduction sums up each row, and may then rescale the row by what that gives."""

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


def _axpy_records(kernel: Problem) -> str:
    return "axpy" if kernel.n <= 2**30 else UNMEASURED


def _compiled(
    name: str, flops: int, arguments: tuple[Argument, ...], family: str = "compiled"
) -> Elementwise:
    return Elementwise(
        name,
        arguments=arguments,
        flops_per_element=flops,
        sweep=swept_by(family),
        error_class=measured_in_bf16("compiled", m=(1, 2**16), n=(384, 2**16 if name == "gate" else 2**14)),
        like="add",
    )


_STREAM = Argument("stream", written=True)
_ADAM_STATE = [Argument(name, written=True, precision="fp32") for name in ("weight", "mean", "variance")]
# The measured kernel is compiled for eight rows. Fewer are taken to run one that is compiled for them.
_EIGHT_ROWS = measured_in_bf16("compiled", m=(1, 2**16), n=(384, 2**14), k=(8, 8))

OPS = (
    # y += αx
    Elementwise(
        "axpy",
        sizes=("n",),
        arguments=(_X, Argument("y", written=True)),
        flops_per_element=2,
        error_class=_axpy_records,
    ),
    Elementwise("add", arguments=(_X, _Y, _RESULT), flops_per_element=1, error_class=rowwise_records),
    Elementwise("multiply", arguments=(_X, _Y, _RESULT), flops_per_element=1, like="add"),
    # Turns each pair of elements by an angle.
    _compiled("rotary", 3, (_X, Argument("angles", most_columns=128), _RESULT), "compiled_rotary"),
    Elementwise(
        "gelu", flops_per_element=9, instructions=20, special_functions=True, error_class=rowwise_records
    ),
    Elementwise("silu", flops_per_element=4, instructions=20, special_functions=True, like="gelu"),
    # Fused, as a compiler makes them. A row's norm comes from registers, so it costs no second pass.
    _compiled("add_norm", 5, (_X, _STREAM, Argument("scale", most_rows=1), _RESULT), "compiled_norm"),
    # silu(x) y
    _compiled("gate", 5, (_X, _Y, _RESULT)),
    # Updates a state with new inputs, and reads it.
    Elementwise(
        "recur",
        arguments=(_X, Argument("state", written=True), _RESULT),
        flops_per_element=7,
        instructions=8,
        like="add",
    ),
    Elementwise("cast", flops_per_element=1, like="add"),
    # Out of a wider array, as into a KV cache.
    Elementwise(
        "copy",
        arguments=(Argument("x", layout="strided"), _RESULT),
        flops_per_element=0,
        error_class=rowwise_records,
    ),
    # In mixed precision: the state is fp32, and the result is the weight in the kernel's precision.
    Elementwise(
        "adam", arguments=(Argument("gradient"), *_ADAM_STATE, _RESULT), flops_per_element=12, instructions=20
    ),
    Gather("embedding", error_class=rowwise_records),
    WeightedSum("weighted_sum", sweep=swept_by("weighted_sum"), error_class=_EIGHT_ROWS, like="add"),
    Reduction(
        "layer_norm", flops_per_element=8, instructions=25, weights_per_column=2, error_class=rowwise_records
    ),
    Reduction("rms_norm", flops_per_element=4, instructions=25, weights_per_column=1, like="layer_norm"),
    Reduction("softmax", flops_per_element=5, instructions=30, holds_row=True, error_class=rowwise_records),
    Reduction("sum", flops_per_element=1, instructions=2, rescales=False),
)

# Each of `gpus` GPUs has m rows of n elements, and ends with the sum of all, in their place.
ALL_REDUCE = Elementwise(
    "all_reduce", options=("gpus",), arguments=(Argument("x", written=True),), flops_per_element=1, like="add"
)
