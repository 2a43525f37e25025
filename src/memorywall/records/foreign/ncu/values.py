"""The metrics that the project takes from Nsight Compute, under the names and units that it prints."""

import re
from functools import lru_cache

from memorywall._base.errors import InputError
from memorywall.records.kinds import COUNTER_METRICS
from memorywall.records.numerals import OTHER_MARK, TWO_WAYS, read_numeral

DURATION = "gpu__time_duration.sum"
_READ, _WRITTEN = COUNTER_METRICS["dram_read_bytes"], COUNTER_METRICS["dram_write_bytes"]
# As RTX 50 cards name them.
OTHER_NAMES = {"dram__bytes_op_read.sum": _READ, "dram__bytes_op_write.sum": _WRITTEN}
_NAMES = {
    **{metric: metric for metric in (DURATION, *COUNTER_METRICS.values())},
    "duration": DURATION,
    **OTHER_NAMES,
}
_PREFIXES = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
_TIMES = {"n": 1.0, "u": 1e3, "µ": 1e3, "μ": 1e3, "m": 1e6, "": 1e9}
_BYTES = {prefix + unit: scale for prefix, scale in _PREFIXES.items() for unit in ("byte", "bytes")}
# Sectors are printed unscaled, so they can do without a unit.
_SECTORS = {"": 1.0} | {p + unit: scale for p, scale in _PREFIXES.items() for unit in ("sector", "sectors")}
_SCALES = {
    **dict.fromkeys(COUNTER_METRICS.values(), _SECTORS),
    DURATION: {prefix + unit: scale for prefix, scale in _TIMES.items() for unit in ("s", "second")},
    _READ: _BYTES,
    _WRITTEN: _BYTES,
}
_UNAVAILABLE = {"", "n/a", "(!) n/a", "nan", "-nan", "no data"}
# Nearly every value has one of these forms, which need none of the checks below.
_USUAL_WHOLE = re.compile(r"[1-9]\d{0,2}(?:,\d{3}){1,6}|\d{1,20}", re.ASCII)
_USUAL_SCALED = re.compile(r"(?:[1-9]\d{0,2}(?:,\d{3}){1,6}|\d{1,20})\.\d\d", re.ASCII)
_INSTANCES = re.compile(r" [({].*")
# A spreadsheet that takes 1,230 for a decimal saves it as 1,23.
_SHORTENED_GROUP = re.compile(r"[1-9]\d{0,2}[.,]\d\d?")
_EXPORT_AGAIN = "Export again with `ncu --csv --print-units base`, and give that file as it is."


@lru_cache(maxsize=8192)
def metric_named(name: str) -> str | None:
    """Returns the metric for an id, a display name or `Display name (id)`, or None if we do not read it."""
    name = name.strip().lower()
    return _NAMES.get(name) or _NAMES.get(name.rpartition("(")[2].removesuffix(")"))


@lru_cache(maxsize=256)
def unit_scale(metric: str, unit: str) -> float:
    """Returns the factor to nanoseconds, bytes or sectors. Nsight Compute's prefixes are powers of 1,000."""
    if scale := _SCALES[metric].get(unit.strip().lower()):
        return scale
    problem = f"the unknown unit {unit[:40]!r}" if unit.strip() else "no unit, so its scale is unknown"
    raise InputError(f"{metric} has {problem}. {_EXPORT_AGAIN}")


def read_value(text: str, scale: float, marks: set[str]) -> float | None:
    """Returns the value in base units, or None if there is none. `marks` are the proven decimal marks."""
    if (_USUAL_WHOLE if scale == 1 else _USUAL_SCALED).fullmatch(text) and "," not in marks:
        return float(text.replace(",", "")) * scale
    text = text.strip()
    if " " in text and text.lower() not in _UNAVAILABLE:
        text = _INSTANCES.sub("", text)
    if TWO_WAYS.fullmatch(text):
        value = read_numeral(text, _decimal_mark(text, scale, marks))
    elif (value := read_numeral(text, ".")) is None:
        value = read_numeral(text, ",")
    if value is None:
        if text.lower() in _UNAVAILABLE:
            return None
        raise InputError(f"{text[:40]!r} is not a count or a time. {_EXPORT_AGAIN}")
    if scale == 1 and not value.is_integer() and _SHORTENED_GROUP.fullmatch(text):
        raise InputError(
            f"{text!r} is ambiguous: this metric is a whole number, so it could be "
            f"{round(value * 1000)} with its last zeros lost. {_EXPORT_AGAIN}"
        )
    return value * scale


def _decimal_mark(text: str, scale: float, marks: set[str]) -> str:
    """Decides the decimal mark of a number such as `4,096`. In base units, every value is whole."""
    separator, whole = text[-4], scale == 1
    if marks == {OTHER_MARK[separator]} or (whole and marks != {separator}):
        return OTHER_MARK[separator]
    if marks == {separator} and not whole:
        return separator
    raise InputError(
        f"{text!r} is ambiguous: its separator could mark thousands ({text[:-4]}{text[-3:]}) or decimals, "
        f"and the file's other numbers do not settle it. {_EXPORT_AGAIN}"
    )
