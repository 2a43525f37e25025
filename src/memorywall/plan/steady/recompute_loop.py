"""The compiled loops that choose values to drop after the forward pass, and to compute again when needed.

A dropped array has two *values*: its first, numbered as the array is, and the recomputed one, numbered as
many places on as there are arrays. Tasks are numbered in the order in which they run.
"""

from typing import NamedTuple

import numpy as np

from memorywall._base.compiling.loops import compiled
from memorywall.plan.problem import Flags, Floats, Ints

READS, CHANGES, CREATES, FIRST_RUN_ONLY = range(4)
FIRST_RUN = -1


class Flowchart(NamedTuple):
    seconds: Floats  # of each task
    first_use: Ints
    array: Ints  # of each use
    kind: Ints
    holds_until: Ints  # the next task that writes the array
    size: Ints  # of each array
    is_counted: Flags  # whether recomputing can change how long it is held
    can_drop: Flags
    cut: Ints  # its last task before the backward pass
    turn: Ints  # the first task of that pass
    first_write: Ints
    writer: Ints  # of each write
    creation_order: Ints  # of the arrays that can be dropped


class Unrolled(NamedTuple):
    """The runs of tasks, with the repeats among them. The loops fill these arrays from the start."""

    task: Ints
    remakes: Ints  # the array that a repeat is for
    passing: Ints  # bytes of a repeat's other results
    first_use: Ints
    value: Ints  # of each use
    writes: Flags
    born: Ints  # of each value: its first run and its last, or -1
    dies: Ints
    needed_by: Ints  # the last task that runs for the first time while it is held


@compiled(_nrt=False)
def _emit(flow: Flowchart, out: Unrolled, run: int, task: int, remakes: int, now: int) -> None:
    arrays, at, passing = len(flow.size), out.first_use[run], 0
    for use in range(flow.first_use[task], flow.first_use[task + 1]):
        array, kind = flow.array[use], flow.kind[use]
        if remakes != FIRST_RUN and array != remakes and kind != READS:
            passing += flow.size[array] if kind == CREATES else 0
            continue
        value = array + arrays if array == remakes or out.born[array + arrays] >= 0 else array
        if out.born[value] < 0:
            out.born[value] = run
        out.dies[value], out.needed_by[value] = run, now
        out.value[at], out.writes[at], at = value, kind != READS, at + 1
    out.task[run], out.remakes[run], out.passing[run], out.first_use[run + 1] = task, remakes, passing, at


@compiled()
def unroll(flow: Flowchart, dropped: Flags, out: Unrolled) -> int:
    """Returns the number of runs, or -1 if a repeat would need a value that has been overwritten."""
    arrays, run = len(flow.size), 0
    out.born[:] = -1
    waiting, next_write = np.empty(arrays, np.int64), np.empty(arrays, np.int64)
    for task in range(len(flow.seconds)):
        for use in range(flow.first_use[task], flow.first_use[task + 1]):
            array = flow.array[use]
            if not dropped[array] or task <= flow.cut[array] or out.born[array + arrays] >= 0:
                continue
            waiting[0], next_write[0], depth = array, flow.first_write[array], 0
            while depth >= 0:
                wanted, writer, lacking = waiting[depth], flow.writer[next_write[depth]], -1
                for read in range(flow.first_use[writer], flow.first_use[writer + 1]):
                    source = flow.array[read]
                    if flow.kind[read] == READS:
                        if flow.holds_until[read] < task:
                            return -1
                        if dropped[source] and task > flow.cut[source] and out.born[source + arrays] < 0:
                            lacking = source
                if lacking >= 0:
                    depth += 1
                    waiting[depth], next_write[depth] = lacking, flow.first_write[lacking]
                    continue
                _emit(flow, out, run, writer, wanted, task)
                run, next_write[depth] = run + 1, next_write[depth] + 1
                if next_write[depth] == flow.first_write[wanted + 1]:
                    depth -= 1
        _emit(flow, out, run, task, FIRST_RUN, task)
        run += 1
    return run


