"""One allocation on the GPU, in which operators are made to put their results at chosen addresses.

Most operators allocate their own results. So while one is captured in a CUDA graph, all the arena but one gap
is taken, and PyTorch's allocator has no other place to give it. Small requests have segments of their own,
so they cannot be steered.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import UntypedStorage

from memorywall.workloads.allocator import PAGE_BYTES, SHARED_BELOW_BYTES

_OWNER = "arena"  # an attribute of a storage, which keeps its memory alive


class CaptureError(RuntimeError):
    """The allocator has not done as expected."""


def reason_of(error: RuntimeError) -> str:
    return str(error).partition("\n")[0].partition(". ")[0]


class _Stream(NamedTuple):
    stream: torch.cuda.Stream
    pool: Any
    graphs: list[torch.cuda.CUDAGraph]  # which keep the pool alive


@cache
def _capturing_stream(device: torch.device) -> _Stream:
    return _Stream(torch.cuda.Stream(device), torch.cuda.graph_pool_handle(), [])


@contextmanager
def _captured(device: torch.device, pool: Any, keep_graph: bool = False) -> Iterator[torch.cuda.CUDAGraph]:
    graph = torch.cuda.CUDAGraph(keep_graph)
    with torch.cuda.stream(_capturing_stream(device).stream):
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            yield graph
        finally:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The CUDA Graph is empty")
                graph.capture_end()


def size_for(packed_bytes: int) -> int:
    """With a page at each end, so that what lies beside a gap is never small. It has its own segment."""
    return max((-(-packed_bytes // PAGE_BYTES) + 2) * PAGE_BYTES, SHARED_BELOW_BYTES)


class Arena:
    def __init__(self, packed_bytes: int, device: torch.device) -> None:
        self._size, self._device, self._pool = size_for(packed_bytes), device, torch.cuda.graph_pool_handle()
        self._graphs: list[torch.cuda.CUDAGraph] = []
        self._keep_blas_workspace()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # during a capture, the allocator cannot make room itself
        with self.captured():
            self._start = self._take(self._size).data_ptr()

    def _keep_blas_workspace(self) -> None:
        """Graphs will have its address, so it lies in a pool that is never released."""
        own = _capturing_stream(self._device)
        square = torch.zeros(16, 16, dtype=torch.float16, device=self._device)
        torch.addmm(square[0], square @ square, square)  # a handle cannot be made during a capture
        with _captured(self._device, own.pool) as graph:
            torch.addmm(square[0], square @ square, square)
        # Later versions of PyTorch drop the workspace with any graph of its stream, so none may die now.
        self._graphs.append(graph)
        own.graphs[:] = own.graphs or [graph]

    @contextmanager
    def captured(self, keep_graph: bool = False) -> Iterator[torch.cuda.CUDAGraph]:
        """With `keep_graph`, the graph can be looked into afterwards."""
        with _captured(self._device, self._pool, keep_graph) as graph:
            self._graphs.append(graph)
            yield graph

    @contextmanager
    def gap(self, offset: int, size: int) -> Iterator[None]:
        """Within a capture. What is allocated here must be dropped before the next gap is opened."""
        below, gap, above = (
            self._take(it) for it in (PAGE_BYTES + offset, size, self._size - PAGE_BYTES - offset - size)
        )
        if self.offset_of(gap) != offset:
            raise CaptureError("PyTorch's allocator has other settings than its own")
        del gap
        yield
        del below, above

    def close(self) -> None:
        """Takes the whole arena, so that PyTorch's statistics count it as allocated."""
        with self.captured():
            self._whole = self._take(self._size)
        torch.cuda.synchronize()

    def offset_of(self, storage: UntypedStorage) -> int:
        return storage.data_ptr() - self._start - PAGE_BYTES

    def at(self, offset: int, size: int) -> UntypedStorage:
        storage = torch._C._construct_storage_from_data_pointer(
            self._start + PAGE_BYTES + offset, self._device, size
        )
        setattr(storage, _OWNER, self)
        return storage

    def _take(self, size: int) -> UntypedStorage:
        return UntypedStorage(size, device=self._device)
