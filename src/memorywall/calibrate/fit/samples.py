"""Rows of kernel records, each with its kernel and the tiling that really ran."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from memorywall.calibrate.validation.holdout import held_out_kernels
from memorywall.calibrate.validation.kernel_names import recorded_tiling
from memorywall.hardware.architecture import Architecture
from memorywall.hardware.constants import MeasuredRates
from memorywall.hardware.device import Device
from memorywall.hardware.fit import Fit
from memorywall.records.recorded_work import kernels_of
from memorywall.records.store import read_records
from memorywall.simulate.kernels.tiling import Tiling
from memorywall.simulate.machines.machine import Machine
from memorywall.workloads.kernel import Kernel
from memorywall.workloads.shapes import FUSED_OPS


class Sample(NamedTuple):
    row: Any
    kernel: Kernel
    tiling: Tiling | None


@dataclass(frozen=True)
class RecordedCard:
    """What a fit may see of one card."""

    device: Device
    measured: MeasuredRates
    times: list[Sample]
    counters: list[Sample]

    def machine(self, fit: Fit) -> Machine:
        return Machine(self.device, replace(fit, measured=self.measured))


def training_samples(folder: Path, kind: str, architecture: Architecture) -> list[Sample]:
    """The rows that a fit may see, less products of no known family, and those of the later families."""
    rows = read_records(folder, kind)
    rows = rows[~held_out_kernels(rows) & ~rows["op"].isin(FUSED_OPS)]
    samples = []
    for row, kernel in zip(rows.itertuples(), kernels_of(rows), strict=True):
        tiling = recorded_tiling(kernel, row, architecture)
        if tiling or kernel.matmul is None:
            samples.append(Sample(row, kernel, tiling))
    return samples
