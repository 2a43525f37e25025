"""`memorywall import`: other tools' files, in the project's own forms."""

import json
import re
import sys
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from memorywall._base.errors import InputError
from memorywall.answers.text import tell
from memorywall.cli.options import JsonOption

_NCU, _GPGPUSIM, _GPU_BLOB = "a Nsight Compute export", "a GPGPU-Sim configuration", "a GPU-BLOB result"
_HEAD_CHARACTERS = 2**16
_GPU_BLOB_WORDS = {"device", "kernel", "m", "n", "iterations", "gflop"}
_KINDS = f"Give {_NCU} (`ncu --csv`), a gpgpusim.config, or GPU-BLOB's CSV files."

FilesArgument = Annotated[
    list[Path],
    typer.Argument(
        help="Nsight Compute CSV exports, one gpgpusim.config, or GPU-BLOB's CSV files.", show_default=False
    ),
]


def import_files(files: FilesArgument, as_json: JsonOption = False) -> None:
    """Read Nsight Compute exports, a GPGPU-Sim configuration or GPU-BLOB results."""
    kinds = {_kind(path): path for path in files}
    if len(kinds) > 1:
        (kind, path), (other_kind, other), *_ = kinds.items()
        raise InputError(f"{path} is read as {kind}, but {other} as {other_kind}. Import one kind at a time.")
    printers = {_NCU: _print_launches, _GPGPUSIM: _print_device, _GPU_BLOB: _print_thresholds}
    printers[next(iter(kinds))](files, as_json)


def _kind(path: Path) -> str:
    """Goes by content. A program's output can bury an export's header, so any other text may be one."""
    from memorywall._base.text_file import read_text
    from memorywall.records.foreign.ncu.launches import MAX_BYTES

    if not path.is_file():
        raise InputError(f"{path} {'is not a plain file' if path.exists() else 'does not exist'}. {_KINDS}")
    if path.suffix.lower() in (".ncu-rep", ".nsight-cuprof-report"):
        raise InputError(f"{path} is a binary report. Export it with `ncu --import FILE --csv --page raw`.")
    if path.suffix.lower() in (".nvprof", ".nvvp"):
        raise InputError(f"{path} is nvprof's, whose counters differ from Nsight Compute's. {_KINDS}")
    head = read_text(path, MAX_BYTES)[:_HEAD_CHARACTERS].lower()
    if "==prof==" in head:
        return _NCU
    if re.search(r"^[^\S\n]*-gpgpu_", head, re.MULTILINE):
        return _GPGPUSIM
    # One heading may be missing, so that the reader can say which.
    if any(len(_GPU_BLOB_WORDS - set(re.findall(r"\w+", line))) <= 1 for line in head.splitlines()[:30]):
        return _GPU_BLOB
    return _NCU


def _print_launches(files: list[Path], as_json: bool) -> None:
    from memorywall.records.foreign.ncu.launches import Launch, read_launches
    from memorywall.records.foreign.ncu.rows import NoTableError
    from memorywall.records.foreign.ncu.values import DURATION
    from memorywall.records.kinds import COUNTER_METRICS
    from memorywall.records.tables.table import write_rows

    def cells(launch: Launch) -> list[object]:
        nanoseconds, *counts = map(launch.metrics.get, metrics)
        seconds = None if nanoseconds is None else float(f"{nanoseconds / 1e9:.12g}")
        return [launch.kernel, seconds, *[None if count is None else round(count) for count in counts]]

    header, metrics = ["kernel", "seconds", *COUNTER_METRICS], [DURATION, *COUNTER_METRICS.values()]
    try:
        exports = [read_launches(path) for path in files]
    except NoTableError as error:
        raise InputError(f"{error} A gpgpusim.config or GPU-BLOB's CSV files are read too.") from None
    for path, launches in zip(files, exports, strict=True):
        if absent := [name for name in metrics if not any(name in launch.metrics for launch in launches)]:
            tell(f"Note: {path} lacks some columns. To fill them, profile with --metrics {','.join(absent)}")
    rows = map(cells, chain.from_iterable(exports))
    if as_json:
        print("[", end="")
        for index, row in enumerate(rows):
            print(",\n " * (index > 0) + json.dumps(dict(zip(header, row, strict=True))), end="")
        print("]")
    else:
        write_rows(sys.stdout, chain([header], rows))


def _print_device(files: list[Path], as_json: bool) -> None:
    from memorywall.hardware.device_file import device_yaml
    from memorywall.records.foreign.gpgpusim import read_gpgpusim

    if len(files) > 1:
        raise InputError(f"{files[0]} and {files[1]} are two devices. Import one configuration at a time.")
    device = read_gpgpusim(files[0])
    print(device.model_dump_json(indent=2) if as_json else device_yaml(device).rstrip())


def _print_thresholds(files: list[Path], as_json: bool) -> None:
    from memorywall.answers.gpu_blob import thresholds_of
    from memorywall.records.foreign.gpu_blob import pair_sweeps, read_sweeps

    sweeps = []
    for path in files:
        sweeps += (in_file := read_sweeps(path))
        # The benchmark leaves such a file for a shape that its size limit rules out.
        if not in_file and len(files) > 1:
            tell(f"Note: {path} has a header but no results.")
    if not sweeps:
        raise InputError(f"{files[0]} has a header but no results. Run the benchmark with a larger limit.")
    results = [thresholds_of(sweep) for sweep in pair_sweeps(sweeps)]
    if as_json:
        print(json.dumps([row for result in results for row in result.to_json()], indent=2))
    else:
        print("\n\n".join(result.to_text() for result in results))
