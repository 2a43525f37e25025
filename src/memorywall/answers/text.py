"""Plain text for people. Nothing here goes through Rich, so a name in a user's file is never markup."""

import sys
import textwrap
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from memorywall._base.units import SECTOR_BYTES, Dimension, format_quantity

T = TypeVar("T")

_WIDTH = 100
_PROGRESS_SECONDS = 5.0

TRAFFIC_HEADINGS = ("L1 loads", "L1 misses", "L2 accesses", "L2 misses", "DRAM reads", "DRAM writes")


def quantity(value: float, dimension: Dimension) -> str:
    return format_quantity(value, dimension, digits=3)


def size(value: float) -> str:
    return format_quantity(round(value), "size", digits=4, binary=True)


def figure(value: float) -> str:
    """Three digits, or a whole number with its thousands marked."""
    return f"{value:,.0f}" if 999.5 <= value < 1e15 else f"{value:.3g}"


def shown(name: str) -> str:
    return name if name.isprintable() else repr(name)


def counted(number: float, noun: str) -> str:
    digits = figure(number)
    return f"{digits} {noun}{'s' * (digits != '1')}"


def traffic_cells(traffic: Mapping[str, float]) -> list[str]:
    """Under TRAFFIC_HEADINGS. Sectors are shown as bytes, so that the levels can be compared."""
    from memorywall.simulate.memory.traffic import Traffic

    return [size(traffic[key] * (SECTOR_BYTES if key.endswith("sectors") else 1)) for key in Traffic._fields]


def columns(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """The first `left` columns are flush left, and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            (str.ljust if index < left else str.rjust)(cell, widths[index]) for index, cell in enumerate(row)
        ).rstrip()
        for row in rows
    )


def facts(labelled: Mapping[str, str]) -> str:
    """Labels down the left, and wrapped text beside them."""
    margin = max(map(len, labelled)) + 2
    return "\n".join(
        textwrap.fill(
            text,
            _WIDTH,
            initial_indent=label.ljust(margin),
            subsequent_indent=" " * margin,
            break_on_hyphens=False,
        )
        for label, text in labelled.items()
    )


def tell(message: str) -> None:
    print(message, file=sys.stderr)


def with_progress(items: Iterable[T], total: int) -> Iterator[T]:
    """Reports every few seconds, so a short table says nothing."""
    reported = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - reported >= _PROGRESS_SECONDS:
            tell(f"{done:,} of {total:,} rows")
            reported = time.monotonic()
        yield item
