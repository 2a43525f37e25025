"""How a matrix product is cut into blocks, and the work that this gives the SMs."""

import math
from functools import lru_cache
from typing import NamedTuple

from memorywall._base.compiling.formulas import Numbers, full_parts, maximum, minimum, parts, where
from memorywall.hardware.architecture import KernelFamily
from memorywall.simulate.kernels.timing import Work
from memorywall.simulate.machines.machine import CardRates, Machine, remembered, usable_sms
from memorywall.workloads.ops.products import Matmul

# How the partial sums of a split k are joined: by each block adding to the result in turn, by a second
# kernel, or by persistent blocks that share out the steps evenly.
JOINS = ("none", "serial", "reduce", "stream")
NONE, SERIAL, REDUCE, STREAM = range(4)
# A store that splits a line costs about this share of one that splits a sector.
_LINE_STORE_SHARE = 0.3


class Tiling(NamedTuple):
    """Each field is an int, or an array with one entry per candidate."""

    family: Numbers  # its place in the architecture
    tile_m: Numbers
    tile_n: Numbers
    tile_k: Numbers
    blocks_per_sm: Numbers
    cluster_m: Numbers = 1
    cluster_n: Numbers = 1
    split: Numbers = 1
    join: Numbers = NONE

    def describe(self, family: KernelFamily) -> str:
        facts = [f"{self.tile_m} × {self.tile_n} × {self.tile_k} tiles"]
        if self.cluster_m * self.cluster_n > 1:
            facts.append(f"clusters of {self.cluster_m} × {self.cluster_n}")
        if self.split > 1:
            facts.append(f"k split {self.split} ways")
        return ", ".join([*facts, family.summary])


class ProductFigures(NamedTuple):
    """A `Matmul` on one machine, in numbers alone: all that is the same for every tiling."""

    m: float
    n: float
    k: float
    batch: float
    a_along_k: float
    b_along_k: float
    bias: float
    b_scale: float
    element_bytes: float
    result_element_bytes: float
    input_bytes: float
    result_bytes: float
    # A kernel for quantised weights loads as many of their bytes in a step, and so goes further along k.
    depth_stretch: float
    ragged_a: float
    ragged_b: float
    ragged_stores: float
    is_fp16: float
    joules: float
    # FLOPs per SM and cycle, then the same as far as the issue of a shared family goes.
    peak: float
    shared_peak: float
    # Likewise, without tensor cores.
    plain_peak: float
    plain_shared_peak: float


def figures_of(product: Matmul, machine: Machine) -> ProductFigures:
    joules_per_flop, *peaks = _of_precision(machine, product.dtype)
    return ProductFigures._make((*_of_shape(product), product.flops * joules_per_flop, *peaks))


@lru_cache(maxsize=1)  # a prediction asks three times
def _of_shape(product: Matmul) -> tuple[float, ...]:
    size, stored, (a_row, b_row) = product.element_bytes, product.result_element_bytes, product.row_lengths
    ragged_stores = _ragged(product.n * stored, 32) + _LINE_STORE_SHARE * _ragged(product.n * stored, 128)
    return (
        *product[1:],
        *(size, stored, product.input_bytes, product.result_bytes),
        max(round(1 / product.b_scale), 1),
        *(_ragged(a_row * size, 128), _ragged(b_row * size, 128), ragged_stores * (product.m > 1)),
        product.dtype == "fp16",
    )


@remembered
def _of_precision(machine: Machine, dtype: str) -> tuple[float, ...]:
    plain = "fp64" if dtype == "fp64" else "fp32"
    return (
        machine.joules_per_flop(dtype),
        *(machine.flops_per_cycle(dtype), machine.issue_flops_per_cycle(dtype, True)),
        *(machine.flops_per_cycle(plain), machine.issue_flops_per_cycle(plain, True)),
    )


def _ragged(row_bytes: float, boundary: int) -> float:
    """The share of rows that do not start on a multiple of `boundary` bytes."""
    return 1 - math.gcd(math.ceil(row_bytes), boundary) / boundary


def cluster_grid(product: Matmul | ProductFigures, tiling: Tiling) -> tuple[Numbers, Numbers]:
    """Clusters down m and across n."""
    return (
        parts(product.m, tiling.tile_m * tiling.cluster_m),
        parts(product.n, tiling.tile_n * tiling.cluster_n),
    )


