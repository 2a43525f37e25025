from dataclasses import replace

import numpy as np
import pytest

from memorywall.hardware.system import Cpu, link_named, load_system
from memorywall.records.offload_times import Route
from memorywall.simulate.offload.host import CpuBlas, Runtime
from memorywall.simulate.offload.model import Residuals, measured_model, model_of, swept_sizes
from memorywall.workloads.blas import BlasCall, shape_named

# Round numbers, for arithmetic by hand.
RUNTIME = Runtime(10.0, 8.0, 1.0, 2.0, 5.0, 100.0, 50.0, 25.0, 10.0, 900.0)
BLAS = CpuBlas(1.0, 10.0, 20.0, 50.0, 100.0, 4.0, 1000.0, 200.0, 40.0)
CPU = Cpu(cores=10, fp64=1e9, l2=1e3, l3=2e3, dram_bandwidth=1e6)


def test_a_column_major_product_counts_as_gpu_blob_does():
    gemm, gemv = BlasCall("gemm", "fp64", 2, 3, 5), BlasCall("gemv", "fp32", 2, 3, 0)
    assert (gemm.flops, gemm.operand_bytes) == (2 * 30 + 6, (80, 120, 48))
    assert (gemv.flops, gemv.operand_bytes) == (2 * 6 + 2, (24, 12, 8))
    assert (gemm.kernel.m, gemm.kernel.n, gemm.kernel.k, gemv.kernel.layout) == (3, 2, 5, "TN")


@pytest.mark.parametrize(
    ("route", "shared_dram", "fixed", "per_call"),
    [
        (Route("once"), False, 12 + 4 + 3 + 3 + 5, 20),
        (Route("always"), False, 0, 12 + 4 + 3 + 20 + 3 + 5),
        (Route("resident"), False, 12, 4 + 20 + 3 + 5),
        (Route("once", "pageable"), False, (12 + 20 + 10) + (4 + 4) + (3 + 2) + (3 + 4) + 5, 20),
        (Route("unified", "pageable"), False, 27, 20),
        (Route("unified"), True, 4 * 2 + 5, 20),
        (Route("once"), True, 27, 20),
    ],
)
def test_each_route_pays_for_its_own_copies(route, shared_dram, fixed, per_call):
    cost = RUNTIME.cost(route, np.array([20.0]), np.array([[1000.0, 200.0, 100.0]]), shared_dram)
    assert (cost.fixed[0], cost.per_call[0]) == pytest.approx((fixed, per_call))


def test_the_host_paces_short_kernels():
    calls = RUNTIME.call_seconds(np.array([3.0, 3.0, 30.0]), np.array([True, False, True]))
    assert calls.tolist() == [10, 8, 31]


def test_a_cpu_call_takes_one_core_or_all():
    seconds = BLAS.seconds(np.array([100.0, 1e4]), np.array([200.0, 1400.0]), np.array([4.0, 4.0]), CPU)
    assert seconds == pytest.approx([1 + 10 + 10, 1 + 400 / 40 + 50 + 100 * 2 + 1000 / 200])


def test_what_no_cache_holds_comes_from_dram():
    fast = replace(BLAS, l3_bandwidth=1e7)
    small, large = fast.seconds(np.zeros(2), np.array([3e3, 8e5 + 3e3]), np.ones(2), CPU)
    assert large - small == pytest.approx(1)


def test_every_core_of_another_cpu_reaches_the_share_of_one_measured_core():
    other = replace(BLAS, all_flops=30.0).scaled(CPU, CPU.model_copy(update={"cores": 40, "fp64": 8e9}))
    assert (other.core_flops, other.all_flops) == (2 * 10, 40 * 2 * 10)


def test_a_residual_reaches_its_neighbours_and_no_further():
    residuals = Residuals(np.array([[64, 64, 64, np.log(2)], [1024, 1024, 1024, -np.log(2)]]))
    near, other, far = residuals.factors(np.array([[72, 64, 64], [1024, 1024, 1024], [2**30, 8, 8]]))
    assert (near, other, far) == pytest.approx((2, 0.5, 1), rel=0.01)


@pytest.mark.parametrize("route", [Route("once"), Route("resident"), Route("always", "pageable")])
def test_the_transfer_pays_from_the_count_that_a_search_finds(route):
    for side in (100, 700, 3000):
        work = BlasCall("gemv", "fp64", side, side, 0)
        verdicts = {count: measured_model().verdict(work, count, route) for count in range(1, 120)}
        wins = (count for count, it in verdicts.items() if it.gpu_seconds < it.cpu_seconds)
        assert verdicts[1].pays_after == next(wins, None)


@pytest.mark.parametrize(("op", "iterations"), [("gemm", 1), ("gemv", 1), ("gemv", 128)])
def test_the_threshold_follows_the_last_loss_at_any_swept_size(op, iterations):
    model, shape = measured_model(), shape_named(op, "square")
    sizes = swept_sizes(shape)
    verdicts = [model.verdict(shape.product("fp64", size), iterations, Route()) for size in sizes]
    last_loss = max(index for index, it in enumerate(verdicts) if it.gpu_seconds >= it.cpu_seconds)
    assert model.threshold(shape, "fp64", iterations, Route()) == [*sizes, None][last_loss + 1]


def test_a_link_of_half_the_rating_takes_twice_as_long_over_a_large_transfer():
    system, work = load_system("h100-pcie5"), BlasCall("gemv", "fp64", 16384, 16384, 0)
    slow = model_of(system.model_copy(update={"link": link_named("32 GB/s")}))
    seconds = [model.verdict(work, 1, Route()).transfer_seconds for model in (model_of(system), slow)]
    assert seconds[1] / seconds[0] == pytest.approx(2, rel=0.001)


def test_each_generation_of_pcie_is_rated_twice_the_last():
    assert [link_named(f"pcie{generation}").bandwidth for generation in (3, 4, 5)] == [16e9, 32e9, 64e9]
