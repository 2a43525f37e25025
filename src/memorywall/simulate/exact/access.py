"""Index patterns, turned into the sectors that warps ask for, and replayed through the caches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from memorywall._base.errors import InputError
from memorywall._base.units import SECTOR_BYTES
from memorywall.hardware.device import Device
from memorywall.simulate.exact.cache import CacheSimulator, Counts

MAX_THREADS = 2**26
_ARRAY_BYTES = 2**44  # each array has a stretch of addresses to itself


class _Access(NamedTuple):
    indices: np.ndarray
    is_write: bool


def replay_access(
    device: Device,
    reads: Sequence[ArrayLike],
    writes: Sequence[ArrayLike],
    element_bytes: int,
    block_threads: int,
    fetch_bytes: int,
) -> Counts:
    """Thread i reads element `reads[j][i]` of array j, and then writes likewise, to arrays of their own.

    The threads run in waves of as many as the GPU holds, and blocks are dealt round the SMs.
    """
    if element_bytes not in (1, 2, 4, 8, 16):
        raise InputError(f"element_bytes is {element_bytes!r}. One load moves 1, 2, 4, 8 or 16 bytes.")
    if block_threads not in range(device.warp_size, device.threads_per_sm + 1, device.warp_size):
        raise InputError(
            f"block_threads is {block_threads!r}. Give whole warps that fit on an SM, such as 256."
        )
    if fetch_bytes not in (32, 64, 128):
        raise InputError(f"fetch_bytes is {fetch_bytes!r}. Give one, two or four sectors: 32, 64 or 128.")
    accesses = [_Access(_checked(it, element_bytes), False) for it in reads]
    accesses += [_Access(_checked(it, element_bytes), True) for it in writes]
    if len(lengths := {len(access.indices) for access in accesses}) != 1:
        raise InputError("give one or more arrays of indices, all of one length: the number of threads.")

    simulator, counts = CacheSimulator.for_device(device, fetch_bytes=fetch_bytes), Counts()
    wave = device.sms * (device.threads_per_sm // block_threads) * block_threads
    sm_of_warp = (np.arange(0, wave, device.warp_size) // block_threads % device.sms).astype(np.uint32)
    for first in range(0, lengths.pop(), wave):
        for array, (indices, is_write) in enumerate(accesses):
            sectors = indices[first : first + wave] // (SECTOR_BYTES // element_bytes)
            asked, requests = _coalesced(sectors, device.warp_size)
            addresses = asked.astype(np.uint64) * SECTOR_BYTES + array * _ARRAY_BYTES
            counts += simulator.run(addresses, is_write, sm_of_warp[: len(requests)].repeat(requests))
    return counts


def _coalesced(sectors: np.ndarray, warp_size: int) -> tuple[np.ndarray, np.ndarray]:
    """A warp asks once for each sector that its threads want. Gives the sectors, and how many each asks."""
    by_warp = np.pad(sectors, (0, -len(sectors) % warp_size), mode="edge").reshape(-1, warp_size)
    by_warp.sort()
    in_order, is_new = by_warp.ravel(), np.ones(by_warp.shape, bool)
    is_new.ravel()[1:] = in_order[1:] != in_order[:-1]
    is_new[:, 0] = True
    return by_warp[is_new], np.count_nonzero(is_new, axis=1)


def _checked(given: ArrayLike, element_bytes: int) -> np.ndarray:
    indices = np.asarray(given)
    if not indices.ndim:
        raise InputError("put each array of integers in a list, as in reads=[pattern].")
    if indices.dtype.kind not in "iu" or not indices.size:
        raise InputError("an index pattern is an array of integers, one for each thread. Use // to divide.")
    if indices.size > MAX_THREADS:
        raise InputError(f"{indices.size:,} threads are past the limit of {MAX_THREADS:,}.")
    if indices.min() < 0 or indices.max() >= _ARRAY_BYTES // element_bytes:
        raise InputError(
            f"indices must lie from 0 to {_ARRAY_BYTES // element_bytes - 1:,}, and these run from "
            f"{indices.min():,} to {indices.max():,}. If they overflowed, use int64."
        )
    return indices.ravel()
