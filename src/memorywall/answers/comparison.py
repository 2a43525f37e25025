"""Ranks devices by the time that a whole table of work takes on each."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from memorywall._base.parallel import in_parallel
from memorywall.answers.lacks import lacks_for
from memorywall.hardware.capacity import capacity_of
from memorywall.simulate.breakdown import seconds_by_bound
from memorywall.simulate.machines.borrowing import describe_basis
from memorywall.simulate.machines.machine import Machine
from memorywall.simulate.prediction import predict_on
from memorywall.workloads.kernel import Kernel
from memorywall.workloads.models.step import Step
from memorywall.workloads.program import Program, UnknownWork

SECONDS_PER_HOUR = 3600


@dataclass
class _ItemCost:
    """Of one item on one device."""

    lacks: set[str]
    by_bound: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0
    gpus: int = 1
    footprint_bytes: int = 0
    expected_error: float | None = None
    unknown_work: tuple[UnknownWork, ...] = ()
    unknown_could_matter: bool = False
    is_size_known: bool = True


def _outcome(
    work: Kernel | Step | Program, machine: Machine, cache: str, load: str | None, loop_bytes: int
) -> _ItemCost:
    if lacks := lacks_for(work, machine.device):
        return _ItemCost(lacks)
    other_bytes = loop_bytes - work.footprint_bytes if loop_bytes and isinstance(work, Kernel) else 0
    found = predict_on(work, machine, cache, load, other_bytes=other_bytes)
    return _ItemCost(
        set(),
        seconds_by_bound(found.costs),
        found.seconds,
        getattr(work, "gpus", 1),
        found.footprint_bytes,
        found.expected_error,
        found.unknown_work,
        found.unknown_could_matter,
        found.fits is not None,
    )


@dataclass
class _Tally:
    """One device's running totals."""

    machine: Machine
    by_bound: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    doubt_seconds: float | None = 0.0  # each time by its expected error; None once anything is not validated
    gpu_seconds: float = 0.0
    footprint_bytes: int = 0
    lacks: set[str] = field(default_factory=set)
    unknown_work: list[UnknownWork] = field(default_factory=list)
    unknown_could_matter: bool = False
    is_size_known: bool = True

    def add(self, outcome: _ItemCost, calls: int) -> None:
        self.lacks |= outcome.lacks
        if self.lacks:
            return
        for bound, seconds in outcome.by_bound.items():
            self.by_bound[bound] += calls * seconds
        self.unknown_work += outcome.unknown_work
        self.unknown_could_matter |= outcome.unknown_could_matter
        self.is_size_known &= outcome.is_size_known
        self.gpu_seconds += calls * outcome.gpus * outcome.seconds
        self.footprint_bytes = max(self.footprint_bytes, outcome.footprint_bytes)
        if outcome.expected_error is None or self.doubt_seconds is None:
            self.doubt_seconds = None
        else:
            self.doubt_seconds += calls * outcome.seconds * outcome.expected_error

    def standing(self, price: float | None) -> dict[str, Any]:
        device, seconds = self.machine.device, sum(self.by_bound.values())
        capacity = capacity_of(device)
        has_room = capacity.holds(self.footprint_bytes)
        results = {
            "seconds": seconds,
            "is_lower_bound": bool(self.unknown_work),
            "unknown_work": [it.as_json() for it in self.unknown_work],
            "unknown_could_matter": self.unknown_could_matter,
            "bound_by": max(self.by_bound, key=self.by_bound.__getitem__, default=None),
            # A trace may not show its memory, and a model may have a tower of unknown size.
            "fits": has_room and (bool(self.footprint_bytes and self.is_size_known) or None),
            "footprint_bytes": self.footprint_bytes or None,
            "cost": None if price is None else price * self.gpu_seconds / SECONDS_PER_HOUR,
            "expected_error": self.doubt_seconds / seconds if self.doubt_seconds else None,
        }
        return {
            "device": device.name,
            "lacks": sorted(self.lacks),
            **(dict.fromkeys(results) if self.lacks else results),
            **capacity.as_json(),
            "price_per_hour": price,
            "basis": describe_basis(self.machine),
        }


def compare_devices(
    work: Iterable[tuple[Kernel | Step | Program, int]],
    machines: Sequence[Machine],
    prices: Mapping[str, float],
    cache: str = "warm",
    load: str | None = None,
    loop_bytes: int = 0,
) -> list[dict[str, Any]]:
    """`work` pairs each item with its number of calls, and `prices` is per hour, by name in lower case.

    With `loop_bytes`, each call of a kernel is one layer of a loop, whose operands take that much in all.

    The fastest device comes first. Those too small for the largest item follow the rest, and those that lack
    a precision come last, with None for every result. Only a device that can run everything has a `rank`.
    Lower bounds cannot be ranked, so if unknown work could matter, the devices stay in their order with none.
    """
    tallies = [_Tally(machine) for machine in machines]

    def outcomes(row: tuple[Kernel | Step | Program, int]) -> tuple[list[_ItemCost], int]:
        return [_outcome(row[0], machine, cache, load, loop_bytes) for machine in machines], row[1]

    for of_item, calls in in_parallel(outcomes, (row for row in work if row[1])):
        for tally, outcome in zip(tallies, of_item, strict=True):
            tally.add(outcome, calls)
    standings = [tally.standing(prices.get(tally.machine.device.name.lower())) for tally in tallies]
    if any(each["unknown_could_matter"] for each in standings):
        return [{"rank": None, **each, "expected_error": None} for each in standings]
    standings.sort(key=lambda each: (bool(each["lacks"]), each["fits"] is False, each["seconds"] or 0))
    return [
        {"rank": None if each["lacks"] or each["fits"] is False else rank, **each}
        for rank, each in enumerate(standings, start=1)
    ]
