"""Predicts the profile that `planned` would measure, from a captured program and the kernel model."""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import cycle, groupby
from typing import NamedTuple

import numpy as np

from memorywall.plan.training import parts
from memorywall.plan.training.parts import COMPILED, FULL, GRAPHED, KEEP, PLAIN, SELECTIVE, Mode
from memorywall.plan.training.profile import (
    BACKWARD,
    FORWARD,
    OTHER,
    UPDATE,
    Cost,
    Observation,
    Profile,
    Segment,
    Stage,
    Update,
    costs_in,
    is_worth_compiling,
)
from memorywall.records.program_file import TorchProgram
from memorywall.simulate.machines.machine import Machine
from memorywall.simulate.prediction import predict_on
from memorywall.simulate.wall_time import host_work, issuing_seconds
from memorywall.workloads.aten.inductor.graphs import marks_of
from memorywall.workloads.aten.recording import Operator, Recording, View, views_in

# Of a link's rating, in each direction while both are busy. `planned` measured this on H100s.
_SHARED_LINK_SHARE = 0.46
_LEAST_MOVED_BYTES = 2**18
# The host's time in a pass: for a compiled block beside its launches, a replayed one, and a taped operator.
_COMPILED_BLOCK_SECONDS, _GRAPHED_BLOCK_SECONDS, _TAPED_SECONDS = 1.1e-3, 0.5e-3, 1.3e-4
_WEIGHT_SECONDS = 3e-5  # that each of a compiled block's weights adds, for its guards and its hook
_POOL_FRAGMENTATION = 1.3  # the bytes of a CUDA graph's pool over the most that its tensors take
_Label = tuple[str, str]  # a role, and a block or nothing


def predicted_profile(
    program: TorchProgram,
    machine: Machine,
    *,
    is_exact: bool,
    may_move: bool,
    may_split: bool = True,
    waits_for_host: bool = True,
) -> Profile:
    """Returns the profile of one recorded period, in which a run of equal calls counts once.

    Without `may_split`, the loss and the update are each computed whole. `waits_for_host` is false where
    the GPU only stands in for a CPU, whose kernels outlast any Python.
    """
    device, program = machine.device, program.as_eager()
    assert program.captured
    blocks = _blocks_by_module(program.captured.operators)
    plain = planned = _Step(program.on(device), machine, blocks)
    if plain.is_checkpointed():  # `planned` leaves such blocks as they are.
        plain = planned = _Step(program.on(device), machine, blocks := {})
    costs = plain.costs(False, (SELECTIVE, FULL), plain, waits_for_host)
    if not is_exact:
        loss = _large_loss(program.captured)
        planned = _Step(
            TorchProgram.recorded(_compiled(program.captured, blocks, loss)).on(device),
            machine,
            blocks,
            loss if may_split else None,
        )
        stages = plain.call.stages
        counts = Counter(kind for _, kind in {(stage.block, stage.kind) for stage in stages})
        # A block that is called on several shapes has a kind for each.
        kinds = {block: cycle([each.kind for each in stages if each.block == block]) for block, *_ in stages}
        planned.call = planned.call._replace(
            stages=[each._replace(kind=next(kinds[each.block])) for each in planned.call.stages]
        )
        saved_bytes = Counter[Hashable]()
        for stage in stages:
            saved_bytes[stage.kind] += stage.saved_bytes
        compiled = planned.costs(True, (FULL,), plain, waits_for_host)
        for kind in compiled.keys() & parts.compiled_kinds(saved_bytes):
            modes, eager = compiled[kind], costs[kind][PLAIN]
            if kind not in parts.common_kinds(counts):
                modes = {COMPILED: modes[COMPILED]}
            elif modes[COMPILED].forward_seconds >= parts.HOST_BOUND_SECONDS:
                del modes[GRAPHED]
            is_faster = is_worth_compiling(modes | {PLAIN: eager})
            costs[kind] = ({PLAIN: eager} if is_faster else costs[kind]) | modes
    link = device.host_link if may_move and device.host_link and not device.host_link.unified else None
    return Profile(
        planned.call,
        costs,
        planned.update(may_split),
        plain.call.seconds(FORWARD, BACKWARD, OTHER) + plain.update().per_call * plain.call.seconds(UPDATE),
        program.on(device).footprint.total,
        link.bandwidth * _SHARED_LINK_SHARE if link else None,
    )


