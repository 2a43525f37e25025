"""What an operator launches, and how long the GPU idles between its launches.

The plain function launches its kernels one by one, and a plan as CUDA graphs. That makes the gaps between
kernels shorter, and those around a memset longer.
"""

import ctypes
from typing import NamedTuple

import torch
from torch.cuda._utils import _check_cuda, _get_cuda_library

# Rounded means, from PyTorch's profiler on training steps on an H100.
_ALONE_SECONDS, _IN_GRAPH_SECONDS = 1.8e-6, 0.4e-6
_MEMSET_IN_GRAPH_SECONDS = 8e-6  # 4 µs while the link is idle, and 12 µs during a fetch
_KERNEL_NODE = 0  # CU_GRAPH_NODE_TYPE_KERNEL


class Nodes(NamedTuple):
    """Of the graph of one operator."""

    kernels: int = 0
    memsets: int = 0  # and copies

    def idle_seconds(self, in_graph: bool) -> float:
        if in_graph:
            return self.kernels * _IN_GRAPH_SECONDS + self.memsets * _MEMSET_IN_GRAPH_SECONDS
        return (self.kernels + self.memsets) * _ALONE_SECONDS


def nodes_in(graph: torch.cuda.CUDAGraph) -> Nodes:
    """It must have been made with `keep_graph`."""
    driver, handle, count = _get_cuda_library(), ctypes.c_void_p(graph.raw_cuda_graph()), ctypes.c_size_t()
    _check_cuda(driver.cuGraphGetNodes(handle, None, ctypes.byref(count)))
    if not count.value:
        return Nodes()
    nodes, kind, kernels = (ctypes.c_void_p * count.value)(), ctypes.c_int(), 0
    _check_cuda(driver.cuGraphGetNodes(handle, nodes, ctypes.byref(count)))
    for node in nodes:
        _check_cuda(driver.cuGraphNodeGetType(ctypes.c_void_p(node), ctypes.byref(kind)))
        kernels += kind.value == _KERNEL_NODE
    return Nodes(kernels, len(nodes) - kernels)
