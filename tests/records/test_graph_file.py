import json
from pathlib import Path

import pytest

from memorywall._base.errors import InputError
from memorywall.records.graph_file import Link, read_graph, write_graph
from memorywall.records.plan_file import Event, read_plan, write_plan
from memorywall.workloads.task_graph import MAX_TASKS, Array, Task

FROZEN = Path(__file__).parent / "fixtures" / "graph-format-1"
TEXT = (FROZEN / "graph.json").read_text(encoding="utf-8")


def test_format_1_is_read_and_written(tmp_path):
    graph, link = read_graph(FROZEN / "graph.json")
    assert link == Link(100, 50, 0.5)
    assert graph.arrays["Ç"] == Array("Ç", 50, input=False, output=True)
    assert graph.tasks["reduce"] == Task("reduce", 1.5, ("B",), ("Ç",))
    plan = read_plan(FROZEN / "plan.json")
    assert (plan.peak_bytes, plan.events[1]) == (250, Event("store", "A", 2.0, 4.5))
    write_graph(tmp_path / "graph.json", graph, link)
    write_plan(tmp_path / "plan.json", plan)
    for name in ("graph.json", "plan.json"):
        assert json.loads((tmp_path / name).read_bytes()) == json.loads((FROZEN / name).read_bytes())


def test_a_file_from_windows_with_notes_reads_the_same(tmp_path):
    text = TEXT.replace('"bytes": 200', '"bytes": 2e2, "shape": [5, 5]').replace("\n", "\r\n")
    (tmp_path / "g.json").write_bytes(text.encode("utf-8-sig"))
    assert read_graph(tmp_path / "g.json")[0].arrays == read_graph(FROZEN / "graph.json")[0].arrays


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"reads": ["B"]', '"reads": ["BB"]', "task 'reduce' reads the unknown array 'BB'.*Did you mean B"),
        ('"name": "B"', '"name": "A"', "two arrays are named 'A'"),
        ('"name": "reduce"', '"name": "scale"', "two tasks are named 'scale'"),
        ('"reads": ["B"]', '"reads": ["Ç"]', "task 'reduce' reads 'Ç' before any task writes it"),
        ('"bytes": 200', '"bytes": -200', "array 'B': bytes is negative"),
        ('"bytes": 200', '"bytes": 0.5', "array 'B'.*whole number"),
        ('"bytes": 200', '"bytes": "2 GB"', "array 'B'.*plain number"),
        ('"bytes": 200', '"bytes": 1e999', "array 'B'.*past the limit"),
        ('"bytes": 200', '"bytes": 200, "bytes": 3', "'bytes' appears twice"),
        ('"seconds": 2', '"seconds": -2', "task 'scale': seconds is negative"),
        ('"seconds": 2', '"seconds": NaN', "task 'scale': seconds is nan"),
        ('"seconds": 2,', "", "task 'scale' has no key \"seconds\""),
        ('"reads": ["A"]', '"reads": "A"', "task 'scale': reads is 'A'. Give a list"),
        ('"writes": ["Ç"]', '"writes": []', "'Ç' is an output, but no task writes it"),
        ('"output": false', '"output": "false"', "array 'B': output is 'false'"),
        ('"latency_s"', '"latency"', "unknown key 'latency'. Did you mean latency_s"),
        ('_per_s": 50', '_per_s": 0', "to_host_bytes_per_s is below 1"),
        ('"format": 1', '"format": 2', "has format 2, and this version reads format 1"),
        ('"format": 1,', "", 'no key "format"'),
        ("]}]}", "]}", "not valid JSON.*line"),
        pytest.param('"tasks": [', '"tasks": [' + "{}," * MAX_TASKS, "limit of 100,000", id="too large"),
    ],
)
def test_bad_input_is_refused_by_name(tmp_path, old, new, message):
    (tmp_path / "g.json").write_text(TEXT.replace(old, new), encoding="utf-8")
    with pytest.raises(InputError, match=f"g.json.*{message}"):
        read_graph(tmp_path / "g.json")


def test_a_failed_write_leaves_the_earlier_plan(tmp_path, monkeypatch):
    def fill_the_disk(path, content):
        path.write_text(content[:20].decode())
        raise OSError(28, "No space left on device")

    (tmp_path / "plan.json").write_text("earlier")
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(InputError, match="No space left"):
        write_plan(tmp_path / "plan.json", read_plan(FROZEN / "plan.json"))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
