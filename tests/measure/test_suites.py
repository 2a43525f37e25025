from pathlib import Path

import pytest

from memorywall.measure.harness.job import SuiteOptions, doubling
from memorywall.measure.runner import run_jobs
from memorywall.measure.suites import cpu, jobs_of
from memorywall.records.recorder import Recorder
from memorywall.records.store import read_provenance, read_records

H200 = Path(__file__).parents[2] / "data/measurements/h200-sxm"


@pytest.mark.parametrize(
    ("suite", "options"),
    [
        ("square", SuiteOptions(counters=43)),
        ("gpt2", SuiteOptions(counters=53)),
        ("operators", SuiteOptions(count=400, seed=1, counters=60)),
        ("random", SuiteOptions(count=1700, seed=1, counters=300)),
    ],
)
def test_a_recorded_command_still_gives_the_recorded_cases(suite, options):
    machines = {sidecar["name"]: sidecar["machine"] for sidecar in read_provenance(H200)}
    for job in jobs_of(suite, options):
        assert Recorder(H200, job.name, suite, job.kind, job.cases, machines[job.name]).recorded_before


def test_counters_are_spread_over_the_cases_or_left_out():
    _, counters = jobs_of("gpt2", SuiteOptions(counters=16))
    assert len({(case["model"], case["dtype"], case["phase"]) for case in counters.cases}) == 16
    assert [job.kind for job in jobs_of("square", SuiteOptions(counters=0))] == ["kernel_times"]
    assert [len(job.cases) for job in jobs_of("random", SuiteOptions(count=5))] == [5, 5]


def test_doubling():
    assert doubling(1, 20) == [1, 2, 4, 8, 16]
    assert doubling(64, 256, per_octave=2, multiple=8) == [64, 88, 128, 184, 256]


def test_the_cpu_suite_records_on_this_machine(tmp_path):
    run_jobs(
        [("cpu", job) for job in cpu.jobs(SuiteOptions(), 2**15)],
        tmp_path,
        {},
        lambda: {"date": "2026-01-01"},
    )
    assert read_records(tmp_path, "cpu_latency").footprint_bytes.tolist()[::2] == [2**12, 2**13, 2**14, 2**15]
    daxpy = read_records(tmp_path, "cpu_daxpy").query("threads == 1")
    assert daxpy.bytes.tolist() == [24 * 2**27 // 16] * 2
