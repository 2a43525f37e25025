"""A user's table of kernels with a measured time for each."""

import re
from pathlib import Path

import pandas as pd

from memorywall._base.errors import InputError
from memorywall.records.tables.table import Row, Table, read_table
from memorywall.records.tables.work import KERNEL_HEADINGS, SINGLE_CALL_ALIASES, kernel_in
from memorywall.workloads.kernel import FieldError

MAX_ROWS = 100_000
_SHORTEST, _LONGEST = 1e-8, 3600.0
_SECONDS_IN = {
    **dict.fromkeys(("seconds", "second", "secs", "sec", "s"), 1.0),
    **dict.fromkeys(("milliseconds", "msec", "ms"), 1e-3),
    **dict.fromkeys(("microseconds", "usec", "us", "µs", "μs"), 1e-6),
    **dict.fromkeys(("nanoseconds", "nsec", "ns"), 1e-9),
}
_TIME_WORDS = {"time", "duration", "latency", "elapsed", "runtime"}
_FILLERS = {"in", "measured", "kernel", "median", "mean", "avg"}
_NUMBER_AND_UNIT = re.compile(r"(.{0,40}[\d.])\s*([^\W\d]{1,12})")


def open_timings(path: Path) -> Table:
    """Refuses a file that is not a table of kernels. One that only misnames a column is refused later."""
    table = read_table(path, (*KERNEL_HEADINGS, "seconds"))
    renamed = table.other_names(SINGLE_CALL_ALIASES, KERNEL_HEADINGS).values()
    table.require(*(column for column in ("op", "dtype") if column not in renamed))
    return table


def read_timings(table: Table) -> pd.DataFrame:
    """Returns a table of each kernel's columns, its `seconds`, and the row's `place` for messages."""
    if len(table.rows) > MAX_ROWS:
        raise InputError(f"{table.path} is past the limit of {MAX_ROWS:,} timings. A few hundred are enough.")
    table.refuse_other_names(SINGLE_CALL_ALIASES, KERNEL_HEADINGS)
    column, scale = _time_column(table)
    rows = [
        {
            **kernel_in(row).recorded_fields,
            "seconds": _seconds(row, column, scale),
            "place": f"{row.path}, row {row.line}",
        }
        for row in table.rows
    ]
    if not rows:
        raise InputError(f"{table.path} has no rows under its header. Add a row for each kernel timed.")
    return pd.DataFrame(rows)


def _time_column(table: Table) -> tuple[str, float | None]:
    """Returns the time column's key, and the seconds in its unit if the heading has one: `time (ms)`."""
    candidates: list[tuple[str, float | None]] = []
    for column in table.columns:
        words = set(re.findall(r"[^\W_]+", column)) - _FILLERS
        scales = {_SECONDS_IN[word] for word in words & _SECONDS_IN.keys()}
        if words and words <= {*_SECONDS_IN, *_TIME_WORDS} and len(scales) <= 1:
            candidates.append((column, next(iter(scales), None)))
    if "seconds" in table.columns or not candidates:
        table.require("seconds")
        return "seconds", 1.0
    if len(candidates) > 1:
        (first, _), (second, _) = candidates[:2]
        raise InputError(
            f"{table.path}, row {table.rows.header_line}: both {first} and {second} could be the "
            "time of a call. Remove one."
        )
    return candidates[0]


def _number_and_scale(written: str, scale: float | None) -> tuple[str, float | None]:
    """Returns a cell's number and the seconds in its unit. A unit in the cell overrides the heading's."""
    if (parts := _NUMBER_AND_UNIT.fullmatch(written)) and parts[2].lower() in _SECONDS_IN:
        return parts[1], _SECONDS_IN[parts[2].lower()]
    return written, scale


def _seconds(row: Row, column: str, scale: float | None) -> float:
    with row.blame():
        written = row.text(column)
        number, scale = _number_and_scale(written, scale)
        if scale is None:
            raise FieldError(column, "the unit is not stated. Head the column seconds, ms or us.")
        value = row.parse_number(column, number)
        # Twelve digits drop what the scaling adds, so that every unit gives the same file.
        seconds = float(f"{value * scale:.12g}")
        if not _SHORTEST <= seconds <= _LONGEST:
            raise FieldError(
                column,
                f"{written[:40]!r} is not the time of a call, which lies between 10 ns and an hour. "
                "Check the unit and the digits that were saved, or remove the row.",
            )
        return seconds
