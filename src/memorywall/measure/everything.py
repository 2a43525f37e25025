"""`measure all`: the short form of every suite, each of which may be skipped or fail without harming another.

Suites run in a child process. A CUDA error spoils its process for good, so a failure starts a new one.
"""

import gc
import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import cast

from memorywall.measure.harness import provenance
from memorywall.measure.harness.isolation import run_child, serve
from memorywall.measure.harness.job import Result, SuiteOptions, Unavailable
from memorywall.measure.runner import complete_jobs, describe_failure
from memorywall.measure.suites import jobs_of, uses_gpu
from memorywall.records.recorder import Case


@dataclass(frozen=True)
class SuiteOutcome:
    """One suite's records, with what the machine lacked (`skipped`) or what went wrong (`failed`)."""

    written: list[str] = field(default_factory=list)
    skipped: str = ""
    failed: str = ""


def child_command(options: SuiteOptions, folder: Path, command: str) -> list[str]:
    return [sys.executable, "-m", __name__, json.dumps(asdict(options), default=str), str(folder), command]


def run_each(suites: Sequence[str], child: Sequence[str]) -> Iterator[tuple[str, SuiteOutcome]]:
    remaining = list(suites)
    while remaining:
        outcome = SuiteOutcome()
        for reported in run_child(child, [{"suite": suite} for suite in remaining], shows_progress=True):
            outcome = SuiteOutcome(**cast(Result, reported))
            yield remaining.pop(0), outcome
        if remaining and not outcome.failed:
            yield remaining.pop(0), SuiteOutcome(failed="its process died, perhaps for want of memory")


def _until_one_fails(cases: Sequence[Case]) -> Iterator[Result]:
    """Runs suites in the child process, whose arguments come from `child_command`."""
    given, folder, command = json.loads(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
    options = SuiteOptions(**given | {key: Path(given[key]) for key in ("blas", "magma") if given[key]})
    for case in cases:
        outcome = run_suite(case["suite"], options, folder, command)
        yield asdict(outcome)
        if outcome.failed:
            return


def run_suite(suite: str, options: SuiteOptions, folder: Path, command: str) -> SuiteOutcome:
    """Records what the folder still lacks of one suite."""
    with_gpu = uses_gpu(suite)
    written: list[str] = []
    try:
        if with_gpu and (lack := provenance.gpu_lack()):
            return SuiteOutcome(skipped=lack)
        jobs = [(suite, job) for job in jobs_of(suite, options)]
        describe_run = partial(provenance.describe_run, command, with_gpu)
        for path in complete_jobs(jobs, folder, _describe_machine(with_gpu), describe_run):
            written.append(str(path))
        _release_gpu()
    except Unavailable as error:
        return SuiteOutcome(written, skipped=str(error))
    except ImportError as error:
        return SuiteOutcome(written, skipped=describe_failure(error))
    except Exception as error:
        return SuiteOutcome(written, failed=describe_failure(error))
    return SuiteOutcome(written)


_describe_machine = cache(provenance.describe_machine)


def _release_gpu() -> None:
    """Frees the GPU's memory, so that the next suite finds the card as a new process would."""
    if torch := sys.modules.get("torch"):
        if steps := sys.modules.get("memorywall.measure.subjects.gpt2"):
            steps.forget_weights()
        gc.collect()
        torch.cuda.empty_cache()
        torch.set_float32_matmul_precision("highest")


if __name__ == "__main__":
    serve(_until_one_fails, patient=True)
