"""The `blas` suite's plan, and its sharing out of Nsight Compute's reports."""

import sys

import pandas as pd
import pytest

from memorywall.measure.harness.job import Skipped, SuiteOptions, Unavailable
from memorywall.measure.suites.blas.suite import METRICS, per_call
from memorywall.measure.suites.blas.suite import jobs as blas_jobs
from memorywall.records.foreign.ncu.launches import Launch, parse_every_metric
from memorywall.records.kinds import KINDS


def report(kernel="f", **metrics):
    named = {metric.split(".")[0]: metric for metric in METRICS}
    return Launch(kernel, dict.fromkeys(METRICS, 1.0) | {named[key]: value for key, value in metrics.items()})


def test_every_case_of_magma_has_a_rival_on_the_same_problem():
    for job in (*blas_jobs(SuiteOptions()), *blas_jobs(SuiteOptions(short=True))):
        cases = pd.DataFrame(job.cases)
        assert not cases.duplicated().any()
        for _, libraries in cases.groupby(["routine", "dtype", "n", "batch"])["library"]:
            assert {"cublas", "cusolver"} & set(libraries)


def test_each_routine_is_profiled_at_several_sizes_that_are_timed_too():
    times, _, counters = blas_jobs(SuiteOptions())
    assert all(case in times.cases for case in counters.cases)
    sizes = pd.DataFrame(counters.cases).groupby("routine")["n"].nunique()
    assert set(sizes.index) == {case["routine"] for case in times.cases}
    assert sizes.min() >= 3
    assert [job.kind for job in blas_jobs(SuiteOptions(counters=0))] == ["blas_times", "blas_kernels"]


def test_counts_are_summed_and_shares_are_weighted_by_time():
    long = report("long", gpu__time_duration=3000, sm__throughput=80, dram__bytes_read=100)
    short = report("short", gpu__time_duration=1000, sm__throughput=40, dram__bytes_read=20)
    long.metrics.update({"smsp__warps_active.sum": 90, "smsp__warps_issue_stalled_barrier.sum": 24})
    short.metrics.update({"smsp__warps_active.sum": 10, "launch__registers_per_thread": 32})
    (call,) = per_call([{"reports": 2}], [short, long], complete=True)
    assert set(call) == set(KINDS["blas_counters"].result)
    assert (call["kernel"], call["registers_per_thread"], call["dram_read_bytes"]) == ("long", 1, 120)
    assert [call["profiled_seconds"], call["sm_throughput"], call["stall_barrier"]] == pytest.approx(
        [4e-6, 0.7, 0.25]
    )


def test_a_call_that_cannot_count_its_launches_ends_at_the_mark():
    calls = [{"reports": None}, Skipped("too large"), {"reports": 1, "kernel": "from the graph"}]
    reports = [report(), report(), report("at::spin_kernel(long)"), report("graph", dram__bytes_read=7)]
    lu, skipped, graph = per_call(calls, reports, complete=True)
    assert (lu["dram_read_bytes"], skipped) == (2, Skipped("too large"))
    assert (graph["dram_read_bytes"], graph["kernel"]) == (7, "from the graph")


@pytest.mark.parametrize(("count", "message"), [(1, "too few"), (3, "too many")])
def test_reports_that_do_not_add_up_are_refused(count, message):
    with pytest.raises(Unavailable, match=message):
        list(per_call([{"reports": 2}], [report()] * count, complete=True))


def test_a_metric_that_the_gpu_lacks_skips_the_call_and_is_named():
    rows = [f'"0","f<a, b>","{name}","{"n/a" if "tensor" in name else "1,024.5"}"' for name in METRICS]
    (launch,) = parse_every_metric("\n".join(['"ID","Kernel Name","Metric Name","Metric Value"', *rows]))
    assert set(launch.metrics.values()) == {1024.5}
    (outcome,) = per_call([{"reports": 1}], [launch], complete=True)
    assert "no sm__pipe_tensor_cycles_active" in outcome.reason


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a shell script")
def test_without_permission_the_counters_say_how_to_get_it(tmp_path, monkeypatch):
    (tmp_path / "ncu").write_text("#!/bin/sh\necho '==ERROR== ERR_NVGPUCTRPERM - no permission'\nexit 1\n")
    (tmp_path / "ncu").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    counters = blas_jobs(SuiteOptions())[-1]
    with pytest.raises(Unavailable, match=r"NVreg_RestrictProfilingToAdminUsers=0\. Timings are kept"):
        list(counters.measure(counters.cases))
