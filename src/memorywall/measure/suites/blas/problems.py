"""The operands of each BLAS routine, stored by columns, and a float64 check of its result."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from memorywall.measure.subjects.calls import TORCH_DTYPES, relative_error, sample_indices
from memorywall.workloads.blas import PANEL_COLUMNS

AXPY_ALPHA = 0.5


@dataclass(frozen=True)
class BlasProblem:
    """`error` judges the operands after one call. `restore` undoes a call that cannot simply be repeated."""

    operands: tuple[Tensor, ...]
    error: Callable[[], float]
    restore: Callable[[], object] = lambda: None


def build_problem(routine: str, precision: str, n: int, batch: int, device: str = "cuda") -> BlasProblem:
    """The same arguments give the same numbers, so every library gets the same operands.

    Outputs start as noise, not NaN: some of MAGMA's kernels multiply the old output by a beta of zero.
    """
    generator = torch.Generator(device).manual_seed(0)
    picked = sample_indices(n, device)

    def normal(*shape: int, dtype: torch.dtype = TORCH_DTYPES[precision]) -> Tensor:
        return torch.randn(shape, dtype=dtype, device=device, generator=generator)

    match routine:
        case "gemm":
            a, b, c = (normal(n, n).mT for _ in range(3))
            return BlasProblem(
                (a, b, c),
                lambda: relative_error(c[picked][:, picked], a[picked].double() @ b[:, picked].double()),
            )
        case "gemm_batched":
            a, b, c = (normal(batch, n, n).mT for _ in range(3))
            some = sample_indices(batch, device)
            return BlasProblem(
                (a, b, c), lambda: relative_error(c[some], a[some].double() @ b[some].double())
            )
        case "gemv" | "gemv_t" | "symv":
            a, x, y = normal(n, n).mT, normal(n), normal(n)
            rows = (a.mT if routine == "gemv_t" else a)[picked]
            if routine == "symv":  # only the lower triangle counts
                rows = torch.where(torch.arange(n, device=device) <= picked[:, None], rows, a.mT[picked])
            return BlasProblem((a, x, y), lambda: relative_error(y[picked], rows.double() @ x.double()))
        case "trsm":
            a = _own_inverse(normal(n, n, dtype=torch.float64)).to(TORCH_DTYPES[precision])
            b = normal(n, n).mT
            before = b[:, picked].double()
            return BlasProblem((a, b), lambda: relative_error(a.double() @ b[:, picked].double(), before))
        case "axpy":
            x, y = normal(n), normal(n)
            expected = y[picked].double() + AXPY_ALPHA * x[picked].double()
            return BlasProblem((x, y), lambda: relative_error(y[picked], expected))
        case "dot":
            x, y, result = normal(n), normal(n), normal(1)
            return BlasProblem((x, y, result), lambda: relative_error(result, (x.double() * y).sum()))
        case _:
            original = normal(PANEL_COLUMNS if routine == "getrf_panel" else n, n).mT
            a = original.clone()
            pivots = torch.zeros(a.shape[1], dtype=torch.int32, device=device)
            return BlasProblem((a, pivots), lambda: _lu_error(original, a, pivots), lambda: a.copy_(original))


def _own_inverse(noise: Tensor) -> Tensor:
    """A dense lower triangle L with L L = I, by columns. Solving in place any number of times stays finite.

    It is T D T⁻¹, for a well-conditioned triangle T and a diagonal D of alternating signs.
    """
    n = len(noise)
    basis = noise.tril_(-1).mul_(0.5 / n**0.5).fill_diagonal_(1)
    signs = 1 - 2 * (torch.arange(n, device=noise.device) % 2)
    return torch.linalg.solve_triangular(basis, basis * signs, upper=False, left=False).mT.contiguous().mT


def _lu_error(original: Tensor, factors: Tensor, pivots: Tensor) -> float:
    """Of L U against the permuted matrix, on a sample of rows and columns."""
    height, width = factors.shape
    order = list(range(height))
    for row, pivot in enumerate(pivots.tolist()):
        if not 1 <= pivot <= height:
            return float("inf")
        order[row], order[pivot - 1] = order[pivot - 1], order[row]
    device = str(factors.device)
    rows, columns = sample_indices(height, device), sample_indices(width, device)
    inner = torch.arange(width, device=device)
    lower = factors[rows].double() * (inner < rows[:, None]) + (inner == rows[:, None])
    upper = factors[:width, columns].double() * (inner[:, None] <= columns)
    permuted = original[torch.tensor(order, device=device)[rows]]
    return relative_error(lower @ upper, permuted[:, columns].double())