@compiled(fastmath=True)
def _judge(flow: Flowchart, dropped: Flags, out: Unrolled) -> tuple[float, float]:
    """The time, and a smooth peak of memory: a high norm, which also falls when only a lesser peak does."""
    runs, arrays = unroll(flow, dropped, out), len(flow.size)
    if runs < 0:
        return 1e30, 1e30
    change = np.zeros(runs + 1)
    for value in range(2 * arrays):
        array = value - arrays if value >= arrays else value
        if out.born[value] >= 0 and flow.is_counted[array]:
            change[out.born[value]] += flow.size[array]
            change[out.dies[value] + 1] -= flow.size[array]
    held = seconds = powers = 0.0
    for run in range(runs):
        held += change[run]
        duration = flow.seconds[out.task[run]]
        seconds += duration
        powers += (held + out.passing[run]) ** 16
    return seconds, (16 * powers / len(flow.seconds)) ** (1 / 16)


@compiled()
def _estimate(flow: Flowchart, out: Unrolled, rate: float, is_needed: Flags, remaking: Floats) -> None:
    """Which arrays the backward pass has now, and the seconds to remake each from its cheapest sources.

    A source that the pass lacks is either held, at `rate` bytes for a second, or remade in turn.
    """
    arrays = len(flow.size)
    for array in range(arrays):
        is_held = out.born[array] >= 0 and out.needed_by[array] >= flow.turn[array]
        is_needed[array] = is_held or out.born[array + arrays] >= 0 or not flow.is_counted[array]
    for array in flow.creation_order:
        cost = 0.0
        for writer in flow.writer[flow.first_write[array] : flow.first_write[array + 1]]:
            cost += flow.seconds[writer]
            for use in range(flow.first_use[writer], flow.first_use[writer + 1]):
                source = flow.array[use]
                if flow.kind[use] == READS and not is_needed[source]:
                    cost += min(flow.size[source] / rate, remaking[source])
        remaking[array] = cost


@compiled()
def _drop(
    flow: Flowchart, dropped: Flags, array: int, rate: float, is_needed: Flags, remaking: Floats
) -> None:
    """Drops the array, and settles for each source that the backward pass lacks whether to hold it."""
    dropped[array] = True
    waiting, settled = [array], {array}
    while waiting:
        wanted = waiting.pop()
        for writer in flow.writer[flow.first_write[wanted] : flow.first_write[wanted + 1]]:
            for use in range(flow.first_use[writer], flow.first_use[writer + 1]):
                source = flow.array[use]
                if flow.kind[use] == READS and not is_needed[source] and source not in settled:
                    settled.add(source)
                    dropped[source] = remaking[source] < flow.size[source] / rate
                    if dropped[source]:
                        waiting.append(source)


@compiled()
def improve(
    flow: Flowchart, dropped: Flags, out: Unrolled, rate: float, reconsiders: bool, stride: float
) -> list[tuple[float, Flags]]:
    """Makes each change that frees more than `rate` bytes for a second.

    Returns the way, as times and choices.

    It notes a choice every `stride` seconds. If it `reconsiders`, it also tries holding what was dropped.
    """
    arrays = len(flow.size)
    is_needed, remaking = np.empty(arrays, np.bool_), np.full(arrays, np.inf)
    seconds, peak = _judge(flow, dropped, out)
    _estimate(flow, out, rate, is_needed, remaking)
    way = [(seconds, dropped.copy())]
    for array in flow.creation_order:
        is_promising = reconsiders if dropped[array] else remaking[array] < flow.size[array] / rate
        if not is_needed[array] or not is_promising:
            continue
        trial = dropped.copy()
        if dropped[array]:
            trial[array] = False
        else:
            _drop(flow, trial, array, rate, is_needed, remaking)
        new_seconds, new_peak = _judge(flow, trial, out)
        if (new_seconds - seconds) * rate < peak - new_peak - 1:
            dropped[:], seconds, peak = trial, new_seconds, new_peak
            _estimate(flow, out, rate, is_needed, remaking)
            if abs(seconds - way[-1][0]) >= stride:
                way.append((seconds, trial))
    way.append((seconds, dropped.copy()))
    return way
