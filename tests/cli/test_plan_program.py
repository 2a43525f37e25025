import json
import re
from itertools import pairwise
from pathlib import Path

import pytest

from memorywall import load_program, plan_program, predict
from memorywall.records.plan_file import read_plan

ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / "data/measurements/h100-sxm/programs"
STEP = PROGRAMS / "distilbert-training.json.gz"
LLAMA = ROOT / "data/measurements/h100-sxm/training/llama-3.2-1b.json.gz"
FIXTURES = ROOT / "tests/records/fixtures"


def test_the_plan_keeps_its_lanes_and_its_figures_are_against_the_plain_step(run):
    figures = run(f"plan {STEP} --device h100-sxm --max-overhead 0.16 -o p.json --json").json
    plan, plain = read_plan("p.json"), predict(load_program(STEP), "h100-sxm")
    assert figures["saving"] == pytest.approx(1 - plan.peak_bytes / plain.footprint_bytes)
    assert figures["overhead"] == pytest.approx(plan.seconds / plain.seconds - 1)
    assert figures["saving"] > 0.3 and figures["overhead"] <= 0.16
    assert json.loads(Path("p.json").read_bytes())["format"] == 2
    computing = [event for event in plan.events if event.kind in ("run", "recompute")]
    assert all(first.end == pytest.approx(second.start) for first, second in pairwise(computing))
    assert computing[-1].end == pytest.approx(plan.seconds)
    assert figures["host_bytes"] >= figures["stored_bytes"] > 0


def test_only_a_plan_that_may_round_compiles_and_so_can_gain_time(run):
    command = f"plan {LLAMA} --device h100-sxm --json --max-overhead"
    fast, exact = run(f"{command} -10%").json, run(f"{command} 16% --exact").json
    assert fast["overhead"] <= -0.1 and fast["compiled_layers"] == 16
    assert exact["compiled_layers"] == 0 < exact["recomputed_layers"] and exact["saving"] < fast["saving"]
    assert "cap on time to 0.0%" in run(f"{command} -10% --exact").refusal


def test_a_plan_that_recomputes_nothing_stays_in_format_1(run):
    assert not run(f"plan {STEP} --device h100-sxm --max-memory 70GB --exact -o p.json --json").json[
        "host_bytes"
    ]
    assert json.loads(Path("p.json").read_bytes())["format"] == 1


@pytest.mark.parametrize(("capacity", "verdict"), [("3 GB", "yes, but only under a plan"), ("0.3 GB", "no")])
def test_with_no_cap_it_answers_whether_the_step_can_fit(run, capacity, verdict):
    card = {"small.yaml": f"extends: l4\ndram: {{capacity: {capacity}}}"}
    assert f"Fits {verdict}:" in run(f"plan {STEP} --device small.yaml", card).words


def test_the_cap_on_time_that_a_refusal_asks_for_is_enough(run):
    half = predict(load_program(STEP), "h100-sxm").footprint_bytes * 7 // 10
    command = f"plan {STEP} --device h100-sxm --max-memory {half}B --exact --json --max-overhead"
    (needed,) = re.findall(r"cap on time to ([\d.]+%)", run(f"{command} 1%").refusal)
    assert run(f"{command} {needed}").json["peak_bytes"] <= half


def test_a_card_that_shares_the_hosts_memory_moves_nothing():
    found = plan_program(load_program(STEP), "jetson-agx-orin-64gb", max_overhead=0.16)
    assert found["host_bytes"] == 0 and found["recomputing_seconds"] > 0


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{STEP} -o p.json", "with --device"),
        (f"{FIXTURES}/graph-format-1/graph.json --device l4", "leave out --device"),
        (f"{FIXTURES}/graph-format-1/graph.json", "--output is missing"),
        (f"{PROGRAMS}/electra.trace.json.gz --device l4", "memorywall.capture"),
        (f"{STEP} --device l4 --max-memory 1MB -o p.json", "The smallest needs"),
        (f"{STEP} --device l4 --method frugal", "--method"),
    ],
)
def test_a_refusal_writes_nothing(run, command, message):
    assert message in run(f"plan {command}").refusal
    assert not list(Path().iterdir())


def test_a_stored_plan_of_format_2_opens_whole():
    plan = read_plan(FIXTURES / "plan-format-2/plan.json")
    stored = json.loads((FIXTURES / "plan-format-2/plan.json").read_bytes())
    assert [it._asdict() for it in plan.events] == stored["events"]
    assert (stored["format"], plan.peak_bytes) == (2, 400)
    assert [it.name for it in plan.events if it.kind == "recompute"] == ["x4", "x2"]
