import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from memorywall.calibrate.own_card.calibration import calibrate_card
from memorywall.calibrate.validation.holdout import held_out_kernels
from memorywall.calibrate.validation.score import mean_error, with_predictions
from memorywall.hardware.catalogue import load_device, vary
from memorywall.hardware.device_file import device_yaml
from memorywall.records.store import read_records
from memorywall.simulate.machines.borrowing import machine_for
from memorywall.simulate.machines.machine import Machine
from memorywall.simulate.prediction import predict
from memorywall.workloads.kernel import Kernel
from memorywall.workloads.shapes import BLAS_FAMILIES, random_kernels

H200 = Path(__file__).parents[2] / "data/measurements/h200-sxm"


def other_t4(count, seed):
    """Simulated timings of a throttled T4 with other inner constants, which `calibrate` cannot set."""
    card = vary("t4", name="other", power_limit=50.0, dram={"bandwidth": 250e9}, l2={"bandwidth": 0.7e12})
    fit = machine_for(card).fit
    slower = {
        it.name: fit.constants_of(it) for it in machine_for(card).architecture.families if fit.knows(it)
    }
    families = {
        name: vars(own) | {"start_cycles": 3 * own.start_cycles, "step_cycles": 2 * own.step_cycles}
        for name, own in slower.items()
    }
    fit = replace(fit, families=families, chip=replace(fit.chip, level_overlap=2.5))
    kernels = [it for _, it in random_kernels(BLAS_FAMILIES, count, seed) if it.dtype in ("fp32", "fp16")]
    rows = pd.DataFrame([kernel.recorded_fields for kernel in kernels]).assign(seconds=1.0)
    noise = np.random.default_rng(seed).lognormal(0, 0.02, len(rows))
    return rows.assign(seconds=with_predictions(rows, Machine(card, fit))["predicted_seconds"] * noise)


def error_on(rows, device):
    return mean_error(with_predictions(rows, machine_for(device))["predicted_seconds"], rows["seconds"])


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("t4") / "t.csv"
    other_t4(300, seed=0).to_csv(path, index=False, float_format="%.6g")
    return path


@pytest.fixture(scope="module")
def calibrated(table):
    return calibrate_card(table, "t4")


def test_a_quite_different_card_is_learnt(calibrated):
    fresh = other_t4(250, seed=1)
    assert error_on(fresh, load_device("t4")) > 0.25
    assert error_on(fresh, calibrated.device) < 0.06


def test_held_out_rows_reach_the_error_and_not_the_fit(tmp_path, table, calibrated):
    rows = pd.read_csv(table)
    rows.loc[held_out_kernels(rows), "seconds"] *= 2
    rows[::-1].to_csv(tmp_path / "t.csv", index=False)
    spoilt = calibrate_card(tmp_path / "t.csv", "t4")
    assert spoilt.device.calibration.factors == calibrated.device.calibration.factors
    assert spoilt.errors["kernels"]["after"] == pytest.approx(0.5, abs=0.03)


def test_the_file_gives_the_stated_error(tmp_path, table, calibrated):
    (tmp_path / "my.yaml").write_text(device_yaml(calibrated.device), encoding="utf-8")
    rows, device = pd.read_csv(table), load_device(tmp_path / "my.yaml")
    held = rows[held_out_kernels(rows)]
    assert error_on(held, device) == pytest.approx(calibrated.errors["kernels"]["after"])
    expected = predict(Kernel("gemm", "fp16", 512, 512, 512), device).expected_error
    assert expected == pytest.approx(
        error_on(held.query("op == 'gemm' and dtype == 'fp16'"), device), abs=1e-3
    )


def test_a_precision_that_was_not_timed_stays_as_it_was(calibrated):
    kernel = Kernel("gemm", "fp64", 512, 512, 512)
    after = predict(kernel, calibrated.device)
    assert (after.seconds, after.expected_error) == (predict(kernel, "t4").seconds, None)
    assert "Nothing was timed in fp64" in " ".join(calibrated.notes)


def test_timings_alone_are_enough(tmp_path):
    other_t4(120, seed=0).to_csv(tmp_path / "t.csv", index=False)
    outcome = calibrate_card(tmp_path)
    assert outcome.origin == "guessed"
    assert set(outcome.device.estimates) == {key for key, *_ in outcome.device.figures()}
    assert error_on(other_t4(100, seed=1), outcome.device) < 0.15


def test_real_records_of_a_card_with_an_unknown_name(tmp_path):
    for name in ("bandwidth", "launch", "latency"):
        for file in H200.glob(f"{name}.*"):
            shutil.copy(file, tmp_path)
    for name, rows in {"random-times": 150, "gpt2-times": 3}.items():
        shutil.copy(H200 / f"{name}.json", tmp_path)
        lines = (H200 / f"{name}.csv").read_text().splitlines(keepends=True)
        (tmp_path / f"{name}.csv").write_text("".join(lines[: rows + 1]))
    for file in tmp_path.glob("*.json"):
        sidecar = json.loads(file.read_text())
        sidecar["machine"]["gpu"] = "NVIDIA X1"
        del sidecar["cases_sha256"]  # only some of the rows are kept
        file.write_text(json.dumps(sidecar))

    outcome = calibrate_card(tmp_path)

    card = outcome.device
    assert (outcome.origin, card.title, card.calibration.lender) == ("described", "NVIDIA X1", "h100-sxm")
    assert outcome.errors["steps"]["rows"] == 1
    unseen = read_records(H200, "kernel_times").query("suite == 'random'")[150:300]
    assert error_on(unseen, card) < min(0.09, error_on(unseen, load_device("h100-sxm")))
