"""Scores the model on NVIDIA's public tables. `snakemake score_public` runs this module on their wheel.

Only the scores are kept, in public_scores.json beside this file.
"""

import hashlib
import json
import sys
from pathlib import Path
from typing import Any

import pandas as pd

from memorywall.calibrate.validation.holdout import held_out_kernels
from memorywall.calibrate.validation.score import mean_error, roofline_baselines
from memorywall.hardware.catalogue import load_device
from memorywall.hardware.fit import FITS, fitted_devices
from memorywall.records.foreign.public_tables import TABLES, read_public
from memorywall.records.recorded_work import kernels_of
from memorywall.simulate.machines.borrowing import machine_for
from memorywall.simulate.machines.machine import Machine
from memorywall.simulate.prediction import predict_on

SCORES = Path(__file__).with_name("public_scores.json")
SAMPLE, SEED = 1500, 0
LARGE_FLOPS, LARGE_CACHE_BYTES, LONG_CONTEXT, LAYER_SIDE = 1e11, 32e6, 1024, 512


def fits_digest() -> str:
    """Hashes the shipped fits, to tell whether scores were computed with them as they are now."""
    texts = [(FITS / f"{name}.json").read_text(encoding="utf-8") for name in fitted_devices()]
    return hashlib.sha256("".join(texts).encode()).hexdigest()


def sampled(rows: pd.DataFrame, most: int) -> pd.DataFrame:
    """Samples at most `most` rows of each table."""
    return pd.concat(
        table.sample(min(most, len(table)), random_state=SEED) for _, table in rows.groupby("table")
    )


def scored_sample(rows: pd.DataFrame, machine: Machine) -> pd.DataFrame:
    """Predicts held-out rows. NVIDIA's runs rotate their operands, so the cache is taken as cold."""
    rows = sampled(rows[held_out_kernels(rows)], SAMPLE)
    kernels = kernels_of(rows)
    return rows.assign(
        error_class=[kernel.error_class for kernel in kernels],
        flops=[kernel.flops for kernel in kernels],
        cache_bytes=[2 * kernel.operands[1].bytes for kernel in kernels],
        model_seconds=[predict_on(kernel, machine, "cold").seconds for kernel in kernels],
        **roofline_baselines(kernels, machine.device),
    )


def _parts(table: str, rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    if table == "decode":
        large = rows[rows["cache_bytes"] >= LARGE_CACHE_BYTES]
        return {
            "all": rows,
            "large": large,
            "long": large[(large["n"] >= LONG_CONTEXT) & (large["window"] == 0)],
        }
    parts = {"all": rows, "large": rows[rows["flops"] >= LARGE_FLOPS]}
    if table == "prefill":
        return parts
    return parts | {"layers": rows[rows[["n", "k"]].min(axis=1) >= LAYER_SIDE]}


def scores_of(scored: pd.DataFrame, card: str) -> list[dict[str, Any]]:
    """Scores each table and range of sizes. `bias` is the median signed error."""
    return [
        {
            "card": card,
            "table": table,
            "sizes": sizes,
            "rows": len(rows),
            **{
                method: round(mean_error(rows[f"{method}_seconds"], rows["seconds"]), 4)
                for method in ("model", "roofline", "derated")
            },
            "bias": round(float((rows["model_seconds"] / rows["seconds"]).median()) - 1, 4),
        }
        for table, whole in scored.groupby("table")
        for sizes, rows in _parts(str(table), whole).items()
        if len(rows)
    ]


def score_wheel(wheel: Path) -> dict[str, Any]:
    scored = {
        name: scored_sample(read_public(wheel, name), machine_for(load_device(name))) for name in TABLES
    }
    return {
        "credit": "Errors against timings that NVIDIA Corporation measured and published in this wheel",
        "wheel": wheel.name,
        "wheel_sha256": hashlib.sha256(wheel.read_bytes()).hexdigest(),
        "licence": "Apache-2.0",
        "fits_sha256": fits_digest(),
        "seed": SEED,
        "large_flops": LARGE_FLOPS,
        "scores": [score for name, rows in scored.items() for score in scores_of(rows, name)],
    }


def read_scores() -> dict[str, Any]:
    return json.loads(SCORES.read_text(encoding="utf-8"))


if __name__ == "__main__":
    result = score_wheel(Path(sys.argv[1]))
    SCORES.write_text(json.dumps(result, indent=1) + "\n", encoding="utf-8")
    print(pd.DataFrame(result["scores"]).to_string(index=False))
