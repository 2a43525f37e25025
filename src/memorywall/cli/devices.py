"""`memorywall devices`: the catalogue, or one device in full."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from memorywall._base.units import Dimension, format_quantity

if TYPE_CHECKING:
    from memorywall.hardware.device import Device

_LISTED = {
    "SMs": "sms",
    "fp32": "peak.fp32",
    "fp16": "peak.fp16",
    "L2": "l2.capacity",
    "DRAM": "dram.capacity",
    "bandwidth": "dram.bandwidth",
}


def devices(
    name: Annotated[
        str | None, typer.Argument(help="A catalogue name, or the path of a YAML file.", show_default=False)
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, in seconds, bytes and FLOP/s.")
    ] = False,
) -> None:
    """List the catalogue, or show one device with its sources."""
    from memorywall.hardware.catalogue import device_names, load_device

    if name is None:
        found = [load_device(each) for each in device_names()]
        print(json.dumps([each.model_dump() for each in found], indent=2) if as_json else _listing(found))
    else:
        device = load_device(name)
        print(json.dumps(device.model_dump(), indent=2) if as_json else _details(device))


def _listing(found: list["Device"]) -> str:
    rows = [["name", *_LISTED]]
    for device in found:
        shown = {
            key: "~" * (key in device.estimates) + _show(value, dimension, digits=3)
            for key, value, dimension in device.figures()
        }
        rows.append([device.name, *(shown.get(key, "-") for key in _LISTED.values())])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
    return "\n".join([*lines, "", "~ marks an estimate. `memorywall devices NAME` shows one device in full."])


def _details(device: "Device") -> str:
    facts = (device.kind.upper(), device.architecture, device.year)
    lines = [f"{device.name}: {device.title} ({', '.join(str(fact) for fact in facts if fact)})"]
    if device.extends:
        lines.append(f"extends {device.extends}")
    lines.append("")
    links = {"host_link.bandwidth": device.host_link, "peer_link.bandwidth": device.peer_link}
    for key, value, dimension in device.figures():
        notes = ["estimate"] if key in device.estimates else []
        if link := links.get(key):
            notes.append(f"{link.name}, each way")
        if key == "l1.capacity":
            notes.append("per SM" if device.kind == "gpu" else "per core")
        lines.append(f"  {key:<21}{_show(value, dimension, digits=4):>15}  {'; '.join(notes)}".rstrip())
    if device.sources:
        lines += ["", "Sources", *(f"  {source}" for source in device.sources)]
    return "\n".join(lines)


def _show(value: float, dimension: Dimension | None, digits: int) -> str:
    if dimension is None:
        return str(value)
    return format_quantity(value, dimension, digits=digits, binary=dimension == "size")
