"""The `blas` suite: cuBLAS and cuSOLVER against MAGMA, on the same operands."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice, product, takewhile
from operator import itemgetter

from memorywall.measure.harness.counters import (
    KEPT,
    explain_failure,
    ncu_command,
    profiler_error,
    require_ncu,
)
from memorywall.measure.harness.isolation import Attempt, finished, release_memory, run_child, surviving
from memorywall.measure.harness.job import Job, Result, Skipped, SuiteOptions, Unavailable, doubling, spread
from memorywall.records.foreign.ncu.launches import Launch, parse_every_metric
from memorywall.records.foreign.ncu.values import DURATION
from memorywall.records.kinds import BLAS_SHARES, BLAS_SUMS, STALLS
from memorywall.records.recorder import Case

_BOTH = ("fp32", "fp64")
_RIVALS = ("cublas", "magma")
_SOLVERS = ("cusolver", "magma")
# Every batch holds about this many elements in each operand, which is more than any L2 holds of three.
_BATCH_ELEMENTS = 16_000_000
_group = itemgetter("routine", "library")

_WARP_CYCLES = "smsp__warps_active.sum"
_STALLED = {f"stall_{reason}": f"smsp__warps_issue_stalled_{reason}.sum" for reason in STALLS}
_THEORETICAL = "sm__maximum_warps_per_active_cycle_pct"
_SHARED = ("launch__shared_mem_per_block_static", "launch__shared_mem_per_block_dynamic")
_SHAPE = {
    "blocks": "launch__grid_size",
    "block_threads": "launch__block_size",
    "registers_per_thread": "launch__registers_per_thread",
}
METRICS = (
    *(DURATION, *BLAS_SUMS.values(), *BLAS_SHARES.values()),
    *(_WARP_CYCLES, *_STALLED.values(), _THEORETICAL, *_SHARED, *_SHAPE.values()),
)
_END_MARK = "spin_kernel"


@dataclass(frozen=True)
class _RoutineSweep:
    routine: str
    libraries: Sequence[str]
    timed: Sequence[int]
    profiled: Sequence[int]
    dtypes: Sequence[str] = _BOTH


def _sizes(low: int, high: int) -> list[int]:
    return doubling(low, high, per_octave=2, multiple=32)


_SWEEPS = (
    _RoutineSweep("gemm", _RIVALS, _sizes(32, 8192), (256, 1024, 4096)),
    _RoutineSweep("gemm", ["cublas"], _sizes(32, 8192), (256, 1024, 4096), ("tf32", "bf16", "fp16")),
    _RoutineSweep("gemv", _RIVALS, _sizes(128, 16384), (1024, 4096, 16384)),
    _RoutineSweep("gemv_t", _RIVALS, _sizes(128, 16384), (1024, 4096, 16384)),
    _RoutineSweep("symv", _RIVALS, _sizes(128, 16384), (1024, 4096, 16384)),
    _RoutineSweep("symv", ["cublas-atomics"], _sizes(128, 16384), (16384,)),
    _RoutineSweep(
        "gemm_batched", _RIVALS, (4, 8, 12, 16, 20, 24, 28, 32, 40, 48, 64, 96, 128), (8, 16, 32, 64)
    ),
    *(
        _RoutineSweep(routine, ["cublas"], doubling(2**10, 2**26)[::2], profiled, [dtype])
        for routine in ("axpy", "dot")
        for dtype, profiled in {"fp32": (), "fp64": (2**14, 2**20, 2**26)}.items()
    ),
    # `magma_dgemm` and its siblings, to show whose kernels they run.
    *(_RoutineSweep(routine, ["magma-driver"], (1024, 4096), ()) for routine in ("gemm", "gemv", "trsm")),
    _RoutineSweep("gemm_batched", ["magma-driver"], (8, 16, 32, 64), ()),
    # Profiling takes a quarter of a second a launch, and a large LU has thousands. Its first panel has few.
    _RoutineSweep("getrf_panel", _SOLVERS, doubling(512, 16384), (), ["fp32"]),
    _RoutineSweep("getrf_panel", _SOLVERS, doubling(512, 16384), (1024, 4096, 16384), ["fp64"]),
    _RoutineSweep("getrf", _SOLVERS, doubling(64, 16384), (), ["fp32"]),
    _RoutineSweep("getrf", _SOLVERS, doubling(64, 16384), (64,), ["fp64"]),
    _RoutineSweep("getrf", _SOLVERS, (32, 16), (32, 16), ["fp64"]),
    _RoutineSweep("trsm", _RIVALS, _sizes(64, 8192), (2048, 4096, 8192)),
)


def _cases(sweep: _RoutineSweep, sizes: Sequence[int]) -> list[Case]:
    batched = sweep.routine == "gemm_batched"
    return [
        {
            **{"routine": sweep.routine, "dtype": dtype, "n": n},
            **{"batch": _BATCH_ELEMENTS // n**2 if batched else 1, "library": library},
        }
        for dtype, n, library in product(sweep.dtypes, sizes, sweep.libraries)
    ]


def _short(sizes: Sequence[int]) -> list[int]:
    return [n for n in sizes if n in (8, 32, 1024, 4096, 2**26)][-2:]


def jobs(options: SuiteOptions) -> list[Job]:
    if options.short:
        timed = [case for sweep in _SWEEPS for case in _cases(sweep, _short(sweep.timed))]
        profiled = []
    else:
        timed = [case for sweep in _SWEEPS for case in _cases(sweep, sweep.timed)]
        profiled = [case for sweep in _SWEEPS for case in _cases(sweep, sweep.profiled)]

    def child(mode: str) -> list[str]:
        magma = [str(options.magma.resolve())] if options.magma else []
        return [sys.executable, "-m", "memorywall.measure.suites.blas.child", mode, *magma]

    def plainly(mode: str, cases: Sequence[Case]) -> Iterator[Result | Skipped]:
        release_memory()
        return surviving(cases, partial(run_child, child(mode)), _group)

    def with_counters(cases: Sequence[Case]) -> Iterator[Result | Skipped]:
        require_ncu()
        for _, part in groupby(cases, key=as_one_graph):
            yield from surviving(list(part), partial(_profile_calls, child("counters")), _group)

    # Tracing leaves hooks in the driver that slow launches, so it shares no process with timing.
    listed = [
        Job(f"blas-{mode}", f"blas_{mode}", timed, partial(plainly, mode)) for mode in ("times", "kernels")
    ]
    if counted := spread(profiled, options.counters):
        listed.append(Job("blas-counters", "blas_counters", counted, with_counters))
    return listed


def as_one_graph(case: Case) -> bool:
    """Tells whether to profile a call as one graph: a triangular solve has hundreds of launches.

    In that mode the profiler adds 0.25 ms or more to all that it times, so other calls need another process.
    """
    return case["routine"] == "trsm"


def _profile_calls(child: Sequence[str], cases: Sequence[Case]) -> Attempt:
    """Reads from Nsight Compute what kept the SMs busy, and what their warps waited for."""
    command = ncu_command(METRICS, "graph" if as_one_graph(cases[0]) else "node")
    calls, output = finished(run_child([*command, *child], cases))
    reports = parse_every_metric(output)
    if not reports and profiler_error(output):
        raise Unavailable(explain_failure(output))
    yield from per_call(calls, reports, complete=len(calls) == len(cases))
    return output


def per_call(
    calls: Sequence[Result | Skipped], reports: Sequence[Launch], complete: bool
) -> Iterator[Result | Skipped]:
    """Shares out the profiler's reports. A call that could not count its own ends at a marking kernel."""
    remaining = iter(reports)
    outcomes: list[Result | Skipped] = []
    for call in calls:
        if isinstance(call, Skipped):
            outcomes.append(call)
            continue
        if call["reports"] is None:
            own = list(takewhile(lambda report: _END_MARK not in report.kernel, remaining))
        else:
            own = list(islice(remaining, call["reports"]))
        if not own or len(own) < (call["reports"] or 0):
            raise Unavailable(f"no counters: ncu reported too few launches. {KEPT}")
        try:
            outcomes.append({**_totals(own), **(call if "kernel" in call else _main_kernel(own))})
        except KeyError as missing:
            outcomes.append(Skipped(f"ncu has no {missing.args[0]} for this call on this GPU"))
    if complete and next(remaining, None):
        raise Unavailable(f"no counters: ncu reported too many launches. {KEPT}")
    return iter(outcomes)


def _totals(reports: Sequence[Launch]) -> Result:
    def total(metric: str) -> float:
        return sum(report.metrics[metric] for report in reports)

    def time_weighted(metric: str) -> float:
        return sum(report.metrics[metric] * report.metrics[DURATION] for report in reports) / total(DURATION)

    return {
        "profiled_seconds": 1e-9 * total(DURATION),
        **{column: round(total(metric)) for column, metric in BLAS_SUMS.items()},
        **{column: time_weighted(metric) / 100 for column, metric in BLAS_SHARES.items()},
        **{column: total(metric) / max(total(_WARP_CYCLES), 1) for column, metric in _STALLED.items()},
    }


def _main_kernel(reports: Sequence[Launch]) -> Result:
    """Returns the registers, shared memory and occupancy of the call's longest launch."""
    longest = max(reports, key=lambda report: report.metrics[DURATION])
    return {
        "kernel": longest.kernel,
        **{column: round(longest.metrics[metric]) for column, metric in _SHAPE.items()},
        "shared_bytes_per_block": round(sum(longest.metrics[metric] for metric in _SHARED)),
        "theoretical_occupancy": longest.metrics[_THEORETICAL] / 100,
    }
