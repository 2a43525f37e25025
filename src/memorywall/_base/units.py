"""Quantities written with units, such as `3.35 TB/s`, to SI floats and back."""

import math
import re
from decimal import Decimal
from typing import Literal

from memorywall._base.errors import InputError

Dimension = Literal["size", "bandwidth", "time", "frequency", "flop rate", "power"]

# Bytes that one element takes in memory: tf32 is stored as fp32.
ELEMENT_BYTES = {"fp64": 8, "fp32": 4, "tf32": 4, "bf16": 2, "fp16": 2}
# Precisions that only the inputs of a matrix product have. Its result is then in bf16.
NARROW_BYTES = {"fp8": 1, "fp4": 0.5}
PRECISION_BYTES: dict[str, float] = {**ELEMENT_BYTES, **NARROW_BYTES}
SECTOR_BYTES = 32  # what L2 moves at a time
DRAM_BURST_BYTES = 64  # the least that L2 fetches from DRAM

_DECIMAL = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12, "P": 10**15}
_BINARY = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
_FRACTIONS = {"n": Decimal("1e-9"), "µ": Decimal("1e-6"), "m": Decimal("1e-3"), "": Decimal(1)}


def _prefixed(unit: str, prefixes: dict[str, int] | dict[str, Decimal]) -> dict[str, Decimal]:
    return {prefix + unit: Decimal(scale) for prefix, scale in prefixes.items()}


_UNITS: dict[Dimension, dict[str, Decimal]] = {
    "size": _prefixed("B", _DECIMAL | _BINARY),
    "bandwidth": _prefixed("B/s", _DECIMAL | _BINARY),
    "time": _prefixed("s", _FRACTIONS),
    "frequency": _prefixed("Hz", _DECIMAL),
    "flop rate": _prefixed("FLOP/s", _DECIMAL),
    "power": _prefixed("W", {"": 1, "k": 10**3}),
}
_EXAMPLES: dict[Dimension, str] = {
    "size": "50 MiB",
    "bandwidth": "900 GB/s",
    "time": "400 ns",
    "frequency": "1410 MHz",
    "flop rate": "19.5 TFLOP/s",
    "power": "300 W",
}
# Other spellings that data sheets and keyboards give; the Greek mu is not the micro sign.
_SPELLINGS = (
    (r"^[uμ]s$", "µs"),
    (r"^K(?!i)", "k"),
    (r"(?i)flop(s|/s|s/s)$", "FLOP/s"),
    (r"Bps$|B/sec$", "B/s"),
    (r"^bytes?$", "B"),
)
_QUANTITY = re.compile(r"([-+−]?(?:\d[\d,]*\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?)\s*([^\d.,]*)", re.ASCII)


def parse_quantity(text: str, dimension: Dimension) -> float:
    """Returns the SI value of `text`, finite and not negative. `MB` is 10⁶ bytes and `MiB` is 2²⁰."""
    example = _EXAMPLES[dimension]
    text = " ".join(text.split())
    match = _QUANTITY.fullmatch(text) if len(text) <= 40 else None
    if match is None:
        raise InputError(f"{text[:40]!r} is not a number with a unit. Write it like '{example}'.")
    number, unit = match[1], match[2].replace(" ", "")
    if "," in number:
        raise InputError(
            f"the comma in {text!r} could mark thousands or decimals. Leave it out, or write a decimal point."
        )
    if number[0] in "-−":
        raise InputError(f"{text!r} is negative. Give a positive {dimension}.")
    if not unit:
        raise InputError(f"{text!r} has no unit. Add one, as in '{example}'.")
    value = float(Decimal(number) * _scale(unit, dimension))
    if not math.isfinite(value):
        raise InputError(f"{text!r} is too large. Write it like '{example}'.")
    return value


def _scale(written: str, dimension: Dimension) -> Decimal:
    unit = written
    for pattern, spelling in _SPELLINGS:
        unit = re.sub(pattern, spelling, unit)
    known = _UNITS[dimension]
    if unit in known:
        return known[unit]
    for other, units in _UNITS.items():
        if unit in units:
            raise InputError(
                f"{written} is a unit of {other}, not of {dimension}. Write it like '{_EXAMPLES[dimension]}'."
            )
    for name in known:
        if name.lower() == unit.lower():
            why = " (b is bits, B is bytes)" if "b" in unit else ""
            raise InputError(f"unknown unit {written!r}: case matters{why}. Did you mean {name}?")
    raise InputError(f"unknown unit {written!r}. Choose from {', '.join(known)}.")


def format_quantity(value: float, dimension: Dimension, *, digits: int = 4, binary: bool = False) -> str:
    """Formats `value` in the largest unit that keeps it at 1 or more. `binary` picks KiB, MiB and so on."""
    units = [(unit, float(scale)) for unit, scale in _UNITS[dimension].items()]
    units = [(unit, scale) for unit, scale in units if scale == 1 or ("iB" in unit) == binary]
    size = float(f"{abs(value):.{digits}g}") or 1.0  # rounded first, so that 999.99 ns is 1 µs
    unit, scale = next(((u, s) for u, s in reversed(units) if size >= s), units[0])
    return f"{float(f'{value / scale:.{digits}g}'):.15g} {unit}"
