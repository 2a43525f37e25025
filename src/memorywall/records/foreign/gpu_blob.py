"""Reads and writes the CSV files of GPU-BLOB, the GPU BLAS Offload Benchmark."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from memorywall._base.errors import InputError, suggest
from memorywall.records.tables.table import Row, column_key, read_table, write_rows
from memorywall.workloads.blas import SHAPES, BlasCall, shapes_of
from memorywall.workloads.kernel import FieldError

HEADER = (
    *("Device", "Kernel", "M", "N", "K"),
    *("Total Problem Size (KiB)", "Iterations", "Total Seconds", "GFLOP/s"),
)
CPU = "cpu"
TRANSFERS = {"gpu_offloadOnce": "once", "gpu_offloadAlways": "always", "gpu_unified": "unified"}
KERNELS = ("sgemm", "dgemm", "sgemv", "dgemv")
_DEVICES = (CPU, *TRANSFERS)
_MAX_COUNT = 2**31 - 1  # the benchmark keeps sizes and iterations in a C int
_OTHER_DECIMALS = ("total_problem_size_(kib)", "total_seconds")

Dimensions = tuple[int, int, int]

_SHAPES = {(shape.op, shape.benchmark_name): shape for shape in SHAPES}


class ProblemType(NamedTuple):
    kernel: str
    shape: str
    iterations: int

    def product(self, size: int) -> BlasCall:
        return _SHAPES[self.kernel[1:], self.shape].product("fp32" if self.kernel[0] == "s" else "fp64", size)

    def dimensions(self, size: int) -> Dimensions:
        return self.product(size)[2:]

    def size_of(self, dimensions: Dimensions) -> int | None:
        return _SHAPES[self.kernel[1:], self.shape].size_of(dimensions)

    def flops(self, size: int) -> int:
        """Counts the FLOPs of all iterations."""
        return self.iterations * self.product(size).flops

    def operand_bytes(self, size: int) -> int:
        return sum(self.product(size).operand_bytes)

    @property
    def file_name(self) -> str:
        return f"{self.kernel}_{self.shape}.csv"

    def __str__(self) -> str:
        return f"{self.kernel} {self.shape} at {self.iterations} iteration{'s' * (self.iterations > 1)}"


@dataclass
class Sweep:
    """One problem's FLOP/s, as `rates[device][size]`. The files' seconds round to zero at small sizes."""

    problem: ProblemType
    rates: dict[str, dict[int, float]]
    files: list[Path] = field(default_factory=list, compare=False)

    @property
    def one_sided(self) -> bool:
        return CPU not in self.rates or len(self.rates) == 1


def read_sweeps(path: Path) -> list[Sweep]:
    """Returns a sweep per kernel and iteration count. The sizes give the shape, so any file name will do."""
    table = read_table(path, [column_key(heading) for heading in HEADER])
    table.require("device", "kernel", "m", "n", "iterations", "gflop/s")
    possible: dict[tuple[str, int], list[ProblemType]] = {}
    rates: dict[tuple[str, int], dict[tuple[str, Dimensions], float]] = {}
    for row in table.rows:
        with row.blame():
            device, kernel = _choice(row, "device", _DEVICES), _choice(row, "kernel", KERNELS)
            dimensions = _count(row, "m"), _count(row, "n"), _count(row, "k") if "gemm" in kernel else 0
            run, rate = (kernel, _count(row, "iterations")), _rate(row)
            if run not in possible:
                possible[run] = [
                    ProblemType(kernel, shape.benchmark_name, run[1]) for shape in shapes_of(kernel[1:])
                ]
            possible[run] = [problem for problem in possible[run] if problem.size_of(dimensions)]
            if not possible[run]:
                raise InputError(
                    f"M, N, K = {dimensions} and the rows above follow no one shape of GPU-BLOB's. "
                    "Keep each shape in a file of its own."
                )
            if rates.setdefault(run, {}).setdefault((device, dimensions), rate) != rate:
                raise InputError(f"{device} has a second result at this size. Keep one run in each file.")
    return [_sweep(path, possible[run], rates[run]) for run in rates]


def _sweep(path: Path, possible: list[ProblemType], rates: dict[tuple[str, Dimensions], float]) -> Sweep:
    # Only a file of one size, such as 32 × 32 × 32, can fit several shapes.
    problem = next((problem for problem in possible if problem.shape in path.name), possible[0])
    sweep = Sweep(problem, {}, [path])
    for (device, dimensions), rate in rates.items():
        sweep.rates.setdefault(device, {})[problem.size_of(dimensions) or 0] = rate
    return sweep


def _choice(row: Row, column: str, known: tuple[str, ...]) -> str:
    given = row.text(column)
    for name in known:
        if name.lower() == given.lower():
            return name
    raise FieldError(column, f"{given[:40]!r} is unknown. {suggest(given[:40], known)}")


def _count(row: Row, column: str) -> int:
    value = row.number(column, whole=True)
    if not 1 <= value <= _MAX_COUNT or not value.is_integer():
        raise FieldError(column, f"needs a whole number from 1 to {_MAX_COUNT:,}, not {value:g}.")
    return int(value)


def _rate(row: Row) -> float:
    """Returns the row's rate in FLOP/s.

    Rates have three decimals, so outside the benchmark's format only other numbers show the decimal mark.
    """
    text = row.text("gflop/s")
    value = row.parse_number("gflop/s", text, alike=_OTHER_DECIMALS)
    if not 0 <= value < 1e12:
        raise FieldError("gflop/s", f"{text[:40]!r} is not a rate. Give a number from 0 to 1e12.")
    return value * 1e9


def pair_sweeps(sweeps: Iterable[Sweep]) -> list[Sweep]:
    """Joins the CPU-only and GPU-only sweeps of each problem. A sweep with both sides is kept as it is."""
    paired: list[Sweep] = []
    halves: dict[ProblemType, Sweep] = {}
    for sweep in sweeps:
        if not sweep.one_sided:
            paired.append(sweep)
            continue
        if sweep.problem not in halves:
            halves[sweep.problem] = Sweep(sweep.problem, {})
            paired.append(halves[sweep.problem])
        whole = halves[sweep.problem]
        whole.files += sweep.files
        for device, rates in sweep.rates.items():
            if whole.rates.setdefault(device, {}).keys() & rates.keys():
                raise InputError(
                    f"{' and '.join(map(str, whole.files))} hold {device} rows twice for {sweep.problem}. "
                    "Give one CPU file and one GPU file for each problem."
                )
            whole.rates[device] |= rates
    for whole in halves.values():
        if whole.one_sided:
            has, lacks = ("CPU", "GPU") if CPU in whole.rates else ("GPU", "CPU")
            raise InputError(
                f"{whole.files[0]} holds only {has} rows for {whole.problem}. "
                f"Add the {lacks} file with the same kernel, shape and iterations."
            )
    return paired


def write_sweep(sweep: Sweep, folder: Path) -> Path:
    """Writes the file that the benchmark would, under its name. The seconds follow from the rates."""
    problem = sweep.problem
    rows: list[Iterable[object]] = [HEADER]
    for size in sorted({size for rates in sweep.rates.values() for size in rates}):
        for device in sorted(sweep.rates, key=_DEVICES.index):
            if (rate := sweep.rates[device].get(size)) is not None:
                kib, seconds = problem.operand_bytes(size) / 1024, problem.flops(size) / rate if rate else 0.0
                case = (device, problem.kernel, *problem.dimensions(size), f"{kib:.3f}", problem.iterations)
                rows.append((*case, f"{seconds:.5f}", f"{rate / 1e9:.3f}"))
    path = folder / problem.file_name
    with path.open("w", encoding="utf-8", newline="") as file:
        write_rows(file, rows)
    return path
