"""The suites `expressions` and `fresh_expressions`: the calls of expressions.yaml, at random sizes."""

import json
import random
from pathlib import Path
from typing import Any

import yaml

from memorywall.calibrate.validation.holdout import is_held_out_expression
from memorywall.measure.harness.isolation import in_child_process
from memorywall.measure.harness.job import Job, SuiteOptions
from memorywall.records.recorder import Case
from memorywall.workloads.shapes import drawn_size

_CATALOGUE = Path(__file__).parents[1] / "subjects" / "expressions.yaml"


def jobs(options: SuiteOptions) -> list[Job]:
    return [_job("expressions", cases(options.seed, options.count / SuiteOptions.count))]


def fresh_jobs(options: SuiteOptions) -> list[Job]:
    """Times the same calls, but only at sizes that no fit may see."""
    drawn = cases(options.seed, 4 * options.count / SuiteOptions.count)  # a quarter are held out
    return [_job("fresh_expressions", [case for case in drawn if is_held_out_expression(case["sizes"])])]


def _job(name: str, drawn: list[Case]) -> Job:
    measure = in_child_process("memorywall.measure.subjects.expressions", group="expression")
    return Job(f"{name}-times", "expression_times", drawn, measure)


def cases(seed: int, share: float = 1.0) -> list[Case]:
    """Draws that share of each group's count. The calls take turns, so a short run has them all."""
    turns: dict[tuple[str, ...], tuple[float, Case]] = {}
    for family, group in yaml.safe_load(_CATALOGUE.read_text(encoding="utf-8")).items():
        count = max(round(share * group["count"]), 1)
        for expression in (*group.get("calls", ()), *group.get("backward", ())):
            rng = random.Random(f"{seed} {family} {expression}")
            for turn in range(count):
                dtype, sizes = _drawn(rng, group)
                for phase in ("forward", "backward")[: 1 + (expression in group.get("backward", ()))]:
                    case = {"expression": expression, "dtype": dtype, "sizes": sizes, "phase": phase}
                    turns[tuple(case.values())] = turn / count, {"family": family, **case}
    return [case for _, case in sorted(turns.values(), key=lambda placed: placed[0])]


def _drawn(rng: random.Random, group: dict[str, Any]) -> tuple[str, str]:
    while True:
        dtype, roundness = rng.choice(group["dtypes"]), rng.choice((1, 1, 3, 3, 64))
        sizes = {name: _size(rng, roundness, *bounds) for name, bounds in group["sizes"].items()}
        if eval(group.get("where", "True"), {"dtype": dtype, **sizes}):
            return dtype, json.dumps(sizes)


def _size(rng: random.Random, bits: int, low: int, high: int, multiple: int = 1) -> int:
    """Draws a size and keeps its leading bits, as people choose round sizes. One bit gives a power of 2."""
    size = drawn_size(rng, low, high)
    dropped = max(size.bit_length() - bits, 0)
    return max((size >> dropped << dropped) // multiple, 1) * multiple
