"""Choices of values to compute again, from the cheapest to the dearest."""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from memorywall.plan.problem import Flags, Ints, Problem
from memorywall.plan.steady import recompute_loop as loop
from memorywall.plan.steady.recompute_loop import Flowchart, Unrolled
from memorywall.workloads.task_graph import SteadyStep

_FALL = 0.85  # of the bytes that a second must free, from round to round
_ROUNDS_TO_RECONSIDER = 4
_STRIDE = 0.0005  # of the step's time
_LEAST_SHARE = 1e-5  # of the peak. Smaller arrays are held.


class Drops(NamedTuple):
    seconds: float  # of all runs
    dropped: Flags


def flowchart(step: SteadyStep, problem: Problem, order: Ints) -> Flowchart:
    names, arrays, tasks = [problem.task_names[it] for it in order], len(problem.size), len(order)
    in_backward = [name in step.backward for name in names if name not in step.updates]
    places = [place for place, name in enumerate(names) if name not in step.updates]
    turns = [
        at
        for at, now, before in zip(places, in_backward, [False, *in_backward], strict=False)
        if now > before
    ]
    uses: list[list[int]] = []  # array, kind, and the task that next writes the array
    first_use, unwritten = [0], [list[list[int]]() for _ in range(arrays)]
    writers: list[list[int]] = [[] for _ in range(arrays)]
    cut, turn = np.zeros(arrays, np.int64), np.full(arrays, tasks)
    is_counted = ~problem.is_input & ~problem.is_output
    can_drop = is_counted & (problem.size > _LEAST_SHARE * step.plain_bytes)
    for place, (task, name) in enumerate(zip(order, names, strict=True)):
        for use in range(problem.first_use[task], problem.first_use[task + 1]):
            array, kind = problem.use_buffer[use], loop.READS
            if problem.use_writes[use]:
                kind = loop.CHANGES if writers[array] or problem.is_input[array] else loop.CREATES
                if problem.array_names[array] in step.repeatable.get(name, ()):
                    kind = loop.FIRST_RUN_ONLY
                if kind == loop.CREATES:
                    turn[array] = [*turns, tasks][bisect_right(turns, place)]
                is_forward = name not in step.backward and place < turn[array] < tasks
                can_drop[array] &= is_forward and name in step.repeatable and kind != loop.FIRST_RUN_ONLY
                writers[array].append(place)
                while unwritten[array]:
                    unwritten[array].pop()[2] = place
            is_counted[array] &= name not in step.updates
            cut[array] = place if place < turn[array] else cut[array]
            uses.append([array, kind, tasks])
            unwritten[array].append(uses[-1])
        first_use.append(len(uses))
    can_drop &= is_counted
    array_of, kind_of, holds_until = np.array(uses, dtype=np.int64).reshape(-1, 3).T.copy()
    return Flowchart(
        seconds=problem.seconds[order],
        first_use=np.array(first_use),
        array=array_of,
        kind=kind_of,
        holds_until=holds_until,
        size=problem.size,
        is_counted=is_counted,
        can_drop=can_drop,
        cut=cut,
        turn=turn,
        first_write=np.cumsum([0, *map(len, writers)]),
        writer=np.array([it for each in writers for it in each], dtype=np.int64),
        creation_order=np.array(sorted(np.flatnonzero(can_drop), key=lambda it: writers[it][-1]), np.int64),
    )


def unrolled(flow: Flowchart, dropped: Flags) -> Unrolled:
    out = _room_for(flow)
    runs = loop.unroll(flow, dropped, out)
    uses = out.first_use[runs]
    return out._replace(
        task=out.task[:runs],
        remakes=out.remakes[:runs],
        passing=out.passing[:runs],
        first_use=out.first_use[: runs + 1],
        value=out.value[:uses],
        writes=out.writes[:uses],
    )


def choices(flow: Flowchart, most_seconds: float) -> list[Drops]:
    """The price of memory rises round by round, and each round drops what has become worth its time."""
    dropped, out, total = np.zeros(len(flow.size), np.bool_), _room_for(flow), flow.seconds.sum()
    found = [Drops(total, dropped.copy())]
    if not len(flow.creation_order):
        return found
    sizes = flow.size[flow.creation_order]
    own_seconds = flow.seconds[flow.writer[flow.first_write[flow.creation_order]]]
    rate, last_rate = (
        2 * np.quantile(sizes / np.maximum(own_seconds, 1e-7 * total), 0.9),
        sizes.sum() / total / 100,
    )
    rounds = 0
    while rate > last_rate and found[-1].seconds <= most_seconds:
        rounds += 1
        way = loop.improve(flow, dropped, out, rate, rounds % _ROUNDS_TO_RECONSIDER == 0, _STRIDE * total)
        found += [Drops(*it) for it in way[1:] if not np.array_equal(it[1], found[-1].dropped)]
        rate *= _FALL
    return sorted((it for it in found if it.seconds <= max(most_seconds, total)), key=lambda it: it.seconds)


def _room_for(flow: Flowchart) -> Unrolled:
    """Each write of an array that can be dropped may run once more."""
    repeated = flow.writer[np.repeat(flow.can_drop, np.diff(flow.first_write))]
    runs, uses = len(flow.seconds) + len(repeated), len(flow.array) + np.diff(flow.first_use)[repeated].sum()

    def numbers(count: int) -> Ints:
        return np.zeros(count, np.int64)

    values = 2 * len(flow.size)
    return Unrolled(
        task=numbers(runs),
        remakes=numbers(runs),
        passing=numbers(runs),
        first_use=numbers(runs + 1),
        value=numbers(uses),
        writes=np.zeros(uses, np.bool_),
        born=numbers(values),
        dies=numbers(values),
        needed_by=numbers(values),
    )
