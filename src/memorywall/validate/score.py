"""Sets predictions beside records, and measures the error as the book defines it."""

from pathlib import Path

import numpy as np
import pandas as pd

from memorywall.records.kinds import COUNTER_METRICS
from memorywall.records.recorded_work import kernels_of, steps_of
from memorywall.records.store import read_records
from memorywall.simulate.machines.machine import Machine
from memorywall.simulate.prediction import predict_on
from memorywall.validate.holdout import held_out_kernels, held_out_operators, held_out_steps
from memorywall.validate.programs import scored_expressions, scored_operators, scored_programs
from memorywall.workloads.kernel import Kernel
from memorywall.workloads.models.step import Step
from memorywall.workloads.ops.op import UNMEASURED


def held_out_rows(folder: Path, kind: str) -> pd.DataFrame:
    rows = read_records(folder, kind)
    if kind.startswith("fused"):  # no fit sees a fused step
        return rows
    return rows[held_out_steps(rows) if kind.startswith("step") else held_out_kernels(rows)]


def with_predictions(rows: pd.DataFrame, machine: Machine) -> pd.DataFrame:
    """Adds `predicted_*` columns to rows of times (warm) or of counters (cold), for kernels or for steps.

    `physical_seconds` is the time of the one likeliest tiling, with no allowance for others.
    """
    works: list[Kernel] | list[Step] = steps_of(rows) if "model" in rows else kernels_of(rows)
    cache, load = "warm" if "seconds" in rows else "cold", "sustained" if "burst_seconds" in rows else "burst"
    if any(isinstance(work, Step) and work.model.is_fused for work in works):
        load = "sustained"
    predictions = [predict_on(work, machine, cache, load) for work in works]
    return rows.assign(
        error_class=[work.error_class for work in works],
        bound_by=[p.bound_by for p in predictions],
        predicted_seconds=[p.seconds for p in predictions],
        physical_seconds=[sum(cost.times.total for cost in p.costs) for p in predictions],
        **{f"predicted_{name}": [getattr(p.traffic, name) for p in predictions] for name in COUNTER_METRICS},
    )


def mean_error(predicted: pd.Series, measured: pd.Series) -> float:
    return float(np.abs(predicted / measured - 1).mean())


def time_errors(scored: pd.DataFrame) -> dict[str, float]:
    return {
        "seconds": mean_error(scored["predicted_seconds"], scored["seconds"]),
        "physical_seconds": mean_error(scored["physical_seconds"], scored["seconds"]),
    }


def counter_errors(scored: pd.DataFrame) -> dict[str, float]:
    """The miss ratio's error is a difference of ratios: 0.02 is two points."""
    predicted = scored["predicted_l2_miss_sectors"] / scored["predicted_l2_sectors"]
    return {
        "dram_read_bytes": mean_error(scored["predicted_dram_read_bytes"], scored["dram_read_bytes"]),
        "l2_sectors": mean_error(scored["predicted_l2_sectors"], scored["l2_sectors"]),
        "l2_miss_ratio": float(np.abs(predicted - scored["l2_miss_sectors"] / scored["l2_sectors"]).mean()),
    }


def held_out_time_errors(folder: Path, machine: Machine) -> dict[str, dict[str, float]]:
    """Per error class: what `explain` reports as the error to expect."""
    errors = {}
    for kind in ("kernel_times", "step_times", "fused_times"):
        for name, scored in with_predictions(held_out_rows(folder, kind), machine).groupby("error_class"):
            errors[str(name)] = {**time_errors(scored), "rows": len(scored)}
    errors.pop(UNMEASURED, None)  # its few records do not speak for all else that is in it
    if len(rows := held_out_rows(folder, "sustained_times")):
        errors["sustained"] = {**time_errors(with_predictions(rows, machine)), "rows": len(rows)}
    return errors


def pytorch_errors(folder: Path, captured: Path, machine: Machine) -> dict[str, dict[str, float]]:
    """The same for held-out operators, and for the programs of which no fit has seen an operator."""
    operators, unseen = (
        read_records(folder, "aten_times"),
        read_records(folder, "program_times").query("use == 'unseen'"),
    )
    scores = {
        "operators": scored_operators(operators[held_out_operators(operators)], machine),
        "expressions": scored_expressions(read_records(folder, "expression_times"), machine),
        "programs": scored_programs(unseen, captured, machine),
        "traces": scored_programs(unseen, captured, machine, ".trace.json.gz"),
    }
    errors = {
        name: {"seconds": mean_error(rows["predicted_seconds"], rows["seconds"]), "rows": len(rows)}
        for name, rows in scores.items()
        if len(rows)
    }
    if len(rows := scores["expressions"]):
        for prefix, column in {"": "predicted_seconds", "derated_": "derated_seconds"}.items():
            factors = np.exp(np.abs(np.log(rows[column] / rows["seconds"])))
            errors["expressions"] |= {
                f"{prefix}seconds": mean_error(rows[column], rows["seconds"]),
                f"{prefix}worst_factor": float(factors.max()),
                f"{prefix}twofold_share": float((factors > 2).mean()),
            }
    return errors
