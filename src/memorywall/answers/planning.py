"""Questions about running a task graph or a PyTorch step in less memory."""

from pathlib import Path

import pandas as pd

from memorywall._base.errors import expect
from memorywall.answers.results import Results, given, one_answer, simulated, table_answer
from memorywall.answers.step_plan import figures_of, plan_on
from memorywall.hardware.catalogue import load_device
from memorywall.hardware.device import Device
from memorywall.plan import planner as frontiers
from memorywall.records.graph_file import Link
from memorywall.records.plan_file import Plan
from memorywall.records.program_file import TorchProgram
from memorywall.workloads.task_graph import TaskGraph


def event_table(graph: TaskGraph, plan: Plan) -> pd.DataFrame:
    """Each event, with the bytes on the device once it has started."""
    here, rows = set(plan.resident_at_start), []
    for event in plan.events:
        if event.kind == "free":
            here.remove(event.name)
        else:
            here.update(graph.tasks[event.name].writes if event.kind == "run" else [event.name])
        rows.append((*event, sum(graph.arrays[name].bytes for name in here)))
    return pd.DataFrame(rows, columns=["kind", "name", "start", "end", "resident_bytes"])


FRONTIER = {
    "memory_bytes": given("B", "Cap on memory"),
    "saving": given("1", "Share of the baseline that the cap saves"),
    "seconds": simulated("s", "Least time found"),
    "overhead": simulated("1", "Share of time added"),
}
STEP = {
    "saving": simulated("1", "Share of memory saved"),
    "overhead": simulated("1", "Share of time added"),
    "peak_bytes": simulated("B", "Peak memory under the plan"),
    "seconds": simulated("s", "Time under the plan"),
    "is_lower_bound": simulated("1", "Whether unknown work makes the times lower bounds"),
    "recomputing_seconds": simulated("s", "Time spent computing values again"),
    "fetched_bytes": simulated("B", "Copied to the device"),
    "stored_bytes": simulated("B", "Copied to the host"),
    "host_bytes": simulated("B", "Memory needed on the host"),
    "fits": simulated("1", "Whether the plan fits in the device's memory"),
}
EVENTS = {
    "start": simulated("s", "Start of the event"),
    "end": simulated("s", "End of the event"),
    "resident_bytes": simulated("B", "Memory held once it has started"),
}


def frontier(graph: TaskGraph, link: Link, *, reorder: bool = True) -> Results:
    """The least time found in each amount of memory. Without `reorder`, tasks keep the program's order."""
    expect(link, Link, "Give Link(to_device_bytes_per_s, to_host_bytes_per_s, latency_s).")
    graph.check_complete()
    return table_answer(frontiers.frontier(graph, link, reorder=reorder), "memory_bytes", FRONTIER)


def timeline(graph: TaskGraph, plan: Plan) -> Results:
    """Each event of a plan, with its `kind` and `name`: a task that runs, or an array that moves or goes."""
    expect(plan, Plan, "Give the `plan` of what make_plan returns.")
    return table_answer(event_table(graph, plan), "event", EVENTS)


def plan_program(
    program: TorchProgram,
    device: str | Path | Device,
    *,
    max_overhead: float | None = None,
    max_memory: int | None = None,
    move: bool = True,
    recompute: bool = True,
) -> Results:
    """What a plan does for a captured step, as `memorywall plan` says.

    Either of its means can be forbidden.
    """
    expect(program, TorchProgram, "Give what capture or load_program returns.")
    card = load_device(device)
    found = figures_of(
        program, plan_on(program, card, max_overhead, max_memory, move=move, recompute=recompute), card
    )
    return one_answer(device=card.name, **{name: (found[name], meaning) for name, meaning in STEP.items()})
