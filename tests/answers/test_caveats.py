"""An answer's basis and caveats reach its text, its JSON and its dataset."""

import json
import math
import subprocess
import sys
from dataclasses import replace

import pytest

from memorywall import Step, decoding, load_device, load_model, load_program
from memorywall.answers.compare import compare_model, compare_program, compare_table
from memorywall.answers.llm import answer_llm
from memorywall.answers.predict import predict_table
from memorywall.simulate.machines.borrowing import machine_for
from memorywall.workloads.models.transformer import Tower

pytestmark = pytest.mark.filterwarnings("ignore::memorywall._base.errors.InputNote")

BORROWED = "borrows the constants"


def machines(*names):
    return [machine_for(load_device(name)) for name in names]


def prefill(dtype="bf16", **changes):
    return Step(replace(load_model("llama-3.2-1b"), **changes), dtype, "prefill", 1, 128)


def words(answer):
    return " ".join(answer.to_text().split())


def plain(answer):
    return json.loads(json.dumps(answer.to_json(), allow_nan=False))


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "work.csv"
    path.write_text("op,dtype,m,n,k\ngemm,bf16,512,512,512\naxpy,fp32,1,8000000000,1\n", encoding="utf-8")
    return path


def test_a_model_on_borrowed_constants_says_so():
    answer = answer_llm(prefill(), *machines("l4"))
    assert BORROWED in answer.basis and answer.basis in words(answer)
    data, attrs = plain(answer), answer.to_xarray().attrs
    assert data["basis"] == attrs["basis"] == answer.basis
    assert data["decode"]["expected_error"] is None and math.isnan(attrs["expected_error"])


def test_a_model_on_a_measured_gpu_has_its_expected_errors():
    answer = answer_llm(prefill(), *machines("h100-sxm"))
    data, attrs = plain(answer), answer.to_xarray().attrs
    first, later = attrs["prefill_expected_error"], attrs["expected_error"]
    assert (first, later) == (data["prefill"]["expected_error"], data["decode"]["expected_error"])
    assert f"expect {first:.1%} for prefill and {later:.1%} for decode" in words(answer)


def test_a_footprint_that_is_a_lower_bound_says_so():
    step = prefill(towers=(Tower("vision_config", is_counted=False),))
    answer = answer_llm(step, *machines("l4"))
    (caveat,) = answer.fits_caveats
    assert "lower bound" in caveat and caveat in words(answer)
    assert plain(answer)["fits_caveats"] == [caveat] == [answer.to_xarray()["fits_caveats"].item()]
    ranking = compare_model(step, machines("l4"), None, None)
    assert caveat in words(ranking) and caveat in ranking.to_xarray().attrs["notes"]
    assert plain(ranking)["devices"][0]["fits_caveats"] == [caveat]


def test_decoding_and_the_ranking_give_the_numbers_of_the_one_answer():
    answer = answer_llm(prefill(), *machines("l4"))
    whole = answer.to_xarray()
    alone = decoding("llama-3.2-1b", "l4", dtype="bf16", context=128)
    assert alone.equals(whole.drop_vars("time_to_first_token_seconds"))
    assert alone.attrs["basis"] == answer.basis
    ranking = compare_model(prefill(), machines("t4", "l4"), None, None).to_xarray()
    assert ranking["device"].values.tolist() == ["l4", "t4"]
    assert ranking["lacks"].values.tolist() == ["", "bf16"]
    assert ranking["tokens_per_second"][0] == whole["tokens_per_second"] == plain(answer)["tokens_per_second"]
    assert ranking["basis"][0] == answer.basis


def test_a_comparison_keeps_each_basis_and_error(table):
    table.write_text("op,dtype,m,n,k\ngemm,bf16,512,512,512\n", encoding="utf-8")
    answer = compare_table(table, machines("l4", "h100-sxm", "t4"), None, None, None)
    rows, dataset = plain(answer)["devices"], answer.to_xarray()
    bases = [standing.basis for standing in answer.standings]
    assert [row["basis"] for row in rows] == dataset["basis"].values.tolist() == bases
    assert BORROWED in bases[1] and "Not validated: the device borrows its constants" in words(answer)
    assert dataset["expected_error"][0] == rows[0]["expected_error"]
    assert f"{rows[0]['expected_error']:.1%}" in words(answer)
    assert dataset["seconds"].isnull().values.tolist() == [False, False, True]


def test_a_comparison_of_lower_bounds_says_so(tmp_path):
    ids = {"External id": 1, "correlation": 1}
    inputs = {"Input type": ["float"], "Input Dims": [[4096]], "Concrete Inputs": [""]}
    events = [
        {"cat": "cpu_op", "name": "custom::scan", "ts": 0, "dur": 90, "args": ids | inputs},
        {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": 1, "dur": 1, "args": ids},
        {"cat": "kernel", "name": "scan", "ts": 100, "dur": 500, "args": ids},
    ]
    trace = tmp_path / "trace.json"
    trace.write_text(json.dumps({"traceEvents": [{"ph": "X", "pid": 1, "tid": 1} | it for it in events]}))
    answer = compare_program(load_program(trace), machines("l4", "h100-sxm"), None, None, None)
    name, dataset = answer.standings[0].unknown_work[0].name, answer.to_xarray()
    assert "The times are lower bounds" in words(answer) and name in words(answer)
    assert all(row["is_lower_bound"] and row["rank"] is None for row in plain(answer)["devices"])
    assert dataset["is_lower_bound"].all() and dataset["rank"].isnull().all()
    assert name in dataset.attrs["notes"]


def test_a_table_s_notes_go_with_its_numbers(table):
    answer = predict_table(table, *machines("l4"), "warm", None)
    basis, too_large = answer.notes()
    assert BORROWED in basis and "row 3: larger than" in too_large
    dataset = answer.to_xarray()
    assert plain(answer)["notes"] == [basis, too_large]
    assert dataset.attrs == {"basis": answer.basis, "notes": f"{basis} {too_large}"}
    assert dataset["fits"].to_series().to_dict() == {2: 1, 3: 0}
    assert f"{dataset['seconds'].sel(row=2).item():.6g}" in answer.to_text().splitlines()[1]


@pytest.mark.parametrize("command", ["llm gpt2 --device l4", "compare gpt2 --devices l4"])
def test_the_commands_do_not_import_xarray(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "memorywall", *command.split()]
    log = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "numpy" in imported and not imported & {"pandas", "xarray"}
