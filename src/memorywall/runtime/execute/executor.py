"""Turns a timed plan into steps on three streams, issues them to a backend, and times them.

The waits follow from the memory that steps touch and never from the plan's times, so a run is right however
far its tasks and copies stray from them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from memorywall.plan.packing import Stay, assign_offsets
from memorywall.records.plan_file import Plan
from memorywall.runtime.execute.backend import Backend
from memorywall.workloads.task_graph import TaskGraph

RUN, FETCH, STORE = LANES = range(3)
_LANE_OF = {"run": RUN, "fetch": FETCH, "store": STORE}


class LaneStep(NamedTuple):
    lane: int
    name: str  # a task's on the lane RUN, otherwise an array's
    stays: dict[str, Stay]
    waits: tuple[int, ...] = ()  # numbers of earlier steps


@dataclass(frozen=True)
class Script:
    device_bytes: int
    first: list[Stay]  # inputs placed before the first step
    steps: list[LaneStep]
    last: list[Stay]  # outputs whose final value is only on the device


def write_script(graph: TaskGraph, plan: Plan) -> Script:
    """Gives the arrays of a valid plan their addresses, and its events their lanes and waits."""
    end = len(plan.events)
    here = {name: Stay(name, graph.arrays[name].bytes, -1, end) for name in plan.resident_at_start}
    first, stays, steps = list(here.values()), list(here.values()), []
    changed: set[str] = set()
    for index, (kind, name, _, _) in enumerate(plan.events):
        if kind == "free":
            here.pop(name).leaves = index
            changed.discard(name)
            continue
        arrays = graph.tasks[name].arrays if kind == "run" else (name,)
        for array in arrays:
            if array not in here:
                here[array] = Stay(array, graph.arrays[array].bytes, index, end)
                stays.append(here[array])
        steps.append(LaneStep(_LANE_OF[kind], name, {array: here[array] for array in arrays}))
        if kind == "run":
            changed.update(graph.tasks[name].writes)
        else:
            changed.discard(name)
    device_bytes = assign_offsets(stays)
    last = [stay for name, stay in here.items() if name in changed and graph.arrays[name].output]
    return Script(device_bytes, first, _with_waits(graph, steps, stays), last)


def _with_waits(graph: TaskGraph, steps: Sequence[LaneStep], stays: Sequence[Stay]) -> list[LaneStep]:
    # Memory is cut into regions: the device's at every edge of a stay, then one for each array on the host.
    edges = sorted({edge for stay in stays for edge in (stay.offset, stay.offset + stay.span)})
    region = {edge: index for index, edge in enumerate(edges)}
    on_host = {name: slice(index, index + 1) for index, name in enumerate(graph.arrays, len(edges))}
    # The latest step of each lane that wrote each region, and that touched it at all.
    wrote, touched = np.full((2, len(edges) + len(on_host), len(LANES)), -1)
    awaited = np.full((len(LANES), len(LANES)), -1)
    finished = []
    for number, step in enumerate(steps):
        lane = step.lane
        writes = graph.tasks[step.name].writes if lane == RUN else (step.name,) * (lane == FETCH)
        accesses = [
            (slice(region[stay.offset], region[stay.offset + stay.span]), name in writes)
            for name, stay in step.stays.items()
        ]
        if lane != RUN:
            accesses.append((on_host[step.name], lane == STORE))
        needed = awaited[lane]
        for where, writing in accesses:
            needed = np.maximum(needed, (touched if writing else wrote)[where].max(axis=0))
            touched[where, lane] = number
            if writing:
                wrote[where, lane] = number
        waits = [
            int(needed[other]) for other in LANES if other != lane and needed[other] > awaited[lane, other]
        ]
        awaited[lane] = needed
        finished.append(step._replace(waits=tuple(waits)))
    return finished


class Form(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any


class Timing(NamedTuple):
    peak_bytes: int
    seconds: float
    seconds_with_transfers: float
    task_seconds: dict[str, float]


def execute(
    backend: Backend,
    script: Script,
    forms: Mapping[str, Form],
    host: Mapping[str, Any],
    run_task: Callable[[str, dict[str, Any]], None],
    *,
    profiling: bool = False,
) -> Timing:
    """Runs a script, and returns its times and peak memory.

    `host` holds every array that moves. Profiling times each task, and brings no output back.
    """
    with backend.session(script.device_bytes) as usage:
        memory = backend.on_device(script.device_bytes)
        views: dict[tuple[int, Form], Any] = {}

        def view(stay: Stay) -> Any:
            form = forms[stay.array]
            if (stay.offset, form) not in views:
                raw = memory[stay.offset : stay.offset + stay.bytes]
                views[stay.offset, form] = backend.view(raw, *form)
            return views[stay.offset, form]

        def meet() -> Any:
            """Synchronises the lanes, and returns a timed mark that all reach and none passes early."""
            for lane in (FETCH, STORE):
                backend.wait(RUN, backend.mark(lane))
            mark = backend.mark(RUN, timed=True)
            for lane in LANES[1:]:
                backend.wait(lane, mark)
            return mark

        # Views are made beforehand, so that the host keeps ahead of short tasks.
        operands = [{name: view(stay) for name, stay in step.stays.items()} for step in script.steps]
        awaited = {number for step in script.steps for number in step.waits}
        marks: dict[int, Any] = {}
        spans = {}

        before = meet()
        for stay in script.first:
            backend.issue(FETCH, backend.copy, view(stay), host[stay.array])
        start = since = meet()
        for number, ((lane, name, _, waits), arrays) in enumerate(zip(script.steps, operands, strict=True)):
            for earlier in waits:
                backend.wait(lane, marks[earlier])
            if lane == FETCH:
                backend.issue(lane, backend.copy, arrays[name], host[name])
            elif lane == STORE:
                backend.issue(lane, backend.copy, host[name], arrays[name])
            elif profiling:
                if not number or waits or script.steps[number - 1].lane != RUN:
                    since = backend.mark(RUN, timed=True)
                backend.issue(lane, run_task, name, arrays)
                spans[name] = _, since = since, backend.mark(RUN, timed=True)
            else:
                backend.issue(lane, run_task, name, arrays)
            if number in awaited:
                marks[number] = backend.mark(lane)
        end = meet()
        for stay in () if profiling else script.last:
            backend.issue(STORE, backend.copy, host[stay.array], view(stay))
        after = meet()
    task_seconds = {name: backend.seconds(*span) for name, span in spans.items()}
    return Timing(usage.peak_bytes, backend.seconds(start, end), backend.seconds(before, after), task_seconds)
