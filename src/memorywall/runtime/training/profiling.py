"""Profiles a step in its real calls: at its leanest, then plainly, and then in its blocks' other modes."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property, reduce
from typing import NamedTuple

import torch

from memorywall.plan.training import parts
from memorywall.plan.training.parts import COMPILED, FULL, GRAPHED, KEEP, PLAIN, SELECTIVE, Mode
from memorywall.plan.training.planner import StepPlan, StepPlanner, segment_seconds
from memorywall.plan.training.profile import (
    UPDATE,
    Cost,
    Observation,
    Profile,
    Update,
    costs_in,
    is_worth_compiling,
)
from memorywall.runtime.execute.link_rates import COPY_BYTES, measure_link
from memorywall.runtime.execute.task_program import backend_of
from memorywall.runtime.training import update
from memorywall.runtime.training.call import Instructions, Measurement
from memorywall.runtime.training.model import Model

_LEAN = Instructions(other_mode=Mode(FULL), is_timed=True, has_memory=True)
_PLAIN_LOGITS = 7  # A plain loss holds so many times the bytes of its 16-bit logits.
_PLAIN_CALLS, _UPDATES = 3, 2  # The first of each is slow, since it allocates memory.
_MOST_TRIALS = 12  # calls, for which to wait for a skipped block to try its mode
_LONGEST_PERIOD = 256  # in calls, for which to wait for those updates


class _SeenUpdate(NamedTuple):
    seconds: float
    peak_bytes: int
    is_plain: bool


class Profiler:
    def __init__(self, model: Model) -> None:
        self.size = 0  # of the largest input, for which all figures are
        self._model = model
        self.clear()

    def clear(self) -> None:
        self._calls, self._updating_calls = 0, 0
        self._lean: list[Measurement] = []
        self._plain: list[Measurement] = []
        self._trials: list[Measurement] = []
        self._updates: list[_SeenUpdate] = []
        self._tried: set[tuple[Hashable, Mode]] = set()
        self._timed: list[Measurement] = []  # with every block lean, and then with CUDA graphs too

    @property
    def has_begun(self) -> bool:
        return bool(self._lean)

    @property
    def is_complete(self) -> bool:
        costs = self._costs()
        if len(self._timed) < (2 if any(GRAPHED in modes for modes in costs.values()) else 1):
            return False
        # A kind that has stopped compiling has yet to try its eager modes.
        return all(self._model.may_compile(kind) for kind, modes in self._untried(costs).items() if modes)

    @property
    def has_seen_gradients(self) -> bool:
        """Tells whether a trial began with gradients, as most calls do where those are accumulated."""
        return any(trial.has_gradients for trial in self._trials)

    @property
    def awaits_update(self) -> bool:
        # With gradient accumulation, every update so far may have come in a call that took only times.
        is_known = len(self._updates) >= _UPDATES and any(each.peak_bytes for each in self._updates)
        return self._updating_calls > 0 and not is_known and self._calls < _LONGEST_PERIOD

    @cached_property
    def link_rate(self) -> float | None:
        """Measures the slower direction while both are busy. Where the host shares the memory, it is None."""
        device = self._model.saved.link.device
        if device.type != "cuda" or torch.cuda.get_device_properties(device).is_integrated:
            return None
        with torch.cuda.device(device):
            shared = measure_link(backend_of("cuda"), COPY_BYTES).shared
        return min(shared.to_device_bytes_per_s, shared.to_host_bytes_per_s)

    def instructions(self, limit: float) -> Instructions:
        """Returns those for the next call, which may take `limit` bytes."""
        if not self._lean:
            return _LEAN
        if len(self._plain) < _PLAIN_CALLS and not self._trials and self._plain_estimate() < limit:
            return Instructions(is_plain=True, is_timed=True, has_memory=not self._plain)
        modes, costs = dict[str, Mode](), self._costs()
        untried_by_kind = self._untried(costs)
        # Reading the allocator's counts slows the host, so the last calls take only times.
        is_timing = bool(self._trials) and not any(untried_by_kind.values()) and not self.is_complete
        leanest = [GRAPHED, COMPILED, Mode(FULL)] if is_timing and self._timed else [COMPILED, Mode(FULL)]
        # The last blocks of each kind try the modes that are still unknown, and the others run leanest.
        for kind, blocks in self._blocks().items():
            untried = untried_by_kind[kind]
            known = [*costs.get(kind, {}), *untried]
            lean = next((mode for mode in leanest if mode in known), PLAIN)
            others = [mode for mode in untried if mode != lean][: len(blocks) - (lean in untried)]
            others *= 3 if len(blocks) >= 9 * len(others) else 1  # for a median
            modes |= dict(zip(blocks, [lean] * (len(blocks) - len(others)) + others, strict=True))
        return _LEAN._replace(modes=modes, has_memory=not is_timing)

    def count(self, has_updated: bool) -> None:
        self._calls += 1
        self._updating_calls += has_updated

    def add_update(self, measured: Measurement, is_plain: bool) -> bool:
        """Notes the call's update, and tells whether it had one."""
        segments = [segment for segment in measured.call.segments if segment.role == UPDATE]
        if segments:
            peak = max(segment.peak_bytes for segment in segments)
            self._updates.append(_SeenUpdate(measured.call.seconds(UPDATE), peak, is_plain))
        return bool(segments)

    def add(self, measured: Measurement, instructions: Instructions) -> None:
        self.add_update(measured, instructions.is_plain)
        if not self._lean:
            self._lean.append(measured)
        elif instructions.is_plain:
            self._plain.append(measured)
        elif not instructions.has_memory:
            self._timed.append(measured)
        else:
            self._trials.append(measured)
            kinds = {stage.block: stage.kind for stage in self._lean[0].call.stages}
            # A block that was skipped has not tried its mode, but it may never run again.
            skipped = set(self._lean[0].call.trained_blocks()) - set(measured.call.trained_blocks())
            waiting = skipped if len(self._trials) < _MOST_TRIALS else ()
            modes = instructions.modes
            self._tried |= {(kinds[block], modes[block]) for block in modes if block not in waiting}

    def scaled(self, measured: Measurement) -> Observation:
        return measured.call.scaled(self.size / measured.size)

    def profile(self) -> Profile:
        trial = max(reversed(self._trials), key=lambda it: (it.has_gradients, len(it.call.trained_blocks())))
        base = reduce(Observation.retimed, map(self.scaled, self._timed), self.scaled(trial))
        profile = Profile(base, self._costs(), self._update(), math.inf, 0, self.link_rate)
        passes = sum(segment_seconds(profile, StepPlan(0, 0)))
        passes -= profile.update.seconds * bool(profile.call.seconds(UPDATE))
        peaks, stages = list[int](), len(base.stages)
        if self._plain:
            calls = [self.scaled(each) for each in self._plain]
            # Noise only ever adds time. The sum of the parts is no bound if it has a faster loss.
            passes = min(
                [call.pass_seconds(stages) for call in calls] + [passes] * (not self._lean[0].logits_bytes)
            )
            peaks += [segment.peak_bytes for segment in calls[0].segments]
            peaks += [self._plain[-1].peak_bytes, *(each.peak_bytes for each in self._updates)]
        if not self._plain or len(self._plain[0].call.stages) < stages:
            kept = StepPlanner(replace(profile.only(KEEP), link_rate=None)).plan(None, None)
            peaks += [kept.peak_bytes + round(self._plain_loss_bytes())]
        updating = min((each.seconds for each in self._updates), default=0.0)
        seconds = passes + profile.update.per_call * updating
        return replace(profile, plain_seconds=seconds, plain_bytes=round(max(peaks)))

    def _update(self) -> Update:
        if not (seen := [each for each in self._updates if not each.is_plain] or self._updates):
            return Update(per_call=0.0)
        weights, state = sum(map(update.weight_bytes, self._model.optimisers)), self._model.state_bytes()[0]
        chunk = parts.STREAMED_SHARE * parts.chunk_bytes(weights) * state / max(weights, 1)
        # Some calls take only times. A plain update's peak is then a safe bound.
        peaks = [each.peak_bytes for each in seen if each.peak_bytes]
        peaks = peaks or [max(each.peak_bytes for each in self._updates)]
        seconds, peak = min(each.seconds for each in seen), max(peaks[-2:])
        return Update(seconds, peak, state, chunk, self._updating_calls / self._calls)

    def _plain_loss_bytes(self) -> float:
        return _PLAIN_LOGITS * self._lean[0].logits_bytes * self.size / self._lean[0].size

    def _plain_estimate(self) -> float:
        """Returns a generous peak for the plain function, with room for an optimiser's state."""
        first = self._lean[0]
        weights = sum(each.nbytes for each in self._model.parameters() if each.requires_grad)
        activations = first.dropped_bytes.total() * self.size / first.size
        return first.peak_bytes + 2 * weights + activations + self._plain_loss_bytes()

    def _blocks(self) -> dict[Hashable, list[str]]:
        blocks = defaultdict[Hashable, list[str]](list)
        for block, kind in {stage.block: stage.kind for stage in self._lean[0].call.stages}.items():
            blocks[kind].append(block)
        return blocks

    def _costs(self) -> dict[Hashable, dict[Mode, Cost]]:
        """Returns the costs of the modes that a plan may still use."""
        found = costs_in([self.scaled(each) for each in (*self._plain, *self._trials, *self._timed)])
        for kind, costs in found.items():
            for mode, cost in list(costs.items()):
                if mode.is_compiled:
                    if not self._model.may_compile(kind):
                        del costs[mode]
                    elif mode.is_graphed:
                        costs[mode] = cost._replace(pool_bytes=self._model.graphs[kind].most_bytes)
                elif mode != PLAIN and kind in self._model.untaped:
                    del costs[mode]
                elif PLAIN in costs and cost.seconds < costs[PLAIN].seconds:
                    # Only noise makes a tape faster than the plain block.
                    costs[PLAIN] = Cost(cost.forward_seconds, cost.backward_seconds, *costs[PLAIN][2:])
        return found

    def _untried(self, costs: dict[Hashable, dict[Mode, Cost]]) -> dict[Hashable, list[Mode]]:
        untried = {}
        compiled = parts.compiled_kinds(self._lean[0].dropped_bytes)
        common = parts.common_kinds(Counter({kind: len(blocks) for kind, blocks in self._blocks().items()}))
        for kind in self._blocks():
            known, modes = costs.get(kind, {}), [Mode(FULL), Mode(SELECTIVE), PLAIN]
            has_failed = (kind, COMPILED) in self._tried and COMPILED not in known
            if kind in compiled and self._model.may_compile(kind) and not has_failed:
                # A tape can only win where compiling has made the block slower.
                is_slower = COMPILED in known and PLAIN in known and not is_worth_compiling(known)
                keeping = [Mode(KEEP, is_compiled=True)] * (kind in common)
                waits = COMPILED in known and known[COMPILED].forward_seconds < parts.HOST_BOUND_SECONDS
                graphed = [GRAPHED] if waits and kind in common else []
                modes = [COMPILED, *keeping, *graphed, *(modes if is_slower else [PLAIN])]
            untried[kind] = [mode for mode in modes if mode not in known and (kind, mode) not in self._tried]
        return untried
