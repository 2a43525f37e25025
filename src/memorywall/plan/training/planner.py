"""Chooses for each block whether to keep, recompute or offload its saved values, and what state to offload.

Values that are saved early wait longest. So a candidate recomputes the first blocks in full and the next
selectively, and offloads the first stages. All candidates are forecast at once, as rows of arrays.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np

from memorywall._base.errors import InputError
from memorywall._base.units import format_quantity
from memorywall.plan.forecast import COPY_COST
from memorywall.plan.training.parts import FULL, KEEP, PLAIN, SELECTIVE, STAGED_CHUNKS, Mode
from memorywall.plan.training.profile import BACKWARD, FORWARD, OTHER, UPDATE, Cost, Profile

# A plan leaves this share of the plain time, and of a cap on memory, for the forecast's error.
TIME_MARGIN, MEMORY_MARGIN = 0.025, 0.02
WORTHWHILE = 0.01  # the least share of memory for which a slower plan is chosen
# Copies are scheduled as if the link were this many times as fast. Above 1, the GPU waits for them.
_HASTES = (1.0, 1.6, 3.0, 10.0)
_STATE_SHARES = np.linspace(0, 1, 65)
_LEVELS = 3  # of recomputation. A stage's menu has each without CUDA graphs, and then with them.
_MOST_WORK = 10**8  # in candidates × stages × segments


class Move(NamedTuple):
    """A stage's saved values leave the device as one segment starts, and return as a later one does."""

    bytes: float
    release: int
    prefetch: int


class PlanKey(NamedTuple):
    """Identifies a checked plan. Plans with similar keys miss their forecasts by similar times."""

    has_graphs: bool
    peak_bytes: int


@dataclass(frozen=True)
class StepPlan:
    """A plan with its forecast for one call. With no modes, it is the plain function."""

    seconds: float
    peak_bytes: int
    modes: Mapping[str, Mode] = field(default_factory=dict)  # by block
    moves: Mapping[int, Move] = field(default_factory=dict)  # by stage
    state_share: float = 0.0  # of the optimiser's state, which rests on the host
    pool_bytes: float = 0.0  # of the peak, which CUDA graphs hold
    is_plain: bool = False

    @property
    def key(self) -> PlanKey:
        return PlanKey(self.pool_bytes > 0, self.peak_bytes)


class UnreachableError(InputError):
    """No plan keeps the caps. `nearest` comes closest."""

    def __init__(self, message: str, nearest: StepPlan) -> None:
        super().__init__(message)
        self.nearest = nearest


def update_seconds(profile: Profile, shares: np.ndarray) -> np.ndarray:
    """Returns the time of an update, for each share of the state that it streams from the host and back."""
    update, rate = profile.update, profile.link_rate or math.inf
    moved = shares * update.state_bytes / rate
    ends = np.minimum(2 * update.chunk_bytes / rate, moved)  # Nothing overlaps the first copy and the last.
    return np.maximum(update.seconds + COPY_COST * moved, moved) + ends


