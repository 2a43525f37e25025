"""Runs jobs into a folder of records, with progress on standard error."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from memorywall._base.errors import InputError
from memorywall.measure.harness.job import Job, Skipped, Unavailable
from memorywall.records.recorder import Recorder


def run_jobs(
    jobs: Sequence[tuple[str, Job]],
    folder: Path,
    machine: Mapping[str, Any],
    describe_run: Callable[[], Mapping[str, Any]],
) -> list[Path]:
    """Records each (suite, job), and returns the files written."""
    console = _console()
    recorders = [Recorder(folder, job.name, suite, job.kind, job.cases, machine) for suite, job in jobs]
    # Repeating a finished command measures again. Repeating an interrupted one goes on where it stopped.
    first = next((index for index, recorder in enumerate(recorders) if recorder.interrupted), 0)
    written = []
    for index, ((_, job), recorder) in enumerate(zip(jobs, recorders, strict=True)):
        if index < first and recorder.recorded_before:
            console.print(f"{job.name}: finished before the interruption")
        else:
            written.append(_run_job(job, recorder, describe_run(), console))
    return written


def complete_jobs(
    jobs: Sequence[tuple[str, Job]],
    folder: Path,
    machine: Mapping[str, Any],
    describe_run: Callable[[], Mapping[str, Any]],
) -> Iterator[Path]:
    """Records the jobs of which the folder has no whole record. One that fails keeps the rows that it has."""
    console = _console()
    for suite, job in jobs:
        recorder = Recorder(folder, job.name, suite, job.kind, job.cases, machine)
        if recorder.recorded_whole:
            console.print(f"{job.name}: already recorded")
            continue
        run = describe_run()
        try:
            path = _run_job(job, recorder, run, console)
        except (InputError, OSError):
            raise  # the folder is at fault, so nothing more can be written to it
        except Exception as error:
            yield recorder.finish(describe_failure(error))
            raise
        yield path


def describe_failure(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"the package {error.name} is not installed"
    lines = [line for line in str(error).splitlines() if line.strip()]
    return ": ".join([type(error).__name__, *lines[:1]])[:300]


def _console() -> Console:
    return Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def _run_job(job: Job, recorder: Recorder, run: Mapping[str, Any], console: Console) -> Path:
    remaining = recorder.start(run)
    done = len(job.cases) - len(remaining)
    if done:
        console.print(f"{job.name}: resuming after {done} of {len(job.cases)} cases")
    skipped: Counter[str] = Counter()
    note = None
    # Redrawing from a background thread would disturb the timings.
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, auto_refresh=False) as progress:
        task = progress.add_task(job.name, total=len(job.cases), completed=done)
        try:
            for case, outcome in zip(remaining, job.measure(remaining), strict=True):
                if isinstance(outcome, Skipped):
                    recorder.skip(case, outcome.reason)
                    skipped[outcome.reason] += 1
                else:
                    recorder.add(case, outcome)
                progress.update(task, advance=1, refresh=done % (len(job.cases) // 500 + 1) == 0)
                done += 1
                if not console.is_terminal and done % max(len(job.cases) // 10, 50) == 0:
                    console.print(f"{job.name}: {done}/{len(job.cases)}")
        except Unavailable as error:
            note = str(error)
            console.print(f"{job.name}: {note}")
    for reason, cases in skipped.items():
        console.print(f"{job.name}: skipped {cases} of the cases: {reason}")
    return recorder.finish(note)
