"""Each test is a claim that the chapter makes in words."""

from math import inf

import pytest

from memorywall.compendium.dataset import read_table
from memorywall.hardware.system import load_system

from .answers import missing_from_answers


@pytest.fixture(scope="module")
def results(run_study):
    return run_study("offload_threshold")


@pytest.fixture(scope="module")
def measured(results):
    rows = read_table(results, "thresholds").query("dtype == 'fp64'")
    sizes = rows.set_index(["shape", "iterations", "library", "transfer", "memory"])["strict"]
    return lambda shape, calls, library="faster", transfer="once", memory="pinned": sizes[
        shape, calls, library, transfer, memory
    ]


@pytest.fixture(scope="module")
def simulated(results):
    rows = read_table(results, "system_thresholds").query("dtype == 'fp64' and transfer == 'once'")
    return rows.set_index(["system", "link", "op", "iterations"])["threshold"]


@pytest.fixture(scope="module")
def seconds(results):
    rows = read_table(results, "squares").query("dtype == 'fp64'")
    return rows.set_index(["op", "side", "iterations", "size"])["seconds"].sort_index()


def test_the_model_chooses_well_at_unseen_sizes(results):
    scores = read_table(results, "scores").set_index("variant").loc["model"]
    assert scores["good_choices"] >= 0.95
    assert scores["median_threshold_factor"] <= 1.3
    assert scores["cpu_error"] > scores["gpu_error"]


def test_the_folklore_holds_for_one_square_call(results, measured, seconds):
    estimate = 16 * 2 * 4096**3 / seconds["gemm", "faster", 1, 4096] / float(results["link_bandwidth"])
    assert measured("d,d,d", 1) == pytest.approx(estimate, rel=0.25)
    assert (seconds["gemv", "once, pinned", 1] > seconds["gemv", "faster", 1]).all()


def test_the_estimate_is_close_because_two_errors_cancel(results, measured, seconds):
    side = measured("d,d,d", 1)
    fixed = float(results["issue_seconds"] + results["round_seconds"])
    assert fixed == pytest.approx(32 * side**2 / float(results["link_bandwidth"]), rel=0.2)
    rates = [size**3 / seconds["gemm", "faster", 1, size] for size in (side, 4096)]
    assert rates[0] == pytest.approx(rates[1] / 2, rel=0.2)


def test_repetition_lowers_thresholds_and_moves_gemv_to_the_gpu(measured):
    assert measured("d,d,d", 128) < measured("d,d,d", 1)
    assert measured("d,d", 128) < measured("d,d", 8) < inf
    assert measured("d,d", 128, transfer="always") == inf


def test_which_routes_win_at_the_largest_size(seconds):
    routes = ["once, pinned", "resident, pinned", "once, pageable", "always, pinned", "always, pageable"]
    gains = {
        op: [seconds[op, "faster", 32, 4096] / seconds[op, it, 32, 4096] for it in routes]
        for op in ("gemm", "gemv")
    }
    assert [gain > 1 for gain in gains["gemm"]] == [True] * 5
    assert [gain > 1 for gain in gains["gemv"]] == [True, True, False, False, False]
    assert max(gains["gemv"]) > 3 and gains["gemv"][-1] == min(gains["gemv"]) < 0.1


def test_one_gemm_never_pays_with_a_dimension_of_32_and_does_once_all_pass_the_squares_threshold(
    results, measured
):
    shapes = set(read_table(results, "thresholds").query("op == 'gemm'")["shape"])
    assert len(shapes) == 9
    for shape in shapes:
        assert measured(shape, 1) == inf if "32" in shape else measured(shape, 1) <= measured("d,d,d", 1)


def test_the_libraries_differ_most_at_middling_sizes(measured, seconds):
    assert measured("d,d,d", 1, "openblas") < measured("d,d,d", 1, "mkl")
    for op in ("gemm", "gemv"):
        assert 64 <= (seconds[op, "openblas", 32] / seconds[op, "mkl", 32]).idxmax() <= 1024


