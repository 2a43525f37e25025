"""What a fit may see of a card's records: microbenchmarks, kernels with their tilings, and PyTorch calls."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from memorywall._base.errors import InputError
from memorywall.calibrate.microbenchmarks import read_microbenchmarks
from memorywall.calibrate.validation.holdout import held_out_expressions, held_out_kernels, held_out_operators
from memorywall.calibrate.validation.kernel_names import recorded_tiling
from memorywall.hardware.architecture import Architecture, load_architecture
from memorywall.hardware.catalogue import load_device
from memorywall.hardware.constants import MeasuredRates
from memorywall.hardware.device import Device, Measured
from memorywall.hardware.fit import Fit
from memorywall.records.recorded_work import expressions_of, kernels_of, operators_of
from memorywall.records.store import read_records
from memorywall.simulate.kernels.tiling import Tiling
from memorywall.simulate.machines.machine import Machine
from memorywall.workloads.kernel import Kernel
from memorywall.workloads.ops.op import UNMEASURED
from memorywall.workloads.program import Program
from memorywall.workloads.shapes import FUSED_OPS


class Sample(NamedTuple):
    """A row of a kernel record, with its kernel and the tiling that really ran."""

    row: Any
    kernel: Kernel
    tiling: Tiling | None


@dataclass(frozen=True)
class RecordedCard:
    """One card, with the records that a fit may see."""

    device: Device
    measured: MeasuredRates
    times: list[Sample]
    counters: list[Sample]

    def machine(self, fit: Fit) -> Machine:
        return Machine(self.device, replace(fit, measured=self.measured))


def training_samples(folder: Path, kind: str, architecture: Architecture) -> list[Sample]:
    """Reads the rows that a fit may see, less unknown matmul kernels and fused ops."""
    rows = read_records(folder, kind)
    rows = rows[~held_out_kernels(rows) & ~rows["op"].isin(FUSED_OPS)]
    samples = []
    for row, kernel in zip(rows.itertuples(), kernels_of(rows), strict=True):
        tiling = recorded_tiling(kernel, row, architecture)
        if tiling or kernel.matmul is None:
            samples.append(Sample(row, kernel, tiling))
    return samples


def measured_rates(folder: Path, device: Device) -> MeasuredRates:
    shares = read_microbenchmarks(folder, device).shares(device)
    if shares.keys() != Measured.model_fields.keys():
        raise InputError(
            f"{folder} lacks microbenchmarks. Run `memorywall measure bandwidth launch` into it."
        )
    return MeasuredRates(**shares)


def recorded_card(folder: Path) -> RecordedCard:
    """Reads a folder of records, which is named after a catalogue device."""
    device = load_device(folder.name)
    architecture = load_architecture(device.architecture)
    times, counters = (
        training_samples(folder, kind, architecture) for kind in ("kernel_times", "kernel_counters")
    )
    return RecordedCard(device, measured_rates(folder, device), times, counters)


class TimedCall(NamedTuple):
    """A call that launches one kernel or a few, and its warm time."""

    program: Program
    seconds: float


def timed_calls(folder: Path) -> list[TimedCall]:
    """Reads the timed PyTorch calls that a fit may see."""
    rows, operators = read_records(folder, "kernel_times"), read_records(folder, "aten_times")
    rows = rows[~held_out_kernels(rows) & rows["op"].isin(FUSED_OPS)]
    operators = operators[~held_out_operators(operators)]
    expressions = read_records(folder, "expression_times")
    expressions = expressions[~held_out_expressions(expressions)]
    programs = [*map(Program.of, kernels_of(rows)), *operators_of(operators), *expressions_of(expressions)]
    calls = map(TimedCall, programs, [*rows["seconds"], *operators["seconds"], *expressions["seconds"]])
    return [call for call in calls if call.program.error_class != UNMEASURED]
