"""`memorywall explain`: the time of a kernel or a PyTorch program, and where it comes from."""

import json
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from memorywall._base.errors import InputError, suggest
from memorywall.answers import text
from memorywall.answers.bounds import BOUNDS
from memorywall.cli.options import (
    CacheMode,
    CacheOption,
    DeviceOption,
    DtypeOption,
    JsonOption,
    LoadMode,
    LoadOption,
    allows_tf32,
    blame_options,
)
from memorywall.workloads.kernel import FieldError, Kernel
from memorywall.workloads.ops import OPS

if TYPE_CHECKING:
    from memorywall.hardware.device import Device

_LIMITS = {
    "arithmetic": "arithmetic at the peak, in whole tiles and waves",
    "sms": "the SMs, with their loads and waits",
    "l2": "L2",
    "dram": "DRAM",
    "power": "the power limit",
    "link": "the link to the other GPUs",
    "throttled": "lost to a lower clock, which adds to the rest",
    "launch": "start and drain, which add to the rest",
}


def explain(
    op: Annotated[
        str,
        typer.Argument(
            help=f"A saved program, a trace of torch.profiler, or one of {', '.join(OPS)}.",
            show_default=False,
        ),
    ],
    device: DeviceOption,
    sizes: Annotated[
        list[str] | None,
        typer.Argument(
            help="M N K for gemm, linear and attention; N for axpy and potrf; N K for syrk; else M N.",
            show_default=False,
        ),
    ] = None,
    dtype: DtypeOption = "fp32",
    layout: Annotated[str, typer.Option(help="NN, NT, TN or TT for gemm; NN or TN for gemv.")] = "NN",
    batch: Annotated[int, typer.Option(help="Products in a batched gemm, or heads in attention.")] = 1,
    group: Annotated[int, typer.Option(help="Query heads for each key-value head, in attention.")] = 1,
    causal: Annotated[bool | None, typer.Option(help="For attention. Left out, it is so when M = N.")] = None,
    cache: CacheOption = CacheMode.warm,
    as_json: JsonOption = False,
    window: Annotated[int | None, typer.Option(help="The keys that a query sees, in attention.")] = None,
    load: LoadOption = None,
    gpus: Annotated[int, typer.Option(help="Those that take part in an all_reduce.")] = 1,
) -> None:
    """Show the time of a kernel or of a PyTorch program, what bounds it, and the error to expect."""
    if op.lower() not in OPS and (Path(op).suffix or os.path.isfile(op)):  # noqa: PTH113 (a name may be too long)
        of_kernel: dict[str, object] = {
            "a size": sizes,
            "--layout": layout != "NN",
            "--batch": batch != 1,
            "--group": group != 1,
        }
        of_kernel |= {"--causal": causal is not None, "--window": window, "--gpus": gpus != 1}
        if given := [name for name, value in of_kernel.items() if value]:
            raise InputError(
                f"{given[0]} is for a kernel, and {op} is taken for a program's file. Leave it out."
            )
        return _explain_program(Path(op), device, allows_tf32(dtype), cache, load, as_json)
    with blame_options():
        kernel = Kernel(
            op,
            dtype,
            layout=layout,
            batch=batch,
            group=group,
            causal=causal,
            window=window,
            gpus=gpus,
            **_named_sizes(op, sizes or []),
        )

    from memorywall.answers.explanation import explain_kernel
    from memorywall.hardware.capacity import capacity_of
    from memorywall.hardware.catalogue import load_device
    from memorywall.simulate.machines.borrowing import machine_for

    card = load_device(device)
    found = explain_kernel(kernel, machine_for(card), cache.value, load and load.value)
    print(json.dumps(found, indent=2) if as_json else _report(found, kernel, card))
    if not found["fits"]:
        text.tell(
            f"Warning: the operands take {text.size(kernel.footprint_bytes)}, more than the "
            f"{capacity_of(card)} on {card.name}. The prediction assumes that they fit."
        )
    elif capacity_of(card).is_doubtful(kernel.footprint_bytes):
        text.tell(f"Note: the operands are taken to fit in {capacity_of(card)}. Check that estimate.")
    return None


def _explain_program(
    path: Path, device: str, tf32: bool, cache: CacheMode, load: LoadMode | None, as_json: bool
) -> None:
    from memorywall.answers.program import explain_program
    from memorywall.cli.program_text import report
    from memorywall.hardware.capacity import capacity_of
    from memorywall.hardware.catalogue import load_device
    from memorywall.records.programs import load_program
    from memorywall.simulate.machines.borrowing import machine_for

    machine = machine_for(load_device(device))
    found = explain_program(load_program(path, tf32=tf32), machine, cache.value, load and load.value)
    print(json.dumps(found) if as_json else report(path.name, found, capacity_of(machine.device)))


