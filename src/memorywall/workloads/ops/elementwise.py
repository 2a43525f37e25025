"""Element-wise ops: any function of the elements at the same place in a few arrays."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from memorywall.workloads.operand import Layout, Operand
from memorywall.workloads.ops.op import UNMEASURED, Op, Problem, measured_in_bf16, rowwise_records, swept_by


class Argument(NamedTuple):
    """An operand of m rows of n elements, in the kernel's precision unless it has its own."""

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
    arguments: tuple[Argument, ...] = (_X, _RESULT)
    flops_per_element: int
    instructions: int = 2  # roughly, for each element
    special_functions: bool = False  # whether it needs the SM's few units for exp and tanh

    def operands(self, kernel: Problem) -> tuple[Operand, ...]:
        return tuple(
            Operand(it.name, it.precision or kernel.dtype, it.shape(kernel), it.layout, it.read, it.written)
            for it in self.arguments
        )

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
)