def test_the_link_decides_when_calls_are_few(results, simulated, seconds):
    on = simulated.loc["h100-pcie5"]
    assert on["pcie3", "gemm", 1] > 3 * on["nvlink-c2c", "gemm", 1]
    assert on["nvlink-c2c", "gemv", 1] < inf
    assert 450 / 64 * results["link_bandwidth"] > 8 * 4096**2 * 128 / seconds["gemv", "faster", 128, 4096]
    assert all(on["pcie3", op, 128] < 1.3 * on["nvlink-c2c", op, 128] for op in ("gemm", "gemv"))


def test_the_balance_of_cpu_and_gpu_counts(results, simulated):
    assert simulated["gh200", "own", "gemv", 1] == inf
    assert (
        3 * simulated["jetson-agx-orin", "pcie5", "gemv", 128]
        < simulated["xeon-max1550", "pcie5", "gemv", 128]
    )
    large = read_table(results, "large_gemv").set_index("system")
    assert large.loc["gh200", "pays_after"] > large.loc["h100-pcie5", "pays_after"] / 2
    assert large.loc["gh200", "cpu_seconds"] < large.loc["h100-pcie5", "cpu_seconds"] / 3


def test_an_fp64_gemm_never_pays_on_the_jetson_whose_cpu_has_the_higher_peak(simulated):
    jetson = load_system("jetson-agx-orin")
    assert jetson.gpu.peak.fp64 < jetson.cpu.fp64
    assert (simulated.sort_index().loc["jetson-agx-orin", "own", "gemm"] == inf).all()


def test_small_products_fall_short_of_the_cpus_full_rate(results, measured, seconds):
    side, full_rate = measured("d,d,d", 128), 2 * 4096**3 / seconds["gemm", "faster", 1, 4096]
    assert side < (float(results["issue_seconds"]) * full_rate / 2) ** (1 / 3)
    assert 2 * side**3 * 128 / seconds["gemm", "faster", 128, side] < full_rate / 2


def test_a_single_large_gemv_takes_longer_than_one_of_many(seconds):
    assert seconds["gemv", "faster", 1, 4096] > 1.3 * seconds["gemv", "faster", 128, 4096] / 128


def test_a_gemv_transferred_once_overtakes_the_cpu_and_one_transferred_always_never_does(seconds):
    gemv = seconds["gemv"].xs(4096, level="size").unstack("side")
    ahead = gemv.lt(gemv["faster"], axis="index")
    assert ahead[["once, pinned", "once, pageable"]].idxmax().tolist() == [8, 64]
    assert not ahead["always, pinned"].any()
    assert gemv.loc[128, "resident, pinned"] < 1.4 * gemv.loc[128, "once, pinned"]


def test_one_large_gemm_is_mostly_copies_and_the_libraries_are_then_close(results, seconds):
    assert 32 * 4096**2 / results["link_bandwidth"] > 0.7 * seconds["gemm", "once, pinned", 1, 4096]
    assert seconds["gemm", "openblas", 1, 4096] == pytest.approx(seconds["gemm", "mkl", 1, 4096], rel=0.2)


def test_the_answers_follow_from_the_stated_inputs(results, seconds):
    rate, reads, link, dram = 520e9, 140e9, 41e9, 3.35e12
    found = [2 * 4096**3 / seconds["gemm", "faster", 1, 4096], 2**34 / seconds["gemv", "faster", 128, 4096]]
    found += [float(results[name]) for name in ("link_bandwidth", "issue_seconds")]
    assert found == pytest.approx([rate, reads, link, 12e-6], rel=0.04)
    assert 3 < found[1] / link < 4 and 3 < (1 / link) / (1 / found[1] - 1 / dram) < 4
    assert not missing_from_answers(
        "offload_threshold",
        [f"> {1 / (link * x) / (1 / (reads * y) - 1 / dram):.1f}," for x, y in ((1, 1), (7, 4.5))],
        [f"$K$ = {8 * rate // link + 1:.0f}", f"{4 * link / rate:.2f} times"],
        [f"$N$ = {(12e-6 * rate / 2) ** (1 / 3):.0f}"],
        [f"{12e12 / dram + 4e12 / it:.0f} ms" for it in (link, reads)],
        [f"= {12 * rate / link:.0f}, in place of {16 * rate / link:.0f}"],
    )


def test_a_thin_gemm_pays_below_the_counted_floor(measured):
    assert 32 < measured("16d,16d,d", 1) < 100
