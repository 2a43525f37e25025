import json
from pathlib import Path

import pytest

from memorywall.plan.replay import validate
from memorywall.records.graph_file import read_graph
from memorywall.records.plan_file import read_plan

FROZEN = Path(__file__).parents[1] / "records" / "fixtures" / "graph-format-1" / "graph.json"
FILES = {"g.json": FROZEN.read_text(encoding="utf-8")}


@pytest.mark.parametrize("method", ["auto", "scalable", "frugal"])
def test_the_plan_is_valid_and_the_figures_are_its_own(run, method):
    figures = run(f"plan g.json --max-memory 250 --method {method} -o p.json --json", FILES).json
    plan = read_plan("p.json")
    validate(*read_graph("g.json"), plan)
    assert (figures["peak_bytes"], figures["baseline_bytes"], figures["lower_bound_bytes"]) == (250, 350, 250)
    assert figures["saving"] == pytest.approx(100 / 350)
    assert figures["overhead"] == pytest.approx(plan.seconds / 3.5 - 1)


def test_the_report_says_what_is_proven(run):
    words = run("plan g.json --max-overhead 200% --method frugal -o p.json", FILES).words
    assert "Saving 28.6%: 250 B in place of 350 B" in words and "proven optimal" in words


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--max-memory 249B -o p.json", "task 'reduce' needs 250 bytes"),
        ("--max-memory 250B --max-overhead 0 -o p.json", "The best found needs"),
        ("--max-memory 250B --max-overhead 0 --method frugal -o p.json", "its best needs"),
        ("--max-memory 8Gb -o p.json", "--max-memory: unknown unit"),
        ("--max-overhead -1 -o p.json", "--max-overhead"),
        ("--max-overhead nan -o p.json", "--max-overhead"),
        ("-o g.json", "would overwrite the input g.json"),
        ("-o missing/p.json", "no folder missing"),
    ],
)
def test_a_refusal_writes_nothing(run, options, message):
    assert message in run(f"plan g.json {options}", FILES).refusal
    assert [path.name for path in Path().iterdir()] == ["g.json"]
    assert json.loads(Path("g.json").read_bytes()) == json.loads(FILES["g.json"])
