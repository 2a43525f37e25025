"""`make_plan` for one cap, and the frontier between memory and time for many."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from memorywall._base.errors import InputError, suggest
from memorywall._base.units import format_quantity
from memorywall.plan.exact_order import exact_order
from memorywall.plan.problem import Caps, Problem
from memorywall.plan.search import search, search_from_memory, sweep
from memorywall.records.graph_file import Link
from memorywall.records.plan_file import Plan
from memorywall.workloads.task_graph import TaskGraph, brief, checked_number

if TYPE_CHECKING:
    from memorywall.plan.milp import Solution

METHODS = ("auto", "scalable", "frugal")
DEFAULT_OVERHEAD = 0.04
FRUGAL_TASKS, FRUGAL_USES = 40, 160
_AUTO_FRUGAL_TASKS, _AUTO_FRUGAL_USES = 12, 48
_ORDER_STATES = 2_000_000

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Outcome:
    """A replayed plan. Its figures are simulated."""

    plan: Plan
    method: str
    baseline_bytes: int  # the peak of program order without migration
    lower_bound_bytes: int  # the arrays of the largest task
    compute_seconds: float
    gap: float | None  # of the MILP, where 0 is proven optimal in FRUGAL's model; None for the other method

    @property
    def saving(self) -> float:
        return 1 - self.plan.peak_bytes / self.baseline_bytes if self.baseline_bytes else 0.0

    @property
    def overhead(self) -> float:
        return max(self.plan.seconds / self.compute_seconds - 1, 0.0)


def make_plan(
    graph: TaskGraph,
    link: Link,
    *,
    max_overhead: float | None = None,
    max_memory: int | None = None,
    method: str = "auto",
    progress: Progress = lambda message: None,
) -> Outcome:
    """The least memory within `max_overhead` (0.04 is 4%), or the least time within `max_memory` bytes.

    With both, it is the least memory that meets both. With neither, `max_overhead` is 0.04.
    """
    if not (isinstance(graph, TaskGraph) and isinstance(link, Link)):
        raise InputError("make_plan takes a TaskGraph and then a Link, both from `memorywall`.")
    if method not in METHODS:
        raise InputError(f"unknown method {method!r}. {suggest(method, METHODS)}")
    problem = Problem(graph, link)
    caps = checked_caps(problem, max_overhead, max_memory)
    if method == "frugal":
        return _frugal(problem, caps, progress)
    found = [_scalable(problem, caps, progress)]
    if (
        method == "auto"
        and problem.tasks <= _AUTO_FRUGAL_TASKS
        and len(problem.use_task) <= _AUTO_FRUGAL_USES
    ):
        solution = _solve(problem, caps, progress)
        if solution.plan:
            found.append(_outcome(problem, solution.plan, "frugal", solution.gap))
    best = min(found, key=lambda outcome: caps.rank(problem, outcome.plan))
    if not _breaks(problem, caps, best.plan):
        return best
    fastest = _outcome(problem, search_from_memory(problem, caps, progress), "scalable", None)
    if not _breaks(problem, caps, fastest.plan):
        return fastest
    raise InputError(
        f"no plan was found within both caps. The best found needs {exact_bytes(found[0].plan.peak_bytes)} "
        f"within the cap on time, or {fastest.overhead:.2%} more time within the cap on memory. "
        "Raise one of them."
    )


def checked_limits(overhead: float | None, memory: float | None) -> tuple[float | None, int | None]:
    """The caps as a user gives them. With neither, the overhead is the default."""
    if memory is not None:
        memory = int(checked_number("the cap on memory", memory, 1e30))
        if overhead is None:
            return None, memory
    overhead = DEFAULT_OVERHEAD if overhead is None else overhead
    return checked_number("the cap on overhead", overhead, 1e9), memory


def checked_caps(problem: Problem, overhead: float | None, memory: int | None) -> Caps:
    if not problem.total_seconds:
        raise InputError("every task takes 0 seconds, so overhead has no meaning. Give the tasks' times.")
    overhead, memory = checked_limits(overhead, memory)
    if memory is not None and memory < problem.lower_bound_bytes:
        task = problem.task_names[problem.task_bytes.argmax()]
        raise InputError(
            f"task {brief(task)} needs {exact_bytes(problem.lower_bound_bytes)} at once, more than "
            f"the cap of {exact_bytes(memory)}. Raise the cap, or split the task."
        )
    return Caps(None if overhead is None else overhead * problem.total_seconds, memory)


def _scalable(problem: Problem, caps: Caps, progress: Progress) -> Outcome:
    return _outcome(problem, search(problem, caps, progress), "scalable", None)


def _frugal(problem: Problem, caps: Caps, progress: Progress) -> Outcome:
    if problem.tasks > FRUGAL_TASKS or len(problem.use_task) > FRUGAL_USES:
        raise InputError(
            f"the frugal method takes up to {FRUGAL_TASKS} tasks and {FRUGAL_USES} uses of arrays. "
            f"This graph has {problem.tasks:,} and {len(problem.use_task):,}. Use the scalable method."
        )
    solution = _solve(problem, caps, progress)
    if solution.plan and not _breaks(problem, caps, solution.plan):
        return _outcome(problem, solution.plan, "frugal", solution.gap)
    loose = Caps(caps.stall_seconds, None)
    best = (
        _solve(problem, loose, progress).plan if None not in (caps.stall_seconds, caps.memory_bytes) else None
    )
    needs = f" Within the cap on time, its best needs {exact_bytes(best.peak_bytes)}." if best else ""
    raise InputError(
        f"the frugal method found no plan within the caps.{needs} Raise a cap, or use the scalable method."
    )


def _solve(problem: Problem, caps: Caps, progress: Progress) -> "Solution":
    from memorywall.plan import milp  # its solver is slow to import

    progress("finding the exact order")
    order = exact_order(problem, _ORDER_STATES)
    if order is None:
        raise InputError("too many tasks are independent for the exact order. Use the scalable method.")
    return milp.solve(problem, order, caps, progress)


def _breaks(problem: Problem, caps: Caps, plan: Plan) -> bool:
    return caps.rank(problem, plan)[0]


def _outcome(problem: Problem, plan: Plan, method: str, gap: float | None) -> Outcome:
    return Outcome(
        plan, method, problem.baseline_bytes, problem.lower_bound_bytes, problem.total_seconds, gap
    )


def exact_bytes(size: int) -> str:
    return (
        f"{format_quantity(size, 'size', binary=True)} ({size:,} bytes)" if size >= 1024 else f"{size} bytes"
    )


_GROWTH = 1.25
_LARGEST_STEP = 1 / 16  # of the baseline
_NEGLIGIBLE = 0.005


def frontier(graph: TaskGraph, link: Link, *, reorder: bool = True) -> pd.DataFrame:
    """The least time found in each amount of memory, from the lower bound until the overhead is negligible.

    Each point gets a short search, so `make_plan` may do better. Without `reorder`, tasks keep program order.
    """
    problem, rows = Problem(graph, link), []
    memories, total = list(_memories(problem)), problem.total_seconds
    for memory, stall in zip(memories, sweep(problem, memories, reorder), strict=True):
        rows.append((memory, 1 - memory / problem.baseline_bytes, total + stall, stall / total))
        if stall <= _NEGLIGIBLE * total:
            break
    return pd.DataFrame(rows, columns=["memory_bytes", "saving", "seconds", "overhead"])


def _memories(problem: Problem) -> Iterator[int]:
    memory, unit = problem.lower_bound_bytes, math.gcd(*problem.size.tolist())
    while memory < problem.baseline_bytes:
        yield memory
        step = min(memory * (_GROWTH - 1), problem.baseline_bytes * _LARGEST_STEP)
        memory += max(round(step / unit), 1) * unit
    yield problem.baseline_bytes
