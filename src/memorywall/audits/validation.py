"""Bounds on error that the dataset keeps, for the programs that read it. No page shows them."""

import numpy as np
import pandas as pd

from memorywall.calibrate.validation.comparison import verdict
from memorywall.compendium.study import Study, given, simulated

GOAL = {"target": given("1", "Error that the model should reach"), "aim": given("1", "Error aimed at")}
_TRAFFIC = {
    "DRAM reads": (0.10, 0.04),
    "DRAM reads of rereaders": (0.25, 0.10),
    "L2 sectors": (0.20, 0.08),
    "L2 miss ratio": (0.07, 0.02),
}
_GOALS = {
    "h100-sxm": {"Time": (0.08, 0.04), "Time of the worst family": (0.15, np.nan), **_TRAFFIC},
    "h200-sxm": {"Time": (0.10, 0.05), **_TRAFFIC},
}


def audit(study: Study, errors: dict[str, float]) -> None:
    goals = _GOALS.get(study.label, {})
    rows = [(name, errors[name], *goal, verdict(errors[name], *goal)) for name, goal in goals.items()]
    table = pd.DataFrame(rows, columns=["quantity", "error", "target", "aim", "verdict"])
    study.add_table("targets", table, error=simulated("1", "Mean error on held-out kernels"), **GOAL)


def judged(scores: pd.DataFrame) -> pd.DataFrame:
    """The scores on public tables, with bounds for the large products of cards that borrow."""
    rows = scores.query("sizes == 'large' and constants == 'borrowed'").assign(target=0.22, aim=0.10)
    rows["verdict"] = [verdict(row.model, row.target, row.aim) for row in rows.itertuples()]
    return scores.join(rows[["target", "aim", "verdict"]]).fillna({"verdict": ""})
