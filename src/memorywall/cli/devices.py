"""`memorywall devices`: the catalogue, or one device in full."""

import json
from typing import Annotated

import typer

from memorywall.cli.options import JsonOption


def devices(
    name: Annotated[
        str | None, typer.Argument(help="A catalogue name, or the path of a YAML file.", show_default=False)
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the catalogue, or show one device with its sources."""
    from memorywall.answers.devices import describe_device, list_devices
    from memorywall.hardware.catalogue import device_names, load_device

    if name is None:
        catalogue = [load_device(each) for each in device_names()]
        figures = [device.model_dump() for device in catalogue]
        print(json.dumps(figures, indent=2) if as_json else list_devices(catalogue))
    else:
        device = load_device(name)
        print(json.dumps(device.model_dump(), indent=2) if as_json else describe_device(device))
