"""Measures the link in each direction, alone and while the other direction is busy."""

from functools import cache
from statistics import median

from memorywall.plan.problem import LinkRates
from memorywall.records.graph_file import Link
from memorywall.runtime.execute.backend import Backend
from memorywall.runtime.execute.executor import FETCH, STORE
from memorywall.workloads.task_graph import TaskGraph

COPY_BYTES = 32 * 2**20
_LONG_COPY_BYTES = 256 * 2**20
_TIMED_BYTES = 256 * 2**20
_REPEATS = 3


def link_for(backend: Backend, graph: TaskGraph) -> LinkRates:
    """Returns the link's rates, timed with long copies if most bytes are in long arrays.

    Long copies can run faster.
    """
    sizes = [array.bytes for array in graph.arrays.values()]
    mostly_long = 2 * sum(size for size in sizes if size >= _LONG_COPY_BYTES) > sum(sizes)
    return measure_link(backend, _LONG_COPY_BYTES if mostly_long else COPY_BYTES)


def measure_link(backend: Backend, copy_bytes: int) -> LinkRates:
    """Returns the link's rates, which are measured once in a process for each GPU."""
    return _measured(backend, backend.place, copy_bytes)


@cache
def _measured(backend: Backend, place: int, copy_bytes: int) -> LinkRates:
    return measure_link_again(backend, copy_bytes)


def measure_link_again(backend: Backend, copy_bytes: int) -> LinkRates:
    copies = _TIMED_BYTES // copy_bytes
    with backend.session(2 * copy_bytes):
        device = [backend.on_device(copy_bytes) for _ in range(2)]
        host = [backend.on_host((copy_bytes,), backend.byte) for _ in range(2)]
        ends = {FETCH: (device[0], host[0]), STORE: (host[1], device[1])}

        def copy(lane: int, size: int = copy_bytes) -> None:
            backend.issue(lane, backend.copy, *(end[:size] for end in ends[lane]))

        def once(lane: int, size: int, shared: bool) -> float:
            for _ in range(2 * (copies + 1) if shared else 0):
                copy(FETCH + STORE - lane)
            copy(lane)  # the rest queue up behind it, so that the host's time to issue them is not timed
            start = backend.mark(lane, timed=True)
            for _ in range(copies):
                copy(lane, size)
            end = backend.mark(lane, timed=True)
            backend.finish()
            return backend.seconds(start, end) / copies

        def seconds(lane: int, size: int, shared: bool = False) -> float:
            return median(once(lane, size, shared) for _ in range(_REPEATS))

        alone = [copy_bytes / seconds(lane, copy_bytes) for lane in (FETCH, STORE)]
        shared = [copy_bytes / seconds(lane, copy_bytes, shared=True) for lane in (FETCH, STORE)]
        latency = seconds(FETCH, 1)
    return LinkRates(Link(alone[0], alone[1], latency), Link(shared[0], shared[1], latency))
