"""How scattered the indices of a gather or a scatter are, from their values."""

from collections.abc import Callable

import torch
from torch import Tensor

from memorywall.units import DRAM_BURST_BYTES, SECTOR_BYTES
from memorywall.workloads.aten.lookups import WARP, WINDOW, indexed_axes
from memorywall.workloads.aten.recording import IndexStatistics, Operator, View


def index_statistics(operator: Operator, values_of: Callable[[View], Tensor]) -> IndexStatistics | None:
    """Summarises a window of consecutive indices. An operator that takes no indices gives None."""
    axes = indexed_axes(operator)
    if not axes or any(it.index.stored_elements < WARP for it in axes):
        return None
    offsets, span = [], 1
    for axis in axes:
        stored = [slice(None) if stride else slice(1) for stride in axis.index.strides]
        places = values_of(axis.index)[tuple(stored)].long() % axis.size
        offsets.append(places * axis.stride_bytes)
        span += int(places.max() - places.min()) * axis.stride_bytes
    flat = sum(offsets[1:], offsets[0]).flatten()
    count = min(len(flat), WINDOW) // WARP * WARP
    window = flat[(len(flat) - count) // 2 :][:count]
    sectors = (window // SECTOR_BYTES).view(-1, WARP).sort()[0]
    shares = (
        len(torch.unique(window)) / count,
        (int(sectors.diff().count_nonzero()) + len(sectors)) / count,
        len(torch.unique(window // DRAM_BURST_BYTES)) / count,
        span / (1 + sum((it.size - 1) * it.stride_bytes for it in axes)),
    )
    return IndexStatistics(*(float(f"{it:.3g}") for it in shares))
