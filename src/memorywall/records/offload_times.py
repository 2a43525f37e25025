"""The times of an `offload` record, for each BLAS call, on the CPU and the GPU, by iteration count."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from memorywall.workloads.blas import ITERATIONS, BlasCall

GPU_LIBRARY = "cublas"


class TimedLoop(NamedTuple):
    calls: int
    seconds: float


def seconds_for(runs: Iterable[TimedLoop], iterations: int) -> float:
    """Returns the time of `iterations` calls. Past the longest run, a call costs what the timed calls did."""
    timed = dict(sorted(runs))
    if iterations in timed:
        return timed[iterations]
    fewest, most = min(timed), max(timed)
    per_call = (timed[most] - timed[fewest]) / (most - fewest) if most > fewest else timed[most] / most
    # A record that was resumed can lack a call's shortest runs, and the line may reach zero before them.
    least = timed[most] * min(iterations / most, 1)
    return max(timed[most] + (iterations - most) * max(per_call, 0.0), least)


class Route(NamedTuple):
    """How operands reach the GPU, from pinned or pageable memory.

    `once`: all operands in, every call, the result out. `always`: that round for each call. `resident`: the
    matrix A goes in once, and each call takes the other input and returns its result. `unified`: as
    `once`, by prefetching managed memory.
    """

    transfer: str = "once"
    memory: str = "pinned"


# Seconds for each count in ITERATIONS.
Times = dict[BlasCall, tuple[float, ...]]


class OffloadTimes(NamedTuple):
    cpu: dict[str, Times]  # by library
    gpu: dict[Route, Times]


def offload_times(record: pd.DataFrame) -> OffloadTimes:
    """Gathers a record's times. A library with several thread counts gets a name for each, such as `mkl-8`.

    Names are in lower case, as `--library` is read.
    """
    counts = record.groupby("library")["threads"].nunique()
    runs: dict[str | Route, dict[BlasCall, list[TimedLoop]]] = defaultdict(lambda: defaultdict(list))
    columns = ["library", "threads", "transfer", "memory", "calls", "seconds", *BlasCall._fields]
    several = set(counts.index[counts > 1])
    for library, threads, transfer, memory, calls, seconds, *work in record[columns].to_numpy(object):
        name = (f"{library}-{threads}" if library in several else library).lower()
        runs[name if transfer == "none" else Route(transfer, memory)][BlasCall(*work)].append(
            TimedLoop(calls, seconds)
        )
    times = OffloadTimes({}, {})
    for side, of_side in runs.items():
        seconds = {
            work: tuple(seconds_for(loops, count) for count in ITERATIONS) for work, loops in of_side.items()
        }
        if isinstance(side, Route):
            times.gpu[side] = seconds
        else:
            times.cpu[side] = seconds
    return times
