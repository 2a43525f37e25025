"""Sets predictions beside the records of PyTorch's operators, and of whole programs."""

from pathlib import Path

import pandas as pd

from memorywall.records.programs import load_program
from memorywall.records.recorded_work import expressions_of, operators_of
from memorywall.simulate.machines.machine import Machine
from memorywall.simulate.prediction import predict_on
from memorywall.validate.baselines import roofline_baselines
from memorywall.validate.holdout import held_out_expressions


def scored_operators(rows: pd.DataFrame, machine: Machine) -> pd.DataFrame:
    """A record is a call's time on the clock, in which kernels on several streams overlap."""
    predictions = [predict_on(program, machine, load="burst") for program in operators_of(rows)]
    return rows.assign(
        predicted_seconds=[
            it.seconds / max(cost.family.side_by_side for cost in it.costs) for it in predictions
        ]
    )


def scored_expressions(rows: pd.DataFrame, machine: Machine) -> pd.DataFrame:
    """The held-out rows, or only the fresh ones if there are any, since the design saw the others."""
    is_fresh = rows["suite"] == "fresh_expressions"
    rows = rows[is_fresh if is_fresh.any() else held_out_expressions(rows)]
    programs = expressions_of(rows)
    # The roofline is given our count of each kernel's FLOPs and operands, and its allowances.
    rooflines = (roofline_baselines([call.kernel for call in it.calls], machine.device) for it in programs)
    return rows.assign(
        predicted_seconds=[predict_on(it, machine, load="burst").seconds for it in programs],
        derated_seconds=[it["derated_seconds"].sum() for it in rooflines],
    )


def scored_programs(
    rows: pd.DataFrame, captured: Path, machine: Machine, ending: str = ".json.gz"
) -> pd.DataFrame:
    """`captured` is the folder of the programs, or with another `ending` of their traces."""
    predictions = [
        predict_on(load_program(captured / f"{name}{ending}"), machine) for name in rows["program"]
    ]
    return rows.assign(
        predicted_seconds=[it.seconds for it in predictions],
        predicted_peak_bytes=[it.footprint_bytes for it in predictions],
    )
