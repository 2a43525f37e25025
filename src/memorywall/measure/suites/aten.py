"""The `aten` suite: PyTorch's operators one by one, from captured models and from single layers."""

import random
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from memorywall.hardware.architecture import GENERIC, load_architecture
from memorywall.measure.harness.isolation import run_child, surviving
from memorywall.measure.harness.job import Job, SuiteOptions
from memorywall.measure.subjects.layers import drawn_steps
from memorywall.measure.subjects.programs import build_program, described_programs
from memorywall.records.recorded_work import case_of
from memorywall.records.recorder import Case
from memorywall.runtime.capturing import capture
from memorywall.workloads.aten.recording import Operator, views_in
from memorywall.workloads.aten.rules import launches_of

_MOST_IN_A_LIST, _LEAST_OF_ATTENTION = 24, 10
_SMALL_ELEMENTS, _SHARE_OF_SMALL = 2**17, 0.1
# These wait for the host, so no CUDA graph can hold them.
_LEFT_OUT = ("index_put", "_index_put_impl_", "index_put_", "repeat", "lift_fresh_copy")


def jobs(options: SuiteOptions) -> list[Job]:
    attempt = partial(run_child, [sys.executable, "-m", "memorywall.measure.subjects.aten"])
    measure = partial(surviving, attempt=attempt, group=lambda case: case["operator"])
    return [Job("aten-times", "aten_times", cases(options.seed, -(-options.count // 27)), measure)]


def cases(seed: int, most: int) -> list[Case]:
    """Of those that launch the same families of kernels, at most `most` are drawn."""
    rng, architecture = random.Random(seed), load_architecture(GENERIC)
    kinds: dict[tuple[str, ...], dict[str, Case]] = defaultdict(dict)
    for operator in _operators(seed):
        families = {getattr(it.kernel, "family", "stream") for it in launches_of(operator).launched}
        later = tuple(sorted(it for it in families if architecture.family(it).fitted_later))
        is_small = (
            max((it.elements for it in views_in((operator.arguments, operator.results))), default=0)
            < _SMALL_ELEMENTS
        )
        if later and operator.base_name not in _LEFT_OUT and (not is_small or rng.random() < _SHARE_OF_SMALL):
            case = case_of(operator)
            kinds[operator.base_name, *later][case["operator"] + case["call"]] = case
    drawn = []
    for (name, *_), kind in kinds.items():
        count = max(most, _LEAST_OF_ATTENTION) if "attention" in name else most
        drawn += rng.sample(list(kind.values()), min(len(kind), count))
    return drawn


def _operators(seed: int) -> Iterator[Operator]:
    fitted = (name for name, described in described_programs().items() if described.get("fitted"))
    for step in (*drawn_steps(seed), *(build_program(name, "meta") for name in fitted)):
        for operator in capture(step).recording.operators:
            yield _shortened(operator) if operator.name.startswith("_foreach") else operator


def _shortened(operator: Operator) -> Operator:
    arguments = tuple(it[:_MOST_IN_A_LIST] if type(it) is tuple else it for it in operator.arguments)
    return operator._replace(arguments=arguments, results=(operator.results or ())[:_MOST_IN_A_LIST])
