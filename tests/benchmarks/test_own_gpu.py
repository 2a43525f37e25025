"""The errors and the time that the manual gives for `memorywall calibrate`."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import memorywall
from memorywall.calibrate.own_card.calibration import calibrate_card
from memorywall.calibrate.validation.holdout import held_out_kernels
from memorywall.calibrate.validation.score import mean_error, with_predictions
from memorywall.hardware.catalogue import load_device
from memorywall.hardware.device_file import device_yaml
from memorywall.records.foreign.public_tables import read_public
from memorywall.records.store import read_records
from memorywall.simulate.machines.borrowing import machine_for

ROOT = Path(__file__).parents[2]
SHORT, FULL = (ROOT / "data/measurements" / name for name in ("h200-short", "h200-sxm"))
SHAPE = ["m", "n", "k", "batch"]


def error_on(rows, device):
    scored = with_predictions(rows, machine_for(load_device(device)))
    return 100 * mean_error(scored["predicted_seconds"], scored["seconds"])


def unseen(rows, seen):
    return rows[~pd.MultiIndex.from_frame(rows[SHAPE]).isin(pd.MultiIndex.from_frame(seen[SHAPE]))]


def unseen_h200_kernels():
    rows = read_records(FULL, "kernel_times")
    rows = rows[held_out_kernels(rows) & rows["suite"].isin(["random", "operators", "fresh"])]
    return unseen(rows, read_records(SHORT, "kernel_times"))


def uncalibrated(device):
    return device.model_copy(update={"calibration": None})


def calibrate(output, *flags, **environment):
    command = [sys.executable, "-m", "memorywall", "calibrate", SHORT, "-o", output, "--json", *flags]
    return json.loads(subprocess.check_output(command, env=os.environ | environment))


def test_an_h200_that_the_catalogue_does_not_know(tmp_path, report):
    start = time.perf_counter()
    found = calibrate(tmp_path / "my.yaml", "--device", "none")
    report("calibrating", time.perf_counter() - start, "s", at_most=60)

    # A package with no trace of that card, or of its sibling in the GH200, writes the same file.
    package, bare = Path(memorywall.__file__).parent, tmp_path / "src"
    shutil.copytree(package, bare / "memorywall", ignore=shutil.ignore_patterns("*h200*"))
    assert calibrate(tmp_path / "bare.yaml", PYTHONPATH=str(bare))["origin"] == "described"
    assert (tmp_path / "bare.yaml").read_bytes() == (tmp_path / "my.yaml").read_bytes()

    for name in ("kernels", "steps"):
        errors = found["errors"][name]
        before = f"{100 * errors['before']:.1f}% before"
        report(f"{errors['rows']} held-out {name}, {before}", 100 * errors["after"], "%", at_most=10)
    card = load_device(tmp_path / "my.yaml")
    rows = unseen_h200_kernels()
    before = f"{error_on(rows, uncalibrated(card)):.1f}% before"
    report(f"{len(rows)} kernels of the full records, {before}", error_on(rows, card), "%", at_most=10)
    report("the same by the shipped fit", error_on(rows, "h200-sxm"), "%", at_most=10)


def test_an_h200_without_the_knowledge_of_its_architecture(tmp_path, report):
    """It gets the generic kernels, as a card of any other architecture does."""
    described = calibrate_card(SHORT, "none").device
    (tmp_path / "other.yaml").write_text(device_yaml(uncalibrated(described)).replace("hopper", "other"))
    card = calibrate_card(SHORT, str(tmp_path / "other.yaml")).device
    rows = unseen_h200_kernels()
    report(
        f"generic kernels, {len(rows)} kernels",
        error_on(rows, card),
        "%",
        at_most=error_on(rows, uncalibrated(card)),
    )


@pytest.mark.parametrize("name", ["a100-sxm-80gb", "l40s"])
def test_a_table_of_nvidias_timings(tmp_path, report, name):
    """Needs the wheel that `snakemake download_public` fetches, and the dependency group `public`."""
    pytest.importorskip("pyarrow")
    wheel = next((ROOT / "data/results/public").glob("*.whl"), None) or pytest.skip("no wheel")
    rows = read_public(wheel, name).query("table == 'bf16'")
    table = rows.sample(400, random_state=2)
    table[["op", "dtype", "layout", "m", "n", "k", "seconds"]].to_csv(tmp_path / "t.csv", index=False)
    rows = unseen(rows[held_out_kernels(rows)], table).sample(1000, random_state=3)
    for given in (name, None):
        card = calibrate_card(tmp_path / "t.csv", given).device
        before = f"{error_on(rows, name):.1f}% by the shipped fit"
        report(f"{name}, --device {given}, {before}", error_on(rows, card), "%", at_most=25)
