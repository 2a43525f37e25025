"""Decides what a step's CUDA graphs hold, and where in their arena each value lies."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from memorywall.plan.packing import Stays, packed
from memorywall.runtime.stepping.listing import Arranged, Listing
from memorywall.runtime.stepping.operators import leaves
from memorywall.runtime.stepping.probes import Demand
from memorywall.runtime.stepping.trace import Trace
from memorywall.workloads.allocator import SMALL_BYTES, aligned
from memorywall.workloads.aten.recording import Operator, View

BEFORE = -1  # the instruction at which arguments arrive


class Placement(NamedTuple):
    outside: frozenset[int]  # the parts that no graph can hold. Their results are copied into place.
    offsets: dict[tuple[int, int], int]  # by the instruction at which a storage arrives, and its place
    gaps: dict[int, tuple[int, int]]  # the offset and the size of all that a call allocates
    packed_bytes: int
    peak_bytes: int  # beside the storages that stay on the device


def outside_graphs(trace: Trace, made: Arranged, demands: Sequence[Demand]) -> frozenset[int]:
    """A graph fixes every number and every address, and cannot wait for the host."""
    device, found = trace.device, set()
    passing = {it.before.storage for it in trace.gradients if it.before}
    for number, (part, demand) in enumerate(zip(made.parts, demands, strict=True)):
        touched = part.effects.reads + part.effects.creates
        if (
            _is_followed(part.operator)
            or not demand.can_be_captured
            or any(it in passing or trace.storages[it].device != device for it in touched)
            or any(
                trace.storages[it.storage].bytes > demand.sizes[at]
                for at, it in _made_views(part.operator.results, part.effects.creates)
            )
        ):
            found.add(number)
    return frozenset(found)


def _is_followed(operator: Operator) -> bool:
    """Whether its numbers change from call to call."""
    has_numbers = any(isinstance(it, int | float | Tensor) for it in leaves(operator.arguments))
    return operator.phase == "optimiser" and has_numbers


def _made_views(results: Sequence[View | None] | None, creates: Sequence[int]) -> list[tuple[int, View]]:
    return [(at, it) for at, it in enumerate(results or ()) if it and it.storage in creates]


class _Blocks:
    def __init__(self, end: int) -> None:
        self.first: list[int] = []
        self.rows: list[list[int]] = []  # within, size, arrives, leaves
        self.stays: dict[tuple[int, int], tuple[int, int]] = {}  # the block, and the distance within it
        self._open: dict[int, list[int]] = {}
        self._end = end

    def begin(self) -> int:
        self.first.append(len(self.rows))
        return len(self.first) - 1

    def add(self, at: int, place: int | None, within: int, size: int) -> None:
        """With no `place`, it lasts for this instruction only."""
        self.rows.append([within, size, at + 1, at + 2 if place is None else self._end])
        if place is not None:
            self._open[place], self.stays[at, place] = self.rows[-1], (len(self.first) - 1, within)

    def free(self, at: int, place: int) -> None:
        if place in self._open:
            self._open.pop(place)[3] = at + 1


def placement(trace: Trace, made: Arranged, listing: Listing, demands: Sequence[Demand]) -> Placement:
    sizes, outside = (
        [aligned(it.bytes) for it in made.recording.storages],
        outside_graphs(trace, made, demands),
    )
    blocks, gaps = _Blocks(len(listing.instructions) + 2), {}
    small: dict[int, int] = {}
    most_small = 0
    # Results are copied out of the arena. Gradients are only lent.
    most_outside = sum(sizes[it] for it in trace.outputs if trace.storages[it].kind != "gradients")

    def add_alone(at: int, places: Sequence[int]) -> None:
        for place in (it for it in places if trace.storages[it].device == trace_device):
            blocks.begin()
            blocks.add(at, place, 0, max(sizes[place], aligned(1)))

    trace_device = trace.device
    add_alone(BEFORE, list(trace.arguments.values()))
    for at, (kind, place, makes, _) in enumerate(listing.instructions):
        if kind == "free":
            blocks.free(at, place)
            small.pop(place, None)
        elif kind == "fetch":
            add_alone(at, [place])
        elif kind == "call" and place in outside:
            add_alone(at, makes)
            most_outside = max(most_outside, demands[place].extent)
        elif kind == "call":
            demand, views = demands[place], _made_views(made.parts[place].operator.results, makes)
            small |= {it: sizes[it] for it in makes if sizes[it] <= SMALL_BYTES}
            most_small = max(most_small, sum(small.values()))
            if not demand.extent:
                continue
            gaps[at], reached = (blocks.begin(), demand.extent), 0
            for within, storage in sorted(
                {(demand.offsets[n], it.storage) for n, it in views if it.storage not in small}
            ):
                if within > reached:
                    blocks.add(at, None, reached, within - reached)
                blocks.add(at, storage, within, sizes[storage])
                reached = within + sizes[storage]
            if reached < demand.extent:
                blocks.add(at, None, reached, demand.extent - reached)
    columns = np.array(blocks.rows, np.int64).reshape(-1, 4).T.copy()
    starts, packed_bytes = packed(Stays(np.array([*blocks.first, len(blocks.rows)]), *columns))
    return Placement(
        outside,
        {key: int(starts[block]) + within for key, (block, within) in blocks.stays.items()},
        {at: (int(starts[block]), size) for at, (block, size) in gaps.items()},
        packed_bytes,
        packed_bytes + most_small + most_outside,
    )
