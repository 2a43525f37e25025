"""Each test is a claim that the chapters on migration and training memory make in words."""

from pathlib import Path

import numpy as np
import pytest

from memorywall import load_device
from memorywall.compendium.dataset import read_table
from memorywall.figures.training_memory import DECODERS, OTHER_MODELS, WITHOUT_RIVALS
from memorywall.records.store import read_records

H100 = Path(__file__).parents[2] / "data/measurements/h100-sxm"


@pytest.fixture(scope="module")
def table(run_study):
    results = run_study("frugal_tradeoffs")

    def read(name):
        rows = read_table(results, name)
        return rows.query("device == 'h100-sxm'") if "device" in rows else rows

    return read


@pytest.fixture(scope="module")
def plan(table):
    plans = table("runs").set_index(["workload", "parts", "capped", "cap", "mode"]).sort_index()

    def find(workload, parts, capped="nothing", cap=0, mode="forecast"):
        return plans.loc[workload, parts, capped, cap, "shared" if capped == "nothing" else mode]

    return find


@pytest.fixture(scope="module")
def seconds(table):
    return table("tasks").query("parts in (1, 32)").set_index("task")["seconds"]


@pytest.fixture(scope="module")
def link(table):
    return table("copies").set_index(["direction", "mode"])["bytes_per_s"]


def saving_within(curve, overhead):
    return np.interp(overhead, curve["overhead"][::-1], curve["saving"][::-1])


def test_the_chapters_loops_are_a_cholesky_factorisation():
    chapter = (H100.parents[2] / "book/chapters/frugal_tradeoffs.md").read_text(encoding="utf-8")
    matrix = np.cov(np.random.default_rng(0).normal(size=(12, 50)))
    tiles = matrix.reshape(4, 3, 4, 3).swapaxes(1, 2).copy()
    exec(chapter.partition("```python\n")[2].partition("```")[0], {"np": np, "a": tiles, "tiles": 4})
    assert np.tril(tiles.swapaxes(1, 2).reshape(12, 12)) == pytest.approx(np.linalg.cholesky(matrix))


def test_the_measured_cholesky_saves_nine_tenths_within_four_percent(plan):
    planned = plan("cholesky", 32, "time", 0.04)
    assert planned["size"] == 65_536
    assert planned["saving"] > 0.9 > planned["saving_with_context"] > 0.8 and 0 < planned["overhead"] < 0.04


def test_the_slower_rate_saves_less_and_the_faster_one_breaks_the_cap_in_both_records(table, plan, link):
    judged = plan("cholesky", 32, "time", 0.04)
    for runs in (table("runs"), table("earlier_runs")):
        by_mode = runs.query("workload == 'cholesky' and cap == 0.04").set_index("mode")
        assert by_mode.loc["shared", "saving"] < judged["saving"] - 0.03
        assert by_mode.loc["shared", "overhead"] < 0.04 < by_mode.loc["alone", "overhead"]
    earlier = table("earlier_copies").set_index(["direction", "mode"])["bytes_per_s"]
    assert (earlier / link).between(1, 1.1).all()


def test_every_judged_cholesky_keeps_its_cap_and_some_training_plans_do_not(table, plan, link):
    timed = table("runs").query("capped == 'time' and mode == 'forecast'")
    kept = (timed["overhead"] <= timed["cap"]).groupby(timed["workload"])
    assert kept.sum()["cholesky"] == kept.size()["cholesky"] == 4 and not kept.all()["training"]
    cholesky = timed.query("workload == 'cholesky'").set_index("cap")
    slowest = cholesky["slowest"] / plan("cholesky", 32)["fastest"] - 1
    assert slowest.index[slowest > slowest.index].tolist() == [0.01, 0.02]
    tightest = plan("cholesky", 32, "time", 0.01)
    assert tightest["predicted_overhead"] < 1e-4 and tightest["overhead"] > 0.005


def test_every_plan_gives_the_resident_result_and_that_is_right(table):
    runs = table("runs")
    assert (runs["differing_arrays"] == 0).all()
    assert (runs["residual"] < runs["workload"].map({"cholesky": 1e-14, "training": 2e-3})).all()
    assert (runs["repeats"] == np.where(runs["capped"] == "nothing", 3, 2)).all()


