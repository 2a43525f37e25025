"""Times the calls of expressions.yaml, in a child process.

Many of them wait for the host, so no CUDA graph can hold them. Their time is that of a program: the sum of
their kernels' times in a trace.
"""

from collections import defaultdict

import torch
from torch.profiler import ProfilerActivity, profile

from memorywall.measure.harness.isolation import serve
from memorywall.measure.harness.job import Result, Skipped
from memorywall.measure.harness.protocol import GRAPH_SECONDS, device_seconds
from memorywall.measure.runner import describe_failure
from memorywall.measure.subjects.expressions import call_of, operators_in
from memorywall.measure.subjects.timings import each_possible
from memorywall.records.kinds import LIST_SEPARATOR
from memorywall.records.recorder import Case

_MOST_CALLS, _KERNELS_NAMED = 10, 4


def _observe(case: Case) -> Result:
    call = call_of(case, "cuda")
    operators = operators_in(call)
    torch.cuda.reset_peak_memory_stats()
    before, elapsed = torch.cuda.memory_allocated(), device_seconds(call)
    peak, calls = (
        torch.cuda.max_memory_allocated() - before,
        min(int(GRAPH_SECONDS / elapsed) + 1, _MOST_CALLS),
    )
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        for _ in range(calls):
            call()
        torch.cuda.synchronize()
    durations = defaultdict(list)
    for event in trace.profiler.kineto_results.events():
        if event.device_type().name == "CUDA":
            durations[event.name()].append(1e-9 * event.duration_ns() / calls)
    if not durations:
        raise RuntimeError("PyTorch's profiler saw no kernels")
    names = sorted(durations, key=lambda name: -sum(durations[name]))[:_KERNELS_NAMED]
    return {
        "seconds": sum(map(sum, durations.values())),
        "elapsed_seconds": elapsed,
        "peak_bytes": peak,
        "launches": sum(map(len, durations.values())) // calls,
        "kernel_launches": LIST_SEPARATOR.join(str(len(durations[name]) // calls) for name in names),
        "kernel_seconds": LIST_SEPARATOR.join(f"{sum(durations[name]):.4g}" for name in names),
        "kernels": LIST_SEPARATOR.join(names),
        "operators": operators,
    }


def _time(case: Case) -> Result | Skipped:
    try:
        return _observe(case)
    except (RuntimeError, TypeError, ValueError, ImportError, AttributeError) as error:
        torch.cuda.synchronize()  # if the GPU itself failed, this ends the process
        return Skipped(f"{case['expression']}: {describe_failure(error)}")


if __name__ == "__main__":
    serve(lambda cases: each_possible(cases, _time))
