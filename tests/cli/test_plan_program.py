import json
import re
from pathlib import Path

import pytest

from memorywall import load_device, load_program, plan_program, predict
from memorywall.answers.plan_program import rates_of, step_on
from memorywall.plan.replay import validate
from memorywall.records.plan_file import read_plan

ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / "data/measurements/h100-sxm/programs"
STEP = PROGRAMS / "distilbert-training.json.gz"
FIXTURES = ROOT / "tests/records/fixtures"


def test_the_plan_is_valid_and_its_figures_are_against_the_plain_step(run):
    figures = run(f"plan {STEP} --device h100-sxm --max-overhead 0.16 -o p.json --json").json
    plan, program, card = read_plan("p.json"), load_program(STEP), load_device("h100-sxm")
    validate(step_on(program, card), rates_of(card).alone, plan)
    plain = predict(program, card)
    assert figures["saving"] == pytest.approx(1 - plan.peak_bytes / plain.footprint_bytes)
    assert figures["overhead"] == pytest.approx(plan.seconds / plain.seconds - 1)
    assert figures["saving"] > 0.5 and figures["overhead"] <= 0.16
    assert json.loads(Path("p.json").read_bytes())["format"] == 2
    arrays = step_on(program, card).graph.arrays
    moved = [arrays[name].bytes for name in {it.name for it in plan.events if it.kind in ("fetch", "store")}]
    pinned = [min(2**power for power in range(40) if 2**power >= size) for size in moved]
    assert figures["host_bytes"] == sum(pinned) > sum(moved)


def test_a_plan_that_recomputes_nothing_stays_in_format_1(run):
    assert not run(f"plan {STEP} --device h100-sxm --max-memory 70GB -o p.json --json").json["host_bytes"]
    assert json.loads(Path("p.json").read_bytes())["format"] == 1


@pytest.mark.parametrize(("capacity", "verdict"), [("3 GB", "yes, but only under a plan"), ("0.3 GB", "no")])
def test_with_no_cap_it_answers_whether_the_step_can_fit(run, capacity, verdict):
    card = {"small.yaml": f"extends: l4\ndram: {{capacity: {capacity}}}"}
    assert f"Fits {verdict}:" in run(f"plan {STEP} --device small.yaml", card).words


def test_the_cap_on_time_that_a_refusal_asks_for_is_enough(run):
    half = predict(load_program(STEP), "h100-sxm").footprint_bytes // 2
    command = f"plan {STEP} --device h100-sxm --max-memory {half}B --json --max-overhead"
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
