"""Dense factorisations and triangular solves, as cuSOLVER and cuBLAS run them.

Each walks along the diagonal. A column waits for the one before it, a panel is updated element by element in
shared memory, and the rest of the matrix by matmuls. FLOPs are LAPACK's counts for real numbers.
"""

from collections.abc import Callable
from dataclasses import dataclass

from memorywall.workloads.operand import Operand
from memorywall.workloads.ops.op import UNMEASURED, LibraryRoutine, Op, Problem

# A panel's element passes through shared memory about this often, in bytes, whatever its precision.
PANEL_BYTES = 256
# The trailing matrix is read and written for each block of columns, and averages a third of the whole.
_COLUMNS_PER_PASS = 3 * 256
_MOST_LOOPED_SOLVES = 8


def blocked(family: str, batch: int, steps: int, elements: int, flops: float) -> LibraryRoutine:
    """Describes a blocked algorithm of `steps` columns, on matrices of `elements` elements each."""
    return LibraryRoutine(
        family, steps, batch * elements * PANEL_BYTES, batch * flops, rewrites=steps / _COLUMNS_PER_PASS
    )


def potrf(batch: int, n: int) -> LibraryRoutine:
    """Describes a Cholesky factorisation."""
    return blocked("potrf" if batch == 1 else "potrf_batched", batch, n, n * n + 128, n**3 / 3)


def getrf(batch: int, m: int, n: int) -> LibraryRoutine:
    """Describes LU with partial pivoting. PyTorch gives small batches to cuBLAS, and others to MAGMA."""
    short, long = sorted((m, n))
    if batch > 1 and 16 < n <= 32:  # a warp keeps such a matrix in registers
        return blocked("getrf_small", batch, short // 4, m * n // 2, long * short**2 - short**3 / 3)
    is_small = n <= 32 or (batch <= 16 and n <= 128)
    family = "getrf" if batch == 1 else "getrf_small" if is_small else "getrf_batched"
    return blocked(family, batch, short, m * n, long * short**2 - short**3 / 3)


def trsm(batch: int, n: int, nrhs: int) -> LibraryRoutine:
    """Describes a triangular solve for `nrhs` right-hand sides. A few large matrices are solved in turn."""
    if batch > _MOST_LOOPED_SOLVES or (batch > 1 and n < 64):
        return blocked("trsm_batched", batch, n, n * (nrhs + 16), n * n * nrhs)
    routine = blocked("trsm" if nrhs > 1 else "trsv", batch, n, n * nrhs, n * n * nrhs)
    return routine._replace(steps=batch * n)


def syrk(batch: int, n: int, k: int, is_double: bool) -> LibraryRoutine:
    """Describes a symmetric rank-k update of one triangle. In fp32, one block walks all of k per tile."""
    steps = k / 16 if is_double else k
    return LibraryRoutine(
        "syrk", steps, batch * n * k * PANEL_BYTES, batch * n * (n + 1) * k, rereads=n / 4096
    )


@dataclass(frozen=True, kw_only=True)
class Solver(Op):
    """A solver overwrites its last input with the result. `shapes` gives each input's rows and columns."""

    shapes: Callable[[Problem], dict[str, tuple[int, int]]]
    options: tuple[str, ...] = ("batch",)
    like: str = "gemm"

    def operands(self, kernel: Problem) -> tuple[Operand, ...]:
        shapes = self.shapes(kernel)
        return tuple(
            Operand(name, kernel.dtype, (kernel.batch * rows, columns), written=place == len(shapes))
            for place, (name, (rows, columns)) in enumerate(shapes.items(), 1)
        )

    def flops(self, kernel: Problem) -> int:
        routine = self.routine(kernel)
        return round(routine.flops) if routine else 0


def _records(kernel: Problem) -> str:
    is_covered = max(kernel.m, kernel.n, kernel.k) <= 2**16 and (kernel.batch == 1 or kernel.op != "syrk")
    return "expressions" if is_covered else UNMEASURED


_PRECISIONS = ("fp64", "fp32")
OPS = (
    Solver(
        "potrf",
        sizes=("n",),
        shapes=lambda kernel: {"A": (kernel.n, kernel.n)},
        routine=lambda kernel: potrf(kernel.batch, kernel.n),
        error_class=_records,
        precisions=_PRECISIONS,
    ),
    Solver(
        "trsm",
        shapes=lambda kernel: {"A": (kernel.m, kernel.m), "B": (kernel.m, kernel.n)},
        routine=lambda kernel: trsm(kernel.batch, kernel.m, kernel.n),
        error_class=_records,
        precisions=_PRECISIONS,
    ),
    Solver(
        "syrk",
        sizes=("n", "k"),
        shapes=lambda kernel: {"A": (kernel.n, kernel.k), "C": (kernel.n, kernel.n)},
        routine=lambda kernel: syrk(kernel.batch, kernel.n, kernel.k, kernel.dtype == "fp64"),
        error_class=_records,
        precisions=_PRECISIONS,
    ),
)
