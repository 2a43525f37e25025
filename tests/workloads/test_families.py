from collections import Counter

import pytest

from memorywall._base.units import ELEMENT_BYTES
from memorywall.workloads.shapes import BLAS_FAMILIES, TRANSFORMER_FAMILIES, random_kernels, square_sweep

each_set = pytest.mark.parametrize(
    "families", [BLAS_FAMILIES, TRANSFORMER_FAMILIES], ids=["blas", "transformer"]
)


@each_set
def test_a_seed_fixes_the_draw_and_a_larger_count_extends_it(families):
    drawn = random_kernels(families, 100, seed=3)
    assert random_kernels(families, 40, seed=3) == drawn[:40]
    assert len(set(drawn) & set(random_kernels(families, 100, seed=4))) < 10


@each_set
def test_kernels_are_distinct_fit_a_small_card_and_follow_the_weights(families):
    drawn = random_kernels(families, 1000, seed=0)
    assert len({kernel for _, kernel in drawn}) == 1000
    assert max(kernel.footprint_bytes for _, kernel in drawn) < 8e9
    counts = Counter(family for family, _ in drawn)
    assert counts == pytest.approx({name: 10 * weight for name, (weight, _) in families.items()}, abs=50)


def test_the_square_sweep_has_each_op_in_each_precision():
    kernels = [kernel for _, kernel in square_sweep()]
    expected = {(op, dtype) for op in ("gemm", "gemv", "axpy") for dtype in ELEMENT_BYTES}
    assert {(kernel.op, kernel.dtype) for kernel in kernels} == expected
    assert all(kernel.m == kernel.n == kernel.k for kernel in kernels if kernel.op == "gemm")
