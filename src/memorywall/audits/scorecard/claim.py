"""A claim, the evidence for it, and the verdict that follows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from memorywall._base.errors import InputError
from memorywall.audits.scorecard.rules import Check
from memorywall.compendium.dataset import read_table

REPRODUCED, RECHECKED, DIFFERS, UNCHECKED = VERDICTS = (
    "reproduced",
    "arithmetic rechecked",
    "differs",
    "cannot be checked",
)
H100, H200, A100 = "h100-sxm", "h200-sxm", "a100-sxm-40gb"
Studies = Mapping[str, xr.DataTree]
# A study, and a heading of its chapter.
Section = tuple[str, str]


@dataclass(frozen=True)
class Claim:
    """`found` gives numbers and takes no side, so it is true whatever the verdict.

    A claim without a check cannot be checked, and `found` says why.
    """

    name: str
    published: str
    found: str
    section: Section  # where the reader finds the numbers of `published` and `found`
    how: Literal["measured", "simulated", "arithmetic", ""] = ""
    check: Check | None = None
    also: Section | None = None  # if some of them are elsewhere

    @property
    def verdict(self) -> str:
        if self.check is None:
            return UNCHECKED
        if not self.check.is_answered:
            raise InputError(
                f"the dataset has no result for the claim {self.name}. "
                f"Restore the reference devices of {self.section[0]}, and their records."
            )
        if not self.check.holds:
            return DIFFERS
        return RECHECKED if self.how == "arithmetic" else REPRODUCED


def rows_of(study: xr.DataTree, table: str, device: str = H100) -> pd.DataFrame:
    rows = read_table(study, table)
    return rows[rows["device"] == device]


def listed(values: ArrayLike, form: str) -> str:
    """As in `1, 2 and 3`."""
    *first, last = (format(value, form) for value in pd.Series(values))
    return f"{', '.join(first)} and {last}" if first else last


def spanned(values: pd.Series, form: str) -> str:
    return f"{values.min():{form}} to {values.max():{form}}"
