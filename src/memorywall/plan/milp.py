"""FRUGAL's second step: a mixed-integer programme over the migrations between slots.

Prefetches are issued when a slot opens. An offload starts after the array's latest use, and copies the array
even if it is clean or dead.
"""

import ctypes
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, OptimizeResult, milp

from memorywall.plan.caps import Caps
from memorywall.plan.problem import Ints, Problem
from memorywall.plan.schedule import assemble
from memorywall.records.plan_file import Event, Plan


class Gap(NamedTuple):
    """A gap is the slots strictly between two uses of an array."""

    array: str
    bytes: int
    after: int  # -1 before the first use
    before: int  # the number of tasks after the last use
    read: bool  # the next use needs the value

    @property
    def offload_slots(self) -> range:
        return range(self.after + 1, self.before) if self.after >= 0 else range(0)

    @property
    def prefetch_slots(self) -> range:
        return range(self.after + 1, self.before + 1) if self.read else range(0)


class Move(NamedTuple):
    """A move offloads or prefetches in a gap. With neither slot, the array stays, or starts, on device."""

    gone_before: int | None = None
    prefetched_at: int | None = None


def find_gaps(problem: Problem, order: Ints) -> list[Gap]:
    """Returns the gaps in the order of their ends, which is the order of the prefetches within a slot."""
    graph, gaps = problem.graph, []
    last: dict[str, int] = {}
    for slot, index in enumerate(order):
        task = graph.tasks[problem.task_names[index]]
        for name in task.arrays:
            read = name in task.reads
            if last[name] < slot - 1 if name in last else read:
                gaps.append(Gap(name, graph.arrays[name].bytes, last.get(name, -1), slot, read))
            last[name] = slot
    end = problem.tasks
    return gaps + [
        Gap(name, graph.arrays[name].bytes, i, end, False) for name, i in last.items() if i < end - 1
    ]


def realise(problem: Problem, order: Ints, gaps: Sequence[Gap], moves: Sequence[Move]) -> Plan:
    """Returns the plan that makes these moves, with every event as early as the model allows."""
    link, chosen, events = problem.link, list(zip(gaps, moves, strict=True)), []
    opens, arrived = [0.0] * problem.tasks, [0.0] * problem.tasks
    now = fetch_lane = store_lane = 0.0
    for slot, index in enumerate(order):
        now = max(now, opens[slot])
        for gap, move in chosen:
            if move.prefetched_at == slot:
                start = max(now, fetch_lane)
                fetch_lane = arrived[gap.before] = start + link.fetch_seconds(gap.bytes)
                events.append(Event("fetch", gap.array, start, fetch_lane))
        start = max(now, arrived[slot])
        now = start + float(problem.seconds[index])
        events.append(Event("run", problem.task_names[index], start, now))
        for gap, move in chosen:
            if gap.after == slot and move.gone_before is not None:
                start = max(now, store_lane)
                store_lane = opens[move.gone_before] = start + link.store_seconds(gap.bytes)
                events.append(Event("store", gap.array, start, store_lane))
                events.append(Event("free", gap.array, store_lane, store_lane))
    resident = [gap.array for gap, move in chosen if gap.after < 0 and move.prefetched_at is None]
    return assemble(problem, resident, events)


# Nodes, not seconds, bound the search, so that the same input gives the same plan on a busy machine.
# The seconds are a backstop for graphs whose first nodes are already slow.
_LIMITS = {"node_limit": 1_000, "time_limit": 60}
_TIE_BREAK_LIMITS = {"node_limit": 20, "time_limit": 20}
_INFEASIBLE = 2
_TIME_UNITS = 1_000  # in the horizon, which puts HiGHS's tolerance near a billionth of it
_MARGIN = 1e-3  # in scaled units: wider than that tolerance

Terms = list[tuple[int, float]]  # (variable, coefficient)


class Solution(NamedTuple):
    plan: Plan | None
    gap: float  # of the first objective, relative. 0 is proven: the plan is optimal, or none exists.


def solve(problem: Problem, order: Ints, caps: Caps, progress: Callable[[str], None]) -> Solution:
    """Minimises peak memory, then time, then moves. With a cap on memory alone, time comes first."""
    model = _Model(problem, order, caps)
    goals = [("memory", [(model.peak, 1.0)]), ("time", [(model.finish, 1.0)])]
    goals = [*(goals[::-1] if caps.stall_seconds is None else goals), ("moves", model.move_count)]
    best = Solution(None, math.inf)
    for name, goal in goals:
        progress(f"MILP: minimising {name}")
        while True:
            with _silenced():
                result = model.minimise(goal, _TIE_BREAK_LIMITS if best.plan else _LIMITS)
            if result.x is None or not model.forbid_overflow(result.x):
                break
        if result.x is None:
            return Solution(None, 0.0) if result.status == _INFEASIBLE and not best.plan else best
        plan = realise(problem, order, model.gaps, model.moves(result.x))
        if best.plan is None:
            best = Solution(plan, 0.0 if result.success else float(result.mip_gap))
        elif caps.rank(problem, plan) <= caps.rank(problem, best.plan):
            best = Solution(plan, best.gap)
        model.at_most(goal, result.fun + 1e-6)
    return best