def _named_sizes(op: str, written: list[str]) -> dict[str, Any]:
    """Any op also takes all of M N K, as in a table."""
    if op.lower() not in OPS:
        raise InputError(f"unknown op {op!r}. {suggest(op.lower(), OPS)}")
    names = OPS[op.lower()].sizes
    if len(written) not in (len(names), 3):
        raise InputError(
            f"{op} takes {text.counted(len(names), 'size')}, not {len(written)}. "
            f"Write: memorywall explain {op} {' '.join(names).upper()}"
        )
    sizes = {}
    for name, size in zip("mnk" if len(written) == 3 else names, written, strict=True):
        try:
            number = float(size)
        except ValueError:
            raise FieldError(name, f"{size!r} is not a number. Write it in digits alone.") from None
        sizes[name] = int(number) if number.is_integer() else number
    return sizes


def _report(found: dict[str, Any], kernel: Kernel, device: "Device") -> str:
    shape = " × ".join(str(getattr(kernel, name)) for name in kernel.definition.sizes)
    traits = [
        f"{name} {size}"
        for name, size in {"batch": kernel.batch, "group": kernel.group, "gpus": kernel.gpus}.items()
        if size > 1
    ]
    traits += [f"window {kernel.window}"] * bool(kernel.window)
    traits += [kernel.layout] * (len(kernel.definition.layouts) > 1)
    title = ", ".join([f"{kernel.op} {shape}", *traits, kernel.dtype, f"on {device.name}"])
    tiling, conditions = found["tiling"], f"{found['cache']} cache, {found['load']}"
    summary = {
        "time": f"{text.quantity(found['seconds'], 'time')} (simulated, {conditions})",
        "rate": _rates(found, kernel, device),
        "bound by": f"{found['bound_by']}: {BOUNDS[found['bound_by']]}",
        "tiling": tiling["summary"],
        "grid": tiling["blocks"] and _grid(tiling),
        "error": _trust(found),
    }
    if tiling["blocks"] is None:
        del summary["tiling"], summary["grid"]
        waits = (
            "latency: its steps wait for each other"
            if found["bound_by"] == "latency"
            else summary["bound by"]
        )
        summary |= {
            "bound by": waits,
            "runs as": f"{tiling['summary']}, in many kernels",
            "error": summary.pop("error"),
        }
    total = {"operand": "total", "bytes": found["footprint_bytes"], **found["traffic"]}
    traffic = [
        ["operand", "size", *text.TRAFFIC_HEADINGS],
        *(
            [row["operand"], text.size(row["bytes"]), *text.traffic_cells(row)]
            for row in (*found["operands"], total)
        ),
    ]
    limits = [
        ["each limit alone", "time"],
        *(
            [meaning, text.quantity(found["seconds_alone"][key], "time")]
            for key, meaning in _LIMITS.items()
            if found["seconds_alone"][key]
        ),
    ]
    if found["correction"] != 1:
        limits.append(["allowance for the other likely kernels", f"{found['correction'] - 1:+.1%}"])
    return "\n\n".join([title, text.facts(summary), text.columns(traffic), text.columns(limits)])


def _rates(found: dict[str, Any], kernel: Kernel, device: "Device") -> str:
    flops, moved = found["flops_per_second"], found["dram_bytes_per_second"]
    dram = (
        f"{text.quantity(moved, 'bandwidth')} through DRAM, {moved / device.dram.bandwidth:.0%} of its peak"
    )
    if not flops:
        return dram
    share = flops / device.peak_flops(kernel.dtype)
    return f"{text.quantity(flops, 'flop rate')}, {share:.0%} of the {kernel.dtype} peak; {dram}"


def _grid(tiling: dict[str, Any]) -> str:
    waves = math.ceil(tiling["waves"])
    return (
        f"{text.counted(tiling['blocks'], 'block')} in {text.counted(waves, 'wave')}, "
        f"{'the last ' * (waves > 1)}{1 - (waves - tiling['waves']):.0%} full; "
        f"a wave is {tiling['blocks_per_sm']} on each of {tiling['sms']} SMs"
    )


def _trust(found: dict[str, Any]) -> str:
    if (error := found["expected_error"]) is None:
        return f"not validated: no record on this device is like this kernel. {found['basis']}"
    return f"expect {error:.1%}, the mean on held-out kernels of this kind. {found['basis']}"
