"""What the definition of an op says."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple, Protocol

from memorywall.workloads.operand import Operand

UNMEASURED = "unmeasured"
# The precisions in which ops other than the BLAS ones have records.
MEASURED_PRECISIONS = ("fp32", "bf16", "fp16")
LONGEST_MEASURED_SIDE = 2**16


@dataclass(frozen=True, match_args=False)  # so that the fields are read-only, as those of `Kernel` are
class Problem(Protocol):
    """An op's definition reads these fields of a `Kernel`, which documents and checks them."""

    op: str
    dtype: str
    m: int
    n: int
    k: int
    layout: str
    batch: int
    group: int
    window: int | None

    @property
    def is_causal(self) -> bool: ...

    @property
    def element_bytes(self) -> float: ...

    @property
    def operands(self) -> tuple[Operand, ...]: ...


def no_records(kernel: Problem) -> str:
    return UNMEASURED


def rowwise_records(kernel: Problem) -> str:
    covered = kernel.n >= 384 and max(kernel.m, kernel.n) <= LONGEST_MEASURED_SIDE
    return "rowwise" if covered and kernel.dtype in MEASURED_PRECISIONS else UNMEASURED


def measured_in_bf16(name: str, **sizes: tuple[int, int]) -> Callable[[Problem], str]:
    """Makes an `error_class` for records in bf16. `sizes` gives the range of each field that they cover."""

    def records(kernel: Problem) -> str:
        is_covered = all(least <= getattr(kernel, field) <= most for field, (least, most) in sizes.items())
        return name if is_covered and kernel.dtype == "bf16" else UNMEASURED

    return records


class RowSweep(NamedTuple):
    """A kernel of this family goes through rows of elements, and does `depth` units of work for each."""

    family: str
    rows: int
    columns: int
    depth: float = 1


class LibraryRoutine(NamedTuple):
    """A routine is a library call of serial `steps`, each of which the whole device shares.

    Beyond one pass over its operands, it reads its inputs `rereads` times more, and reads and writes its
    results `rewrites` times more.
    """

    family: str
    steps: float
    on_chip_bytes: float  # that pass through the SMs, outside any matmul
    flops: float = 0
    rereads: float = 0
    rewrites: float = 0


def swept_by(family: str) -> Callable[[Problem], RowSweep]:
    return lambda kernel: RowSweep(family, kernel.m, kernel.n, kernel.k)


@dataclass(frozen=True)
class Op(ABC):
    """An op defines the operands and the FLOPs of one kind of kernel.

    `error_class` names the held-out records that speak for a kernel: those within about twice its sizes.
    An op that runs `like` a measured one takes a calibrated card's factors for that one.
    """

    name: str
    _: KW_ONLY
    sizes: tuple[str, ...] = ("m", "n")
    options: tuple[str, ...] = ()  # the further fields of `Kernel` that it reads
    layouts: tuple[str, ...] = ("NN",)
    error_class: Callable[[Problem], str] = no_records
    like: str = ""
    takes_narrow: bool = False  # whether it has fp8 and fp4
    sweep: Callable[[Problem], RowSweep] | None = None  # where it does not run as others of its kind do
    routine: Callable[[Problem], LibraryRoutine | None] = lambda _: None  # where it is several kernels
    precisions: tuple[str, ...] = ()  # if it has only some

    @abstractmethod
    def operands(self, kernel: Problem) -> tuple[Operand, ...]:
        """Returns the arrays that the call touches, with the result last."""

    @abstractmethod
    def flops(self, kernel: Problem) -> int: ...
