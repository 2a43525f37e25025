"""How scattered the indices of a gather or a scatter are, from their values."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor

from memorywall.capturing.storages import Storages
from memorywall.capturing.values import value_of, written_by
from memorywall.errors import InputError
from memorywall.units import DRAM_BURST_BYTES, SECTOR_BYTES
from memorywall.workloads.aten.lookups import WARP, WINDOW, IndexedAxis, indexed_axes
from memorywall.workloads.aten.recording import IndexStatistics, Operator, View, views_in

_LEAST_INDICES = 4096  # with fewer, the launch takes longer than any order of them would


def index_statistics(operator: Operator, values_of: Callable[[View], Tensor]) -> IndexStatistics | None:
    """Summarises a window of consecutive indices. An operator that takes no indices gives None."""
    axes = indexed_axes(operator)
    if not axes or any(it.values.stored_elements < WARP for it in axes):
        return None
    offsets, span = [], 1
    for axis in axes:
        stored = [slice(None) if stride else slice(1) for stride in axis.values.strides]
        places = values_of(axis.values)[tuple(stored)].long() % axis.size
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


def known_index_statistics(
    operators: Sequence[Operator], wanted: Collection[int], storages: Storages
) -> dict[int, IndexStatistics | None]:
    """By place, for the `wanted` operators whose indices were given on the CPU or depend on no data."""
    unknown = {
        place for place, it in enumerate(storages.all) if it.first < 0 and (it.known is None or it.is_data)
    }
    found: dict[int, IndexStatistics | None] = {}
    # Every layer may use the same indices, until something writes them.
    seen: dict[tuple[IndexedAxis, ...], IndexStatistics | None] = {}
    for place, operator in enumerate(operators):
        axes = tuple(indexed_axes(operator)) if place in wanted else ()
        if axes and all(
            it.values.storage not in unknown and it.values.elements >= _LEAST_INDICES for it in axes
        ):
            values_of = partial(value_of, operators=operators[:place], storages=storages, use="an index")
            if axes not in seen:
                seen[axes] = None
                with (
                    suppress(InputError),
                    torch.random.fork_rng(devices=[]),
                ):  # they may be too many to work out
                    seen[axes] = index_statistics(operator, values_of)
            found[place] = seen[axes]
        written = {it.storage for it in written_by(operator)}
        if any(it.storage in unknown for it in views_in(operator.arguments)):
            unknown |= written
        seen = {
            key: it for key, it in seen.items() if not any(axis.values.storage in written for axis in key)
        }
    return found
