import pandas as pd
import pytest

from memorywall._base.errors import InputError
from memorywall.audits import blas_comparison as libraries
from memorywall.hardware.catalogue import load_device
from memorywall.workloads.blas import least_work

H100 = load_device("h100-sxm")
MAGMA_GEMM = (
    "void gemm_template_batched_nn_kernel<double, 16, 16, 48, 32, 16, 16, 16, 16, 16, 0, 0>(int, int)"
)


def case(library, routine="trsm", n=1000):
    return {"routine": routine, "dtype": "fp64", "n": n, "batch": 1, "library": library, "suite": "blas"}


def trace(of, *kernels):
    lists = (" | ".join(map(str, column)) for column in zip(*kernels, strict=True))
    named = dict(zip(("makers", "kernel_seconds", "kernels"), lists, strict=True))
    return of | named | {"kernel_launches": " | ".join("1" * len(kernels)), "launches": 1, "busy_seconds": 1}


def test_a_call_is_labelled_by_whose_kernels_it_ran():
    names = ("cublas", "magma", "magma-driver", "cublas-atomics")
    times = pd.DataFrame([case(name) | {"seconds": 1e-3} for name in names])
    traces = [
        trace(case("cublas"), ("nvidia", 1, "a")),
        trace(case("magma"), ("nvidia", 3, "long"), ("magma", 1, "short")),
        trace(case("magma-driver"), ("nvidia", 1, "a"), ("nvidia", 1, "b")),
    ]
    calls = libraries.timed_calls(times, pd.DataFrame(traces), H100)
    assert calls["ran"].tolist() == ["nvidia", "both", "nvidia", "unknown"]
    assert calls.loc[1, ["nvidia_share", "kernel", "rate", "bound"]].tolist() == [0.75, "long", 1e12, 66.9e12]


def test_a_winner_must_lead_by_more_than_the_tie():
    seconds = {1: (1, 1.2), 2: (1.2, 1), 3: (1, 1.04), 4: (1.04, 1)}
    rows = [
        case(library, n=n) | {"seconds": value, "ran": ""}
        for n, pair in seconds.items()
        for library, value in zip(("cublas", "magma"), pair, strict=True)
    ]
    duels = libraries.duels(pd.DataFrame([*rows, case("magma", n=5) | {"seconds": 1}]), 0.05)
    assert duels["winner"].tolist() == ["nvidia", "magma", "tie", "tie"]
    assert duels["ratio"][0] == 1.2


def test_the_kernels_of_an_lu_are_sorted_into_stages():
    kernels = [
        ("magma", 1, "void dgetf2_native_kernel<512, 8>(int)"),
        ("nvidia", 2, "void cutlass::Kernel2<cutlass_80_simt_sgemm_128x32>(Params)"),
        ("nvidia", 4, "void trsm_left_kernel<int>(cublasTrsmParams<int>)"),
        ("nvidia", 8, "void ipiv_lower_diag<getrf_pivot>(int)"),
    ]
    stages = libraries.lu_stages(pd.DataFrame([trace(case("magma", "getrf"), *kernels)]))
    assert stages.loc[0, ["panel", "update", "moves"]].tolist() == [1, 6, 8]


def test_lists_of_unequal_length_are_refused():
    damaged = trace(case("magma"), ("magma", 1, "a")) | {"kernels": "a | b"}
    with pytest.raises(InputError, match="blas_kernels record is damaged"):
        libraries.traced_kernels(pd.DataFrame([damaged]))


def test_the_shared_memory_roofline_by_hand():
    assert libraries.register_tile(MAGMA_GEMM) == (3, 2)
    # 12 FLOPs on five 8-byte elements, at 33.5 TB/s.
    assert libraries.shared_memory_rate(3, 2, "fp64", H100) == pytest.approx(0.3 * 33.5e12)
    assert libraries.shared_memory_rate(64, 64, "fp64", H100) == 66.9e12


@pytest.mark.parametrize(("routine", "width"), [("getrf", 300), ("getrf_panel", 32)])
def test_the_flops_of_lu_against_a_count_of_its_steps(routine, width):
    counted = sum((300 - step) * (1 + 2 * (width - step)) for step in range(1, width + 1))
    assert least_work(routine, "fp32", 300) == pytest.approx((counted, 2 * 300 * width * 4), rel=0.01)
