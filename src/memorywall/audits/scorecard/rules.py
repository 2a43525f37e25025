"""The tolerances. The wording of a claim picks its rule, and no claim has a number of its own."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

MARGIN = 0.1
FAR = 2


@dataclass(frozen=True)
class Check:
    """One value for each case of a claim. It holds only if all of them lie in the closed range."""

    tolerance: str
    values: ArrayLike
    low: float = -np.inf
    high: float = np.inf

    @property
    def is_answered(self) -> bool:
        values = np.asarray(self.values, dtype=float)
        return values.size > 0 and not np.isnan(values).any()

    @property
    def holds(self) -> bool:
        values = np.asarray(self.values, dtype=float)
        return bool(((self.low <= values) & (values <= self.high)).all())


def as_printed(found: ArrayLike, published: ArrayLike, last_digit: ArrayLike = 1) -> Check:
    """`last_digit` is the place value of the last digit that was printed."""
    # Rounded, so that floating-point dust cannot push an exact half over the edge.
    digits_off = np.round(np.subtract(found, published) / last_digit, 6)
    return Check("as printed", digits_off, -0.5, 0.5)


def near(found: ArrayLike, published: ArrayLike) -> Check:
    return Check(f"within {MARGIN:.0%}", np.divide(found, published), 1 - MARGIN, 1 + MARGIN)


def at_least(found: ArrayLike, floor: ArrayLike) -> Check:
    return Check("never below", np.subtract(found, floor), low=0)


def at_most(found: ArrayLike, ceiling: ArrayLike) -> Check:
    return Check("never above", np.subtract(found, ceiling), high=0)


def none(count: ArrayLike) -> Check:
    return Check("no exception", count, 0, 0)


def some(count: int) -> Check:
    return Check("one case or more", count, low=1)


def more(ratio: ArrayLike) -> Check:
    return Check(f"by {MARGIN:.0%} or more", ratio, low=1 + MARGIN)


def far_more(ratio: ArrayLike) -> Check:
    return Check(f"{FAR} times or more", ratio, low=FAR)


def most(share: ArrayLike) -> Check:
    return Check("over half", share, low=np.nextafter(0.5, 1))


def nearly_all(share: ArrayLike) -> Check:
    return Check(f"{1 - MARGIN:.0%} or more", share, low=1 - MARGIN)
