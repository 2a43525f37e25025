"""The `offload` suite, GPU-BLOB's experiment: one BLAS call on the CPU, and on the GPU with its transfers."""

import math
import sys
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby, pairwise, product
from statistics import median
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from memorywall.measure.harness.job import Job, Result, Skipped, SuiteOptions, doubling
from memorywall.measure.harness.native import CallLoop
from memorywall.measure.harness.provenance import gpu_lack
from memorywall.measure.subjects.cpu_blas import CpuLibrary, FortranScript, find_libraries
from memorywall.records.offload_times import GPU_LIBRARY, TimedLoop, seconds_for
from memorywall.records.recorder import Case
from memorywall.simulate.offload.model import offload_threshold
from memorywall.workloads.blas import ITERATIONS, LARGEST_DIMENSION, SHAPES, BlasCall, Shape, shapes_of

if TYPE_CHECKING:
    from memorywall.measure.subjects.gpu_blas import Gpu


_FINE_ROUNDS = (6, 5, 4)
_PASSES = 3
# After a run this long, no longer one is made: by then the time grows in step with the calls.
_LONG_SECONDS = 4e-3
_TOLERANCE = {"fp32": 1e-4, "fp64": 1e-12}
_SAMPLED = 8
# The run that stands for each count of iterations, or why there is none.
Timing = dict[int, TimedLoop] | Skipped


class Side(NamedTuple):
    library: str
    threads: int
    transfer: str
    memory: str


_GPU_SIDES = [
    *(Side(GPU_LIBRARY, 1, transfer, "pinned") for transfer in ("once", "always", "resident")),
    *(Side(GPU_LIBRARY, 1, transfer, "pageable") for transfer in ("once", "always")),
]


def jobs(options: SuiteOptions) -> list[Job]:
    return [offload_job(options, with_gpu=not gpu_lack())]


def offload_job(options: SuiteOptions, with_gpu: bool, shapes: Sequence[Shape] = SHAPES) -> Job:
    """Returns the job, in which a case names a slot of a sweep, and its result the size that filled it."""
    libraries, notes = find_libraries(options.blas)
    for note in [*notes, *([] if with_gpu else ["there is no GPU, so only the CPU is timed"])]:
        print(f"offload: {note}", file=sys.stderr)
    sides = [Side(library.name, library.threads, "none", "pageable") for library in libraries]
    sides += _GPU_SIDES if with_gpu else []
    if options.short:
        shapes = [shapes_of(op)[0] for op in ("gemm", "gemv")]
    cases = [
        {
            "op": shape.op,
            "dtype": dtype,
            "shape": shape.name,
            "slot": slot,
            **side._asdict(),
            "iterations": count,
        }
        for dtype, shape in product(("fp32", "fp64"), shapes)
        for slot in range(len(doubling(1, shape.largest_size)) + sum(_FINE_ROUNDS))
        for side, count in product(sides, ITERATIONS)
    ]
    return Job("offload", "offload", cases, partial(_measure, libraries=libraries, sides=sides))


def _measure(
    cases: Sequence[Case], libraries: list[CpuLibrary], sides: list[Side]
) -> Iterator[Result | Skipped]:
    shapes = {(shape.op, shape.name): shape for shape in SHAPES}
    for dtype, of_dtype in groupby(cases, lambda case: case["dtype"]):
        bench = _Operands(dtype, libraries, sides)
        for key, of_shape in groupby(of_dtype, lambda case: (case["op"], case["shape"])):
            timings = bench.sweep(shapes[key])
            sizes = sorted(timings)
            for case in of_shape:
                size = sizes[case["slot"]]
                timing = timings[size][Side(*(case[field] for field in Side._fields))]
                dimensions = dict(zip("mnk", shapes[key].dimensions(size), strict=True))
                yield (
                    timing
                    if isinstance(timing, Skipped)
                    else dimensions | timing[case["iterations"]]._asdict()
                )


class _Operands:
    """One precision's operands. Every call uses the start of the same three arrays."""

    def __init__(self, dtype: str, libraries: list[CpuLibrary], sides: list[Side]) -> None:
        self._dtype, self._sides = dtype, sides
        self._libraries = {library.name: library for library in libraries}
        element = np.float32 if dtype == "fp32" else np.float64
        rng = np.random.default_rng(0)
        self._pageable = [rng.standard_normal(LARGEST_DIMENSION**2, element) for _ in range(3)]
        self._gpu: Gpu
        if _GPU_SIDES[0] in sides:
            from memorywall.measure.subjects import gpu_blas

            self._gpu = gpu_blas.Gpu(self._pageable)

    def sweep(self, shape: Shape) -> dict[int, dict[Side, Timing]]:
        timings: dict[int, dict[Side, Timing]] = {}
        sizes = doubling(1, shape.largest_size)
        for count in (*_FINE_ROUNDS, 0):
            for side in self._sides:
                scripts = [self._checked_script(shape.product(self._dtype, size), side) for size in sizes]
                timed = iter(_time([loop for loop in scripts if isinstance(loop, CallLoop)], side.transfer))
                for size, script in zip(sizes, scripts, strict=True):
                    timings.setdefault(size, {})[side] = (
                        script if isinstance(script, Skipped) else next(timed)
                    )
                if side.library != GPU_LIBRARY:
                    _wait_for_idle_threads()
            sizes = finer_sizes(timings, _thresholds(timings, self._sides), count)
        return timings

    def _checked_script(self, work: BlasCall, side: Side) -> CallLoop | Skipped:
        host = self._gpu.pinned if side.memory == "pinned" else self._pageable
        if side.library == GPU_LIBRARY:
            self._gpu.erase(work)
            script = self._gpu.script(work, side.transfer, host)
        else:
            script = FortranScript(self._libraries[side.library], work, host)
        sample, exact, scale = _reference(work, host)
        host[2][sample] = 1e30
        script.seconds(1)
        if not np.abs(host[2][sample] - exact).max() <= _TOLERANCE[self._dtype] * scale:
            return Skipped(f"{side.library}'s {work.routine} differs from the float64 reference")
        return script


