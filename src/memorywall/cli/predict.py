"""`memorywall predict`: a table of kernels or transformer steps, with predictions added."""

import math
import shutil
import sys
from dataclasses import dataclass, field
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING, NamedTuple

from memorywall._base.errors import InputError
from memorywall._base.parallel import in_parallel
from memorywall.answers.text import tell, with_progress
from memorywall.cli.options import CacheMode, CacheOption, DeviceOption, LoadOption, TableArgument
from memorywall.workloads.kernel import FieldError, Kernel

if TYPE_CHECKING:
    from memorywall.hardware.device import Device
    from memorywall.records.tables.work import WorkTable
    from memorywall.simulate.prediction import Prediction
    from memorywall.workloads.models.step import Step

ADDED = (
    "predicted_seconds",
    "predicted_dram_read_bytes",
    "predicted_dram_write_bytes",
    "predicted_l2_sectors",
    "predicted_l2_miss_sectors",
    "bound_by",
)
_ROWS_NAMED = 10
_BYTES_IN_MEMORY = 2**24


class _Answer(NamedTuple):
    cells: tuple[object, ...]
    fits: bool | None
    footprint_bytes: int
    expected_error: float | None


def predict(
    table: TableArgument, device: DeviceOption, cache: CacheOption = CacheMode.warm, load: LoadOption = None
) -> None:
    """Print a table again, with each row's predicted time, traffic and bound."""
    from memorywall.hardware.capacity import capacity_of
    from memorywall.hardware.catalogue import load_device
    from memorywall.records.tables.table import write_rows
    from memorywall.records.tables.work import WorkTable
    from memorywall.simulate.machines.borrowing import describe_basis, machine_for
    from memorywall.simulate.prediction import predict_on

    machine, works = machine_for(load_device(device)), WorkTable(table, reads_calls=False)
    _check(works, machine.device)
    if not machine.fit.errors:
        tell(f"Note: {describe_basis(machine)}")
    # An earlier run's columns make way for the new ones.
    kept = [index for index, column in enumerate(works.table.columns) if column not in ADDED]
    too_large, doubtful, not_validated = _RowNumbers(), _RowNumbers(), _RowNumbers()
    capacity, errors = capacity_of(machine.device), set()

    def answer(work: "Kernel | Step") -> _Answer:
        found = predict_on(work, machine, cache.value, load and load.value)
        return _Answer(_added_cells(found), found.fits, found.footprint_bytes, found.expected_error)

    answers = in_parallel(answer, (work for _, work in works))
    # Nothing is printed until every row is answered, since half a table looks like a whole one.
    with SpooledTemporaryFile(_BYTES_IN_MEMORY, "w+", encoding="utf-8", newline="") as draft:
        write_rows(draft, [[*(works.table.headings[index] for index in kept), *ADDED]])
        for row, found in with_progress(zip(works.table.rows, answers, strict=True), len(works)):
            write_rows(draft, [[*(row.cells[index] for index in kept), *found.cells]])
            if found.fits is False:
                too_large.add(row.line)
            if capacity.is_doubtful(found.footprint_bytes):
                doubtful.add(row.line)
            if found.expected_error is not None:
                errors.add(found.expected_error)
            elif machine.fit.errors:
                not_validated.add(row.line)
        draft.seek(0)
        shutil.copyfileobj(draft, sys.stdout)
    # A script may take any word on standard error for a warning, so a measured card tells only a person.
    if errors and (machine.fit.is_public or sys.stderr.isatty()):
        span = " to ".join(dict.fromkeys(f"{it:.0%}" for it in (min(errors), max(errors))))
        tell(f"Expect a mean error of {span} in these times. {describe_basis(machine)}")
    if not_validated.count:
        tell(f"Note: {table}, {not_validated}: not validated. No such work was timed on this device.")
    if doubtful.count:
        tell(f"Note: {table}, {doubtful}: taken to fit in {capacity}. Check that estimate.")
    if too_large.count:
        tell(
            f"Warning: {table}, {too_large}: larger than the {capacity} "
            f"on {machine.device.name}. The prediction assumes that everything fits."
        )


def _check(works: "WorkTable", device: "Device") -> None:
    """Reads every row, so that a bad one stops the command before it prints anything."""
    from memorywall.hardware.all_reduce import route_of
    from memorywall.simulate.prediction import arithmetic_of

    for row, work in works:
        with row.blame():
            column = "dtype"
            try:
                device.peak_flops(arithmetic_of(work, device))
                column = "gpus"
                if work.gpus > 1:
                    route_of(device)
            except InputError as error:
                raise FieldError(column, str(error)) from None


def _added_cells(prediction: "Prediction") -> tuple[object, ...]:
    traffic = prediction.traffic
    return (
        f"{prediction.seconds:.6g}",
        round(traffic.dram_read_bytes),
        round(traffic.dram_write_bytes),
        # A part of a sector takes a whole request, but the tail of a probability does not.
        *(math.ceil(round(sectors, 1)) for sectors in (traffic.l2_sectors, traffic.l2_miss_sectors)),
        prediction.bound_by,
    )


@dataclass
class _RowNumbers:
    """Names the first few rows, and counts the rest."""

    first: list[int] = field(default_factory=list)
    count: int = 0

    def add(self, line: int) -> None:
        self.count += 1
        if self.count <= _ROWS_NAMED:
            self.first.append(line)

    def __str__(self) -> str:
        rest = f" and {self.count - _ROWS_NAMED:,} more" if self.count > _ROWS_NAMED else ""
        return f"row{'s' * (self.count > 1)} {', '.join(map(str, self.first))}{rest}"
