"""`memorywall offload`."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from memorywall._base.errors import InputError
from memorywall.answers.text import counted, facts, figure, quantity, size
from memorywall.cli.options import JsonOption, blame_options


class BlasOp(StrEnum):
    gemm = "gemm"
    gemv = "gemv"


class TransferMode(StrEnum):
    once = "once"
    always = "always"
    resident = "resident"
    unified = "unified"


class HostMemory(StrEnum):
    pinned = "pinned"
    pageable = "pageable"


class RuleName(StrEnum):
    strict = "strict"
    forgiving = "forgiving"
    lookahead = "lookahead"


def offload(
    op: Annotated[BlasOp, typer.Argument(case_sensitive=False, show_default=False)],
    sizes: Annotated[
        list[int] | None, typer.Argument(metavar="[M N [K]]", help="Your own column-major product.")
    ] = None,
    system: Annotated[
        str | None, typer.Option(help="A name or a YAML file. The default is h100-pcie5.")
    ] = None,
    dtype: Annotated[str, typer.Option(help="fp64 or fp32.")] = "fp64",
    iterations: Annotated[int, typer.Option(min=1, max=10**12, help="Calls on the same operands.")] = 1,
    shape: Annotated[
        str | None, typer.Option(help="square, a pattern such as 16d,d,d, or GPU-BLOB's name.")
    ] = None,
    transfer: Annotated[
        TransferMode, typer.Option(case_sensitive=False, help="When operands move.")
    ] = TransferMode.once,
    memory: Annotated[
        HostMemory, typer.Option(case_sensitive=False, help="The host's buffers.")
    ] = HostMemory.pinned,
    rule: Annotated[RuleName, typer.Option(case_sensitive=False)] = RuleName.strict,
    library: Annotated[
        str | None, typer.Option(help="The CPU's BLAS. The default is the faster one.")
    ] = None,
    device: Annotated[str | None, typer.Option(help="Another GPU, with its own link.")] = None,
    link: Annotated[
        str | None, typer.Option(help="pcie3, pcie4, pcie5, nvlink-c2c, or as in 25GB/s.")
    ] = None,
    records: Annotated[Path | None, typer.Option(help="A folder written by `measure offload`.")] = None,
    export: Annotated[
        Path | None, typer.Option(help="A folder for those records as GPU-BLOB's file.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Say from what size a GPU, transfers included, beats the CPU, or whether it does for your product."""
    from memorywall.answers.offload import Question, Sources, export_sweep, threshold, verdict
    from memorywall.records.offload_times import Route
    from memorywall.workloads.blas import blas_precision, product_of, shape_named

    if sizes and (shape or export):
        raise InputError("--shape and --export are for a sweep. Give them without sizes.")
    sources = Sources(system, device, link, records)
    with blame_options():
        dtype = blas_precision(dtype)
        question = Question(
            dtype, iterations, Route(transfer.value, memory.value), library and library.lower()
        )
        if sizes:
            answer = verdict(sources, question, product_of(op.value, dtype, sizes))
        elif export:
            path = str(export_sweep(sources, question, shape_named(op.value, shape or "square"), export))
            return print(json.dumps({"file": path}) if as_json else path)
        else:
            answer = threshold(sources, question, shape_named(op.value, shape or "square"), rule.value)
    print(json.dumps(answer, indent=2) if as_json else _for_people(answer))


def _for_people(answer: dict[str, Any]) -> str:
    moves = {"once": "transfer once", "always": "transfer always", "resident": "the matrix resident"}
    route = f"{moves[it]}, {answer['memory']}" if (it := answer["transfer"]) in moves else "unified memory"
    work = f"{answer['op']} {answer.get('shape') or _by(answer['dimensions'])} in {answer['dtype']}"
    lines = {
        **(_threshold_lines(answer) if "threshold" in answer else _verdict_lines(answer)),
        "Work": f"{work}, {counted(answer['iterations'], 'call')}, {route}",
        "CPU": f"{answer['cpu']}, with {answer['library'] or 'the faster of its libraries'}",
        "GPU": answer["gpu"] + (f", over {answer['link']}" if answer["link"] else ""),
        "Basis": " ".join(answer["basis"]),
    }
    return facts(lines)


def _by(dimensions: list[int]) -> str:
    return " × ".join(f"{length:,}" for length in dimensions)


def _threshold_lines(answer: dict[str, Any]) -> dict[str, str]:
    if answer["threshold"] is None:
        found = f"none: the GPU never wins for good, up to {_by(answer['largest'])}"
    else:
        found = f"d = {answer['threshold']:,}: the GPU wins from {_by(answer['dimensions'])}"
    return {"Threshold": f"{found} ({answer['origin']}, {answer['rule']} rule)"}


def _verdict_lines(answer: dict[str, Any]) -> dict[str, str]:
    if not answer["fits"]:
        return {"Verdict": "CPU: the GPU's memory cannot hold the operands", "Memory": _memory(answer)}
    gain, calls = max(answer["speed_up"], 1 / answer["speed_up"]), answer["pays_after"]
    close = ", which is too close to call" * (gain < 1.25)
    cpu, gpu, once = (quantity(answer[f"{part}_seconds"], "time") for part in ("cpu", "gpu", "transfer"))
    return {
        "Verdict": f"the {answer['verdict'].upper()} is {figure(gain)} times as fast{close} (simulated)",
        "Times": f"CPU {cpu}; GPU {gpu}"
        + f", of which {once} is paid once" * bool(answer["transfer_seconds"]),
        "Pays": f"from {counted(calls, 'call')}" if calls else "never: each call alone is slower on the GPU",
        **({"Memory": _memory(answer)} if answer["memory_is_estimate"] else {}),
    }


def _memory(answer: dict[str, Any]) -> str:
    total = "an estimated " * answer["memory_is_estimate"] + size(answer["memory_bytes"])
    needed, usable = size(answer["operand_bytes"]), size(answer["usable_memory_bytes"])
    return f"the operands take {needed}, and {usable} of {total} is usable"
