"""The offload thresholds in a sweep that GPU-BLOB measured."""

from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Any

from memorywall._base.errors import InputError
from memorywall.answers.text import columns, tell
from memorywall.records.foreign.gpu_blob import CPU, TRANSFERS, Sweep
from memorywall.simulate.offload.model import RULES, offload_threshold


@dataclass(frozen=True)
class Threshold:
    """The size from which the GPU wins, for one kind of transfer and by one rule. None means never."""

    transfer: str
    rule: str
    threshold: int | None
    dimensions: list[int] | None
    gpu_wins: int  # at how many of the sizes
    sizes: int
    smallest_size: int
    largest_size: int


@dataclass(frozen=True)
class SweepThresholds:
    """The thresholds of one sweep. Its text has a row for each transfer, and a column for each rule."""

    sweep: Sweep
    thresholds: list[Threshold]

    def to_text(self) -> str:
        rows = [["transfer", *(f"{rule} threshold" for rule in RULES), "the GPU wins"]]
        for transfer, group in groupby(self.thresholds, key=lambda threshold: threshold.transfer):
            first, *_ = by_rule = list(group)
            cells = [" × ".join(map(str, threshold.dimensions or ())) or "none" for threshold in by_rule]
            wins = f"at {first.gpu_wins} of" if first.gpu_wins else "never, in"
            swept = f"{first.sizes} sizes (d = {first.smallest_size} to {first.largest_size})"
            rows.append([transfer, *cells, f"{wins} {swept}"])
        problem, files = self.sweep.problem, ", ".join(map(str, self.sweep.files))
        title = f"{problem.kernel} {problem.shape}, iterations: {problem.iterations} ({files})"
        return f"{title}\n{columns(rows, left=len(rows[0]))}"

    def to_json(self) -> list[dict[str, Any]]:
        problem, files = self.sweep.problem._asdict(), list(map(str, self.sweep.files))
        return [problem | asdict(threshold) | {"files": files} for threshold in self.thresholds]


def thresholds_of(sweep: Sweep) -> SweepThresholds:
    """Compares the CPU with each kind of transfer, at the sizes that both were run at."""
    cpu, files, thresholds = sweep.rates[CPU], ", ".join(map(str, sweep.files)), []
    for device, transfer in TRANSFERS.items():
        if not (gpu := sweep.rates.get(device)):
            continue
        sizes = sorted(cpu.keys() & gpu.keys())
        if not sizes:
            raise InputError(f"{files}: {CPU} and {device} share no size. Run both on one range.")
        if unmatched := len(cpu.keys() ^ gpu.keys()):
            tell(f"Note: {files}: {unmatched} sizes lack {CPU} or {device}, and are left out.")
        wins = sum(gpu[d] > cpu[d] for d in sizes)
        for rule in RULES:
            size = offload_threshold(sizes, [cpu[d] for d in sizes], [gpu[d] for d in sizes], rule)
            dimensions = None if size is None else [d for d in sweep.problem.dimensions(size) if d]
            thresholds.append(
                Threshold(transfer, rule, size, dimensions, wins, len(sizes), sizes[0], sizes[-1])
            )
    return SweepThresholds(sweep, thresholds)