def test_predictions_are_within_five_percent_and_mostly_too_short(table):
    runs, earlier = table("runs").query("capped != 'nothing'"), table("earlier_runs")["error"]
    assert runs["error"].between(-0.05, 0.01).all() and (runs["error"] < 0).mean() > 0.7
    assert runs.query("workload == 'cholesky'")["error"].abs().max() < 0.02
    assert earlier.max() == earlier.abs().max()


def test_this_hosts_link_is_slower_than_the_other_h100s(link):
    other = read_records(H100, "link").query("memory == 'pinned' and bytes == 2**26").set_index("direction")
    assert link["to_device", "alone"] < 2**26 / other.loc["to_device", "seconds"]
    assert link["to_device", "shared"] < 2**26 / other.loc["both", "seconds"]


def test_the_memory_is_between_the_two_estimates(plan, seconds, link):
    rate = 2 * 2048**3 / seconds["gemm"]
    assert 8 * 2048**2 / link["to_device", "alone"] > 2 * seconds["gemm"]
    low, high = (8 * (8 * rate / link["to_device", mode]) ** 2 for mode in ("alone", "shared"))
    assert low < plan("cholesky", 32, "time", 0.04)["peak_bytes"] < high


def test_the_order_decides_and_runs_under_tight_caps_lie_right_of_their_curve(table):
    found = table("frontiers").query("workload == 'cholesky' and link == 'measured link'")
    assert 0.2 < saving_within(table("program_order"), 0.04) < 0.4 and saving_within(found, 0.04) > 0.9
    runs = table("runs").query("workload == 'cholesky' and capped == 'time'")
    further = runs["saving"] - saving_within(found, runs["overhead"])
    assert (further[runs["overhead"] < 0.04] < 0).all() and further.max() < 0.01


def test_the_small_plans_fetch_a_little_more_than_the_count_and_the_largest_less(plan, link):
    plans = [plan("cholesky", 32, "time", cap) for cap in (0.01, 0.02, 0.04, 0.16)]
    largest, *others = (
        it["fetched_bytes"] / (65_536**3 / 3 / np.sqrt(it["planned_bytes"] / 8**3)) for it in plans
    )
    assert largest < 1 and all(1.2 < it < 1.35 for it in others)
    hidden, waited = (it["fetched_bytes"] / link["to_device", "alone"] for it in plans[2:])
    assert hidden < 0.75 * plan("cholesky", 32)["fastest"] and waited > 0.95 * plan("cholesky", 32)["fastest"]


def test_the_loops_order_cannot_hide_the_copies(seconds, link):
    assert 2 * 2048**3 / seconds["gemm"] / link["to_device", "alone"] > 2 * 512


def test_about_a_quarter_of_the_activations_can_leave_in_time(seconds, link):
    for direction in ("to_host", "to_device"):
        assert seconds["forward3"] / (2**31 / link[direction, "alone"]) == pytest.approx(0.25, abs=0.03)


def test_cusolver_is_faster_and_the_first_and_last_transfers_favour_the_plan(table, plan):
    resident, planned = plan("cholesky", 32), plan("cholesky", 32, "time", 0.04)
    in_core = table("in_core")
    assert in_core["seconds"].min() < resident["fastest"] and (in_core["residual"] < 1e-14).all()
    assert planned["seconds_with_transfers"] < resident["seconds_with_transfers"]
    assert planned["fetched_bytes"] > 8 * 65_536**3 / (3 * np.sqrt(2 * planned["planned_bytes"] / 8))


def test_small_tiles_are_slow_and_large_ones_raise_the_floor(table):
    by_tile = table("tile_sizes").groupby("tile")
    assert by_tile["seconds"].min().idxmax() == 1024
    assert by_tile["memory_bytes"].min().to_dict() == {
        side: 3 * 8 * side**2 for side in (1024, 2048, 4096, 8192)
    }


