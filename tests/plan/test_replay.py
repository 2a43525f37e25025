from dataclasses import replace
from pathlib import Path

import pytest

from memorywall._base.errors import InputError
from memorywall.plan.replay import InvalidPlanError, replay, validate
from memorywall.records.graph_file import Link, read_graph
from memorywall.records.plan_file import Event, read_plan
from memorywall.workloads.task_graph import TaskGraph

FROZEN = Path(__file__).parents[1] / "records" / "fixtures" / "graph-format-1"
GRAPH, LINK = read_graph(FROZEN / "graph.json")
PLAN = read_plan(FROZEN / "plan.json")


def test_a_plan_timed_by_hand_replays_to_its_figures():
    assert replay(GRAPH, LINK, PLAN.resident_at_start, PLAN.events) == PLAN
    for wrong in ({"peak_bytes": 249}, {"seconds": 8.4}):
        with pytest.raises(InvalidPlanError, match=r"takes 250 bytes and 8\.5 s"):
            validate(GRAPH, LINK, replace(PLAN, **wrong))


def test_a_plan_of_a_newer_format_is_refused(tmp_path):
    (tmp_path / "plan.json").write_text('{"format": 3, "steps": []}')
    with pytest.raises(InputError, match=r"has format 3.*upgrade"):
        read_plan(tmp_path / "plan.json")


@pytest.mark.parametrize(
    ("index", "events", "message"),
    [
        (1, [], "output 'A' is lost"),
        (3, [], "not on the device"),
        (4, [], "'reduce' never runs"),
        (1, [("store", "A", 2.0, 4.4)], "too short"),
        (1, [("store", "A", 1.9, 4.5)], "not ready"),
        (2, [("free", "A", 4.4, 4.4)], "in use"),
        (2, [("free", "A", 4.5, 4.6)], "takes no time"),
        (2, [("fetch", "A", 4.5, 6.0)], "already on the device"),
        (2, [("evict", "A", 4.5, 4.5)], "no such kind"),
        (3, [("fetch", "Ç", 4.5, 7.0)], "not on the host"),
        (3, [("fetch", "B", 4.0, 7.0)], "after a later event"),
        (3, [("fetch", "B", 4.5, 7.0), ("fetch", "A", 6.0, 7.5)], "lane is busy"),
        (4, [("run", "reduce", 6.9, 8.5)], "not ready"),
        (4, [("run", "scale", 7.0, 9.0)], "no such task is left"),
    ],
)
def test_each_broken_rule_is_caught(index, events, message):
    changed = [*PLAN.events[:index], *(Event(*event) for event in events), *PLAN.events[index + 1 :]]
    with pytest.raises(InvalidPlanError, match=message):
        replay(GRAPH, LINK, ["A"], changed)


def test_a_read_after_the_next_overwrite_is_caught():
    graph = TaskGraph()
    graph.add_array("x", 1, input=True)
    graph.add_task("read", 1, reads=["x"])
    graph.add_task("overwrite", 1, writes=["x"])
    with pytest.raises(InvalidPlanError, match="wrong value"):
        replay(graph, Link(1, 1), ["x"], [Event("run", "overwrite", 0, 1), Event("run", "read", 1, 2)])
