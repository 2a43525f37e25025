"""Plans for a step that repeats.

The independent answer is an interpreter that works on the values themselves.
"""

import random
from dataclasses import replace

import pytest

from memorywall import InputError, Link, TaskGraph
from memorywall.plan.problem import LinkRates
from memorywall.plan.replay import InvalidPlanError, replay
from memorywall.plan.steady.planner import StepPlanner, UnreachableError
from memorywall.records.plan_file import Event
from memorywall.workloads.task_graph import SteadyStep

LINK = Link(100, 100)
RATES = LinkRates(LINK, Link(60, 70))


def step_of(graph, repeatable=None):
    inputs = frozenset(name for name, it in graph.arrays.items() if it.input)
    return SteadyStep(
        graph,
        backward=frozenset(it for it in graph.tasks if it.startswith("back")),
        updates=frozenset(it for it in graph.tasks if it.startswith("update")),
        repeatable=dict.fromkeys(graph.tasks if repeatable is None else repeatable, ()),
        fixed=inputs & {"x0"},
        may_rest_on_host=inputs - {"x0"},
        plain_seconds=sum(it.seconds for it in graph.tasks.values()),
        plain_bytes=sum(it.bytes for it in graph.arrays.values()),
    )


def chain(seconds, size=100):
    """Each layer's output is needed again in the backward pass."""
    graph, layers = TaskGraph(), len(seconds)
    graph.add_array("x0", 0, input=True, output=True)
    for n, time in enumerate(seconds):
        graph.add_task(f"forward{n}", time, reads=[f"x{n}"], writes=[graph.add_array(f"x{n + 1}", size)])
    graph.add_task("back", 1, reads=[f"x{layers}"], writes=[graph.add_array("sum", 0, output=True)])
    for n in reversed(range(1, layers)):
        graph.add_task(f"back{n}", 1, reads=[f"x{n}", "sum"], writes=["sum"])
    return graph


def network(seed):
    """With skip connections, second results, changes in place, weights and tasks that cannot be repeated."""
    pick, graph, layers = random.Random(seed), TaskGraph(), 8
    graph.add_array("x0", 10, input=True, output=True)

    def new(name, **role):
        return graph.add_array(name, pick.choice((1, 20, 50, 200)), **role)

    saved = []
    for n in range(layers):
        reads = [f"x{n}", f"x{pick.randint(0, n)}", new(f"w{n}", input=True, output=True)]
        writes = [new(f"x{n + 1}"), *([new(f"mask{n}")] if pick.random() < 0.3 else [])]
        graph.add_task(f"forward{n}", pick.choice((0.01, 0.3, 2)), reads=reads, writes=writes)
        if pick.random() < 0.3:
            graph.add_task(f"in place{n}", 0.01, reads=[writes[0], f"x{n}"], writes=writes[:1])
        saved.append([it for it in reads + writes if pick.random() < 0.6])
    graph.add_task("loss", 0.1, reads=[f"x{layers}"], writes=[new(f"d{layers}")])
    for n in reversed(range(layers)):
        graph.add_task(f"back{n}", 1, reads=[f"d{n + 1}", *saved[n]], writes=[new(f"d{n}"), new(f"g{n}")])
    for n in range(layers):
        state = [f"w{n}", new(f"moment{n}", input=True, output=True)]
        graph.add_task(f"update{n}", 0.1, reads=[f"g{n}", *state], writes=state)
    return step_of(graph, [it for it in graph.tasks if pick.random() < 0.9])


def results_of(task, values):
    read = tuple(values[it] for it in task.reads)
    return {it: hash((task.name, it, read)) for it in task.writes}


def interpreted(step, resident, events, steps=2):
    """The inputs' values after some steps, and the most bytes held."""
    graph = step.graph
    first = {name: name for name, it in graph.arrays.items() if it.input}
    device, host, peak = {it: first.pop(it) for it in resident}, first, 0
    for _ in range(steps):
        remade = {}
        for kind, name, _, _ in events:
            made = {}
            if kind == "run":
                device |= results_of(graph.tasks[name], device)
            elif kind == "recompute":
                writers = remade.setdefault(name, [it for it in graph.tasks.values() if name in it.writes])
                made = results_of(writers.pop(0), device)
                device[name] = made.pop(name)
            elif kind == "free":
                del device[name]
            else:
                target, source = (device, host) if kind == "fetch" else (host, device)
                target[name] = source[name]
            peak = max(peak, sum(graph.arrays[it].bytes for it in (*device, *made)))
    return {name: (host | device)[name] for name, it in graph.arrays.items() if it.input}, peak


