"""Plans that need no search: the one that migrates nothing, and a given plan on a faster link."""

from memorywall.plan.problem import Problem
from memorywall.plan.replay import replay
from memorywall.records.graph_file import Link
from memorywall.records.plan_file import Event, Plan
from memorywall.workloads.task_graph import TaskGraph


def resident_plan(graph: TaskGraph, link: Link) -> Plan:
    """Returns the plan that keeps program order, with every value held from its write to its last read."""
    problem = Problem(graph, link)
    last_task = dict(zip(problem.use_buffer.tolist(), problem.use_task.tolist(), strict=True))
    dying: dict[int, list[str]] = {}
    for buffer, index in last_task.items():
        if not problem.is_output[buffer]:
            dying.setdefault(index, []).append(problem.array_names[buffer])
    now, events = 0.0, []
    for index, task in enumerate(graph.tasks.values()):
        start, now = now, now + task.seconds
        events.append(Event("run", task.name, start, now))
        events += [Event("free", name, now, now) for name in dying.get(index, ())]
    inputs = [name for name, is_input in zip(problem.array_names, problem.is_input, strict=True) if is_input]
    return replay(graph, link, inputs, events)


def retimed(graph: TaskGraph, link: Link, plan: Plan) -> Plan:
    """Times a plan on another link, with each event as early as its lane and its arrays allow.

    Events keep their order across lanes, and so their peak. A forecast would let one lane overtake another.
    """
    moving = {"fetch": link.fetch_seconds, "store": link.store_seconds}
    lane_free: dict[str, float] = {}
    latest: dict[str, dict[str, tuple[float, float]]] = {}  # array -> kind -> its old end and its new end
    start, events = 0.0, []
    for kind, name, old_start, old_end in plan.events:
        arrays = graph.tasks[name].arrays if kind == "run" else (name,)
        awaited = [new for array in arrays for old, new in latest.get(array, {}).values() if old <= old_start]
        start = end = max(start, lane_free.get(kind, 0.0), *awaited)
        if kind != "free":
            end += graph.tasks[name].seconds if kind == "run" else moving[kind](graph.arrays[name].bytes)
        lane_free[kind] = end
        for array in arrays:
            latest.setdefault(array, {})[kind] = old_end, end
        events.append(Event(kind, name, start, end))
    return replay(graph, link, plan.resident_at_start, events)
