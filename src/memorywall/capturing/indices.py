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

_LEAST_ELEMENTS, _MOST_WINDOWS, _MOST_PLACES = 2**16, 6, 2**24


def index_statistics(operator: Operator, values_of: Callable[[View], Tensor]) -> IndexStatistics | None:
    """Summarises a few windows of consecutive indices. An operator that takes no indices gives None."""
    axes = indexed_axes(operator)
    if not axes or all(it.values.stored_elements < WARP for it in axes):
        return None
    offsets, span = [], 1
    for axis in axes:
        stored = [slice(None) if stride else slice(1) for stride in axis.values.strides]
        places = values_of(axis.values)[tuple(stored)].long() % axis.size
        offsets.append(places * axis.stride_bytes)
        span += int(places.max() - places.min()) * axis.stride_bytes
    # Indices that are broadcast against each other repeat one pattern, so a part of the outer axis will do.
    offsets = list(torch.broadcast_tensors(*offsets))
    rows = -(-len(offsets[0]) * _MOST_PLACES // offsets[0].numel()) if len(axes) > 1 else None
    flat = sum((it[:rows] for it in offsets[1:]), offsets[0][:rows]).flatten()
    count = min(len(flat), WINDOW) // WARP * WARP
    starts = torch.linspace(0, len(flat) - count, min(len(flat) // count, _MOST_WINDOWS), dtype=torch.float64)
    windows = torch.stack([flat[start : start + count] for start in starts.long().tolist()])
    sectors = (windows // SECTOR_BYTES).view(-1, WARP).sort()[0]
    in_order = windows.sort()[0]
    shares = (
        (int(sectors.diff().count_nonzero()) + len(sectors)) / windows.numel(),
        (int((in_order // DRAM_BURST_BYTES).diff().count_nonzero()) + len(windows)) / windows.numel(),
        span / (1 + sum((it.size - 1) * it.stride_bytes for it in axes)),
        sum(int(it.unique_consecutive(return_counts=True)[1].max()) for it in in_order) / windows.numel(),
    )
    return IndexStatistics(*(float(f"{it:.3g}") for it in shares))


def _is_worth_following(operator: Operator, axes: Sequence[IndexedAxis]) -> bool:
    """The order of a few indices changes nothing, and nor does it if little is moved."""
    largest = max(it.elements for it in views_in((operator.arguments, operator.results)))
    return largest >= _LEAST_ELEMENTS and max(it.values.stored_elements for it in axes) >= WARP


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
        is_known = axes and all(it.values.storage not in unknown for it in axes)
        if is_known and _is_worth_following(operator, axes):
            values_of = partial(value_of, operators=operators[:place], storages=storages, use="an index")
            if axes not in seen:
                seen[axes] = None
                # They may be too many to work out.
                with suppress(InputError), torch.random.fork_rng(devices=[]):
                    seen[axes] = index_statistics(operator, values_of)
            found[place] = seen[axes]
        written = {it.storage for it in written_by(operator)}
        if any(it.storage in unknown for it in views_in(operator.arguments)):
            unknown |= written
        seen = {
            key: it for key, it in seen.items() if not any(axis.values.storage in written for axis in key)
        }
    return found
