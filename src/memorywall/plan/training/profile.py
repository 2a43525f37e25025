"""What a planner knows of a step. `planned` measures that, and the kernel model predicts it."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import NamedTuple

import numpy as np

from memorywall.plan.training.parts import COMPILED, PLAIN, Mode

FORWARD, BACKWARD, UPDATE, OTHER = "forward", "backward", "update", "other"


class Stage(NamedTuple):
    """A stage is one call of a block."""

    block: str
    kind: Hashable  # Blocks of one kind cost the same.
    mode: Mode
    saved_bytes: int = 0  # that it holds for its backward pass
    earlier_bytes: int = 0  # that operators outside the blocks have saved since the stage before


class Segment(NamedTuple):
    """A segment is a stage's forward or backward pass, an optimiser's update, or what lies between those."""

    role: str
    stage: int | None
    seconds: float
    start_bytes: int = 0
    peak_bytes: int = 0


class Observation(NamedTuple):
    """An observation is one call. Its bytes count offloaded optimiser state, but no CUDA graphs."""

    stages: Sequence[Stage]
    segments: Sequence[Segment]
    has_memory: bool = True

    def seconds(self, *roles: str) -> float:
        return sum(segment.seconds for segment in self.segments if segment.role in roles)

    def pass_seconds(self, stages: int) -> float:
        """Returns the time without the update, had the call run so many stages."""
        return self.seconds(OTHER) + self.seconds(FORWARD, BACKWARD) * stages / max(len(self.stages), 1)

    def trained_blocks(self) -> list[str]:
        """Returns the block of each stage that had a backward pass."""
        pairs = zip(self.stages, self.places(BACKWARD), strict=True)
        return [stage.block for stage, place in pairs if place < len(self.segments)]

    def places(self, role: str) -> np.ndarray:
        """Gives each stage's first segment in a role, or the number of segments if it has none."""
        places = np.full(len(self.stages), len(self.segments))
        for place, segment in reversed(list(enumerate(self.segments))):
            if segment.role == role and segment.stage is not None:
                places[segment.stage] = place
        return places

    def is_held(self) -> np.ndarray:
        """Tells for each stage and segment whether the stage's saved values are alive as that starts."""
        order = np.arange(len(self.segments))
        return (self.places(FORWARD)[:, None] < order) & (order <= self.places(BACKWARD)[:, None])

    def retimed(self, other: "Observation") -> "Observation":
        """Takes the times of another call for the segments that both begin with, where they are shorter."""
        segments = list(self.segments)
        for place, (own, theirs) in enumerate(zip(self.segments, other.segments, strict=False)):
            if own[:2] != theirs[:2]:
                break
            segments[place] = own._replace(seconds=min(own.seconds, theirs.seconds))
        return self._replace(segments=segments)

    def scaled(self, factor: float) -> "Observation":
        """Returns the call as it would be with `factor` times as much data."""
        stages = [
            stage._replace(
                saved_bytes=round(factor * stage.saved_bytes),
                earlier_bytes=round(factor * stage.earlier_bytes),
            )
            for stage in self.stages
        ]
        growth = (factor - 1) * np.array([sum(stage[-2:]) for stage in self.stages]) @ self.is_held()
        segments = [
            Segment(role, stage, seconds, start, peak)
            if role == UPDATE
            else Segment(role, stage, factor * seconds, start + more, start + more + factor * (peak - start))
            for (role, stage, seconds, start, peak), more in zip(self.segments, growth, strict=True)
        ]
        return Observation(stages, segments, self.has_memory)


class Cost(NamedTuple):
    """A cost is that of a kind of block in one mode. A pass's bytes are its peak over its start's."""

    forward_seconds: float
    backward_seconds: float
    saved_bytes: float
    forward_bytes: float
    backward_bytes: float
    recomputing_seconds: float = 0.0  # within the backward pass, if that is known
    pool_bytes: float = 0.0  # that the kind's CUDA graphs hold all the time
    host_seconds: float = 0.0  # to issue either pass. A measured pass has any wait for that in its own time.

    @property
    def seconds(self) -> float:
        return max(self.forward_seconds, self.host_seconds) + max(self.backward_seconds, self.host_seconds)


def is_worth_compiling(costs: Mapping[Mode, Cost]) -> bool:
    """Tells whether a compiled block recomputes itself faster than the eager one could."""
    return costs[COMPILED].seconds <= costs[PLAIN].seconds + costs[PLAIN].forward_seconds


class Update(NamedTuple):
    """An update is the work of the optimisers, with all their state on the device."""

    seconds: float = 0.0
    peak_bytes: float = 0
    state_bytes: int = 0  # that can rest on the host
    chunk_bytes: float = 0  # of the state in a streamed chunk
    per_call: float = 1.0


@dataclass(frozen=True)
class Profile:
    call: Observation  # with nothing offloaded but optimiser state
    costs: Mapping[Hashable, Mapping[Mode, Cost]]  # by kind
    update: Update
    plain_seconds: float
    plain_bytes: int
    link_rate: float | None  # in each direction while both are busy, or None if nothing may move

    def skipped_bytes(self, stages: int) -> float:
        """Returns the room to recompute what the call skipped of so many stages, as under layer drop."""
        skipped = stages - len(self.call.trained_blocks())
        leanest = [min(each.values(), key=lambda it: it.saved_bytes) for each in self.costs.values() if each]
        sizes = (skipped * cost.saved_bytes + cost.backward_bytes for cost in leanest if skipped > 0)
        return max(sizes, default=0.0)

    def only(self, *recomputations: str) -> "Profile":
        costs = {
            kind: {mode: cost for mode, cost in modes.items() if mode.recomputation in recomputations}
            for kind, modes in self.costs.items()
        }
        return replace(self, costs=costs)


def costs_in(observations: Sequence[Observation]) -> dict[Hashable, dict[Mode, Cost]]:
    """Returns the median costs of like stages. Times are from the fastest call, as a first is slow."""
    times, sizes = defaultdict(list), defaultdict(list)
    for call in observations:
        own = defaultdict(list)
        for stage, *places in zip(call.stages, call.places(FORWARD), call.places(BACKWARD), strict=True):
            if max(places) < len(call.segments):
                passes = [call.segments[place] for place in places]
                own[stage.kind, stage.mode].append([each.seconds for each in passes])
                if call.has_memory:
                    extra = (each.peak_bytes - each.start_bytes for each in passes)
                    sizes[stage.kind, stage.mode].append([stage.saved_bytes, *extra])
        for key, rows in own.items():
            times[key].append([median(column) for column in zip(*rows, strict=True)])
    costs = defaultdict[Hashable, dict[Mode, Cost]](dict)
    for (kind, mode), rows in sizes.items():
        costs[kind][mode] = Cost(*np.min(times[kind, mode], axis=0), *np.median(rows, axis=0))
    return dict(costs)