@contextmanager
def _silenced() -> Iterator[None]:
    """Silences standard output, to which HiGHS prints stray lines from C, whatever its options say."""
    kept = os.dup(1)
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            if os.name == "posix":
                ctypes.CDLL(None).fflush(None)
            os.dup2(kept, 1)
            os.close(kept)


class _Model:
    def __init__(self, problem: Problem, order: Ints, caps: Caps) -> None:
        self.gaps, self.slots = find_gaps(problem, order), range(problem.tasks)
        self._upper: list[float] = []
        self._integer: list[bool] = []
        self._rows: list[tuple[Terms, float]] = []

        fetch = [problem.link.fetch_seconds(gap.bytes) for gap in self.gaps]
        store = [problem.link.store_seconds(gap.bytes) for gap in self.gaps]
        stall = min(sum(fetch) + sum(store), math.inf if caps.stall_seconds is None else caps.stall_seconds)
        scale = _TIME_UNITS / ((problem.total_seconds + stall) or 1.0)
        self.fetch, self.store = ([seconds * scale for seconds in lane] for lane in (fetch, store))
        self.seconds = (problem.seconds[order] * scale).tolist()
        self.slack = max(stall * scale - _MARGIN, 0.0) if stall == caps.stall_seconds else stall * scale
        self.earliest = np.concatenate(([0.0], np.cumsum(self.seconds))).tolist()

        self.offload = [{k: self._variable(1, True) for k in gap.offload_slots} for gap in self.gaps]
        self.prefetch = [{s: self._variable(1, True) for s in gap.prefetch_slots} for gap in self.gaps]
        self.move_count = [(v, 1.0) for choice in self.offload + self.prefetch for v in choice.values()]
        self.opens = [self._variable(self.earliest[s] + self.slack) for s in self.slots]
        self.starts = [self._variable(self.earliest[s] + self.slack) for s in self.slots]
        self.finish = self.starts[-1]
        for s in self.slots:
            self._follows(self.starts[s], self.opens[s])
            if s:
                self._follows(self.opens[s], self.starts[s - 1], wait=self.seconds[s - 1])
        self._limit_memory(problem, order, caps)
        self._time_prefetches()
        self._time_offloads()

    def _limit_memory(self, problem: Problem, order: Ints, caps: Caps) -> None:
        # Where sizes are small multiples of one unit, a whole-number peak lets the solver round its bound up.
        unit, largest = int(np.gcd.reduce(problem.size)) or 1, int(problem.size.max(initial=1))
        whole = largest <= 1000 * unit
        scale = 1 / unit if whole else 1000 / largest
        cap = math.inf if caps.memory_bytes is None else caps.memory_bytes
        # Presolve can call an exactly tight cap infeasible, so it is eased. `forbid_overflow` keeps it.
        self.peak = self._variable(cap // unit if whole and cap < math.inf else cap * scale + _MARGIN, whole)
        for g, gap in enumerate(self.gaps):
            gone, back = self._by(self.offload[g], gap.before), self._by(self.prefetch[g], gap.before)
            self.at_most(gone or back, 1)
            if gone and back:
                self.at_most(gone + _times(back, -1), 0)
                for s in gap.prefetch_slots:
                    self.at_most(self._by(self.prefetch[g], s) + _times(self._by(self.offload[g], s), -1), 0)
        self.spare = [cap - int(problem.task_bytes[task]) for task in order]
        for s in self.slots:
            held, terms = int(problem.task_bytes[order[s]]), [(self.peak, -1.0)]
            for size, absent in self._idle_arrays(s):
                held += size
                terms += _times(absent, -size * scale)
            self.at_most(terms, -held * scale)

    def _idle_arrays(self, slot: int) -> Iterator[tuple[int, Terms]]:
        """Yields the size of each array in a gap at `slot`, and terms that are 1 if it is off device."""
        for gap, offload, prefetch in zip(self.gaps, self.offload, self.prefetch, strict=True):
            if gap.after < slot < gap.before:
                gone = self._by(offload, slot) if gap.after >= 0 else self._by(prefetch, gap.before)
                yield gap.bytes, gone + _times(self._by(prefetch, slot), -1)

    def forbid_overflow(self, values: np.ndarray) -> bool:
        """Rules out a set of arrays that overflows the cap, and tells whether there was one.

        HiGHS's tolerance can hide a few bytes past the cap.
        """
        for s in self.slots:
            held = [
                (size, absent)
                for size, absent in self._idle_arrays(s)
                if size and sum(values[variable] * sign for variable, sign in absent) < 0.5
            ]
            if sum(size for size, _ in held) > self.spare[s]:
                self.at_most([term for _, absent in held for term in _times(absent, -1)], -1)
                return True
        return False

    def _time_prefetches(self) -> None:
        horizon, lane = self.earliest[-1] + self.slack, self._variable(0)
        for s in self.slots:
            issued = [g for g in range(len(self.gaps)) if s in self.prefetch[g]]
            for g in issued:
                done, chosen, needed = self._variable(horizon), self.prefetch[g][s], self.gaps[g].before
                for earlier in (lane, self.opens[s]) if g == issued[0] else (lane,):
                    self._follows(done, earlier, [(chosen, self.fetch[g])])
                self._follows_if([(chosen, 1.0)], self.starts[needed], done, horizon - self.earliest[needed])
                lane = done
            # Implied, but it tightens the relaxation: what is issued from s and due by j fits in between.
            for j in self.slots[s:]:
                due = [g for g, gap in enumerate(self.gaps) if gap.before <= j]
                load = [(v, self.fetch[g]) for g in due for slot, v in self.prefetch[g].items() if slot >= s]
                self._follows(self.starts[j], self.opens[s], load)

    def _time_offloads(self) -> None:
        horizon, lane = self.earliest[-1] + self.slack, self._variable(0)
        for i in self.slots:
            for g, gap in enumerate(self.gaps):
                if gap.after == i:
                    done, copy = (
                        self._variable(horizon),
                        _times(self._by(self.offload[g], gap.before), self.store[g]),
                    )
                    self._follows(done, lane, copy)
                    self._follows(done, self.starts[i], copy, self.seconds[i])
                    for k in gap.offload_slots:
                        self._follows_if(
                            self._by(self.offload[g], k), self.opens[k], done, horizon - self.earliest[k]
                        )
                    lane = done
            later = [g for g, gap in enumerate(self.gaps) if gap.after >= i]
            for k in self.slots[i + 1 :]:
                load = [(v, self.store[g]) for g in later for v, _ in self._by(self.offload[g], k)]
                self._follows(self.opens[k], self.starts[i], load, self.seconds[i])

    def _variable(self, upper: float, integer: bool = False) -> int:
        self._upper.append(upper)
        self._integer.append(integer)
        return len(self._upper) - 1

    @staticmethod
    def _by(choice: dict[int, int], slot: int) -> Terms:
        """Returns terms that sum to 1 if the move is made at `slot` or before."""
        return [(variable, 1.0) for at, variable in choice.items() if at <= slot]

    def _follows(self, later: int, earlier: int, load: Terms | None = None, wait: float = 0.0) -> None:
        self.at_most([(earlier, 1.0), (later, -1.0), *(load or [])], -wait)

    def _follows_if(self, condition: Terms, later: int, earlier: int, most_apart: float) -> None:
        self._follows(later, earlier, _times(condition, most_apart), -most_apart)

    def at_most(self, terms: Terms, bound: float) -> None:
        self._rows.append((terms, bound))

    def minimise(self, goal: Terms, limits: dict[str, int]) -> OptimizeResult:
        entries = [(row, v, value) for row, (terms, _) in enumerate(self._rows) for v, value in terms]
        rows, columns, values = zip(*entries, strict=True)
        matrix = sparse.csr_array((values, (rows, columns)), shape=(len(self._rows), len(self._upper)))
        cost = np.zeros(len(self._upper))
        for variable, value in goal:
            cost[variable] = value
        return milp(
            cost,
            integrality=self._integer,
            bounds=Bounds(0, self._upper),
            constraints=LinearConstraint(matrix, ub=[bound for _, bound in self._rows]),
            options={**limits, "mip_rel_gap": 0},
        )

    def moves(self, values: np.ndarray) -> list[Move]:
        def slot(choice: dict[int, int]) -> int | None:
            return next((at for at, variable in choice.items() if values[variable] > 0.5), None)

        return [Move(slot(out), slot(back)) for out, back in zip(self.offload, self.prefetch, strict=True)]


def _times(terms: Terms, factor: float) -> Terms:
    return [(variable, value * factor) for variable, value in terms]