class StepPlanner:
    def __init__(self, profile: Profile) -> None:
        self.profile, call = profile, profile.call
        self._forward, self._backward = call.places(FORWARD), call.places(BACKWARD)
        self._blocks = list(dict.fromkeys(stage.block for stage in call.stages))
        costs = [profile.costs.get(stage.kind, {}) for stage in call.stages]
        self._menus = [[*_menu(each, is_graphed=False), *_menu(each, is_graphed=True)] for each in costs]
        self._candidates = self._enumerate()
        self._shares = _STATE_SHARES if profile.link_rate and profile.update.state_bytes else np.zeros(1)
        seconds, peaks = self._forecast_passes()
        update = profile.update
        staged = STAGED_CHUNKS * update.chunk_bytes * (self._shares > 0)
        self._seconds = seconds[:, None] + update.per_call * update_seconds(profile, self._shares)
        self._pools = self._pool_bytes()
        self._peaks = np.maximum(peaks[:, None], update.peak_bytes + staged) + self._pools[:, None]
        self._peaks -= self._shares * update.state_bytes

    def plan(
        self,
        max_overhead: float | None,
        max_memory: int | None,
        late: Mapping[PlanKey, float] | None = None,
        excess: float = 0.0,
    ) -> StepPlan:
        """Returns the smallest plan within the overhead, or else the fastest within the memory.

        `late` and `excess` are the seconds and the bytes by which real runs have exceeded the forecast.
        """
        profile, has_graphs = self.profile, self._pools[:, None] > 0
        delays = np.where(
            has_graphs, *(self.delay_at(each, self._peaks, late or {}) for each in (True, False))
        )
        # The last candidate is the plain function, which needs no margins.
        seconds = np.append(
            self._seconds + delays + TIME_MARGIN * profile.plain_seconds, profile.plain_seconds
        )
        peaks = np.append((self._peaks + excess) / (1 - MEMORY_MARGIN), profile.plain_bytes)
        limit = math.inf if max_overhead is None else (1 + max_overhead) * profile.plain_seconds
        is_fast, is_small = seconds <= limit, peaks <= (math.inf if max_memory is None else max_memory)

        def fastest(among: np.ndarray) -> int:
            return int(np.where(among, seconds, np.inf).argmin())

        def smallest(among: np.ndarray) -> int:
            return fastest(among & (peaks <= (1 + WORTHWHILE) * peaks[among].min()))

        if (allowed := is_fast & is_small).any():
            return self._plan(fastest(allowed) if max_overhead is None else smallest(allowed))
        if not is_small.any():
            least = format_quantity(peaks.min(), "size", binary=True)
            message = f"no plan keeps the cap on memory. The smallest needs {least}."
            raise UnreachableError(message, self._plan(smallest(peaks > 0)))
        nearest = fastest(is_small)
        needed = math.ceil(1e3 * (seconds[nearest] / profile.plain_seconds - 1)) / 1e3
        message = f"no plan keeps the caps. Raise the cap on time to {needed:.1%}."
        raise UnreachableError(message, self._plan(nearest))

    def delay_at(
        self, has_graphs: bool, peak_bytes: np.ndarray | int, late: Mapping[PlanKey, float]
    ) -> np.ndarray:
        """Interpolates how `late` plans were, by their peaks. One that saves nothing is not late."""
        alike = {each.peak_bytes: seconds for each, seconds in late.items() if each.has_graphs == has_graphs}
        known = {self.profile.plain_bytes: min([0.0, *alike.values()]), **alike}
        return np.asarray(np.interp(peak_bytes, sorted(known), [known[peak] for peak in sorted(known)]))

    def fastest_candidate(self) -> StepPlan:
        """Returns the fastest plan other than the plain function."""
        return self._plan(int(self._seconds.argmin()))

    def _enumerate(self) -> np.ndarray:
        """Returns rows of the blocks recomputed in full and at all, CUDA graphs, stages moved and haste."""
        call, rate = self.profile.call, self.profile.link_rate
        has_selective = any(menu[1][0] != menu[2][0] for menu in self._menus)
        graphed = {False, any(menu[0] != menu[_LEVELS] for menu in self._menus)}
        for steps in (32, 16, 8, 4, 2):
            counts = sorted({round(step * len(self._blocks) / steps) for step in range(steps + 1)})
            levels = [
                (full, recomputed, has_graphs)
                for full, recomputed, has_graphs in product(counts, counts, graphed)
                if recomputed == full or (recomputed > full and has_selective)
            ]
            moved = {math.ceil(step * len(call.stages) / steps) for step in range(1, steps + 1) if rate}
            # What comes before the first block, such as a ResNet's stem, can be too much for the link.
            moves = [(0, 0, 1.0), *product((0, 1), sorted(moved), _HASTES)]
            if len(levels) * len(moves) * len(call.stages) * len(call.segments) <= _MOST_WORK:
                break
        return np.array([(*level, *move) for level, move in product(levels, moves)])

    def _levels(self, candidates: np.ndarray) -> np.ndarray:
        """Gives each candidate's place in each stage's menu."""
        ranks = np.array([self._blocks.index(stage.block) for stage in self.profile.call.stages])
        levels = (ranks >= candidates[..., :1]).astype(int) + (ranks >= candidates[..., 1:2])
        return levels + _LEVELS * candidates[..., 2:3].astype(int)

    def _pool_bytes(self) -> np.ndarray:
        """Gives the bytes of each candidate's CUDA graphs, which all blocks of a kind share."""
        pools: dict[Hashable, np.ndarray] = {}
        levels = self._levels(self._candidates).T
        for stage, menu, chosen in zip(self.profile.call.stages, self._menus, levels, strict=True):
            sizes = np.array([cost.pool_bytes if cost else 0.0 for _, cost in menu])[chosen]
            pools[stage.kind] = np.maximum(pools.get(stage.kind, 0.0), sizes)
        return sum(pools.values(), np.zeros(len(self._candidates)))

    def _forecast_passes(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns each candidate's time and peak without the update."""
        call, count = self.profile.call, len(self._candidates)
        is_held, levels = call.is_held().astype(float), self._levels(self._candidates)
        times = np.tile([float(each.role != UPDATE) * each.seconds for each in call.segments], (count, 1))
        extra = np.tile([float(each.peak_bytes - each.start_bytes) for each in call.segments], (count, 1))
        saved = np.tile([float(stage.saved_bytes) for stage in call.stages], (count, 1))
        unsaved = np.array([each.start_bytes for each in call.segments]) - saved[0] @ is_held
        issuing = np.zeros(times.shape)
        for stage, (menu, *places) in enumerate(zip(self._menus, self._forward, self._backward, strict=True)):
            if max(places) < len(call.segments) and all(cost for _, cost in menu):
                costs = np.array([cost for _, cost in menu])[levels[:, stage]]
                times[:, places], saved[:, stage], extra[:, places] = costs[:, :2], costs[:, 2], costs[:, 3:5]
                issuing[:, places] = costs[:, [Cost._fields.index("host_seconds")]]
        # The GPU idles only once the host has lost the lead that it gained in earlier blocks.
        idle = np.maximum.accumulate(np.maximum((issuing - times).cumsum(axis=1), 0), axis=1)
        times += np.diff(idle, prepend=0)
        memory = unsaved + saved @ is_held + extra
        waits = self._offload(times, saved + [stage.earlier_bytes for stage in call.stages], memory)
        is_pass = np.array([each.role != UPDATE for each in call.segments])
        return times.sum(axis=1) + waits, memory[:, is_pass].max(axis=1)

    def _offload(self, times: np.ndarray, sizes: np.ndarray, memory: np.ndarray) -> np.ndarray:
        """Schedules the copies, takes what is away off `memory`, and returns the time that they cost."""
        count, ends = len(times), times.shape[1]
        rate, first, end, haste = self.profile.link_rate or math.inf, *self._candidates[:, 3:].T
        stages = np.flatnonzero(self._backward < ends)
        numbers = np.arange(sizes.shape[1])
        self._sizes = sizes * (
            (first[:, None] <= numbers) & (numbers < end[:, None]) & (self._backward < ends)
        )
        self._releases, self._prefetches = (np.zeros(sizes.shape, int) for _ in range(2))
        starts, rows = np.hstack([np.zeros((count, 1)), times.cumsum(axis=1)]), np.arange(count)
        paces = np.array([1 / rate / haste, np.full(count, 1 / rate)])  # as scheduled, and in truth
        lane, late = np.zeros((2, count)), np.zeros((2, count))
        for stage in stages:
            lane = np.maximum(lane, starts[:, self._forward[stage] + 1]) + paces * self._sizes[:, stage]
            release = self._releases[:, stage] = (starts[:, :-1] < lane[0, :, None]).sum(axis=1)
            late[0] = np.maximum(late[0], (lane[1] - starts[rows, release]) * (self._sizes[:, stage] > 0))
        lane = np.full((2, count), np.inf)
        for stage in stages[np.argsort(-self._backward[stages])]:
            lane = np.minimum(lane, starts[:, self._backward[stage]]) - paces * self._sizes[:, stage]
            latest = (starts[:, : self._backward[stage] + 1] <= lane[0, :, None]).sum(axis=1) - 1
            prefetch = self._prefetches[:, stage] = np.maximum(latest, 0)
            late[1] = np.maximum(late[1], (starts[rows, prefetch] - lane[1]) * (self._sizes[:, stage] > 0))
        order = np.arange(ends)
        for stage in stages:
            is_away = (self._releases[:, stage, None] <= order) & (order < self._prefetches[:, stage, None])
            memory -= self._sizes[:, stage, None] * is_away
        is_futile = ((self._sizes > 0) & (self._releases >= self._prefetches)).any(axis=1)
        memory[is_futile] = np.inf
        passes = len(stages) / max(len(self._blocks), 1)
        return np.where(
            is_futile, np.inf, passes * late.sum(axis=0) + 2 * COPY_COST * self._sizes.sum(1) / rate
        )

    def _plan(self, number: int) -> StepPlan:
        if number == self._seconds.size:
            return StepPlan(self.profile.plain_seconds, self.profile.plain_bytes, is_plain=True)
        row, column = divmod(number, len(self._shares))
        choices = zip(self.profile.call.stages, self._menus, self._levels(self._candidates[row]), strict=True)
        moves = zip(
            *(table[row].tolist() for table in (self._sizes, self._releases, self._prefetches)), strict=True
        )
        return StepPlan(
            float(self._seconds[row, column]),
            round(self._peaks[row, column]),
            {stage.block: menu[level][0] for stage, menu, level in choices},
            {stage: Move(*move) for stage, move in enumerate(moves) if move[0]},
            float(self._shares[column]),
            float(self._pools[row]),
        )


def _menu(costs: Mapping[Mode, Cost], is_graphed: bool) -> Sequence[tuple[Mode, Cost | None]]:
    """Returns a kind's fastest modes for full, selective and no recomputation. Another stands in for none."""
    costs = {mode: cost for mode, cost in costs.items() if is_graphed or not mode.is_graphed}

    def fastest(*recomputations: str) -> tuple[Mode, Cost | None]:
        for wanted in recomputations:
            if modes := [mode for mode in costs if mode.recomputation == wanted]:
                return (mode := min(modes, key=lambda mode: costs[mode].seconds)), costs[mode]
        return PLAIN, None

    full, keep = fastest(FULL, SELECTIVE, KEEP), fastest(KEEP)
    # A compiled block can recompute everything, and still beat the eager one.
    if full[1] and (not keep[1] or full[1].seconds < keep[1].seconds):
        keep = full
    return full, fastest(SELECTIVE) if any(mode.recomputation == SELECTIVE for mode in costs) else keep, keep


def segment_seconds(profile: Profile, plan: StepPlan) -> list[float]:
    """Returns the time of each of the profile's segments under a plan, without waits for saved values."""
    call, seconds = profile.call, []
    update = float(update_seconds(profile, np.array(plan.state_share)))
    for role, stage, own, *_ in call.segments:
        costs: Mapping[Mode, Cost] = {} if stage is None else profile.costs.get(call.stages[stage].kind, {})
        if role == UPDATE:
            own *= update / call.seconds(UPDATE)
        elif role != OTHER and (cost := costs.get(plan.modes.get(call.stages[stage or 0].block, PLAIN))):
            own = cost.forward_seconds if role == FORWARD else cost.backward_seconds
        seconds.append(own)
    return seconds
