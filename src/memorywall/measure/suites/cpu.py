"""The `cpu` suite: the host's latency against footprint, and daxpy bandwidth against threads."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import numpy as np

from memorywall._base.compiling.loops import compiled
from memorywall.measure.harness.job import Job, Result, SuiteOptions, doubling
from memorywall.measure.harness.provenance import host_memory_bytes, usable_cores
from memorywall.records.recorder import Case

_LINE_WORDS = 8
_HOPS = 2**18


@compiled()
def _follow(chain: np.ndarray, index: np.uint64, hops: int) -> np.uint64:
    for _ in range(hops):
        index = chain[index]
    return index


@compiled(nogil=True)
def _daxpy(a: float, x: np.ndarray, y: np.ndarray, laps: int) -> None:
    for _ in range(laps):
        for i in range(len(x)):
            y[i] += a * x[i]


def _median_seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return median(times)


def jobs(options: SuiteOptions, largest_bytes: int = 2**30) -> list[Job]:
    per_octave = 1 if options.short else 2
    largest_bytes = min(largest_bytes, 1 << (host_memory_bytes() // 4).bit_length() - 1)
    footprints = doubling(2**12, largest_bytes, per_octave, 64)
    threads = sorted({*doubling(1, usable_cores(), per_octave), usable_cores()})
    daxpy = [{"threads": 1, "footprint_bytes": size} for size in doubling(2**14, largest_bytes // 2)]
    daxpy += [{"threads": count, "footprint_bytes": largest_bytes} for count in threads]
    return [
        Job("cpu-latency", "cpu_latency", [{"footprint_bytes": size} for size in footprints], _chase),
        Job("cpu-daxpy", "cpu_daxpy", daxpy, lambda cases: map(_time_daxpy, cases)),
    ]


def _chase(cases: Sequence[Case]) -> Iterator[Result]:
    rng = np.random.default_rng(0)
    for case in cases:
        yield _time_chase(rng.permutation(case["footprint_bytes"] // 64).astype(np.uint64) * _LINE_WORDS)


def _time_chase(order: np.ndarray) -> Result:
    chain = np.zeros(len(order) * _LINE_WORDS, np.uint64)
    chain[order] = np.roll(order, -1)
    warm_hops, repeats = min(len(order), 2**20), 3
    visited = [np.uint64(_follow(chain, order[0], warm_hops))]
    seconds = _median_seconds(lambda: visited.append(np.uint64(_follow(chain, visited[-1], _HOPS))), repeats)
    if visited[-1] != order[(warm_hops + repeats * _HOPS) % len(order)]:
        raise RuntimeError("the pointer chase ended at the wrong place")
    return {"seconds": seconds / _HOPS}


def _time_daxpy(case: Case) -> Result:
    threads, repeats = case["threads"], 5
    elements = case["footprint_bytes"] // 16 // threads
    laps = max(1, 2**27 // case["footprint_bytes"])
    with ThreadPoolExecutor(threads) as pool:
        # Drawn on the workers, so that pages are spread over the memory nodes that use them.
        parts = list(
            pool.map(lambda seed: np.random.default_rng(seed).normal(size=(2, elements)), range(threads))
        )
        x, y = parts[-1][:, -64:]
        expected = y + 0.5 * x * laps * (repeats + 1)

        def run() -> None:
            list(pool.map(lambda part: _daxpy(0.5, part[0], part[1], laps), parts))

        run()
        seconds = _median_seconds(run, repeats)
    np.testing.assert_allclose(y, expected, rtol=1e-6)
    return {"bytes": 24 * elements * threads * laps, "seconds": seconds}
