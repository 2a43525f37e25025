"""The addresses that an ideal tiled product asks of L2, sector by sector, for the exact simulator.

Ideal means that the blocks of a wave start together and go through k in lock-step, that no requests merge,
and that padding is never loaded. It shares no code with the fast route, so that each checks the other.
"""

from collections.abc import Iterator
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memorywall._base.errors import InputError
from memorywall._base.units import SECTOR_BYTES
from memorywall.hardware.architecture import KernelFamily
from memorywall.simulate.kernels.tiling import REDUCE, SERIAL, STREAM, Tiling
from memorywall.simulate.machines.machine import Machine, usable_sms
from memorywall.workloads.allocator import aligned
from memorywall.workloads.ops.matmul import Matmul

_PATCHES_AT_A_TIME = 2048


class Accesses(NamedTuple):
    """The arguments of `CacheSimulator.run`."""

    addresses: NDArray[np.int64]
    writes: NDArray[np.bool_]
    sm: NDArray[np.int64]


class _Patch(NamedTuple):
    """A rectangle of a matrix that one SM reads or writes. All but `rows` are in bytes."""

    start: int
    rows: int
    width: int
    pitch: int
    write: bool
    sm: int


class _Matrices(NamedTuple):
    """Row-major matrices of one shape, one after another."""

    address: int
    rows: int
    columns: int
    element_bytes: int

    def end(self, count: int) -> int:
        return aligned(self.address + count * self.rows * self.columns * self.element_bytes)

    def patch(self, index: int, rows: range, columns: range, sm: int, write: bool = False) -> _Patch:
        size = self.element_bytes
        start = self.address + ((index * self.rows + rows.start) * self.columns + columns.start) * size
        return _Patch(start, len(rows), len(columns) * size, self.columns * size, write, sm)


def product_trace(product: Matmul, tiling: Tiling, machine: Machine) -> Iterator[Accesses]:
    """The trace in pieces, in order. A, B, C and any partial sums lie one after another from address 0.

    A cluster of blocks acts as one block with a larger tile, on the first of its SMs.
    """
    if tiling.join == STREAM or product.b_scale != 1:
        raise InputError("a trace needs blocks in lock-step on whole elements. Give a plain or split tiling.")
    patches = _patches(product, tiling, machine)
    while piece := list(islice(patches, _PATCHES_AT_A_TIME)):
        yield _sectors(piece)


def _patches(product: Matmul, tiling: Tiling, machine: Machine) -> Iterator[_Patch]:
    m, n, k, size, split = product.m, product.n, product.k, int(product.element_bytes), tiling.split
    a = _Matrices(0, *((m, k) if product.a_along_k else (k, m)), size)
    b = _Matrices(a.end(product.batch), *((n, k) if product.b_along_k else (k, n)), size)
    c = _Matrices(b.end(product.batch), m, n, size)
    partials = _Matrices(c.end(product.batch), m, n, max(size, 4))

    steps = _cut(k, tiling.tile_k)
    longest = -(-len(steps) // split)
    family = machine.traits(tiling.family)
    if family.interleaved:
        slices = [steps[part::split] for part in range(split)]
    else:
        slices = [steps[part * longest : (part + 1) * longest] for part in range(split)]
    tiles = _tile_order(product, tiling, family)
    jobs = [(item, part, *tile) for item in range(product.batch) for part in range(split) for tile in tiles]
    sms = _wave_sms(tiling, machine)

    for first in range(0, len(jobs), len(sms)):
        wave = list(zip(sms, jobs[first : first + len(sms)], strict=False))
        for step in range(longest):
            for sm, (item, part, rows, columns) in wave:
                for depth in slices[part][step : step + 1]:
                    yield a.patch(item, *((rows, depth) if product.a_along_k else (depth, rows)), sm)
                    yield b.patch(item, *((columns, depth) if product.b_along_k else (depth, columns)), sm)
        for sm, (item, part, rows, columns) in wave:
            if tiling.join == REDUCE:
                yield partials.patch(item * split + part, rows, columns, sm, write=True)
                continue
            if tiling.join == SERIAL and part:
                yield c.patch(item, rows, columns, sm)
            yield c.patch(item, rows, columns, sm, write=True)

    if tiling.join == REDUCE:  # a second kernel adds the partial sums, a row to a block
        for block in range(product.batch * m):
            (item, row), sm = divmod(block, m), block % machine.device.sms
            for part in range(split):
                yield partials.patch(item * split + part, range(row, row + 1), range(n), sm)
            yield c.patch(item, range(row, row + 1), range(n), sm, write=True)


def _cut(length: int, piece: int) -> list[range]:
    return [range(start, min(start + piece, length)) for start in range(0, length, piece)]


def _tile_order(product: Matmul, tiling: Tiling, family: KernelFamily) -> list[tuple[range, range]]:
    """The rows and columns of each cluster's tile, in the order in which the family starts them."""
    down = _cut(product.m, tiling.tile_m * tiling.cluster_m)
    across = _cut(product.n, tiling.tile_n * tiling.cluster_n)
    if family.needs_whole_band and len(across) < family.band:
        return [(rows, columns) for columns in across for rows in down]
    down_m = {
        "m": True,
        "n": False,
        "cluster": tiling.cluster_n > tiling.cluster_m,
        "shorter": len(down) < len(across),
    }
    if down_m[family.along]:
        bands = _cut(len(down), int(min(max(family.band / tiling.cluster_m, 1), len(down))))
        return [(down[i], columns) for band in bands for columns in across for i in band]
    bands = _cut(len(across), int(min(max(family.band / tiling.cluster_n, 1), len(across))))
    return [(rows, across[i]) for band in bands for rows in down for i in band]


def _wave_sms(tiling: Tiling, machine: Machine) -> list[int]:
    """The SM of each place in a wave. Runs of blocks go to the partitions in turn.

    As in the exact simulator, an SM's partition is its number modulo theirs.
    """
    cluster = tiling.cluster_m * tiling.cluster_n
    sides = min(machine.device.l2.partitions, machine.device.sms)
    blocks = range(0, int(usable_sms(cluster, machine.rates)) * tiling.blocks_per_sm, cluster)
    pools = [cycle(range(side, machine.device.sms, sides)) for side in range(sides)]
    return [next(pools[int(block / machine.cache.side_run) % sides]) for block in blocks]


def _sectors(patches: list[_Patch]) -> Accesses:
    start, rows, width, pitch, write, sm = np.array(patches, dtype=np.int64).T
    patch = np.repeat(np.arange(len(patches)), rows)
    row_start = start[patch] + _ranks(rows) * pitch[patch]
    first = row_start // SECTOR_BYTES
    counts = (row_start + width[patch] - 1) // SECTOR_BYTES - first + 1
    return Accesses(
        (np.repeat(first, counts) + _ranks(counts)) * SECTOR_BYTES,
        np.repeat(write[patch] > 0, counts),
        np.repeat(sm[patch], counts),
    )


def _ranks(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """[2, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