def _blocks_by_module(operators: Sequence[Operator]) -> dict[str, str]:
    """Gives the block of each module that is in one. A model without blocks is one itself."""
    paths = {operator.module: operator.module.partition(" ")[0] for operator in operators if operator.module}
    norms = {operator.module for operator in operators if "batch_norm" in operator.base_name}
    if not (blocks := parts.planned_blocks({path: module in norms for module, path in paths.items()})):
        return {module: "model" for module in paths if not module.endswith("Loss")}
    return {
        module: block
        for module, path in paths.items()
        for block in blocks
        if f"{path}.".startswith(f"{block}.")
    }


def _labels(operators: Sequence[Operator], blocks: dict[str, str]) -> list[_Label]:
    labels: list[_Label] = []
    for operator in operators:
        if operator.phase == "optimiser":
            labels.append((UPDATE, ""))
        elif operator.module in blocks:
            labels.append((operator.phase, blocks[operator.module]))
        else:
            is_accumulation = (operator.phase, operator.module) == (BACKWARD, "")
            labels.append(
                labels[-1] if is_accumulation and labels and labels[-1][0] == BACKWARD else (OTHER, "")
            )
    return labels


def _large_loss(recording: Recording) -> View | None:
    """Returns the logits of a cross-entropy that `planned` would split."""
    losses = (each.arguments[0] for each in recording.operators if each.base_name == "nll_loss_forward")
    return next(
        (
            view
            for view in losses
            if view.shape[-1] >= parts.LEAST_VOCABULARY and view.elements >= parts.LEAST_LOGITS
        ),
        None,
    )


def _compiled(recording: Recording, blocks: dict[str, str], loss: View | None) -> Recording:
    """Compiles each block as a graph of its own, and the operators on the logits."""
    operators, labels = [], _labels(recording.operators, blocks)
    for operator, label, following in zip(recording.operators, labels, [*labels[1:], None], strict=True):
        views = views_in((operator.arguments, operator.results))
        is_loss = loss is not None and any(view.elements >= loss.elements for view in views)
        is_compiled = operator.module in blocks or (is_loss and operator.phase != "optimiser")
        marks = marks_of(operator)._replace(
            is_last=label[0] == FORWARD and label != following, is_output=False
        )
        # Masks are built outside the blocks, where transformers is not being traced.
        attention = operator.attention and operator.attention._replace(traced_mask=None)
        operators.append(operator._replace(compiled=is_compiled, marks=marks, attention=attention))
    return recording._replace(operators=tuple(operators))


def _host_seconds(mode: Mode, issuing: float, operators: int, weights: int) -> float:
    """Returns the host's time in a pass of a block, whose kernels take it `issuing` seconds to launch."""
    if mode.is_graphed:
        return _GRAPHED_BLOCK_SECONDS + weights * _WEIGHT_SECONDS
    if mode.is_compiled:
        return _COMPILED_BLOCK_SECONDS + weights * _WEIGHT_SECONDS + issuing
    return issuing if mode == PLAIN else operators * _TAPED_SECONDS


class _Extent(NamedTuple):
    """An extent is a stage's operators and storages."""

    forward: range
    saved: set[int]
    inputs: set[int]  # that no earlier stage reads


