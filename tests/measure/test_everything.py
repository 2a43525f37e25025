import sys
from collections import Counter

import pandas as pd
import pytest

from memorywall.calibrate.validation.holdout import held_out_steps
from memorywall.measure import everything
from memorywall.measure.everything import SuiteOutcome, run_each, run_suite
from memorywall.measure.harness import provenance
from memorywall.measure.harness.job import Job, SuiteOptions, Unavailable
from memorywall.measure.subjects.jobs import Card
from memorywall.measure.suites import jobs_of
from memorywall.records.store import read_provenance, read_records
from memorywall.workloads.kernel import Kernel

SHORT = SuiteOptions(short=True)
H100 = Card(80 * 2**30, 132, (9, 0))
LAPTOP = Card(4 * 2**30, 20, (8, 6))


def short_cases(monkeypatch, card, suite):
    for module in ("subjects.jobs", "suites.kernels", "suites.steps"):
        monkeypatch.setattr(f"memorywall.measure.{module}.visible_card", lambda: card)
    return [job.cases for job in jobs_of(suite, SHORT)]


def test_short_forms_are_as_long_as_the_manual_says(monkeypatch):
    expected = {"square": [200, 14], "random": [700, 48], "operators": [200], "gpt2": [56, 16]}
    assert {suite: list(map(len, short_cases(monkeypatch, H100, suite))) for suite in expected} == expected


def test_a_small_card_gets_as_many_shapes_but_small_and_brief_ones(monkeypatch):
    cases = short_cases(monkeypatch, LAPTOP, "random")[0]
    kernels = [Kernel.recorded(case) for case in cases]
    assert len(kernels) == 700
    assert min(Counter(kernel.dtype for kernel in kernels).values()) > 80
    assert max(kernel.footprint_bytes for kernel in kernels) <= 2**30
    # Two fp64 units on each of 20 SMs at 1.5 GHz do 1.2e10 FLOPs in a tenth of a second.
    assert max(kernel.flops for kernel in kernels if kernel.dtype == "fp64") <= 1.2e10
    assert {step["model"] for step in short_cases(monkeypatch, LAPTOP, "gpt2")[0]} == {"gpt2"}


def test_short_steps_leave_both_phases_to_fit_on_and_to_score_on(monkeypatch):
    for cases in short_cases(monkeypatch, H100, "gpt2"):
        steps = pd.DataFrame(cases)
        assert len(set(zip(steps["phase"], held_out_steps(steps), strict=True))) == 4


@pytest.fixture
def run_with(tmp_path, monkeypatch):
    """Runs a suite of two jobs, whose case 2 raises the given error."""
    monkeypatch.setattr(everything, "_describe_machine", lambda with_gpu: {})

    def run(error):
        def measure(cases):
            for case in cases:
                if error and case["blocks"] == 2:
                    raise error
                yield {"seconds": 1e-6}

        cases = {"a": (0,), "b": (1, 2)}
        jobs = [
            Job(it, "launch", [{"mode": "graph", "blocks": b} for b in cases[it]], measure) for it in cases
        ]
        monkeypatch.setattr(everything, "jobs_of", lambda suite, options: jobs)
        return run_suite("cpu", SHORT, tmp_path, "memorywall")

    return run


@pytest.mark.parametrize(
    ("error", "told"),
    [
        (RuntimeError("illegal address\nand advice"), {"failed": "RuntimeError: illegal address"}),
        (ModuleNotFoundError(name="cupy"), {"skipped": "the package cupy is not installed"}),
        (Unavailable("no counters"), {}),
    ],
)
def test_a_suite_that_stops_keeps_its_rows_and_a_repeat_measures_only_the_rest(
    tmp_path, run_with, error, told
):
    assert run_with(error) == SuiteOutcome([str(tmp_path / "a.csv"), str(tmp_path / "b.csv")], **told)
    assert read_records(tmp_path, "launch")["blocks"].tolist() == [0, 1]
    assert read_provenance(tmp_path)[1]["note"] == next(iter(told.values()), "no counters")
    assert run_with(None) == SuiteOutcome([str(tmp_path / "b-2.csv")])
    assert run_with(None) == SuiteOutcome([])


def test_without_a_gpu_its_suites_are_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(provenance, "find_spec", lambda name: None)
    assert "PyTorch is not installed" in run_suite("random", SHORT, tmp_path, "memorywall").skipped
    assert not any(tmp_path.iterdir())


STAND_IN_SUITES = """
import os
from memorywall.measure import everything

def run_suite(suite, *_):
    if suite == "dies":
        os._exit(9)
    return everything.SuiteOutcome([os.getpid()], failed="a CUDA error" * (suite == "fails"))

everything.run_suite = run_suite
everything.serve(everything._until_one_fails)
"""


def test_suites_share_a_process_until_one_fails_or_kills_it(tmp_path):
    child = [sys.executable, "-c", STAND_IN_SUITES, *everything.child_command(SHORT, tmp_path, "")[3:]]
    a, b, dies, c, fails, d = dict(run_each(["a", "b", "dies", "c", "fails", "d"], child)).values()
    assert "died" in dies.failed and fails.failed == "a CUDA error"
    assert a.written == b.written != c.written == fails.written != d.written