def _reference(work: BlasCall, host: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, float]:
    """Returns the places of some entries of the result, their float64 values, and their usual size."""
    m, n, k = (work.m, work.n, work.k) if work.op == "gemm" else (work.m, 1, work.n)
    rows, columns = (np.linspace(0, size - 1, _SAMPLED).astype(int) for size in (m, n))
    a, b = host[0][: m * k].reshape(k, m)[:, rows], host[1][: k * n].reshape(n, k)[columns]
    return columns * m + rows, (a.T.astype(float) * b).sum(axis=1), k**0.5


def _time(scripts: list[CallLoop], transfer: str) -> list[dict[int, TimedLoop]]:
    """Takes medians over three passes, so that other work on the machine spoils at most one value."""
    first = [_first_pass(script, pays_once=transfer in ("once", "resident")) for script in scripts]
    times = [{calls: [seconds] for calls, seconds in passed.items()} for passed in first]
    for _ in range(_PASSES - 1):
        for script, of_script in zip(scripts, times, strict=True):
            if of_script[1][0] < 5 * _LONG_SECONDS:
                script.seconds(1)  # brings its operands back into the caches
            for calls, seconds in of_script.items():
                seconds.append(_seconds(script, calls))
    runs = [
        [TimedLoop(calls, median(seconds)) for calls, seconds in of_script.items()] for of_script in times
    ]
    return [{count: made[min(i, len(made) - 1)] for i, count in enumerate(ITERATIONS)} for made in runs]


def _first_pass(script: CallLoop, pays_once: bool) -> dict[int, float]:
    """Times each count of calls until a run is long, and far outweighs a transfer that is paid once."""
    script.seconds(1)
    times: dict[int, float] = {}
    for calls in ITERATIONS:
        times[calls] = _seconds(script, calls)
        if times[calls] > max(_LONG_SECONDS, 4 * times[1] * pays_once):
            break
    return times


def _seconds(script: CallLoop, calls: int) -> float:
    first = script.seconds(calls)
    return first if first > _LONG_SECONDS / 8 else median([first, *(script.seconds(calls) for _ in range(4))])


def _thresholds(timings: dict[int, dict[Side, Timing]], sides: list[Side]) -> Iterator[int | None]:
    cpus = [side for side in sides if side.library != GPU_LIBRARY]
    gpus = [side for side in sides if side.library == GPU_LIBRARY]
    for cpu, gpu, count in product(cpus, gpus, ITERATIONS):
        timed = {
            size: [1 / seconds_for(runs.values(), count) for runs in (host, device)]
            for size, of_size in timings.items()
            if isinstance(host := of_size[cpu], dict) and isinstance(device := of_size[gpu], dict)
        }
        yield offload_threshold(
            timed, (rates[0] for rates in timed.values()), (rates[1] for rates in timed.values())
        )


def _wait_for_idle_threads() -> None:
    """Waits while a library's threads spin after a call, which would slow the next timing."""
    for _ in range(15):
        used = time.process_time()
        time.sleep(0.02)
        if time.process_time() - used < 0.01:
            return


def finer_sizes(sizes: Collection[int], thresholds: Iterable[int | None], count: int) -> list[int]:
    """Picks `count` new sizes. Each halves, on a log scale, the gap that leaves the most doubt.

    A threshold lies in the gap below the size that stands for it. With none, the widest gaps are halved.
    """
    crossings = Counter(thresholds)
    # The small weight that every gap has is least for tiny sizes, where all times are overhead.
    gaps = {(low, high): crossings[high] + min(low, 16) / 32 for low, high in pairwise(sorted(sizes))}
    chosen = []
    for _ in range(count):
        wide = (gap for gap in gaps if gap[1] - gap[0] > 1)
        low, high = max(wide, key=lambda gap: gaps[gap] ** 0.5 * math.log(gap[1] / gap[0]))
        middle = min(max(round(math.sqrt(low * high)), low + 1), high - 1)
        weight = gaps.pop((low, high))
        gaps[low, middle] = gaps[middle, high] = max(weight / 2, min(weight, 0.5))
        chosen.append(middle)
    return sorted(chosen)
