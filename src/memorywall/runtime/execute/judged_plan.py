"""Plans for a real run, judged by a forecast on the measured link.

The planner knows neither that the link's directions slow each other, nor that copies slow the kernels, nor
what gaps the arrays leave in their allocation.
"""

import math
from functools import partial

import numpy as np

from memorywall._base.errors import InputError
from memorywall._base.units import format_quantity
from memorywall.plan import forecast
from memorywall.plan.caps import ROUNDING, Candidate, both_caps_error, checked_caps, within_caps
from memorywall.plan.forecast import COPY_COST
from memorywall.plan.planner import make_plan, resident_plan
from memorywall.plan.problem import LinkRates, Problem, copy_seconds, scaled
from memorywall.plan.search import draft
from memorywall.records.graph_file import Link
from memorywall.records.plan_file import Plan
from memorywall.runtime.execute.executor import FETCH, LANES, RUN, STORE, Script, write_script
from memorywall.workloads.task_graph import TaskGraph

_SLOWEST, _BISECTIONS = 1 / 16, 6  # of the assumed rates, as a share of the measured ones
_SHRINK = 0.97
_KIND_OF_LANE = {RUN: forecast.RUN, FETCH: forecast.FETCH, STORE: forecast.STORE}


def forecast_seconds(graph: TaskGraph, script: Script, rates: LinkRates) -> float:
    """Forecasts a script's time, if each step starts as soon as its lane is free and its waits are over."""
    steps = script.steps
    kinds = np.array([_KIND_OF_LANE[step.lane] for step in steps], np.int64)
    sizes = np.array([0 if step.lane == RUN else graph.arrays[step.name].bytes for step in steps], np.int64)
    task_seconds = [graph.tasks[step.name].seconds if step.lane == RUN else 0.0 for step in steps]
    waits = np.full((len(steps), len(LANES)), forecast.NONE)
    for number, step in enumerate(steps):
        waits[number, : len(step.waits)] = step.waits
    alone, shared = (np.vstack((copy_seconds(sizes, link), task_seconds)) for link in rates)
    return forecast.forecast_streams(kinds, waits, alone, shared)


def judged_plan(
    graph: TaskGraph, rates: LinkRates, *, max_overhead: float | None = None, max_memory: int | None = None
) -> Plan:
    """Returns the best plan by its forecast time and allocation. The caps are those of `make_plan`."""
    problem = Problem(graph, rates.alone)
    checked_caps(problem, max_overhead, max_memory)
    return within_caps(
        max_overhead,
        max_memory,
        smallest=partial(_least_memory, graph, rates),
        fastest=partial(_least_time, problem, rates),
        refusal=lambda size, overhead: both_caps_error(format_quantity(size, "size", binary=True), overhead),
    )


def _least_memory(graph: TaskGraph, rates: LinkRates, cap: float) -> Candidate[Plan]:
    """Returns the smallest plan found within the cap on overhead.

    Drafts bisect for the fastest assumed link whose plan keeps the cap. One full search follows.
    """
    within = [_judge(graph, rates, resident_plan(graph, rates.alone))]

    def keeps_cap(plan: Plan) -> bool:
        judged = _judge(graph, rates, plan)
        if kept := judged.overhead <= cap + ROUNDING:
            within.append(judged)
        return kept

    low, high, share = _SLOWEST, 1.0, 1.0
    for _ in range(1 + _BISECTIONS):
        problem = Problem(graph, scaled(rates.alone, share))
        low, high = (share, high) if keeps_cap(draft(problem, cap * problem.total_seconds)) else (low, share)
        if low == high:
            break
        share = math.sqrt(low * high)
    keeps_cap(make_plan(graph, scaled(rates.alone, low), max_overhead=cap, method="scalable").plan)
    return min(within, key=lambda judged: (judged.bytes, judged.overhead))


def _least_time(problem: Problem, rates: LinkRates, cap: int) -> Candidate[Plan]:
    """Returns the fastest plan found within the cap on memory.

    Where fragmentation takes the allocation past the cap, the planner gets less room.
    """
    graph, room = problem.graph, cap
    while True:
        plan = make_plan(graph, rates.alone, max_memory=room, method="scalable").plan
        judged = _judge(graph, rates, plan)
        if judged.bytes <= cap:
            return judged
        if room == problem.lower_bound_bytes:
            raise InputError(
                f"with the gaps between its arrays, the smallest plan found needs {judged.bytes:,} bytes, "
                f"more than the cap of {cap:,}. Raise the cap, or split the largest tasks."
            )
        room = max(int(_SHRINK * plan.peak_bytes * cap / judged.bytes), problem.lower_bound_bytes)


def _judge(graph: TaskGraph, rates: LinkRates, plan: Plan) -> Candidate[Plan]:
    """Counts the allocation with its gaps, and the forecast time with the allowance for copies."""
    script, moving = write_script(graph, plan), {"fetch": Link.fetch_seconds, "store": Link.store_seconds}
    copying = sum(
        moving[event.kind](rates.alone, graph.arrays[event.name].bytes)
        for event in plan.events
        if event.kind in moving
    )
    seconds = forecast_seconds(graph, script, rates) + COPY_COST * copying
    return Candidate(
        plan, script.device_bytes, seconds / sum(task.seconds for task in graph.tasks.values()) - 1
    )
