"""Plain text for people. Nothing here goes through Rich, so a name in a user's file is never markup."""

import sys
import textwrap
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from memorywall._base.units import SECTOR_BYTES, Dimension, format_quantity

if TYPE_CHECKING:
    from memorywall.workloads.program import UnknownWork

T = TypeVar("T")

_WIDTH, _WIDEST_LABEL, _MOST_NAMES = 100, 48, 10
_PROGRESS_SECONDS = 5.0

TRAFFIC_HEADINGS = ("L1 loads", "L1 misses", "L2 accesses", "L2 misses", "DRAM reads", "DRAM writes")
VERDICTS = {True: "yes", False: "no", None: "unknown"}


class Answer(Protocol):
    """A result that a command can print."""

    def to_text(self) -> str: ...

    def to_json(self) -> Mapping[str, Any]: ...


def quantity(value: float, dimension: Dimension) -> str:
    return format_quantity(value, dimension, digits=3)


def size(value: float) -> str:
    return format_quantity(round(value), "size", digits=4, binary=True)


def figure(value: float) -> str:
    """Formats a number to three digits, or as a whole number with its thousands marked."""
    return f"{value:,.0f}" if 999.5 <= value < 1e15 else f"{value:.3g}"


def shown(name: str) -> str:
    return name if name.isprintable() else repr(name)


def label(name: str) -> str:
    """Shortens the name of an operator or a module from its start."""
    whole = shown(name) or "(outside any module)"
    return whole if len(whole) <= _WIDEST_LABEL else f"…{whole[1 - _WIDEST_LABEL :]}"


def unknown_work(works: Sequence["UnknownWork"]) -> str:
    """Names the first few items, each with its share of a trace's time, and counts the rest."""
    names = []
    for work in works[:_MOST_NAMES]:
        share = work.measured_share
        names.append(
            label(work.name) + ("" if share is None else f" ({100 * share:.3g}% of the measured time)")
        )
    return ", ".join(names) + (f" and {len(works) - _MOST_NAMES:,} more" if works[_MOST_NAMES:] else "")


def counted(number: float, noun: str) -> str:
    digits = figure(number)
    return f"{digits} {noun}{'s' * (digits != '1')}"


def traffic_cells(traffic: Mapping[str, float]) -> list[str]:
    """Gives the cells under TRAFFIC_HEADINGS. Sectors are shown as bytes, so that levels can be compared."""
    from memorywall.simulate.memory.traffic import Traffic

    return [size(traffic[key] * (SECTOR_BYTES if key.endswith("sectors") else 1)) for key in Traffic._fields]


def columns(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Formats rows as aligned text. The first `left` columns are flush left, and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            (str.ljust if index < left else str.rjust)(cell, widths[index]) for index, cell in enumerate(row)
        ).rstrip()
        for row in rows
    )


def facts(labelled: Mapping[str, str]) -> str:
    """Sets labels down the left, with wrapped text beside them."""
    margin = max(map(len, labelled)) + 2
    return "\n".join(
        textwrap.fill(
            text,
            _WIDTH,
            initial_indent=name.ljust(margin),
            subsequent_indent=" " * margin,
            break_on_hyphens=False,
        )
        for name, text in labelled.items()
    )


def tell(message: str) -> None:
    print(message, file=sys.stderr)


def with_progress(items: Iterable[T], total: int) -> Iterator[T]:
    """Yields the items, and reports progress every few seconds, so a short table prints nothing."""
    reported = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - reported >= _PROGRESS_SECONDS:
            tell(f"{done:,} of {total:,} rows")
            reported = time.monotonic()
        yield item


BOUNDS = {
    "compute": "the SMs' arithmetic pipes are the limit",
    "l1": "the SMs are busy moving operands through L1 and shared memory",
    "l2": "the bandwidth between L2 and the SMs is the limit",
    "dram": "the bandwidth of DRAM is the limit",
    "latency": "the SMs mostly wait, with too few loads in flight to hide the memory's latency",
    "launch": "starting and draining a kernel takes longer than its work",
    "power": "the power limit holds the clock down",
    "link": "the GPUs wait for each other's part of a sum",
    "host_link": "a transfer between the host and the GPU waits for the host link",
}