def test_the_whole_batch_misses_the_paper_on_pcie_and_is_close_on_nvlink(table, plan, seconds, link):
    paper = table("published").set_index("workload").loc["training"]
    within = table("runs").query("workload == 'training' and parts == 1 and overhead <= 0.16")
    assert within["saving"].max() < paper["saving"] / 2
    assert plan("training", 1, "memory", 0.352)["overhead"] > 1
    nvlink = table("frontiers").query("workload == 'training' and parts == 1 and link == 'NVLink'")
    nearest = nvlink.loc[(nvlink["saving"] - paper["saving"]).abs().idxmin()]
    assert all(nearest[it] == pytest.approx(paper[it], rel=0.1) for it in ("saving", "overhead"))
    assert link["to_host", "alone"] * 3 < 2**31 / seconds["forward3"] < 260e9


def test_a_split_batch_beats_the_paper_with_few_copies(table, plan):
    whole, sliced = plan("training", 1), plan("training", 16, "time", 0.04)
    assert sliced["peak_bytes"] < 0.2 * whole["peak_bytes"] and sliced["seconds"] < 1.16 * whole["fastest"]
    assert sliced["fetched_bytes"] + sliced["stored_bytes"] < 2**31  # less than one layer's activations


def test_activations_leave_on_the_way_forward_and_return_later(table):
    events = table("timeline").assign(seconds=lambda it: it["end"] - it["start"])
    large = events[events["seconds"] > 0.03].groupby("kind")["start"]
    assert large.max()["store"] < large.min()["fetch"]


def test_a_faster_link_needs_less_memory(table):
    for _, curves in table("frontiers").groupby(["workload", "parts"]):
        slow, own, fast, fastest = (
            saving_within(curves[curves["link"] == link], 0.1)
            for link in ("PCIe 4", "measured link", "NVLink", "GH200")
        )
        assert slow < own < fast <= fastest


def test_the_papers_figure_fits_the_inferred_baseline_and_its_method_reaches_it(table):
    cases = table("paper_configuration").set_index(["method", "link"])
    saving = table("published").set_index("workload").loc["cholesky", "saving"]
    assert cases.loc[("inferred", "NVLink"), "saving_of_allocated"] == pytest.approx(saving, abs=0.001)
    frugal = cases.loc["frugal", "NVLink"]
    assert frugal["gap"] == 0 and frugal["saving_of_touched"] > saving


def test_the_saving_buys_a_smaller_gpu_more_jobs_and_a_larger_problem(table):
    needs = table("needs").query("workload == 'cholesky'").set_index("capped")
    largest = table("largest_cholesky").set_index("gpu")
    assert needs["smallest_gpu"].tolist() == ["l4", "t4"]
    assert set(largest.index[largest["capacity"] == largest["capacity"].min()]) == {"t4"}
    assert needs.loc["time", "jobs"] > 5 * needs.loc["nothing", "jobs"]
    assert largest.loc["t4", "resident"] == 59_392  # 435 tiles are 13.6 GiB; 465 and the context pass 15


def test_half_precision_needs_more_memory_than_double(seconds):
    half, double = 2 * 2**18 * 4096**2 / seconds["forward3"], 2 * 2048**3 / seconds["gemm"]
    assert (half / double) ** 2 > 64


def test_a_matrix_larger_than_the_card_runs_near_the_resident_rate(table):
    run = table("out_of_core").iloc[-1]
    assert run["matrix_bytes"] > load_device("h100-sxm").dram.capacity > 20 * run["peak_bytes"]
    assert run["resident_seconds"] > 0.9 * run["seconds"] and run["residual"] < 1e-13


def test_the_peak_by_hand_is_the_measured_one_and_mostly_activations_and_logits(table):
    plain = table("steps").query("program == 'llama-3.2-1b' and method == 'plain'").iloc[0]
    passing = 8192 * (16 * (21 * 2048 + 8 * 8192) + 12 * 128_256)
    assert 6 * plain["parameters"] + passing == pytest.approx(plain["peak_bytes"], rel=0.01)
    assert 0.72 < passing / plain["peak_bytes"] < 0.8


def test_each_recipe_peaks_where_the_chapter_says(run_study, table):
    held = table("step_memory").pivot_table("bytes", "recipe", "moment", aggfunc="sum")
    peak, capacity = held.max(axis=1), load_device("h100-sxm").dram.capacity
    assert (peak < 1.01 * held[["loss", "update"]].max(axis=1)).all()
    assert held["loss"]["Plain"] > capacity > peak["Checkpointing"] == peak["+ chunked loss"]
    assert held["loss"]["Checkpointing"] == pytest.approx(held["update"]["Checkpointing"], rel=0.03)
    measured = float(run_study("frugal_tradeoffs")["llama_8b_peak_bytes"])
    assert peak["+ 8-bit AdamW"] == pytest.approx(measured, rel=0.01)


