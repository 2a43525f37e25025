"""Numbers that another program printed in its user's locale, where `1,234` alone has two readings."""

import re
from collections.abc import Iterable
from itertools import filterfalse

OTHER_MARK = {".": ",", ",": "."}
# One separator before three digits: thousands or decimals.
TWO_WAYS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}", re.ASCII)
_SPACED_GROUP = re.compile(r"(?<=\d)[\s_'’](?=\d{3})")
# Groups of two, as in 12,34,567, are Indian.
_WITH_MARK = {
    mark: re.compile(
        rf"(?:[1-9]\d{{0,2}}(?:\{group}\d\d\d?)*\{group}\d{{3}}|\d+)(?:\{mark}\d+)?(?:[eE][+-]?\d\d?)?",
        re.ASCII,
    )
    for mark, group in OTHER_MARK.items()
}


def read_numeral(text: str, mark: str) -> float | None:
    """Parses a number with `mark` as its decimal mark. Returns None unless that gives zero or more."""
    if len(text) > 40:
        return None
    if not _WITH_MARK[mark].fullmatch(text) and not _WITH_MARK[mark].fullmatch(text := ungrouped(text)):
        return None
    return float(text.replace(OTHER_MARK[mark], "").replace(",", "."))


def ungrouped(text: str) -> str:
    """Removes the spaces, underscores and apostrophes that can only mark thousands."""
    return _SPACED_GROUP.sub("", text)


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """Returns the decimal marks that these numbers prove: `87.50` and `1,234,567` each prove a point."""
    proved: set[str] = set()
    for text in filterfalse(str.isdigit, map(str.strip, texts)):
        padded = f"0{text}" if text.startswith(tuple(OTHER_MARK)) else text
        possible = [mark for mark in OTHER_MARK if read_numeral(padded, mark) is not None]
        if len(possible) == 1:
            proved.update(possible)
    return proved
