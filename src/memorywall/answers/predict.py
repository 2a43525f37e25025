"""A table of kernels or transformer steps, with a prediction for each row."""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from memorywall._base.errors import InputError
from memorywall._base.parallel import in_parallel
from memorywall.answers.text import with_progress
from memorywall.hardware.capacity import Capacity, capacity_of
from memorywall.hardware.device import Device
from memorywall.records.tables.table import Table, write_rows
from memorywall.records.tables.work import WorkTable
from memorywall.simulate.machines.borrowing import describe_basis
from memorywall.simulate.machines.machine import Machine
from memorywall.simulate.prediction import arithmetic_of, predict_on
from memorywall.simulate.transfers import route_of
from memorywall.workloads.kernel import FieldError, Kernel
from memorywall.workloads.models.step import Step

if TYPE_CHECKING:
    from memorywall.answers.results import Results

_ADDED_COLUMNS = (
    "predicted_seconds",
    "predicted_dram_read_bytes",
    "predicted_dram_write_bytes",
    "predicted_l2_sectors",
    "predicted_l2_miss_sectors",
    "bound_by",
)
_ROWS_NAMED = 10


class RowPrediction(NamedTuple):
    """The part of a prediction that a table's row needs, so that a long table stays small."""

    seconds: float
    dram_read_bytes: int
    dram_write_bytes: int
    l2_sectors: int
    l2_miss_sectors: int
    bound_by: str
    fits: bool | None
    footprint_bytes: int
    expected_error: float | None

    def cells(self) -> tuple[object, ...]:
        return f"{self.seconds:.6g}", *self[1 : len(_ADDED_COLUMNS)]


@dataclass(frozen=True)
class TablePrediction:
    """A prediction for each row of a table. Its text is CSV, so the caveats stand apart, in `notes`."""

    table: Table
    predictions: list[RowPrediction]
    device: str
    capacity: Capacity
    basis: str  # where the constants come from
    is_validated: bool  # whether the device has held-out errors of its own
    has_public_fit: bool  # whether those errors are against NVIDIA's public timings

    def notes(self, *, always_error: bool = True) -> list[str]:
        """Gives the basis and caveats. Without `always_error`, a measured GPU's usual error goes unsaid."""
        notes = [] if self.is_validated else [f"Note: {self.basis}"]
        errors = {row.expected_error for row in self.predictions if row.expected_error is not None}
        if errors and (always_error or self.has_public_fit):
            span = " to ".join(dict.fromkeys(f"{error:.0%}" for error in (min(errors), max(errors))))
            notes.append(f"Expect a mean error of {span} in these times. {self.basis}")
        if self.is_validated and (rows := self._rows_where(lambda row: row.expected_error is None)):
            notes.append(f"Note: {rows}: not validated. No such work was timed on this device.")
        if rows := self._rows_where(lambda row: self.capacity.is_doubtful(row.footprint_bytes)):
            notes.append(f"Note: {rows}: taken to fit in {self.capacity}. Check that estimate.")
        if rows := self._rows_where(lambda row: row.fits is False):
            notes.append(
                f"Warning: {rows}: larger than the {self.capacity} "
                f"on {self.device}. The prediction assumes that everything fits."
            )
        return notes

    def _rows_where(self, applies: Callable[[RowPrediction], bool]) -> str:
        """Names the file and the first few matching rows, and counts the rest. Returns "" if none match."""
        pairs = zip(self.table.rows, self.predictions, strict=True)
        if not (lines := [row.line for row, prediction in pairs if applies(prediction)]):
            return ""
        named = ", ".join(map(str, lines[:_ROWS_NAMED]))
        rest = f" and {len(lines) - _ROWS_NAMED:,} more" if len(lines) > _ROWS_NAMED else ""
        return f"{self.table.path}, {'rows' if len(lines) > 1 else 'row'} {named}{rest}"

    def to_text(self) -> str:
        # An earlier run's columns make way for the new ones.
        kept = [index for index, column in enumerate(self.table.columns) if column not in _ADDED_COLUMNS]
        pairs, csv = zip(self.table.rows, self.predictions, strict=True), io.StringIO()
        write_rows(csv, [[*(self.table.headings[index] for index in kept), *_ADDED_COLUMNS]])
        write_rows(csv, ([*(row.cells[index] for index in kept), *added.cells()] for row, added in pairs))
        return csv.getvalue().removesuffix("\n")

    def to_json(self) -> dict[str, Any]:
        pairs = zip(self.table.rows, self.predictions, strict=True)
        return {
            "device": self.device,
            "rows": [{"row": row.line, **prediction._asdict()} for row, prediction in pairs],
            **self.capacity.as_json(),
            "basis": self.basis,
            "notes": self.notes(),
        }

    def to_xarray(self) -> "Results":
        from memorywall.answers.breakdown import MEANINGS
        from memorywall.answers.results import rows_answer, simulated

        meanings = {name: MEANINGS[name] for name in RowPrediction._fields if name in MEANINGS}
        meanings["expected_error"] = simulated("1", "Mean error of the time on held-out work of this kind")
        results = rows_answer(self.to_json()["rows"], "row", meanings, ["bound_by"])
        results.coords["row"] = [row.line for row in self.table.rows]
        return results.with_caveats(basis=self.basis, notes=" ".join(self.notes()))


def predict_table(path: Path, machine: Machine, cache: str, load: str | None) -> TablePrediction:
    """Predicts each row of the CSV file once, whatever its number of calls."""
    works = WorkTable(path, reads_calls=False)
    _check_rows(works, machine.device)

    def predict_row(work: Kernel | Step) -> RowPrediction:
        prediction = predict_on(work, machine, cache, load)
        traffic = prediction.traffic
        return RowPrediction(
            seconds=prediction.seconds,
            dram_read_bytes=round(traffic.dram_read_bytes),
            dram_write_bytes=round(traffic.dram_write_bytes),
            # A part of a sector takes a whole request, but the tail of a probability does not.
            l2_sectors=math.ceil(round(traffic.l2_sectors, 1)),
            l2_miss_sectors=math.ceil(round(traffic.l2_miss_sectors, 1)),
            bound_by=prediction.bound_by,
            fits=prediction.fits,
            footprint_bytes=prediction.footprint_bytes,
            expected_error=prediction.expected_error,
        )

    predictions = in_parallel(predict_row, (work for _, work in works))
    return TablePrediction(
        table=works.table,
        predictions=list(with_progress(predictions, len(works))),
        device=machine.device.name,
        capacity=capacity_of(machine.device),
        basis=describe_basis(machine),
        is_validated=bool(machine.fit.errors),
        has_public_fit=machine.fit.is_public,
    )


def _check_rows(works: WorkTable, device: Device) -> None:
    """Reads every row, so that a bad one is reported before the slow part."""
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
