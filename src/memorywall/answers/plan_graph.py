"""How a task graph can run in less memory: one plan, its timeline, and the frontier of memory and time."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from memorywall._base.errors import expect
from memorywall.answers.text import facts, quantity, size
from memorywall.plan import planner
from memorywall.records.graph_file import Link
from memorywall.records.plan_file import Plan
from memorywall.workloads.task_graph import TaskGraph

if TYPE_CHECKING:
    import pandas as pd

    from memorywall.answers.results import Meaning, Results


@dataclass(frozen=True)
class GraphPlan(planner.Outcome):
    """What a plan saves and costs. Its `method` and `gap` say how close to optimal it is known to be."""

    def to_json(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "saving": self.saving,
            "overhead": self.overhead,
            "peak_bytes": self.plan.peak_bytes,
            "baseline_bytes": self.baseline_bytes,
            "lower_bound_bytes": self.lower_bound_bytes,
            "seconds": self.plan.seconds,
            "compute_seconds": self.compute_seconds,
            "gap": self.gap,
        }

    def to_xarray(self) -> "Results":
        from memorywall.answers.results import one_answer, simulated

        return one_answer(
            saving=(self.saving, simulated("1", "Share of memory saved")),
            overhead=(self.overhead, simulated("1", "Share of time added")),
            peak_bytes=(self.plan.peak_bytes, simulated("B", "Peak memory under the plan")),
            baseline_bytes=(self.baseline_bytes, simulated("B", "Peak memory without a plan")),
            lower_bound_bytes=(self.lower_bound_bytes, simulated("B", "The arrays of the largest task")),
            seconds=(self.plan.seconds, simulated("s", "Time under the plan")),
            compute_seconds=(self.compute_seconds, simulated("s", "Time without a plan")),
        ).with_caveats(method=self.method, gap=self.gap)

    def to_text(self) -> str:
        method = self.method
        if self.gap is not None:
            method += f", with a gap of {self.gap:.1%} to the bound" if self.gap else ", proven optimal"
            method += " in FRUGAL's model"
        kinds = [event.kind for event in self.plan.events]
        return facts(
            {
                "Saving": f"{self.saving:.1%}: {size(self.plan.peak_bytes)} in place of "
                f"{size(self.baseline_bytes)}",
                "Overhead": f"{self.overhead:.1%}: {quantity(self.plan.seconds, 'time')} in place of "
                f"{quantity(self.compute_seconds, 'time')} (simulated)",
                "Lower bound": f"{size(self.lower_bound_bytes)}, the arrays of the largest task",
                "Transfers": f"{kinds.count('fetch'):,} to the device, {kinds.count('store'):,} to the host",
                "Method": method,
            }
        )


def plan_graph(
    graph: TaskGraph,
    link: Link,
    max_overhead: float | None,
    max_memory: int | None,
    method: str,
    progress: planner.Progress,
) -> GraphPlan:
    outcome = planner.make_plan(
        graph, link, max_overhead=max_overhead, max_memory=max_memory, method=method, progress=progress
    )
    return GraphPlan(**vars(outcome))


def frontier(graph: TaskGraph, link: Link, *, reorder: bool = True) -> "Results":
    """Gives the least time found in each amount of memory. Without `reorder`, tasks keep their order."""
    from memorywall.answers.results import table_answer

    expect(link, Link, "Give Link(to_device_bytes_per_s, to_host_bytes_per_s, latency_s).")
    graph.check_complete()
    return table_answer(planner.frontier(graph, link, reorder=reorder), "memory_bytes", frontier_meanings())


def frontier_meanings() -> dict[str, "Meaning"]:
    from memorywall.answers.results import given, simulated

    return {
        "memory_bytes": given("B", "Cap on memory"),
        "saving": given("1", "Share of the baseline that the cap saves"),
        "seconds": simulated("s", "Least time found"),
        "overhead": simulated("1", "Share of time added"),
    }


def timeline(graph: TaskGraph, plan: Plan) -> "Results":
    """Lists a plan's events by `kind` and `name`: a task that runs, or an array that moves or is freed."""
    from memorywall.answers.results import simulated, table_answer

    expect(plan, Plan, "Give the `plan` of what make_plan returns.")
    meanings = {
        "start": simulated("s", "Start of the event"),
        "end": simulated("s", "End of the event"),
        "resident_bytes": simulated("B", "Memory held once it has started"),
    }
    return table_answer(event_table(graph, plan), "event", meanings)


def event_table(graph: TaskGraph, plan: Plan) -> "pd.DataFrame":
    """Lists each event with the bytes that are on the device once it has started."""
    import pandas as pd

    resident, rows = set(plan.resident_at_start), []
    for event in plan.events:
        if event.kind == "free":
            resident.remove(event.name)
        else:
            resident.update(graph.tasks[event.name].writes if event.kind == "run" else [event.name])
        rows.append((*event, sum(graph.arrays[name].bytes for name in resident)))
    return pd.DataFrame(rows, columns=["kind", "name", "start", "end", "resident_bytes"])
