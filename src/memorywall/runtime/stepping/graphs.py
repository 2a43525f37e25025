"""A listing as CUDA graphs, since Python issues operators more slowly than a large GPU runs them.

A graph ends wherever the host has something to do: a copy to start or to wait for, a generator to set, or an
operator that no graph can hold.
"""

import gc
import weakref
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any

import torch
from torch import UntypedStorage

from memorywall.runtime.stepping.arena import Arena, CaptureError
from memorywall.runtime.stepping.draws import Draw
from memorywall.runtime.stepping.hollow import bytes_in
from memorywall.runtime.stepping.homes import replace_storages
from memorywall.runtime.stepping.listing import Instruction
from memorywall.runtime.stepping.placing import BEFORE, Placement
from memorywall.runtime.stepping.probes import Demand
from memorywall.runtime.stepping.runner import Memory, Runner, Stages, below_autograd

_Draws = list[tuple[int, Draw, int]]  # the operator's place, where it starts, and how far it goes


class Graphs:
    def __init__(self, runner: Runner, placed: Placement, demands: list[Demand]) -> None:
        self._runner, self._placed, self._demands = runner, placed, demands
        gc.collect()  # an old graph must not be destroyed during a capture
        self._arena, self._stack = Arena(placed.packed_bytes, runner.device), ExitStack()
        self._memory: Memory = dict(runner.resident)  # what is on the device, as the capture goes
        self._steps: list[Callable[[], Any]] = []
        self._draws: _Draws | None = None  # of the graph that is open
        self._lent: list[weakref.ref[UntypedStorage]] = []
        trace = runner.trace
        arguments = [it for it in trace.arguments.values() if (BEFORE, it) in placed.offsets]
        self._arguments = {it: self._arrive(BEFORE, it) for it in arguments}

    def captured(self) -> Stages:
        runner = self._runner
        self._steps.append(self._take_arguments)
        with below_autograd(), self._stack:
            for at, instruction in enumerate(runner.listing.instructions):
                if instruction.kind == "check":
                    self._end_graph()
                    unchecked, self._steps = self._steps, []
                else:
                    self._add(at, instruction)
        self._arena.close()
        checked, self._steps = self._steps, []  # or a cycle would keep the arena after the step is dropped
        return Stages(unchecked, checked, self._finish)

    def take_back_gradients(self) -> None:
        """They are lent from the arena. Whoever still holds one gets a copy, before it is overwritten."""
        held = [it for it in (reference() for reference in self._lent) if it is not None]
        replace_storages({it._cdata: bytes_in(it).clone().untyped_storage() for it in held})
        self._lent = []

    def _add(self, at: int, instruction: Instruction) -> None:
        runner, (kind, place, makes, _) = self._runner, instruction
        if kind == "free":
            self._memory.pop(place, None)
        elif kind == "call" and place not in self._placed.outside:
            self._capture(at, instruction)
        else:
            self._end_graph()
            if kind == "wait":
                self._steps.append(partial(runner.wait, place))
            elif kind == "call":
                arguments = runner.bound(instruction, self._unowned(runner.parts[place].effects.reads))
                targets = {it: self._arrive(at, it) for it in makes if (at, it) in self._placed.offsets}
                self._steps.append(partial(self._call_outside, instruction, arguments, targets))
            else:
                raw = self._arrive(at, place) if kind == "fetch" else bytes_in(self._unowned((place,))[place])
                self._steps.append(partial(runner.copy, kind, place, raw))

    def _capture(self, at: int, instruction: Instruction) -> None:
        runner, arena, part = self._runner, self._arena, self._runner.parts[instruction.place]
        draw, advance = runner.trace.draws.get(part.piece.place), self._demands[instruction.place].draws
        if draw and self._draws and not (isinstance(draw.source, int) and draw.source == self._draws[-1][0]):
            self._end_graph()
        if self._draws is None:
            self._draws = []
            self._steps.append(
                partial(self._replay, self._stack.enter_context(arena.captured()), self._draws)
            )
        self._draws += [(part.piece.place, draw, advance)] if draw else []
        arguments = runner.bound(instruction, self._memory)
        with arena.gap(*self._placed.gaps[at]) if at in self._placed.gaps else nullcontext():
            self._memory.update(runner.invoke(instruction, arguments))
        for place in instruction.makes:
            if (at, place) in self._placed.offsets:
                if arena.offset_of(self._memory[place]) != self._placed.offsets[at, place]:
                    raise CaptureError(
                        f"`{part.operator.base_name}` allocates otherwise than it did at first"
                    )
                self._arrive(at, place)

    def _end_graph(self) -> None:
        self._stack.close()
        self._draws = None

    def _arrive(self, at: int, place: int) -> torch.Tensor:
        self._memory[place] = self._arena.at(
            self._placed.offsets[at, place], self._runner.trace.storages[place].bytes
        )
        return bytes_in(self._memory[place])

    def _unowned(self, places: tuple[int, ...]) -> Memory:
        """A small value must go back to the graphs' pool when it is freed, though a step has its address."""
        here, resident, sizes = self._memory, self._runner.resident, self._runner.trace.storages
        return {
            it: here[it]
            if it in resident
            else self._arena.at(self._arena.offset_of(here[it]), sizes[it].bytes)
            for it in places
            if it in here
        }

    def _take_arguments(self) -> None:
        for place, target in self._arguments.items():
            target.copy_(bytes_in(self._runner.memory[place])[: len(target)])

    def _replay(self, graph: torch.cuda.CUDAGraph, draws: _Draws) -> None:
        """A graph draws from where the generator stands, and goes on as its operators would one by one."""
        states = self._runner.states
        for place, draw, advance in draws:
            states.set(draw)
            draw.generator.set_offset(draw.generator.get_offset() + advance)
            states.note(place, draw)
        if draws:
            states.set(draws[0][1])
        graph.replay()

    def _call_outside(
        self, instruction: Instruction, arguments: Any, targets: dict[int, torch.Tensor]
    ) -> None:
        self._runner.call(instruction, arguments)
        for place, target in targets.items():
            target.copy_(bytes_in(self._runner.memory.pop(place))[: len(target)])

    def _finish(self) -> Memory:
        runner, trace = self._runner, self._runner.trace
        for place in (trace.arguments[it] for it in trace.changed_arguments):
            if (changed := self._arguments.get(place)) is not None:
                bytes_in(runner.memory[place])[: len(changed)].copy_(changed)
        kept = self._unowned(tuple(runner.outputs))
        for place, storage in kept.items():
            if trace.storages[place].kind == "gradients":
                self._lent.append(weakref.ref(storage))
            else:
                kept[place] = bytes_in(storage).clone().untyped_storage()
        return {it: runner.memory[it] for it in runner.outputs if it in runner.memory} | kept