@pytest.mark.parametrize("seed", range(25))
def test_two_planned_steps_leave_the_weights_of_two_plain_ones(seed):
    step = network(seed)
    values = {name: name for name, it in step.graph.arrays.items() if it.input}
    for task in 2 * list(step.graph.tasks.values()):
        values |= results_of(task, values)
    planner = StepPlanner(step, RATES)
    for overhead in (0, 0.1, 0.6, 20):
        found = planner.plan(overhead)
        assert found.overhead <= overhead + 1e-9
        for events, stated in ((found.plan.events, found.plan.peak_bytes), (found.issued, found.peak_bytes)):
            ends, peak = interpreted(step, found.plan.resident_at_start, events)
            assert ends.items() <= values.items()
            assert peak <= stated <= found.peak_bytes
        assert planner.plan(max_memory=found.peak_bytes).peak_bytes <= found.peak_bytes


def test_what_is_cheap_is_recomputed_and_what_is_dear_is_moved():
    def kinds(seconds):
        found = StepPlanner(step_of(chain([seconds] * 8)), RATES).plan(max_memory=500)
        return {it.kind for it in found.plan.events} - {"run", "free"}

    assert kinds(0.001) == {"recompute"}
    assert kinds(10) == {"fetch", "store"}


def test_a_cap_on_time_buys_the_cheapest_values_first():
    # 12 s in all. Two layers take 0.01 s, and are all that 1% pays for.
    found = StepPlanner(step_of(chain([2, 0.01, 2, 0.01, 0.98, 1])), None).plan(0.01)
    assert [it.name for it in found.plan.events if it.kind == "recompute"] == ["x4", "x2"]
    assert (found.plan.peak_bytes, found.plan.seconds) == (400, pytest.approx(12.02))


def test_updates_run_as_soon_as_their_gradients_are_whole():
    runs = [it.name for it in StepPlanner(network(0), None).plan(0).plan.events if it.kind == "run"]
    assert runs.index("update7") < runs.index("back0")


def test_caps_that_cannot_be_met_say_what_can():
    planner = StepPlanner(step_of(chain([1] * 4)), RATES)
    with pytest.raises(UnreachableError, match="The smallest needs 200 bytes"):
        planner.plan(max_memory=199)
    with pytest.raises(InputError, match="both caps"):
        planner.plan(0, 200)


def replayed(step, resident, text):
    """Each event takes ten seconds, and starts as the last one ends."""
    events, now = [], 0
    for kind, name in map(str.split, text.split(",")):
        events.append(Event(kind, name, now, now := now + 10 * (kind != "free")))
    return replay(step, LINK, resident, events)


def layer():
    graph = TaskGraph()
    graph.add_array("w", 1, input=True, output=True)
    graph.add_task("forward", 1, reads=["w"], writes=[graph.add_array("y", 10), graph.add_array("mask", 100)])
    graph.add_task("relu", 1, reads=["y"], writes=["y"])
    graph.add_task("back", 1, reads=["y", "mask"], writes=[])
    graph.add_task("update", 1, reads=["w"], writes=["w"])
    return step_of(graph)


START, END = "run forward,run relu,free y", "run back,run update"


def test_a_repeats_other_results_take_memory_while_it_runs():
    assert replayed(layer(), ["w"], f"{START},recompute y,recompute y,{END}").peak_bytes == 211


@pytest.mark.parametrize(
    ("resident", "events", "fault"),
    [
        (["w"], f"{START},recompute y,{END}", "reads the wrong value"),
        (["w"], f"{START},run update,recompute y", "reads the wrong value"),
        (["w"], f"{START},recompute y,recompute y,recompute y", "no task is left"),
        (["w"], "recompute y", "not had its first run"),
        (["w"], f"{START},store w,free w,recompute y", "not on the device"),
        (["w"], "free w,fetch w", "not on the host"),
        (["w"], f"run forward,run relu,{END},store w,free w", "does not end where"),
        ([], f"fetch w,run forward,run relu,{END},free w", "is lost"),
        ([], f"fetch w,run forward,run relu,{END},store w", "does not end where"),
    ],
)
def test_the_replay_refuses(resident, events, fault):
    with pytest.raises(InvalidPlanError, match=fault):
        replayed(layer(), resident, events)


def test_only_tasks_that_are_known_to_be_repeatable_run_twice():
    for step in (replace(layer(), repeatable={}), layer().graph):
        with pytest.raises(InvalidPlanError, match="run twice"):
            replayed(step, ["w"], f"{START},recompute y")
