import pytest

from memorywall.plan.planner import resident_plan
from memorywall.plan.problem import LinkRates, Problem
from memorywall.plan.replay import replay
from memorywall.records.graph_file import Link
from memorywall.records.plan_file import Event
from memorywall.runtime.execute.executor import write_script
from memorywall.runtime.execute.judged_plan import forecast_seconds
from memorywall.workloads.task_graph import TaskGraph

from ...plan.cases import PCIE, random_graph


@pytest.mark.parametrize("seed", range(10))
def test_the_resident_plan_is_the_baseline(seed):
    graph = random_graph(seed, 20, 8, extremes=True)
    plan, problem = resident_plan(graph, PCIE), Problem(graph, PCIE)
    assert (plan.peak_bytes, plan.seconds) == (problem.baseline_bytes, pytest.approx(problem.total_seconds))


@pytest.mark.parametrize(("shared_rate", "seconds"), [(100, 7), (50, 9)])
def test_the_forecast_slows_copies_only_while_both_directions_are_busy(shared_rate, seconds):
    """Task, then a store of 200 bytes beside a fetch of 500, then a task.

    At 50 B/s the store takes 4 s, in which 200 bytes are fetched. The other 300 take 3 s alone.
    """
    graph, link = TaskGraph(), Link(100, 100)
    for name, size in {"a": 200, "c": 1}.items():
        graph.add_array(name, size, input=True, output=name == "a")
    graph.add_array("b", 500, input=True)
    graph.add_task("first", 1, reads=["a", "c"], writes=["a"])
    graph.add_task("second", 1, reads=["b"])
    events = [
        *[("run", "first", 0, 1), ("free", "c", 1, 1), ("store", "a", 1, 3)],
        *[("fetch", "b", 1, 6), ("run", "second", 6, 7)],
    ]
    script = write_script(graph, replay(graph, link, ["a", "c"], [Event(*event) for event in events]))
    rates = LinkRates(link, Link(shared_rate, shared_rate))
    assert forecast_seconds(graph, script, rates) == pytest.approx(seconds)
