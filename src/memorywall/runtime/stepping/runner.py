"""Issues a listing's operators and copies, one by one.

All memory comes from PyTorch's allocator, on the caller's stream. A copy runs on a stream of its own, and the
caller's stream waits for it before the memory is used or given back. So a run is right however far its times
stray from the plan's.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage

from memorywall._base.errors import InputError
from memorywall.runtime.stepping.draws import States
from memorywall.runtime.stepping.hollow import bytes_in, laid_over, layout_of
from memorywall.runtime.stepping.homes import host_copy, mapped, on_host
from memorywall.runtime.stepping.listing import Arranged, Instruction, Listing
from memorywall.runtime.stepping.operators import leaves, signature_of
from memorywall.runtime.stepping.trace import Trace
from memorywall.workloads.aten.effects import statistics_of
from memorywall.workloads.aten.recording import Operator, View, with_views

Memory = dict[int, UntypedStorage]
Check = Callable[[], Mapping[int, Operator] | None]


class Stages(NamedTuple):
    """A call's steps, before and after its check. `finish` gives the storages that outlast it."""

    unchecked: list[Callable[[], Any]]
    checked: list[Callable[[], Any]]
    finish: Callable[[], Memory]


@cache
def _streams(device: torch.device) -> dict[str, torch.cuda.Stream]:
    return {kind: torch.cuda.Stream(device) for kind in ("fetch", "store")}


@contextmanager
def below_autograd() -> Iterator[None]:
    # Some kernels keep what their backward pass needs only while gradients are enabled.
    with torch._C._DisableAutocast(), torch.enable_grad(), torch._C._AutoDispatchBelowADInplaceOrView():
        yield


class Runner:
    """The storages that rest on the host must be there already."""

    def __init__(self, trace: Trace, made: Arranged, listing: Listing) -> None:
        self.trace, self.parts, self.listing, self.device = trace, made.parts, listing, trace.device
        self.memory: Memory = {}  # of the call in progress
        self.states = States(())
        self.resident = {place: it.untyped_storage() for place, it in trace.lasting.items()}
        self.outputs = [it for it in trace.outputs if trace.storages[it].first >= 0]
        self._host: dict[int, Tensor] = {}
        for place in listing.resting:
            host = host_copy(storage := self.resident.pop(place))
            self._host[place] = bytes_in(storage) if host is None else host
        self._copies: dict[int, Any] = {}  # events, of the copies that the caller's stream has not waited for
        self._renewed: Mapping[int, Operator] = {}
        self._stream: torch.cuda.Stream | None = None
        self._small = [trace.lasting[it] for it in listing.backed_up]
        self._arguments = {
            it.place: self.bound(it, self.resident)
            for it in listing.instructions
            if it.kind == "call" and not it.is_repeat
        }

    def run(
        self, given: Mapping[int, Tensor], states: States, check: Check, stages: Stages | None = None
    ) -> Memory | None:
        """Gives the storages that outlast the call, or None if `check` does. Then nothing has changed.

        `check` is called as late as it can be, so that the GPU has work meanwhile.
        """
        unchecked, checked, finish = stages or self._one_by_one()
        self.memory.update((place, it.untyped_storage()) for place, it in given.items())
        self.states, self._renewed, is_done = states, {}, False
        self._stream = torch.cuda.current_stream(self.device) if self.device.type == "cuda" else None
        before = torch.cat(self._small) if self._small else None
        try:
            with below_autograd():
                for step in unchecked:
                    step()
            if (renewed := check()) is None:
                if before is not None:
                    torch._foreach_copy_(self._small, before.split([len(it) for it in self._small]))
                return None
            self._renewed = renewed
            with below_autograd():
                for step in checked:
                    step()
            is_done, kept = True, finish()
            return kept | {
                it: mapped(self._host.pop(it), self.device) for it in self.outputs if it not in kept
            }
        finally:
            if self._stream:
                torch.cuda.set_stream(self._stream)
            for place in list(self._copies):
                self.wait(place)
            self.memory.clear()
            states.finish(self.trace.last_draws if is_done else [])

    def bound(self, instruction: Instruction, memory: Memory) -> tuple[Any, ...]:
        """A call's arguments, with tensors for the views that lie in `memory`."""
        operator = self.parts[instruction.place].operator
        left_out = statistics_of(operator) if instruction.is_repeat else ()
        arguments = tuple(None if at in left_out else it for at, it in enumerate(operator.arguments))
        return with_views(
            arguments, lambda it: laid_over(memory[it.storage], it) if it.storage in memory else it
        )

    def invoke(self, instruction: Instruction, arguments: tuple[Any, ...]) -> Memory:
        operator, made = self.parts[instruction.place].operator, {}
        results = signature_of(operator).call(arguments)
        for view, result in zip(operator.results or (), leaves(results), strict=False):
            if view and view.storage in instruction.makes:
                if result.shape != view.shape or (
                    "::" in operator.name and layout_of(result, view.storage) != view
                ):
                    raise InputError(
                        f"the size of the result of `{operator.base_name}` depends on its numbers, and a "
                        "plan needs fixed sizes. Pad the result to one size, or call it outside the function."
                    )
                made[view.storage] = storage = result.untyped_storage()
                if storage.nbytes() < (size := self.trace.storages[view.storage].bytes):
                    storage.resize_(size)  # as the function does later
        return made

    def call(self, instruction: Instruction, arguments: tuple[Any, ...]) -> None:
        piece = self.parts[instruction.place].piece
        arguments = with_views(arguments, lambda it: laid_over(self.memory[it.storage], it))
        if renewed := self._renewed.get(piece.place):
            pairs = zip(arguments, piece.of(renewed).arguments, strict=True)
            arguments = tuple(old if isinstance(next(leaves(new), None), View) else new for old, new in pairs)
        if draw := self.trace.draws.get(piece.place):
            self.states.set(draw)
        self.memory.update(self.invoke(instruction, arguments))
        if draw:
            self.states.note(piece.place, draw)

    def copy(self, kind: str, place: int, raw: Tensor) -> None:
        if place not in self._host:
            self._host[place] = on_host(len(raw), self.device)
        target, source = (raw, self._host[place]) if kind == "fetch" else (self._host[place], raw)
        if not self._stream:
            target.copy_(source)
            return
        lane = _streams(self.device)[kind]
        lane.wait_event(self._stream.record_event())
        torch.cuda.set_stream(lane)
        target.copy_(source, non_blocking=True)
        torch.cuda.set_stream(self._stream)
        self._copies[place] = lane.record_event()

    def wait(self, place: int) -> None:
        if self._stream:
            self._stream.wait_event(self._copies.pop(place))

    def _one_by_one(self) -> Stages:
        instructions = self.listing.instructions
        steps: list[Callable[[], Any]] = [partial(self._follow, it) for it in instructions]
        check = instructions.index(Instruction("check"))
        return Stages(
            steps[:check],
            steps[check + 1 :],
            lambda: {it: self.memory[it] for it in self.outputs if it in self.memory},
        )

    def _follow(self, instruction: Instruction) -> None:
        kind, place = instruction.kind, instruction.place
        if kind == "call":
            self.call(
                instruction,
                self.bound(instruction, self.resident) if instruction.is_repeat else self._arguments[place],
            )
        elif kind == "wait":
            self.wait(place)
        elif kind == "free":
            del self.memory[place]
        else:
            size = self.trace.storages[place].bytes
            if kind == "fetch":
                self.memory[place] = UntypedStorage(size, device=self.device)
            self.copy(kind, place, bytes_in(self.memory[place])[:size])
