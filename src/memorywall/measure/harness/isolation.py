"""Measures in a child process, so that a library that crashes or hangs costs only its own cases."""

import faulthandler
import json
import os
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryFile

import memorywall
from memorywall.measure.harness.job import Result, Skipped, Unavailable
from memorywall.records.recorder import Case

# Yields the outcomes of the first cases, and returns all else that the child printed.
Attempt = Generator[Result | Skipped, None, str]

_PREFIX = "memorywall outcome: "
_SECONDS_PER_CASE, _PATIENT_SECONDS = 60, 24 * 3600
_MOST_FAILURES = 6


def serve(measure: Callable[[Sequence[Case]], Iterator[Result | Skipped]], patient: bool = False) -> None:
    """Measures, in the child, the cases on standard input, and prints each outcome as soon as it is known.

    A case that hangs ends the process: after a minute, or if it is `patient`, after a day.
    """

    def restart_the_clock() -> None:
        faulthandler.dump_traceback_later(_PATIENT_SECONDS if patient else _SECONDS_PER_CASE, exit=True)

    restart_the_clock()
    for outcome in measure(json.load(sys.stdin)):
        # A library may have left a line unfinished.
        print(f"\n{_PREFIX}{json.dumps(outcome.reason if isinstance(outcome, Skipped) else outcome)}")
        sys.stdout.flush()
        restart_the_clock()
    faulthandler.cancel_dump_traceback_later()


def release_memory() -> None:
    """Frees the GPU memory that earlier timings held, which a child process will need."""
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


def _child_environment() -> dict[str, str]:
    search_path = [str(Path(memorywall.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "LC_ALL": "C", "PYTHONPATH": os.pathsep.join(search_path)}


def run_child(command: Sequence[str], cases: Sequence[Case], shows_progress: bool = False) -> Attempt:
    """Yields a child's outcomes. With `shows_progress`, it writes to this process's standard error."""
    printed = []
    with TemporaryFile("w+") as given:
        json.dump(cases, given)
        given.seek(0)
        with subprocess.Popen(
            command,
            stdin=given,
            stdout=subprocess.PIPE,
            stderr=None if shows_progress else subprocess.STDOUT,
            env=_child_environment(),
            text=True,
            errors="replace",
        ) as child:
            for line in child.stdout or ():
                if line.startswith(_PREFIX):
                    outcome = json.loads(line.removeprefix(_PREFIX))
                    yield Skipped(outcome) if isinstance(outcome, str) else outcome
                else:
                    printed.append(line)
    if child.returncode < 0:
        printed.append(f"\nError: killed by signal {-child.returncode}\n")
    return "".join(printed)


def finished(attempt: Attempt) -> tuple[list[Result | Skipped], str]:
    """Waits for a child, and returns its outcomes and all else that it printed."""
    outcomes = []
    try:
        while True:
            outcomes.append(next(attempt))
    except StopIteration as end:
        return outcomes, end.value


def surviving(
    cases: Sequence[Case], attempt: Callable[[Sequence[Case]], Attempt], group: Callable[[Case], Hashable]
) -> Iterator[Result | Skipped]:
    """Yields one outcome per case. When a child dies, that case's group is skipped, and another starts."""
    waiting = deque(cases)
    failed: dict[Hashable, Skipped] = {}

    def skip_failed() -> Iterator[Skipped]:
        while waiting and group(waiting[0]) in failed:
            yield failed[group(waiting.popleft())]

    while waiting:
        outcomes = attempt([case for case in waiting if group(case) not in failed])
        try:
            while True:
                outcome = next(outcomes)
                waiting.popleft()
                yield outcome
                yield from skip_failed()
        except StopIteration as end:
            if waiting:
                reason = f"the measuring process died ({_last_words(end.value)})"
                if len(failed) + 1 == _MOST_FAILURES:
                    raise Unavailable(f"{reason}, {_MOST_FAILURES} times. Earlier rows are kept.") from None
                failed[group(waiting[0])] = Skipped(reason)
                yield from skip_failed()


def in_child_process(module: str, group: str) -> Callable[[Sequence[Case]], Iterator[Result | Skipped]]:
    """Measures cases with `python -m module`. A crash skips the cases that share its value of `group`."""
    attempt = partial(run_child, [sys.executable, "-m", module])
    return partial(surviving, attempt=attempt, group=itemgetter(group))


def _last_words(output: str) -> str:
    if "Timeout (" in output:
        return f"no answer in {_SECONDS_PER_CASE} s"
    lines = [line.strip() for line in output.splitlines() if line.strip()] or ["it gave no reason"]
    errors = (
        line for line in reversed(lines) if "error" in line.lower() and "application returned" not in line
    )
    return next(errors, lines[-1])[:200]
