"""`memorywall compare`: which device runs a model, a program or a table soonest, and at what cost."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from memorywall._base.errors import InputError
from memorywall.answers import text
from memorywall.cli import llm_text, program_text
from memorywall.cli.model_options import (
    BatchOption,
    ContextOption,
    GpusOption,
    KvDtypeOption,
    ModelDtypeOption,
    WeightBitsOption,
    prompt_of,
)
from memorywall.cli.options import (
    CacheMode,
    JsonOption,
    LoadMode,
    LoadOption,
    PricesOption,
    allows_tf32,
)
from memorywall.workloads.kernel import Kernel

if TYPE_CHECKING:
    from memorywall.hardware.device import Device
    from memorywall.records.program_file import TorchProgram
    from memorywall.simulate.machines.machine import Machine


def compare(
    table: Annotated[
        str,
        typer.Argument(
            help="A CSV of kernels or of steps, a saved program, a trace, or a language model as for `llm`.",
            show_default=False,
        ),
    ],
    devices: Annotated[
        str, typer.Option(help="Catalogue names or YAML files, with commas between.", show_default=False)
    ],
    prices: PricesOption = None,
    cache: Annotated[
        CacheMode | None,
        typer.Option(
            case_sensitive=False,
            help="warm: the same call repeated. cold: each call on an empty cache. Left out, a table's "
            "kernels are layers with their own operands, which share the cache in a loop.",
        ),
    ] = None,
    as_json: JsonOption = False,
    load: LoadOption = None,
    dtype: ModelDtypeOption = None,
    batch: BatchOption = None,
    context: ContextOption = None,
    weight_bits: WeightBitsOption = None,
    kv_dtype: KvDtypeOption = None,
    gpus: GpusOption = None,
) -> None:
    """Rank devices for a language model, a PyTorch program, or a table with each row run `calls` times."""
    from memorywall.answers.generation import rank_for_model
    from memorywall.records.tables.prices import read_prices
    from memorywall.simulate.machines.borrowing import machine_for

    machines = [machine_for(device) for device in _listed(devices)]
    names = [machine.device.name for machine in machines]
    hourly = read_prices(prices, names) if prices else {}
    options: dict[str, str | int | None] = {"dtype": dtype, "batch": batch, "context": context}
    options |= {"weight_bits": weight_bits, "kv_dtype": kv_dtype, "gpus": gpus}
    if program := _program_in(table, options):
        print(
            _for_program(
                program, machines, hourly if prices else None, cache or CacheMode.warm, load, as_json
            )
        )
    elif _is_model(table):
        prompt = prompt_of(table, **options)
        standings = rank_for_model(prompt, machines, hourly, load and load.value)
        found = {"model": prompt.model.name, "devices": standings}
        print(json.dumps(found, indent=2) if as_json else llm_text.ranking(standings, prompt, bool(prices)))
    elif given := [name for name, value in options.items() if value is not None]:
        raise InputError(f"--{given[0].replace('_', '-')} is for a model. In a table, give it as a column.")
    else:
        print(_for_table(Path(table), machines, hourly if prices else None, cache, load, as_json))
    if prices and (unpriced := [name for name in names if name.lower() not in hourly]):
        text.tell(f"Note: {prices} has no price for {', '.join(unpriced)}. Add a row under that exact name.")


def _program_in(given: str, options: dict[str, Any]) -> "TorchProgram | None":
    from memorywall.records.programs import program_in

    if not given.lower().endswith((".json", ".json.gz")) or not os.path.isfile(given):  # noqa: PTH113
        return None
    if program := program_in(Path(given), tf32=str(options["dtype"]).lower() == "tf32"):
        allows_tf32(options["dtype"])
        if names := [name for name, value in options.items() if value is not None and name != "dtype"]:
            raise InputError(
                f"--{names[0].replace('_', '-')} is for a model, and {given} is a program. Leave it out."
            )
    return program


def _for_program(
    program: "TorchProgram",
    machines: list["Machine"],
    hourly: dict[str, float] | None,
    cache: CacheMode,
    load: LoadMode | None,
    as_json: bool,
) -> str:
    from memorywall.answers.comparison import compare_devices
    from memorywall.records.foreign.trace.program import TracedProgram

    standings = compare_devices([(program, 1)], machines, hourly or {}, cache.value, load and load.value)
    steps = len(program.steps) if isinstance(program, TracedProgram) else 0
    if as_json:
        counts = {"kernels": len(program.calls)} | ({"steps": steps} if steps else {})
        return json.dumps({**counts, "cache": cache, "devices": standings}, indent=2)
    in_steps = f", with {text.counted(steps, 'ProfilerStep')}" if steps else ""
    title = f"One run of {text.counted(len(program.calls), 'kernel')}{in_steps} (simulated)"
    return f"{title}\n\n{_ranking(standings, machines, hourly is not None, ('the program', 'one run'))}"


def _is_model(given: str) -> bool:
    """A name that is no file is taken for a model's, unless it ends as a table's does."""
    ending = Path(given).suffix.lower()
    is_file = os.path.isfile(given)  # noqa: PTH113 (pathlib raises on a name that is too long)
    return ending == ".json" or not (
        is_file or ending in (".csv", ".tsv", ".txt") or given.startswith("/dev/")
    )


def _for_table(
    table: Path,
    machines: list["Machine"],
    hourly: dict[str, float] | None,
    cache: CacheMode | None,
    load: LoadMode | None,
    as_json: bool,
) -> str:
    from memorywall.answers.comparison import compare_devices
    from memorywall.records.tables.work import WorkTable, calls_in

    works = WorkTable(table)
    calls = loop_bytes = 0
    for row, work in works:  # also checks every row before the slow part
        calls += (count := calls_in(row))
        if cache is None and isinstance(work, Kernel):  # a step has its own layers, and repeats as it is
            loop_bytes += count * work.footprint_bytes
    if not calls:
        raise InputError(f"{table}, column calls: every row has 0 calls. Give one of them at least 1.")
    weighted = ((work, calls_in(row)) for row, work in text.with_progress(works, len(works)))
    mode = (cache or CacheMode.warm).value
    standings = compare_devices(weighted, machines, hourly or {}, mode, load and load.value, loop_bytes)
    state = "shared" if loop_bytes else mode
    if as_json:
        return json.dumps(
            {"rows": len(works), "calls": calls, "cache": state, "devices": standings}, indent=2
        )
    title = f"{text.counted(calls, 'call')} from {text.counted(len(works), 'row')} (simulated, {state} cache)"
    names = "the largest row", "the whole table"
    return f"{title}\n\n{_ranking(standings, machines, hourly is not None, names)}"


def _listed(names: str) -> list["Device"]:
    from memorywall.hardware.catalogue import load_device

    found: dict[str, Device] = {}
    for name in filter(None, map(str.strip, names.split(","))):
        device = load_device(name)
        if found.setdefault(device.name.lower(), device) != device:
            raise InputError(f"--devices: two devices are named {device.name}. Give one file another `name`.")
    if not found:
        raise InputError("--devices names no device. Write it like t4,l4,h100-sxm.")
    return list(found.values())


def _ranking(
    standings: list[dict[str, Any]], machines: list["Machine"], priced: bool, names: tuple[str, str]
) -> str:
    """`names` say what must fit, and what the cost is for."""
    from memorywall.hardware.capacity import capacity_of

    capacities = {machine.device.name: capacity_of(machine.device) for machine in machines}
    best, is_unranked = standings[0]["seconds"], any(each["unknown_could_matter"] for each in standings)
    rows = [["rank", "device", "time", "relative", "bound by", "fits", "error", *["cost"] * priced]]
    notes = []
    for each in standings:
        name, error, cost = each["device"], each["expected_error"], each["cost"]
        if each["lacks"]:
            rows.append(["-", name, "unable", *["-"] * (4 + priced)])
            notes.append(f"{name} has no {' or '.join(each['lacks'])}.")
            continue
        at_least = "≥ " if each["is_lower_bound"] else ""
        rows.append(
            [
                str(each["rank"] or "-"),
                name,
                at_least + text.quantity(each["seconds"], "time"),
                "-" if is_unranked else f"{text.figure(each['seconds'] / best)}×",
                each["bound_by"],
                {True: "yes", False: "no", None: "unknown"}[each["fits"]],
                "-" if is_unranked else "not validated" if error is None else f"{error:.1%}",
                *["-" if cost is None else at_least + text.figure(cost)] * priced,
            ]
        )
        if each["footprint_bytes"] and (not each["fits"] or each["memory_is_estimate"]):
            needed = text.size(each["footprint_bytes"])
            notes.append(f"{name} has {capacities[name]}, and {names[0]} needs {needed}.")
    if bound := next((each for each in standings if each["is_lower_bound"]), None):
        notes.append(
            f"The times are lower bounds, since this work is unknown: {program_text.unknown_work(bound)}."
        )
    if is_unranked:
        notes.append("That work could matter, so the devices have no rank and no expected error.")
    elif any(each["seconds"] and each["expected_error"] is None for each in standings):
        notes.append("Not validated: the device borrows its constants, or no such work was measured on it.")
    if priced:
        notes.append(f"The cost is that of {names[1]}, in the currency of the prices.")
    return "\n".join([text.columns(rows, left=2), "", *notes]).rstrip()
