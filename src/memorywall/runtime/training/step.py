"""`PlannedStep`, which profiles the first calls of a function, plans the later ones, and checks the plan."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from statistics import median
from threading import Lock
from typing import Any

import numpy as np
import torch

from memorywall._base.errors import note
from memorywall._base.units import format_quantity
from memorywall.plan.training.parts import COMPILED, FULL, GRAPHED, PLAIN, Mode
from memorywall.plan.training.planner import (
    TIME_MARGIN,
    WORTHWHILE,
    PlanKey,
    StepPlan,
    StepPlanner,
    UnreachableError,
    update_seconds,
)
from memorywall.plan.training.profile import UPDATE, Profile, Stage
from memorywall.runtime.capturing.session import CAPTURING
from memorywall.runtime.training.call import Call, Instructions, Measurement
from memorywall.runtime.training.changes import Fallbacks, TrainingHistory
from memorywall.runtime.training.model import Model
from memorywall.runtime.training.preview import Figures, preview, refuse_if_weights_exceed
from memorywall.runtime.training.profiling import Profiler

_RUNNING = Lock()  # Modules and optimisers are wrapped for the whole process.
_USABLE_SHARE = 0.9  # of the GPU's memory, which leaves room for fragmentation
_CHECKED_CALLS, _MOST_PLANS, _MOST_PROFILES = 5, 6, 64
_UNUSED_TIME = 0.04  # of the plain step's, for which it is worth planning again


class PlannedStep:
    """Call it as you would the function. Its figures are for the steady state."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Sequence[Any],
        named: Mapping[str, Any],
        caps: tuple[float | None, int | None],
        exact: bool,
    ) -> None:
        self._function, (self._max_overhead, self._max_memory) = function, caps
        refuse_if_weights_exceed(self._max_memory, function, arguments, named)
        self._preview = cache(partial(preview, function, arguments, named, caps, exact))
        self._model = Model(exact)
        self.profiler = Profiler(self._model)
        self.plan: StepPlan | None = None
        self._modes: dict[str, Mode] = {}  # the plan's, and those of blocks that it has not foreseen
        self._profile: Profile | None = None
        self._figures: Figures | None = None
        self._checks: list[Measurement] = []
        # By how much runs have exceeded the forecast: in seconds for each plan, and in bytes.
        self._late, self._excess = dict[PlanKey, float](), 0.0
        self._best: tuple[StepPlan, Figures] | None = None  # of the plans that have kept the caps
        self._update_room = 0.0
        self._checked_plans, self._is_settled, self._noted = 0, False, set[str]()
        self._history, self._fallbacks, self._profiles = TrainingHistory(), Fallbacks(), 1

    @property
    def saving(self) -> float:
        return float((self._figures or self._preview()).saving)

    @property
    def overhead(self) -> float:
        return float((self._figures or self._preview()).overhead)

    @property
    def peak_bytes(self) -> float:
        return (self._figures or self._preview()).peak_bytes

    @property
    def seconds(self) -> float:
        figures = self._figures or self._preview()
        return float(figures.seconds) if figures.is_timed else math.nan

    @property
    def is_steady(self) -> bool:
        """Tells whether profiling is over, and the plan has been checked against real calls."""
        return self.plan is not None and self._is_settled and not self.profiler.awaits_update

    @property
    def moved_bytes(self) -> int:
        """Gives the bytes that go to the host, and as many back, in a call that updates the weights."""
        saved = sum(move.bytes for move in self.plan.moves.values()) if self.plan else 0
        return round(saved) + self._model.state_bytes()[1]

    def __repr__(self) -> str:
        if not (figures := self._figures):
            return "<planned step: its first calls will profile it>"
        sizes = figures.peak_bytes, figures.plain_bytes
        peak, plain = (format_quantity(size, "size", binary=True) for size in sizes)
        return f"<planned step: {peak} in place of {plain}, for {figures.overhead:.1%} more time>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Makes a copy start afresh, since a plan's streams and graphs belong to the original's model."""
        caps = self._max_overhead, self._max_memory
        return PlannedStep, (self._function, (), {}, caps, self._model.is_exact)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        is_graphed = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
        if is_graphed or CAPTURING.locked() or not _RUNNING.acquire(blocking=False):
            return self._function(*arguments, **named)
        try:
            with (call := Call(self._model, self._instruct, self._room)).running():
                result = self._function(*arguments, **named)
            self._learn(call)
            return result
        finally:
            _RUNNING.release()

    def bring_back(self) -> None:
        """Returns to the GPU the optimiser state that rests on the host. The next update moves it again."""
        self._model.settle(0.0)

    def _limit(self) -> float:
        """Returns the most bytes that a call may have allocated."""
        cap, device = self._max_memory or math.inf, self._model.saved.link.device
        if device.type != "cuda":
            return cap
        free, total = torch.cuda.mem_get_info(device)
        allowed = torch.cuda.get_per_process_memory_fraction(device) * total
        return min(cap, _USABLE_SHARE * min(free + torch.cuda.memory_reserved(device), allowed))

    def _room(self) -> float:
        return self._limit() - torch.cuda.memory_allocated(self._model.device)

    def _instruct(self, size: int, has_gradients: bool) -> Instructions:
        if self._history.add_weights(self._model.trainable_weights()):
            self._profile_again()
        has_grown = size > self.profiler.size
        self.profiler.size = max(size, self.profiler.size)
        if has_grown:  # The next checks must see the pool that the new shape needs.
            self._model.clear_graphs()
        if has_gradients and not self.profiler.has_seen_gradients:
            self.plan = None
        if self.plan and has_grown:
            self._replan()
        if not self.plan:
            if (instructions := self.profiler.instructions(self._limit())).is_plain:
                self.bring_back()  # An earlier plan's offloading would slow the plain update.
            return instructions
        assert self._profile
        plan, awaits_update = self.plan, self.profiler.awaits_update
        knows_update = bool(self._profile.update.per_call)
        # A large input may be a rare one, so the CUDA graphs and the checks wait for the next.
        ungraphed = {block: COMPILED for block, mode in self._modes.items() if has_grown and mode.is_graphed}
        return Instructions(
            modes=self._modes | ungraphed,
            other_mode=PLAIN if plan.is_plain else Mode(FULL),
            most_stages=len(self._profile.call.stages),
            moves=plan.moves,
            state_share=plan.state_share if knows_update else None,
            is_plain=plan.is_plain,
            update_room=self._update_room if knows_update and not awaits_update else 0.0,
            is_timed=awaits_update or not (self._is_settled or ungraphed),
            has_memory=awaits_update,
        )

    def _learn(self, call: Call) -> None:
        if not (instructions := call.instructions):
            return
        if not self.profiler.has_begun:  # The call may have brought further models.
            self._history.add_weights(self._model.trainable_weights())
        if self._history.add_blocks(call.trained_blocks) and self._profile_again():
            return
        self.profiler.count(call.has_updated)
        if self._history.has_skipped:
            return
        if self.plan and self._is_outdated(call.stages):
            self._late.clear()
            self._replan()
        elif not (measured := call.measurement):
            return
        elif not self.plan:
            self.profiler.add(measured, instructions)
            self._replan()
        elif not instructions.has_memory:
            self._check(measured)
        elif self.profiler.add_update(measured, instructions.is_plain):
            self._replan()

    def _profile_again(self) -> bool:
        """Drops the profile of a step that now trains more, and tells whether there was one to drop."""
        if not self.profiler.has_begun:
            return False
        if self._profiles == _MOST_PROFILES:
            self._note("changing", "the planned step keeps training new layers, so its caps may not hold.")
            return False
        self.plan, self._late, self._excess, self._profiles = None, {}, 0.0, self._profiles + 1
        self.profiler.clear()
        self._model.clear_graphs()
        for role in self._model.roles.values():
            role.kind = None
        return True

    def _is_outdated(self, stages: Sequence[Stage]) -> bool:
        assert self.plan
        kinds = {each.kind for each in stages if self.plan.modes.get(each.block, PLAIN).is_compiled}
        if not all(map(self._model.may_compile, kinds)):
            return True
        return self._is_settled and self._fallbacks.have_grown(self.plan.modes, stages)

    def _replan(self) -> None:
        """Plans afresh, or leaves the step without a plan until its profile is complete."""
        if not self.profiler.is_complete:
            self.plan = None
            return
        self._profile, self._best, self._checked_plans = self.profiler.profile(), None, 0
        for kind in self._model.compiled.values():
            if kind.failure:
                message = f"a layer of the planned step runs without torch.compile, since {kind.failure}."
                self._note("compiling", message)
        self._adopt(*self._chosen())

    def _chosen(self) -> tuple[StepPlan, Figures]:
        assert self._profile
        planner, plain = StepPlanner(self._profile), (self._profile.plain_seconds, self._profile.plain_bytes)
        memory, problem = round(limit) if (limit := self._limit()) < plain[1] else self._max_memory, ""
        excess = self._excess + self._profile.skipped_bytes(self._history.blocks.total())
        try:
            plan = planner.plan(self._max_overhead, memory, self._late, excess)
        except UnreachableError as error:
            plan, problem = error.nearest, str(error)
        # Profiling slows the host, so the forecast may be too slow. Only a real run rules out every plan.
        fastest = planner.fastest_candidate()
        is_out_of_tries = self._checked_plans >= _MOST_PLANS
        is_untried = fastest.key not in self._late and not is_out_of_tries and self._max_overhead is not None
        if plan.is_plain and is_untried and fastest.peak_bytes < (1 - WORTHWHILE) * plain[1]:
            plan = fastest
        elif problem and not self._best and (plan.is_plain or plan.key in self._late or is_out_of_tries):
            reasons = [kind.why_not_graphed for kind in self._model.compiled.values() if kind.why_not_graphed]
            if reasons and self._max_overhead is not None:
                problem += f" A layer cannot be replayed as CUDA graphs, since {reasons[0]}."
            self._note("caps", f"{problem} The step runs under the nearest plan.")
        if plan.is_plain:
            return plan, Figures(*plain, *plain)
        seconds = plan.seconds + float(planner.delay_at(*plan.key, self._late))
        return plan, Figures(seconds, round(plan.peak_bytes + self._excess), *plain)

    def _adopt(self, plan: StepPlan, figures: Figures) -> None:
        assert self._profile
        self.plan, self._figures, self._checks, self._is_settled = plan, figures, [], plan.is_plain
        skipped = self._history.blocks.keys() - set(self._profile.call.trained_blocks())
        self._modes = {} if plan.is_plain else {**plan.modes, **dict.fromkeys(skipped, COMPILED)}
        # Streamed chunks must come often, so then the resident ones stay small too.
        room = plan.peak_bytes - plan.pool_bytes - self._profile.update.peak_bytes
        self._update_room = 0.0 if plan.state_share else max(room, 0.0)
        self._model.settle(plan.state_share)
        used = {each.kind for each in self._profile.call.stages if plan.modes.get(each.block) == GRAPHED}
        for kind in self._model.graphs.keys() - used:
            self._model.graphs[kind].clear()
        if self._model.saved.link.device.type == "cuda":
            torch.cuda.empty_cache()

    def _note(self, topic: str, message: str) -> None:
        if topic not in self._noted:
            self._noted.add(topic)
            note(message)

    def _check(self, measured: Measurement) -> None:
        """Compares a plan's first calls with its forecast, and plans again with the difference."""
        assert self.plan and self._profile
        plan, profile = self.plan, self._profile
        self._checks.append(measured)
        # The first call under a plan allocates its pinned memory.
        if len(checks := self._checks[1:]) < _CHECKED_CALLS:
            return
        self._fallbacks.allow(plan.modes, (each.call.stages for each in checks))
        updates = [seconds for each in checks if (seconds := each.call.seconds(UPDATE))]
        updating = median(updates or [float(update_seconds(profile, np.array(plan.state_share)))])
        times = sorted(
            self.profiler.scaled(each).pass_seconds(len(profile.call.stages))
            + profile.update.per_call * (each.call.seconds(UPDATE) or updating)
            for each in checks
        )
        # The host's speed and the link's wander, so the cap is held against a slow call. The slowest of all
        # may be only a pause of Python's garbage collector.
        slow = times[-2]
        peak = max(each.peak_bytes for each in checks) - self._model.state_bytes()[1]
        peak += self._model.graph_bytes()
        # Calls with smaller inputs, or without the update, can only show that the peak is higher. So can a
        # CPU's, where nothing counts what plain blocks save.
        is_counted = self._model.saved.link.device.type == "cuda"
        is_whole = is_counted and any(each.size == self.profiler.size for each in checks)
        if (is_whole and (updates or not profile.update.per_call)) or peak > plan.peak_bytes:
            self._excess = peak - plan.peak_bytes
        self._late[plan.key], self._checked_plans = slow - plan.seconds, self._checked_plans + 1
        plain = profile.plain_seconds, profile.plain_bytes
        self._figures = Figures(median(times), round(plan.peak_bytes + self._excess), *plain)
        spare = math.inf if self._max_overhead is None else self._max_overhead + 1 - slow / plain[0]
        if spare >= TIME_MARGIN / 2 and peak <= (self._max_memory or math.inf):
            self._best = plan, self._figures
            if not _UNUSED_TIME < spare < math.inf:
                self._is_settled = True
                return
        self._try_another(plan)

    def _try_another(self, checked: StepPlan) -> None:
        """Goes on to a better plan if there is one, and else ends on the best that has kept the caps."""
        (plan, figures), is_last = self._chosen(), self._checked_plans >= _MOST_PLANS
        if self._best and (is_last or plan.peak_bytes > (1 - WORTHWHILE) * self._best[0].peak_bytes):
            (plan, figures), is_last = self._best, True
        elif not self._best:  # Each miss makes the next plan safer, so it is worth checking more.
            is_last = self._checked_plans >= 2 * _MOST_PLANS
        if plan != checked:
            self._adopt(plan, figures)
        self._is_settled |= is_last or plan == checked
