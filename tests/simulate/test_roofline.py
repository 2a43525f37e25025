import numpy as np
import pytest

from memorywall._base.errors import InputError
from memorywall.hardware.catalogue import load_device
from memorywall.simulate.roofline import levels, roofline, square_flops_per_element

A100 = load_device("a100-sxm-40gb")


@pytest.mark.parametrize(
    ("level", "fp64", "tf32"),
    [
        ("L1", 8, 32),
        ("L2", 39, 156),
        ("DRAM", 100, 401),
        ("peer link", 520, 2_080),
        ("host link", 6_240, 24_960),
    ],
)
def test_jones_intensities(level, fp64, tf32):
    assert round(roofline(A100, "fp64", level).ridge_per_element) == fp64
    assert round(roofline(A100, "tf32", level).ridge_per_element) == tf32


@pytest.mark.parametrize(("level", "jones", "exact"), [("DRAM", 400, 402), ("L2", 150, 156), ("L1", 32, 33)])
def test_jones_matrix_sizes_are_rounded_down(level, jones, exact):
    line = roofline(A100, "tf32", level)
    assert line.smallest_compute_bound_square() == exact
    assert 0.96 < jones / exact < 1


@pytest.mark.parametrize("count_store", [False, True])
@pytest.mark.parametrize("dtype", ["fp64", "fp32", "bf16"])
def test_smallest_square_against_a_search(dtype, count_store):
    n = np.arange(1, 60_000, dtype=float)
    for level, place in levels(A100).items():
        moved = (3 if count_store else 2) * n**2 * {"fp64": 8, "fp32": 4, "bf16": 2}[dtype]
        compute_bound = 2 * n**3 / A100.peak_flops(dtype) >= moved / place.bandwidth * (1 - 1e-12)
        line = roofline(A100, dtype, level)
        assert line.smallest_compute_bound_square(count_store=count_store) == n[compute_bound][0]


def test_per_byte_and_per_element_differ_by_the_element():
    assert roofline(A100, "fp64").ridge_per_byte == pytest.approx(19_500 / 1_555)
    assert square_flops_per_element(600) == 600
    assert square_flops_per_element(600, count_store=True) == 400
    assert roofline(A100, "fp64").attainable_flops(flops_per_byte=[2, 100]) == pytest.approx(
        [3110e9, 19.5e12]
    )


def test_bad_input():
    with pytest.raises(InputError, match=r"no level 'host link'\. Choose from L1, L2, L3, DRAM"):
        roofline(load_device("xeon-8280"), "fp64", "host link")
    with pytest.raises(InputError, match="t4 has no tf32"):
        roofline(load_device("t4"), "tf32")
