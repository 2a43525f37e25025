"""The process that calls the BLAS libraries. Its arguments: times, kernels or counters; then MAGMA's path."""

import re
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile

from memorywall.measure.harness.isolation import serve
from memorywall.measure.harness.job import Result, Skipped
from memorywall.measure.harness.launches import kernels_in, resources_in
from memorywall.measure.harness.libraries import Missing, defines_kernel
from memorywall.measure.harness.protocol import REPLAYS, capture, host_seconds, warm_seconds
from memorywall.measure.subjects.calls import TOLERANCE, each_possible
from memorywall.measure.suites.blas.routines import BlasProblem, EntryPoint, bind_entry, build_problem
from memorywall.measure.suites.blas.suite import as_one_graph
from memorywall.records.kinds import LIST_SEPARATOR
from memorywall.records.recorder import Case

# The rounding error of LU grows with the size of the matrix, and that of a matmul hardly does.
_LU_ALLOWANCE = 30
_TRIANGULAR_KERNEL = re.compile("trsm|trtri")


def _times(case: Case, problem: BlasProblem, entry: EntryPoint) -> Result | Skipped:
    entry.collect()
    error = problem.error()
    if not error < TOLERANCE[case["dtype"]] * (_LU_ALLOWANCE if case["routine"] == "getrf" else 1):
        return Skipped(f"the result of {entry.symbol} is {error:.1g} away from the float64 reference")
    if entry.capturable:
        seconds = warm_seconds(entry.run, capture(entry.run))
    else:
        seconds = host_seconds(entry.run, REPLAYS, problem.restore)
    return {
        "seconds": seconds,
        "timer": "graph" if entry.capturable else "host",
        "relative_error": float(f"{error:.2g}"),
        "entry_point": entry.symbol,
        "version": entry.library.version,
    }


def _kernels(case: Case, problem: BlasProblem, entry: EntryPoint) -> Result | Skipped:
    """Traces one warm call with CUPTI, which needs no permission and no graph."""
    problem.restore()
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        entry.run()
        torch.cuda.synchronize()
    launches = sorted(
        (event.start_ns(), event.start_ns() + event.duration_ns(), event.name())
        for event in trace.profiler.kineto_results.events()
        if event.device_type().name == "CUDA" and not event.name().startswith(("Memcpy", "Memset"))
    )
    if not launches:
        return Skipped("PyTorch's profiler saw no kernels")
    durations, busy, busy_until = defaultdict(list), 0, 0
    for start, end, name in launches:
        durations[name].append(1e-9 * (end - start))
        busy += max(end - max(start, busy_until), 0)
        busy_until = max(busy_until, end)
    names = sorted(durations, key=lambda name: -sum(durations[name]))
    is_magma = case["library"].startswith("magma")
    makers = ["magma" if is_magma and defines_kernel(entry.library.path, n) else "nvidia" for n in names]
    return {
        "launches": len(launches),
        "busy_seconds": 1e-9 * busy,
        "makers": LIST_SEPARATOR.join(makers),
        "kernel_launches": LIST_SEPARATOR.join(str(len(durations[name])) for name in names),
        "kernel_seconds": LIST_SEPARATOR.join(f"{sum(durations[name]):.6g}" for name in names),
        "kernels": LIST_SEPARATOR.join(names),
    }


def _counters(case: Case, problem: BlasProblem, entry: EntryPoint) -> Result:
    """Runs one call for Nsight Compute, and says how many of its reports belong to the call."""
    run = entry.run
    result: Result = {"reports": None}
    if entry.capturable:
        graph = capture(entry.run)
        result = {"reports": len(kernels_in(graph)[0])}
        if as_one_graph(case):
            kernels = resources_in(graph)
            main = next((k for k in kernels if _TRIANGULAR_KERNEL.search(k["kernel"])), kernels[0])
            run, result = graph.replay, {"reports": 1, **main}
    problem.restore()
    torch.cuda.synchronize()
    # The profiler saves and restores all allocated memory between its passes.
    torch.cuda.empty_cache()
    with torch.cuda.profiler.profile():
        run()
        if not entry.capturable:
            torch.cuda._sleep(1)  # with no graph to count its launches, this kernel marks the call's end
        torch.cuda.synchronize()
    return result


def _measurer(mode: str, magma_path: Path | None) -> Callable[[Case], Result | Skipped]:
    observe = {"times": _times, "kernels": _kernels, "counters": _counters}[mode]

    def measure(case: Case) -> Result | Skipped:
        problem = build_problem(case["routine"], case["dtype"], case["n"], case["batch"])
        try:
            entry = bind_entry(case, problem.operands, magma_path)
        except Missing as missing:
            return Skipped(str(missing))
        # MAGMA's LU works on streams of its own.
        torch.cuda.synchronize()
        entry.run()
        torch.cuda.synchronize()
        return observe(case, problem, entry)

    return measure


if __name__ == "__main__":
    measure = _measurer(sys.argv[1], Path(sys.argv[2]) if sys.argv[2:] else None)
    serve(lambda cases: each_possible(cases, measure))
