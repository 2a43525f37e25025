"""The numbers that Python asks for while a call is traced, as when it looks for padding in a mask.

They are worked out ahead of the run, on copies. A later call may use the trace only if its answers are the
same.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from memorywall.runtime.stepping.draws import AT_START, States
from memorywall.runtime.stepping.hollow import laid_over
from memorywall.runtime.stepping.operators import leaves, signature_of, tensors_in
from memorywall.runtime.stepping.probes import layouts
from memorywall.runtime.stepping.trace import Asked, Trace
from memorywall.workloads.aten.recording import Operator, View, views_in, with_views

_MOST_BYTES = 2**30


def needs_of(trace: Trace, views: Sequence[View], before: int) -> frozenset[int] | None:
    """The operators that lead to these tensors. None if they take weights, or much memory."""
    storages, needs = {it.storage for it in views}, set[int]()
    if any(trace.storages[it].follows_weights for it in storages):
        return None
    for place in reversed(range(before)):
        effects = trace.effects[place]
        if place in needs or not storages.isdisjoint(effects.creates + effects.changes):
            needs.add(place)
            storages.update(effects.reads + effects.creates)
            source = trace.draws[place].source if place in trace.draws else AT_START
            needs.update([source] if isinstance(source, int) and source != AT_START else [])
    met = [trace.storages[it] for it in storages]
    is_dear = (
        any(it.follows_weights for it in met) or sum(it.bytes for it in met if it.first >= 0) > _MOST_BYTES
    )
    return None if is_dear else frozenset(needs)


class Ahead:
    """Runs some of a trace's operators, and changes nothing. `given` has a tensor over each older storage."""

    def __init__(self, trace: Trace, given: Mapping[int, Tensor], states: States) -> None:
        self._trace, self._given, self._states = trace, given, states
        self.memory: dict[int, UntypedStorage] = {}

    def tensor_of(self, view: View) -> Tensor:
        storage = self.memory.get(view.storage)
        return laid_over(self._given[view.storage].untyped_storage() if storage is None else storage, view)

    def run(self, place: int) -> None:
        trace = self._trace
        for storage in trace.effects[place].changes:
            if storage not in self.memory:
                self.memory[storage] = self._given[storage].untyped_storage().clone()
        if draw := trace.draws.get(place):
            now = draw.generator.get_state()
            self._states.set(draw)
        results = self._call(trace.operators[place])[1]
        if draw:
            self._states.note(place, draw)
            draw.generator.set_state(now)
        for view, result in zip(trace.operators[place].results or (), leaves(results), strict=False):
            if view and view.storage in trace.effects[place].creates:
                self.memory[view.storage] = result.untyped_storage()

    def _call(self, operator: Operator) -> tuple[tuple[Any, ...], Any]:
        """Its arguments, and its result."""
        arguments = with_views(operator.arguments, self.tensor_of)
        with torch._C._DisableAutocast():
            return arguments, signature_of(operator).call(arguments)

    def answer(self, operator: Operator) -> Any:
        """Of an operator whose result's size depends on numbers, this is the size."""
        arguments, result = self._call(operator)
        if operator.base_name == "alias":
            return result.tolist()
        return layouts(result, tensors_in(arguments))


def can_change(trace: Trace, question: Asked) -> bool:
    reads = [it.storage for it in views_in(question.operator.arguments)]
    reads += [it for place in question.needs for it in trace.effects[place].reads]
    return any(trace.storages[it].first < 0 for it in reads) or not question.needs.isdisjoint(trace.draws)


def answers_hold(trace: Trace, given: Mapping[int, Tensor], states: States) -> bool:
    ahead = Ahead(trace, given, states)
    waiting = sorted({place for it in trace.questions for place in it.needs}, reverse=True)
    for question in trace.questions:
        while waiting and waiting[-1] < question.asked_before:
            ahead.run(waiting.pop())
        if ahead.answer(question.operator) != question.answer:
            return False
    return True
