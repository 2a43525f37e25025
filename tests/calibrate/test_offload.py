from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from memorywall.calibrate.offload import fit_measured_system
from memorywall.calibrate.offload_thresholds import cross_validated, modelled_times, score, thresholds
from memorywall.records.kinds import KINDS
from memorywall.records.offload_times import OffloadTimes, Route, TimedLoop, offload_times, seconds_for
from memorywall.records.store import read_records
from memorywall.simulate.offload.model import measured_model
from memorywall.workloads.blas import ITERATIONS, BlasCall

MEASUREMENTS = Path(__file__).parents[2] / "data/measurements"


def squares(cpu, gpu):
    """Times per call, for square GEMVs of these sides."""
    sides = [
        {
            BlasCall("gemv", "fp64", d, d, 0): tuple(t * n for n in ITERATIONS)
            for d, t in zip((1, 8, 64, 4096), it, strict=True)
        }
        for it in (cpu, gpu)
    ]
    return OffloadTimes({"blas": sides[0]}, {Route(): sides[1]})


def test_a_run_that_was_cut_short_is_extended_by_the_cost_of_its_calls():
    assert seconds_for([TimedLoop(1, 10.0), TimedLoop(8, 17.0)], 8) == 17
    assert seconds_for([TimedLoop(1, 10.0), TimedLoop(8, 17.0)], 128) == 137
    assert seconds_for([TimedLoop(1, 10.0)], 32) == 320


def test_a_resumed_product_without_its_short_runs_keeps_a_positive_time():
    assert seconds_for([TimedLoop(64, 60.0), TimedLoop(128, 128.0)], 1) == 1


def test_thread_counts_of_one_library_stay_apart():
    rows = [
        ("gemv", "fp32", 4, 4, 0, "mkl", threads, "none", "pageable", 1, 1, 1 / threads) for threads in (2, 8)
    ]
    times = offload_times(pd.DataFrame(rows, columns=KINDS["offload"].columns))
    assert {name: of[BlasCall("gemv", "fp32", 4, 4, 0)][1] for name, of in times.cpu.items()} == {
        "mkl-2": 4,
        "mkl-8": 1,
    }


def test_a_score_by_hand():
    measured = squares(cpu=[1, 10, 10, 10], gpu=[9, 9.5, 6, 1])
    found = score(measured, squares(cpu=[1, 1, 1, 10], gpu=[9, 9, 9, 1]))
    # The model keeps sides 8 and 64 on the CPU. The first costs 5%, and the second 67%.
    assert (found["good_choices"], found["good_close_choices"], found["good_if_always_cpu"]) == (
        0.75,
        0.5,
        0.5,
    )
    assert found["median_threshold_factor"] == 4096 / 8
    assert score(measured, squares(cpu=[1] * 4, gpu=[2] * 4))["median_threshold_factor"] == np.inf


def test_a_gpu_that_never_wins_has_an_infinite_threshold():
    assert set(thresholds(squares(cpu=[1] * 4, gpu=[2] * 4))["strict"]) == {np.inf}


def test_no_product_is_predicted_by_a_fit_that_saw_it():
    sides = {BlasCall("gemv", "fp64", d, d, 0): (1.0,) * 5 for d in range(1, 13)}
    unseen = []

    def fit(times):
        unseen.append(sides.keys() - times.cpu["mkl"].keys())
        assert times.gpu[Route()].keys() == times.cpu["mkl"].keys()
        return measured_model()

    predicted = cross_validated(OffloadTimes({"mkl": sides}, {Route(): sides}), fit)["model"]
    assert sorted(work for fold in unseen for work in fold) == sorted(predicted.cpu["mkl"]) == sorted(sides)


def test_a_refit_predicts_as_the_shipped_fit_does():
    times = offload_times(read_records(MEASUREMENTS / "h100-sxm", "offload"))
    refitted = modelled_times(fit_measured_system(MEASUREMENTS / "h100-sxm"), times)
    found = score(modelled_times(measured_model(), times), refitted)
    assert max(found["cpu_error"], found["gpu_error"]) < 0.005


@pytest.mark.parametrize("folder", ["h100-short", "h200-short"])
def test_the_shipped_fit_holds_for_later_runs_that_it_never_saw(folder):
    times = offload_times(read_records(MEASUREMENTS / folder, "offload"))
    found = score(times, modelled_times(measured_model(), times))
    assert found["good_choices"] >= 0.95
    assert found["median_threshold_factor"] <= 1.3
