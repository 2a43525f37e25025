import zipfile

import pandas as pd
import pytest

from memorywall._base.errors import InputError
from memorywall.calibrate.public_fit import CARDS
from memorywall.calibrate.validation.holdout import is_held_out
from memorywall.calibrate.validation.public import fits_digest, read_scores, scored_sample, scores_of
from memorywall.calibrate.validation.score import roofline_baselines
from memorywall.hardware.catalogue import load_device
from memorywall.hardware.fit import fitted_devices
from memorywall.records.foreign.public_tables import _less_quantising, read_public
from memorywall.simulate.machines.borrowing import machine_for
from memorywall.simulate.prediction import predict
from memorywall.workloads.kernel import Kernel


def test_the_committed_scores_are_of_the_committed_fits():
    assert read_scores()["fits_sha256"] == fits_digest(), "Run `snakemake score_public` after a refit."


def test_the_rooflines_by_hand():
    kernels = [Kernel("gemm", "bf16", 4096, 4096, 4096), Kernel("axpy", "fp64", n=10**6)]
    times = roofline_baselines(kernels, load_device("a100-sxm-40gb"))
    plain = [2 * 4096**3 / 312e12, 24e6 / 1555e9]
    assert times["roofline_seconds"] == pytest.approx(plain)
    assert times["derated_seconds"] == pytest.approx([1.25 * it + 3e-6 for it in plain])


def test_only_held_out_shapes_are_scored_cold_and_large_ones_apart():
    def product(sides, held):
        kernels = (Kernel("gemm", "bf16", m, 4096, 4096, "NT") for m in sides)
        return next(it for it in kernels if is_held_out(it) == held)

    kernels = [product(range(64, 99), True), product(range(4096, 4199), True), product(range(64, 99), False)]
    seconds = [
        factor * predict(it, "l40s", "cold").seconds
        for it, factor in zip(kernels, (2, 1 / 1.1, 9), strict=True)
    ]
    table = pd.DataFrame([it.recorded_fields for it in kernels]).assign(table="bf16", seconds=seconds)
    every, large, _ = scores_of(scored_sample(table, machine_for(load_device("l40s"))), "l40s")
    assert (every["rows"], every["model"], every["bias"]) == (2, 0.3, -0.2)
    assert (large["rows"], large["model"], large["bias"]) == (1, 0.1, 0.1)


def test_the_time_to_quantise_is_taken_from_narrow_products():
    rows = pd.DataFrame({"dtype": ["bf16"] * 2 + ["fp8"] * 2, "m": 8, "n": [32, 4096] * 2, "k": 64})
    kept = _less_quantising(rows.assign(latency=[2.0, 20.0, 7.0, 16.0]))
    assert kept["latency"].tolist() == [2, 20, 11]


def test_no_fit_has_seen_the_card_that_stands_for_a_data_sheet():
    assert "rtx-pro-6000" not in {*CARDS, *fitted_devices()}
    assert machine_for(load_device("rtx-pro-6000")).fit.device == "l40s"


def test_a_wheel_that_is_broken_or_lacks_the_table_is_refused(tmp_path):
    (tmp_path / "cut.whl").write_bytes(b"PK")
    zipfile.ZipFile(tmp_path / "empty.whl", "w").close()
    for name in ("cut.whl", "empty.whl", "absent.whl"):
        with pytest.raises(InputError, match=f"{name} gives no table for l40s"):
            read_public(tmp_path / name, "l40s")