class _Step:
    """Cuts a program into the segments that `planned` would see."""

    def __init__(
        self, program: TorchProgram, machine: Machine, blocks: dict[str, str], loss: View | None = None
    ) -> None:
        assert program.lowering
        self._recording, by_operator = program.recording, program.lowering.by_operator
        self._bandwidth = machine.device.dram.bandwidth
        ends = np.cumsum([0, *map(len, by_operator)])
        single = np.divide(predict_on(program, machine).call_seconds, [call.share for call in program.calls])
        self._seconds = np.diff(np.append(0, single.cumsum())[ends])
        issuing = issuing_seconds(host_work(program), machine.device)
        self._issuing = np.diff(np.append(0, issuing.cumsum())[ends])
        changes = np.zeros((len(program.calls) + 2, 2))
        for buffer, kind in zip(program.buffers, program.buffer_kinds, strict=True):
            size: float = buffer.bytes
            if loss and kind == "activations" and size >= 2 * loss.elements:
                size *= min(parts.piece_rows(loss.shape[-1]) / loss.shape[0], 1)
            changes[buffer.lifetime.start] += size
            changes[buffer.lifetime.stop, 0] -= size
            changes[buffer.lifetime.start, 1] -= size * bool(buffer.lifetime.start)
            changes[buffer.lifetime.start + 1, 1] += size * bool(buffer.lifetime.start)
            changes[max(buffer.lifetime.stop, buffer.lifetime.start + 1), 1] -= size
        during, before = changes.cumsum(axis=0).T
        segments, forwards, backwards, waiting = (
            [],
            list[tuple[str, range]](),
            dict[int, range](),
            dict[str, list[int]](),
        )
        start = 0
        for (role, block), run in groupby(_labels(self._recording.operators, blocks)):
            span, stage = range(start, start := start + len(list(run))), None
            if role == FORWARD:
                waiting.setdefault(block, []).append(stage := len(forwards))
                forwards.append((block, span))
            elif role == BACKWARD and waiting.get(block):
                backwards[stage := waiting[block].pop()] = span
            first, last = ends[span.start], max(ends[span.stop], ends[span.start] + 1)
            sizes = round(before[first]), round(during[first:last].max())
            role = OTHER if stage is None and role != UPDATE else role
            segments.append(Segment(role, stage, float(self._seconds[span].sum()), *sizes))
        self._extents: list[_Extent] = []
        self.call = Observation(self._stages(forwards, backwards), segments)

    def _storages(self, places: Sequence[int], part: str) -> set[int]:
        operators = self._recording.operators
        return {view.storage for place in places for view in views_in(getattr(operators[place], part))}

    def _bytes(self, storages: set[int]) -> int:
        return sum(self._recording.storages[storage].bytes for storage in storages)

    def _stages(self, forwards: list[tuple[str, range]], backwards: dict[int, range]) -> list[Stage]:
        operators, storages = self._recording.operators, self._recording.storages
        values = {place for place, each in enumerate(storages) if each.kind in ("activations", "inputs")}
        everywhere = self._storages(
            [n for n, each in enumerate(operators) if each.phase == BACKWARD], "arguments"
        )
        stages, given, read, done = [], set[int](), set[int](), 0
        for number, (block, span) in enumerate(forwards):
            backward = backwards.get(number, range(0))
            inputs = {
                each
                for each in self._storages(span, "arguments") & values
                if each not in self._storages(span, "results")
            }
            own = (inputs | self._storages(span, "results")) & values
            saved = (own & self._storages(backward, "arguments")) - given
            outside = [place for place in range(done, span.start) if operators[place].phase == FORWARD]
            earlier = (self._storages(outside, "results") & values & everywhere) - saved - given
            kind: Hashable = tuple(
                (each.base_name, *(view.shape for view in views_in(each.results)))
                for each in operators[span.start : span.stop]
            )
            stages.append(Stage(block, hash(kind), PLAIN, self._bytes(saved), self._bytes(earlier)))
            self._extents.append(_Extent(span, saved, inputs - read))
            given, read, done = given | saved | earlier, read | inputs, span.stop
        return stages

    def is_checkpointed(self) -> bool:
        """Tells whether the backward pass reads nothing of size that the blocks made."""
        made = [extent.saved & self._storages(extent.forward, "results") for extent in self._extents]
        inputs = sum(self._bytes(extent.inputs) for extent in self._extents)
        return sum(map(self._bytes, made)) < inputs / 100 and len(made) > 1

    def costs(
        self, is_compiled: bool, recomputations: Sequence[str], plain: "_Step", waits_for_host: bool
    ) -> dict[Hashable, dict[Mode, Cost]]:
        """Returns each kind's costs. The GPU idles where the host lags more than in the `plain` step."""
        found: dict[Hashable, dict[Mode, Cost]] = {}
        for kind, modes in costs_in([self.call]).items():
            extent, kept, (issuing, _) = self._extent_of(kind), modes[PLAIN], self._forward_seconds(kind)
            costs = {Mode(KEEP, is_compiled): kept}
            for mode in (Mode(each, is_compiled) for each in recomputations):
                costs[mode] = self._recomputing(kept, extent, mode, plain._mask_bytes(kind) * is_compiled)
            lag = max(np.subtract(*plain._forward_seconds(kind)), 0)
            if is_compiled:
                costs[GRAPHED] = self._graphed(costs[COMPILED], extent)
            sizes = issuing, len(extent.forward), len(self._weights(extent))
            found[kind] = {
                mode: cost._replace(host_seconds=max(_host_seconds(mode, *sizes) * waits_for_host - lag, 0))
                for mode, cost in costs.items()
            }
        return found

    def _weights(self, extent: _Extent) -> set[int]:
        read = self._storages(extent.forward, "arguments")
        return {each for each in read if self._recording.storages[each].kind == "weights"}

    def _graphed(self, cost: Cost, extent: _Extent) -> Cost:
        """Each pass copies the block's weights and saved values in or out, and its results or gradients."""
        weights, inputs = self._bytes(self._weights(extent)), self._bytes(extent.inputs)
        copied = weights + cost.saved_bytes + inputs
        return Cost(
            cost.forward_seconds + 2 * copied / self._bandwidth,
            cost.backward_seconds + 2 * (copied + weights + inputs) / self._bandwidth,
            cost.saved_bytes,
            cost.saved_bytes + inputs,
            weights + inputs,
            cost.recomputing_seconds,
            copied + inputs + _POOL_FRAGMENTATION * cost.backward_bytes,
        )

    def _extent_of(self, kind: Hashable) -> _Extent:
        return {stage.kind: each for stage, each in zip(self.call.stages, self._extents, strict=True)}[kind]

    def _mask_bytes(self, kind: Hashable) -> int:
        """Returns the bytes of the dropout masks that the block keeps once it is compiled."""
        operators = (self._recording.operators[place] for place in self._extent_of(kind).forward)
        masks = [each.arguments[0].elements for each in operators if each.base_name == "native_dropout"]
        return sum(masks) if len(masks) <= parts.MOST_KEPT_MASKS else 0

    def _forward_seconds(self, kind: Hashable) -> tuple[float, float]:
        """Returns the host's time and the GPU's."""
        forward = self._extent_of(kind).forward
        return self._issuing[forward].sum(), self._seconds[forward].sum()

    def _operands(self, extent: _Extent) -> set[int]:
        """Returns those of a stage's own values that its expensive operators read."""
        operators = self._recording.operators
        expensive = [place for place in extent.forward if parts.is_expensive(operators[place].base_name)]
        return self._storages(expensive, "arguments") & self._storages(extent.forward, "results")

    def _recomputing(self, kept: Cost, extent: _Extent, mode: Mode, mask_bytes: int) -> Cost:
        """Follows the saved values back to those that are kept, and adds the operators on the way."""
        needed, held, unfused, seconds = set(extent.saved), set[int](), set[int](), 0.0
        for place in reversed(extent.forward):
            if made := self._storages([place], "results") & needed:
                name = self._recording.operators[place].base_name
                if parts.is_expensive(name):
                    unfused |= made
                if (
                    parts.is_expensive(name)
                    if mode.recomputation == SELECTIVE
                    else mode.is_compiled and "attention" in name
                ):
                    held |= made
                else:
                    needed |= self._storages([place], "arguments")
                    seconds += self._seconds[place]
        saved = self._bytes(held | extent.inputs) + mask_bytes
        dropped = max(kept.saved_bytes - saved, 0)
        largest = max((self._bytes({each}) for each in extent.saved), default=0)
        again = dropped if mode.recomputation == FULL else min(dropped, 2 * largest)
        if mode.is_compiled:
            # Inductor fuses the cheap operators into their readers, so it holds what the matmuls have made.
            again = max(again, self._bytes((unfused | self._operands(extent)) - held - extent.inputs))
        forward = max(kept.forward_bytes - dropped, min(kept.forward_bytes, saved + 2 * largest))
        return Cost(
            kept.forward_seconds,
            kept.backward_seconds + seconds,
            saved,
            forward,
            kept.backward_bytes + again,
            seconds,
        )

    def update(self, may_split: bool = False) -> Update:
        """PyTorch's own optimisers, whose operators work on lists, are run in chunks."""
        operators, storages = self._recording.operators, self._recording.storages
        if not (segments := [segment for segment in self.call.segments if segment.role == UPDATE]):
            return Update(per_call=0.0)
        # Each recorded call counts once, so an update counts as often as it comes in so many calls.
        runs = sum(times > 1 for times, _ in groupby(each.times for each in operators))
        repeats = sum(times for times, _ in groupby(each.times for each in operators) if times > 1)
        per_call = (self._recording.calls - repeats + runs) / self._recording.calls
        seconds, peak = self.call.seconds(UPDATE), max(segment.peak_bytes for segment in segments)
        names = {each.base_name for each in operators if each.phase == "optimiser"}
        if not may_split or not all(name.startswith(("_foreach_", "_fused_")) for name in names):
            return Update(seconds, peak, per_call=per_call)
        weights = sum(each.bytes for each in storages if each.kind == "gradients")
        state = sum(
            each.bytes
            for each in storages
            if each.kind == "optimiser state" and each.bytes >= _LEAST_MOVED_BYTES
        )
        chunk = parts.chunk_bytes(weights)
        peak = min(peak, max(segment.start_bytes for segment in segments) + chunk)
        return Update(seconds, peak, state, parts.STREAMED_SHARE * chunk * state / max(weights, 1), per_call)
