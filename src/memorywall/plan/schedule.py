"""The migrations for one order of the tasks, and their improvement by simulated annealing.

Eviction rules look only at when a buffer is next needed. With mixed sizes, or a link that is slower one way,
a good schedule is several changes away from any rule's, and some of those are for the worse.
"""

import math
from collections.abc import Iterable

import numpy as np

from memorywall.plan import schedule_loop as loop
from memorywall.plan.eviction_loop import choose_evictions, lay_out
from memorywall.plan.problem import Flags, Floats, Ints, Problem
from memorywall.plan.replay import replay
from memorywall.records.plan_file import Event, Plan


class Schedule:
    def __init__(self, problem: Problem, order: Ints) -> None:
        self.problem, self.order, self.identity = problem, order, hash(order.tobytes())
        uses, inputs = (problem.first_use, problem.use_buffer, problem.use_writes), problem.inputs
        laid_out = lay_out(order, *uses, inputs, problem.is_output)
        self.first_use, self.buffer, self.writes, self.next_task, self.rank = laid_out
        self.seconds = np.concatenate(([0.0], problem.seconds[order]))
        self.dies = self.next_task > len(self.seconds)

    def evictions(self, room: int, window: int) -> Flags:
        uses = self.first_use, self.buffer, self.next_task, self.rank
        return choose_evictions(*uses, self.problem.size, room, window)

    def stall(self, leaves: Flags, memory: int, limit: float = math.inf) -> float:
        """The time that tasks wait, if buffers may leave after the uses marked. Infinite past `limit`."""
        return self._time(leaves, memory, limit, np.empty(len(self.seconds)), np.empty((len(self.buffer), 3)))

    def plan(self, leaves: Flags, memory: int) -> Plan:
        problem = self.problem
        starts, moves = np.zeros(len(self.seconds)), np.full((len(self.buffer), 3), loop.NEVER)
        self._time(leaves, memory, math.inf, starts, moves)
        fetch_seconds, store_seconds = problem.fetch_seconds.tolist(), problem.store_seconds.tolist()
        resident, events = [], []
        for position, start in enumerate(starts.tolist()):
            end, after = start + float(self.seconds[position]), []
            for use in range(self.first_use[position], self.first_use[position + 1]):
                buffer = self.buffer[use]
                name, (fetched, stored, freed) = problem.array_names[buffer], moves[use].tolist()
                if fetched == loop.AT_START:
                    resident.append(name)
                elif fetched != loop.NEVER:
                    events.append(Event("fetch", name, fetched, fetched + fetch_seconds[buffer]))
                if stored != loop.NEVER:
                    after.append(Event("store", name, stored, stored + store_seconds[buffer]))
                if self.dies[use]:
                    freed = end
                if freed != loop.NEVER:
                    after.append(Event("free", name, freed, freed))
            if position:
                events += [Event("run", problem.task_names[self.order[position - 1]], start, end), *after]
        return assemble(problem, resident, events)

    def _time(self, leaves: Flags, memory: int, limit: float, starts: Floats, moves: Floats) -> float:
        problem = self.problem
        return loop.time_moves(
            self.first_use,
            self.buffer,
            self.writes,
            self.dies,
            leaves,
            self.seconds,
            problem.size,
            problem.is_input,
            problem.fetch_seconds,
            problem.store_seconds,
            memory,
            limit,
            starts,
            moves,
        )


def assemble(problem: Problem, resident: list[str], events: Iterable[Event]) -> Plan:
    """Sorts and replays events that are listed with causes before their effects."""
    return replay(problem.graph, problem.link, resident, sorted(events, key=lambda event: event.start))


def annealed(
    schedule: Schedule,
    leaves: Flags,
    memory: int,
    *,
    enough: float,
    steps: int,
    heat: float,
    random: np.random.Generator,
) -> tuple[Schedule, Flags]:
    """Stops once tasks wait no more than `enough`. The given evictions need not suffice for `memory`."""
    problem = schedule.problem
    precedes = np.zeros((problem.tasks + 1, problem.tasks + 1), dtype=bool)
    precedes[tuple(1 + np.argsort(schedule.order)[problem.edges.T])] = True
    # The buffers that take longest to move matter most.
    chances = np.sqrt(problem.fetch_seconds[schedule.buffer]).cumsum()
    tasks = loop.Tasks(
        schedule.first_use, schedule.seconds, precedes, schedule.buffer, schedule.writes, chances
    )
    buffers = loop.Buffers(
        problem.size, problem.is_input, problem.is_output, problem.fetch_seconds, problem.store_seconds
    )
    order, marks = loop.anneal(tasks, buffers, leaves, memory, enough, steps, heat, random)
    marks_of_task = np.split(marks, schedule.first_use[1:-1])
    return Schedule(problem, schedule.order[order[1:] - 1]), np.concatenate(
        [marks_of_task[it] for it in order]
    )
