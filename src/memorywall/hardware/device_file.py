"""Writes a device as a complete YAML file, or a new calibration into a file that exists."""

import json
import textwrap
from collections.abc import Mapping
from typing import Any

import yaml

from memorywall._base.units import format_quantity
from memorywall.hardware.catalogue import FORMAT
from memorywall.hardware.device import Calibration, Device


def nested(figures: Mapping[str, Any]) -> dict[str, Any]:
    """Turns dotted keys, such as `l2.capacity`, into sections."""
    sections: dict[str, Any] = {}
    for key, value in figures.items():
        section, _, inner = key.rpartition(".")
        (sections.setdefault(section, {}) if section else sections)[inner] = value
    return sections


def device_yaml(device: Device) -> str:
    """Returns a complete device file. It has no `name`, so that the file's own name labels the results."""
    figures: dict[str, Any] = {"year": device.year} if device.year else {}
    for key, value, dimension in device.figures():
        exact = dimension == "size"
        figures[key] = value
        if dimension:
            written = format_quantity(value, dimension, digits=15 if exact else 6, binary=exact)
            figures[key] = written.replace("µs", "us")  # PowerShell's > garbles what is not ASCII
    for key, link in {"host_link": device.host_link, "peer_link": device.peer_link}.items():
        if link:
            figures[f"{key}.name"] = link.name
        if link and link.unified:
            figures[f"{key}.unified"] = True
    head = {"format": FORMAT, "title": device.title, "kind": device.kind, "architecture": device.architecture}
    text = _dump(head | nested(figures)) + _dump({"estimates": list(device.estimates)}, inline=True)
    text += _dump({"sources": list(device.sources)})
    return text + (_dump(_as_key(device.calibration), inline=True) if device.calibration else "")


def with_calibration(text: str, calibration: Calibration) -> str:
    """Returns a device file with this calibration in place of any other. The rest stays as written."""
    root: Any = yaml.compose(text, Loader=yaml.SafeLoader)
    indent = " " * root.value[0][0].start_mark.column
    if root.flow_style:
        new, separator = json.dumps(_as_key(calibration))[1:-1], ", "
    else:
        new = textwrap.indent(_dump(_as_key(calibration), inline=True), indent).strip()
        separator = "\n" + indent
    for key, value in root.value:
        if key.value == "calibration":
            return text[: key.start_mark.index] + new + text[_end_of(value) :]
    # Before the first key, no comment or bracket can be in the way.
    start = root.value[0][0].start_mark.index
    return text[:start] + new + separator + text[start:]


def _end_of(node: yaml.Node) -> int:
    """Returns the index at which a YAML node ends. A block's own mark lies past the comments after it."""
    if isinstance(node, yaml.ScalarNode) or node.flow_style:  # type: ignore[attr-defined]
        return node.end_mark.index
    return _end_of(node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1])


def _as_key(calibration: Calibration) -> dict[str, Any]:
    return {"calibration": calibration.model_dump(mode="json", exclude_defaults=True)}


def _dump(values: Mapping[str, Any], inline: bool = False) -> str:
    """Returns the values as YAML. With `inline`, the innermost lists and sections take one line each."""
    style = None if inline else False
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True, width=110, default_flow_style=style)