def partial_bytes(product: Matmul | ProductFigures, tiling: Tiling) -> Numbers:
    """The partial sums that a split writes and reads back, beyond the result itself."""
    narrow = float(product.result_bytes)
    wide = narrow * maximum(4 / product.result_element_bytes, 1)
    copies = where(tiling.join == REDUCE, tiling.split, tiling.split - 1)
    return copies * where(tiling.join == SERIAL, narrow, wide)


def requested_bytes(product: Matmul | ProductFigures, tiling: Tiling) -> tuple[Numbers, Numbers]:
    """What the blocks load of A and of B. A cluster loads once what its blocks share."""
    down, across = cluster_grid(product, tiling)
    row_bytes = float(product.batch * product.k * product.element_bytes)
    return row_bytes * product.m * across, row_bytes * product.n * down * product.b_scale


def product_work(product: Matmul, tiling: Tiling, machine: Machine) -> Work:
    return work_of(figures_of(product, machine), tiling, machine.traits(tiling.family), machine.rates)


def work_of(product: ProductFigures, tiling: Tiling, family: KernelFamily, rates: CardRates) -> Work:
    down, across = cluster_grid(product, tiling)
    cluster = tiling.cluster_m * tiling.cluster_n
    per_column = down * cluster * product.batch * tiling.split
    sms = usable_sms(cluster, rates)
    # While all blocks fit at once, idle ones are dealt SMs too, and those with work double up on the rest.
    banded = where(across >= 6, 8 * parts(across, 8), where(across >= 3, 4 * parts(across, 4), across))
    is_padded = (family.padded_bands > 0) & (per_column * banded <= sms * tiling.blocks_per_sm)
    blocks = per_column * where(is_padded, banded, across)
    rows, columns = minimum(tiling.tile_m, product.m), minimum(tiling.tile_n, product.n)
    depth = tiling.tile_k * product.depth_stretch
    steps = parts(product.k, depth * tiling.split)
    steps = steps - (family.unroll - family.unrolled_steps) * full_parts(steps, family.unroll)
    # Work is handed out by a counter, which a memset clears, once blocks take more than two tiles each.
    dynamic = (family.persistent > 0) & (blocks > 2 * sms)
    chained, reduced = (tiling.join == SERIAL) | (tiling.join == STREAM), tiling.join == REDUCE
    # Only slices that finish together have to wait for each other.
    handovers = minimum(tiling.split - 1, sms * tiling.blocks_per_sm * tiling.split / blocks)
    a_share, stored = rows / (rows + columns), product.result_element_bytes
    of_a, of_b = requested_bytes(product, tiling)
    paired = (cluster == 1) & (family.paired_loads > 0) & (across > 1)
    peak = where(family.few_rows, product.plain_peak, product.peak)
    shared_peak = where(family.few_rows, product.plain_shared_peak, product.shared_peak)
    area = parts(product.m, tiling.tile_m) * tiling.tile_m * parts(product.n, tiling.tile_n) * tiling.tile_n
    return Work(
        family=tiling.family,
        blocks=blocks,
        sms=sms,
        resident=tiling.blocks_per_sm,
        steps=steps,
        step_flops=2.0 * tiling.tile_m * tiling.tile_n * depth,
        step_bytes=(tiling.tile_m + tiling.tile_n * product.b_scale) * depth * product.element_bytes,
        stored_bytes=rows * columns * where(reduced, maximum(stored, 4), stored),
        peak=peak,
        issue_peak=where(family.is_shared, shared_peak, peak),
        evened=tiling.join == STREAM,
        memsets=dynamic | chained,
        handovers=where(chained, handovers, 0),
        fabric_bytes=of_a + of_b - where(paired, of_a / 2, 0),
        loads_along_k=a_share * product.a_along_k + (1 - a_share) * product.b_along_k,
        reduced_copies=where(reduced, tiling.split, 0),
        ragged_loads=a_share * product.ragged_a + (1 - a_share) * product.ragged_b,
        ragged_stores=product.ragged_stores,
        reduced_bytes=where(reduced, partial_bytes(product, tiling), 0),
        padding=1 - product.m * product.n / area,
        is_fp16=product.is_fp16,
        biased=product.bias,
        joules=product.joules,
    )
