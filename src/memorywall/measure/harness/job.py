"""A job is the list of cases that make one record, and the function that measures them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from memorywall.records.recorder import Case
from memorywall.workloads.shapes import Labelled

Result = Mapping[str, Any]

T = TypeVar("T")


@dataclass(frozen=True)
class SuiteOptions:
    """The options of `memorywall measure`, which every suite is given.

    `count` and `seed` steer the random suites, `counters` caps how many cases of a suite get counters,
    and `short` asks each suite for its short form.
    """

    count: int = 700
    seed: int = 0
    counters: int = 200
    table: Sequence[Labelled] = ()
    short: bool = False
    blas: Path | None = None
    magma: Path | None = None
    folder: Path = Path()  # of the records


@dataclass(frozen=True)
class Skipped:
    """One case that this machine cannot run."""

    reason: str


class Unavailable(Exception):
    """The rest of a job cannot run on this machine. Other jobs go on."""


@dataclass(frozen=True)
class Job:
    """The cases of one record. `measure` yields one outcome for each case that it is given, in order."""

    name: str
    kind: str
    cases: Sequence[Case]
    measure: Callable[[Sequence[Case]], Iterator[Result | Skipped]]


def spread(cases: Sequence[T], most: int) -> list[T]:
    """Returns at most `most` of the cases, evenly spaced."""
    count = min(most, len(cases))
    return [cases[index * len(cases) // count] for index in range(count)]


def doubling(low: int, high: int, per_octave: int = 1, multiple: int = 1) -> list[int]:
    """Returns sizes from `low` up to `high`, evenly spaced on a log scale and rounded to a multiple."""
    steps = range(per_octave * (high // low).bit_length())
    sizes = {max(1, round(low * 2 ** (step / per_octave) / multiple)) * multiple for step in steps}
    return sorted(size for size in sizes if size <= high)
