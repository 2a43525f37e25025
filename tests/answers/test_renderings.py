"""The basis and caveats of an explanation, a plan or an offload verdict reach text, JSON and xarray."""

import gzip
import html
import json
import math
import subprocess
import sys
from pathlib import Path

import pytest

from memorywall import Kernel, Link, explain, load_device, load_program, offload_threshold, offload_times
from memorywall.answers.explain_kernel import explain_kernel
from memorywall.answers.offload import Question, Sources, threshold, verdict
from memorywall.answers.plan_graph import plan_graph
from memorywall.answers.plan_program import plan_on
from memorywall.records.offload_times import Route
from memorywall.simulate.machines.borrowing import machine_for
from memorywall.workloads import tiled
from memorywall.workloads.blas import BlasCall, shape_named

ROOT = Path(__file__).parents[2]
STEP = ROOT / "data/measurements/h100-sxm/programs/distilbert-training.json.gz"
QUESTION = Question("fp64", 8, Route("unified"), None)


def renderings(answer):
    """The text is unwrapped, and the JSON has been through a file's form."""
    return (
        " ".join(answer.to_text().split()),
        json.loads(json.dumps(answer.to_json())),
        answer.to_xarray().attrs,
    )


@pytest.fixture(scope="module")
def with_unknown_work(tmp_path_factory):
    path = tmp_path_factory.mktemp("programs") / "step.json"
    saved = gzip.decompress(STEP.read_bytes()).decode()
    assert '"name": "gelu"' in saved
    path.write_text(saved.replace('"name": "gelu"', '"name": "mystery"'))
    return load_program(path)


def test_a_kernel_has_its_expected_error():
    answer = explain_kernel(Kernel("gemm", "bf16", 4096, 4096, 4096), machine_for(load_device("h100-sxm")))
    text, data, attrs = renderings(answer)
    assert f"expect {answer.expected_error:.1%}" in text and answer.basis in text
    assert data["expected_error"] == attrs["expected_error"] == answer.expected_error
    assert data["basis"] == attrs["basis"] == answer.basis


def test_a_kernel_says_that_its_constants_are_borrowed():
    answer = explain_kernel(Kernel("gemm", "fp16", 512, 512, 512), machine_for(load_device("l4")))
    text, data, attrs = renderings(answer)
    assert "borrows" in answer.basis and answer.basis in text and "not validated" in text
    assert data["basis"] == attrs["basis"] == answer.basis
    assert data["expected_error"] is None and math.isnan(attrs["expected_error"])


def test_a_program_says_that_its_time_is_a_lower_bound(with_unknown_work):
    report = explain(with_unknown_work, "l4")
    answer = report.explanation
    text, data, attrs = renderings(answer)
    assert "lower bound" in text and data["is_lower_bound"] and attrs["is_lower_bound"]
    for words in (text, data["unknown_work"][0]["name"], attrs["unknown_work"], report._repr_html_()):
        assert "mystery" in words
    assert answer.basis in text and html.escape(answer.basis) in report._repr_html_()
    assert data["basis"] == attrs["basis"] == answer.basis
    for table in (report.summary, report.by_operator, report.fusions, report.memory):
        assert table.attrs["basis"] == answer.basis and table.attrs["is_lower_bound"]


def test_a_programs_plan_says_that_it_rests_on_a_bound_and_an_estimate(with_unknown_work):
    text, data, attrs = renderings(plan_on(with_unknown_work, load_device("rtx-3090"), 0.0, None, move=False))
    assert "borrows" in text and "borrows" in data["basis"] and attrs["basis"] == data["basis"]
    assert "lower bounds" in text and data["is_lower_bound"] and attrs["is_lower_bound"]
    assert "an estimated" in text and data["memory_is_estimate"] and attrs["memory_is_estimate"]


def test_a_graphs_plan_says_how_close_to_optimal_it_is():
    graph = tiled.cholesky(2, 2**20, potrf=1e-3, trsm=1e-3, syrk=1e-3, gemm=1e-3)
    text, data, attrs = renderings(plan_graph(graph, Link(1e10, 1e10, 1e-5), 0.1, None, "frugal", print))
    assert "frugal, proven optimal" in text
    assert (data["method"], data["gap"]) == (attrs["method"], attrs["gap"]) == ("frugal", 0)


@pytest.mark.parametrize(
    "ask, work", [(threshold, shape_named("gemm", "square")), (verdict, BlasCall("gemm", "fp64", 64, 64, 64))]
)
def test_an_offload_answer_says_what_was_never_measured(ask, work):
    answer = ask(Sources("gh200"), QUESTION, work)
    text, data, attrs = renderings(answer)
    assert "checked against no measurement" in answer.basis[0] and "never measured" in answer.basis[-1]
    assert data["basis"] == list(answer.basis)
    assert attrs["basis"] == " ".join(answer.basis) and attrs["basis"] in text


def test_a_sweep_of_offload_answers_keeps_the_caveats_of_every_point():
    fitted, borrowed = offload_threshold("gemm", system=["h100-pcie5", "gh200"]).attrs["basis"].splitlines()
    assert "fitted to measurements" in fitted and "checked against no measurement" in borrowed
    assert not offload_times("gemm", 64).attrs["exceeds_memory"]
    assert offload_times("gemm", [64, 10**5]).attrs["exceeds_memory"]


def test_the_commands_answers_load_without_xarray_or_matplotlib():
    modules = "explain_kernel, explain_program, offload, plan_graph, plan_program"
    script = f"import sys; from memorywall.answers import {modules}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not {"xarray", "matplotlib"} & set(loaded.stdout.split())
