"""The operands and checks of the `blas` suite, with PyTorch on the CPU standing in for the libraries."""

import pytest

torch = pytest.importorskip("torch")

from memorywall.measure.harness.libraries import defines_kernel  # noqa: E402
from memorywall.measure.suites.blas.routines import build_problem  # noqa: E402


def factor(a, pivots):
    for target, result in zip((a, pivots), torch.linalg.lu_factor(a), strict=True):
        target.copy_(result)


ROUTINES = {
    "gemm": lambda a, b, c: c.copy_(a @ b),
    "gemm_batched": lambda a, b, c: c.copy_(a @ b),
    "gemv": lambda a, x, y: y.copy_(a @ x),
    "gemv_t": lambda a, x, y: y.copy_(a.T @ x),
    "symv": lambda a, x, y: y.copy_((a.tril() + a.tril(-1).T) @ x),
    "trsm": lambda a, b: b.copy_(torch.linalg.solve_triangular(a, b, upper=False)),
    "axpy": lambda x, y: y.add_(x, alpha=0.5),
    "dot": lambda x, y, result: result.copy_(x @ y),
    "getrf": factor,
    "getrf_panel": factor,
}


@pytest.mark.parametrize("routine", ROUTINES)
def test_the_check_tells_a_right_result_from_a_wrong_one(routine):
    problem, twin = (build_problem(routine, "fp32", 100, 3, "cpu") for _ in range(2))
    assert all(map(torch.equal, problem.operands, twin.operands))
    assert all(operand.stride(-2) == 1 for operand in problem.operands if operand.dim() > 1)
    assert problem.error() > 0.1
    ROUTINES[routine](*problem.operands)
    assert problem.error() < 1e-5
    problem.operands[0 if routine.startswith("getrf") else -1].mul_(1.01)
    assert problem.error() > 5e-3


def test_solving_in_place_over_and_over_does_not_drift():
    a, b = build_problem("trsm", "fp32", 64, 1, "cpu").operands
    first = b.clone()
    for _ in range(2000):
        ROUTINES["trsm"](a, b)
    assert (b - first).norm() < 1e-2 * first.norm()
    assert a.count_nonzero() > 0.45 * a.numel()


def test_a_kernel_belongs_to_the_file_that_holds_its_name(tmp_path):
    (library := tmp_path / "libmagma.so").write_bytes(b"\0_Z14dsymv_kernel_LiPKd\0_Z9gemm_tileIdEvi\0plain\0")
    for kernel in ("dsymv_kernel_L(int, double const*)", "void gemm_tile<double>(int)", "plain"):
        assert defines_kernel(library, kernel)
    for kernel in ("void magma_sgemmEx_kernel<float>(int)", "symv_kernel_L(int)", "lain"):
        assert not defines_kernel(library, kernel)
