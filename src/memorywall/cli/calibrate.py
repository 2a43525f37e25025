"""`memorywall calibrate`: a device file from a card's records, or from a table of timings."""

import os
from pathlib import Path
from typing import Annotated

import typer

from memorywall._base.errors import InputError
from memorywall.answers.text import tell
from memorywall.cli.options import ForceOption, JsonOption, print_answer


def calibrate(
    source: Annotated[
        Path,
        typer.Argument(
            help="A folder of records, or a CSV of timings (op,dtype,m,n,k,seconds).", show_default=False
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The device file to write.")],
    device: Annotated[
        str | None,
        typer.Option(
            help="The device to start from: a catalogue name or a YAML file. "
            "`none` describes the card from its records even if the catalogue has it.",
            show_default=False,
        ),
    ] = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Fit the model to your card, write a device file, and print its error on held-out kernels."""
    from memorywall._base.text_file import read_text
    from memorywall.answers.calibration import CalibrationReport
    from memorywall.calibrate.own_card.calibration import calibrate_card
    from memorywall.hardware.catalogue import device_files
    from memorywall.hardware.device_file import device_yaml, with_calibration
    from memorywall.hardware.yaml_file import MAX_BYTES
    from memorywall.records.output_file import (
        BLANK_CHECKSUM,
        check_output,
        is_same_file,
        with_checksum,
        write_whole,
    )

    name = _name_for(output)
    # A file that is calibrated again loses nothing, since only its calibration is replaced.
    in_place = any(is_same_file(output, file) for file in device_files(device))
    tables = [path for path in source.glob("*") if path.suffix.lower() in (".csv", ".tsv", ".json")]
    advice = f"To calibrate it again and keep its figures, give --device {output}."
    check_output(output, [source, *tables], force or in_place, advice)
    outcome = calibrate_card(source, device, keep_figures=in_place)
    card = outcome.device
    if outcome.origin == "guessed":
        card = card.model_copy(update={"title": name})
    if in_place and card.calibration:
        name, text = card.name, with_calibration(read_text(output, MAX_BYTES), card.calibration)
    else:
        text = ("" if name == output.stem else f"name: {name}\n") + device_yaml(card)
        text = with_checksum(f"# Written by memorywall calibrate, {BLANK_CHECKSUM}\n{text}")
    write_whole(output, text)
    for note in outcome.notes:
        tell(f"Note: {note}")
    print_answer(CalibrationReport(outcome, output, name, card.title), as_json)


def _name_for(output: Path) -> str:
    """The file's name labels the device, unless the catalogue has that name."""
    from memorywall.hardware.catalogue import device_names
    from memorywall.hardware.device import checked_label

    if output.is_dir() or output.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"-o {output}: give the path of a file that ends in .yaml.")
    if not os.access(output.parent, os.W_OK) or not output.parent.is_dir():
        raise InputError(f"-o {output}: {output.parent} is not a folder that can be written to.")
    try:
        name = checked_label(output.stem)
    except InputError as error:
        raise InputError(f"-o {output}: {error}") from None
    return f"{name}-calibrated" if name in device_names() else name
