"""`memorywall plan`: how a task graph or a PyTorch step can run in less memory."""

import json
import time
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from memorywall._base.errors import InputError
from memorywall._base.units import parse_quantity
from memorywall.answers.text import facts, quantity, shown, size, tell
from memorywall.cli.options import ForceOption, JsonOption

if TYPE_CHECKING:
    from memorywall.plan.planner import Outcome

_PROGRESS_SECONDS = 1.0


class Method(StrEnum):
    auto = "auto"
    scalable = "scalable"
    frugal = "frugal"


def plan(
    graph: Annotated[
        Path, typer.Argument(help="A task graph, or a saved PyTorch program.", show_default=False)
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The plan to write. A graph needs it.", show_default=False),
    ] = None,
    device: Annotated[
        str | None, typer.Option(help="For a program: a catalogue name, or the path of a YAML file.")
    ] = None,
    max_overhead: Annotated[
        str | None, typer.Option(help="Added time, as 0.04 or 4%. It is 4% if no cap is given.")
    ] = None,
    max_memory: Annotated[str | None, typer.Option(help="Peak memory, as 8GiB or in bytes.")] = None,
    method: Annotated[
        Method,
        typer.Option(case_sensitive=False, help="frugal is the exact order and MILP, for small graphs."),
    ] = Method.auto,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Plan a task graph or a PyTorch step: the least memory within a time, or the other way round."""
    from memorywall.hardware.catalogue import device_files
    from memorywall.records.graph_file import read_graph
    from memorywall.records.output_file import check_output
    from memorywall.records.plan_file import write_plan

    overhead = None if max_overhead is None else _share(max_overhead)
    memory = None if max_memory is None else _bytes(max_memory)
    if output:
        check_output(output, [graph, *device_files(device)], force)
    if device is not None:
        if method != Method.auto:
            raise InputError("--method is for a task graph. Leave it out for a program.")
        return _plan_program(graph, device, output, overhead, memory, as_json)
    tasks, link = read_graph(graph)
    if not output:
        raise InputError("the option --output is missing. Name the plan to write, as in -o plan.json.")

    from memorywall.plan.planner import make_plan

    try:
        outcome = make_plan(
            tasks, link, max_overhead=overhead, max_memory=memory, method=method.value, progress=_Progress()
        )
    except InputError as error:
        raise InputError(f"{graph}: {error}") from None
    write_plan(output, outcome.plan, checksum=True)
    print(json.dumps(_figures(outcome), indent=1) if as_json else _report(outcome))


def _plan_program(
    path: Path, name: str, output: Path | None, overhead: float | None, memory: int | None, as_json: bool
) -> None:
    from memorywall.answers.step_plan import figures_of, plan_on
    from memorywall.hardware.capacity import capacity_of
    from memorywall.hardware.catalogue import load_device
    from memorywall.records.plan_file import write_plan
    from memorywall.records.programs import program_in

    device = load_device(name)
    if (program := program_in(path)) is None:
        raise InputError(
            f"{path} is not a saved program. A task graph has its own link, so leave out --device."
        )
    try:
        found = plan_on(program, device, overhead, memory)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if output:
        write_plan(output, found.plan, checksum=True)
    figures = figures_of(program, found, device)
    is_capped = overhead is not None or memory is not None
    print(
        json.dumps(figures, indent=1)
        if as_json
        else _program_report(figures, str(capacity_of(device)), is_capped)
    )


def _program_report(figures: dict[str, Any], capacity: str, is_capped: bool) -> str:
    verdict = "yes" if figures["baseline_fits"] else "yes, but only under a plan"
    mend = ""
    if not figures["fits"]:
        verdict = "no"
        mend = (
            ". Leave out the caps, for the fastest plan that fits"
            if is_capped
            else ". No smaller plan was found"
        )
    if figures["weight_bytes"] > figures["usable_memory_bytes"]:
        mend = f". The weights take {size(figures['weight_bytes'])}, and must fit before a plan can move them"
    sizes = {key.removesuffix("_bytes"): size(it) for key, it in figures.items() if key.endswith("_bytes")}
    times = {key: quantity(it, "time") for key, it in figures.items() if key.endswith("seconds")}
    bound = "; both are lower bounds, since some work is unknown" if figures["is_lower_bound"] else ""
    moves = f"{sizes['fetched']} to the device and {sizes['stored']} to the host, which needs {sizes['host']}"
    return facts(
        {
            "Fits": f"{verdict}: {shown(figures['device'])} has {capacity}{mend}",
            "Saving": f"{figures['saving']:.1%}: {sizes['peak']} in place of {sizes['baseline']}",
            "Overhead": f"{figures['overhead']:z.1%}: {times['seconds']} in place of "
            f"{times['compute_seconds']} (simulated{bound})",
            "Recomputed": f"{times['recomputing_seconds']} of work"
            if figures["recomputing_seconds"]
            else "nothing",
            "Moved": moves if figures["host_bytes"] else "nothing",
        }
    )


def _share(text: str) -> float:
    written = text.strip()
    try:
        share = float(written.removesuffix("%")) / (100 if written.endswith("%") else 1)
    except ValueError:
        share = -1.0
    if not 0 <= share <= 1e9:
        raise InputError(
            f"--max-overhead: {text!r} is not a share of zero or more. Write it like 0.04 or 4%."
        )
    if share > 1 and not written.endswith("%"):
        tell(f"Note: --max-overhead {written} allows {share:.0%} more time. For {written}%, add the sign.")
    return share


def _bytes(text: str) -> int:
    try:
        return int(parse_quantity(f"{text} B" if text.strip()[-1:].isdigit() else text, "size"))
    except InputError as error:
        raise InputError(f"--max-memory: {error}") from None


class _Progress:
    """At most a line a second, so a quick plan says nothing."""

    def __init__(self) -> None:
        self._told = time.monotonic()

    def __call__(self, message: str) -> None:
        if time.monotonic() - self._told >= _PROGRESS_SECONDS:
            tell(message)
            self._told = time.monotonic()


def _figures(outcome: "Outcome") -> dict[str, object]:
    return {
        "method": outcome.method,
        "saving": outcome.saving,
        "overhead": outcome.overhead,
        "peak_bytes": outcome.plan.peak_bytes,
        "baseline_bytes": outcome.baseline_bytes,
        "lower_bound_bytes": outcome.lower_bound_bytes,
        "seconds": outcome.plan.seconds,
        "compute_seconds": outcome.compute_seconds,
        "gap": outcome.gap,
    }


def _report(outcome: "Outcome") -> str:
    made, method = outcome.plan, outcome.method
    if outcome.gap is not None:
        method += f", with a gap of {outcome.gap:.1%} to the bound" if outcome.gap else ", proven optimal"
        method += " in FRUGAL's model"
    peak, baseline = size(made.peak_bytes), size(outcome.baseline_bytes)
    kinds = [event.kind for event in made.events]
    return facts(
        {
            "Saving": f"{outcome.saving:.1%}: {peak} in place of {baseline}",
            "Overhead": f"{outcome.overhead:.1%}: {quantity(made.seconds, 'time')} in place of "
            f"{quantity(outcome.compute_seconds, 'time')} (simulated)",
            "Lower bound": f"{size(outcome.lower_bound_bytes)}, the arrays of the largest task",
            "Transfers": f"{kinds.count('fetch'):,} to the device, {kinds.count('store'):,} to the host",
            "Method": method,
        }
    )