def test_checkpointing_adds_about_a_third_and_offloading_everything_waits_for_the_link(table, link):
    runs = table("step_methods").pivot(index="program", columns="method")
    seconds, peak = runs["seconds"], runs["peak_bytes"]
    assert len(runs) == 6 and (seconds["checkpoint"] / seconds["plain"]).between(1.2, 1.4).all()
    by_hand = 2 * (peak["plain"] - peak["save_on_cpu"]) / link["to_device", "alone"]
    added = seconds["save_on_cpu"] - seconds["plain"]
    assert added["bert-large"] == pytest.approx(by_hand["bert-large"], rel=0.1)


def test_recomputing_any_of_llamas_matmuls_beats_waiting_for_the_link(seconds, link):
    rate = 2 * 2**18 * 4096**2 / seconds["forward3"]
    assert 2 * rate / link["to_device", "alone"] > 2 * 14_336


def test_each_technique_saves_more_and_only_migration_gets_below_the_floor(table):
    rows, floor = table("step_techniques").set_index("technique"), 8 * table("steps")["parameters"].iloc[0]
    assert rows["peak_bytes"].is_monotonic_decreasing and (rows["overhead"] <= 0).all()
    assert rows["peak_bytes"]["migration"] < floor < rows["peak_bytes"]["splitting"] < 1.15 * floor


def test_moving_alone_saves_least_and_compiling_most(table):
    within = table("step_frontiers").query("overhead <= 0.16").groupby("means")["saving"].max()
    assert within["moving alone"] < within["planned, exact"] < within["planned"]


def test_for_llama_compiling_alone_is_fastest_and_a_plan_smallest(table):
    runs = table("steps").query("program == 'llama-3.2-1b'").set_index("method")
    assert runs["seconds"].idxmin() == "compile"
    assert runs["seconds"]["planned"] == pytest.approx(runs["seconds"]["compile_checkpoint"], rel=0.1)
    assert runs["saving"]["planned"] > 2 / 3 and runs["overhead"]["planned"] <= 0


def test_a_plan_wins_on_memory_and_pytorch_on_speed(table):
    runs = table("steps").pivot(index="program", columns="method")
    assert set(runs.index) == set(DECODERS | OTHER_MODELS | WITHOUT_RIVALS)
    peaks, seconds = runs["peak_bytes"], runs["seconds"]
    decoders = peaks.loc[list(DECODERS)]
    assert (decoders.filter(like="compile").idxmin(axis=1) == "compile_checkpoint").all()
    shares = decoders.div(decoders["compile_checkpoint"], axis=0)
    assert (shares["planned"] < 0.7).all() and shares["planned"].idxmin() == "qwen2.5-12-layers"
    assert 0.85 < shares["planned_as_rival"]["gpt2-medium-clipped"] < 1
    assert (peaks["planned_loosely"] < peaks["compile_checkpoint"])[list(OTHER_MODELS)].all()
    assert (seconds.dropna(subset="compile").idxmin(axis=1) == "compile").all()
    assert seconds.loc["resnet-50-clipped"].idxmin() == "compile_checkpoint"
    assert (runs["overhead"]["compile_checkpoint"][["bert-large-clipped", "vit-large-clipped"]] > 0.45).all()


def test_only_resnet_broke_a_cap_and_llamas_kernels_are_not_deterministic(table):
    runs = table("steps").set_index(["program", "method"])
    assert runs.query("overhead > cap").index.tolist() == [("resnet-50-clipped", "planned_as_rival")]
    assert runs["differing_arrays"]["llama-3.2-1b", "plain_again"] > 0


def test_a_plans_time_is_predicted_better_than_its_peak(table):
    predicted, runs = (table(name).set_index(["program", "method"]) for name in ("step_predictions", "steps"))
    time, peak = ((predicted[name] / runs[name] - 1).dropna() for name in ("seconds", "peak_bytes"))
    assert time.abs().mean() < peak.abs().mean() < 0.1
