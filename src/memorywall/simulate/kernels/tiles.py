"""The work of the matmuls that are not cuBLAS's: convolutions, and grouped matmuls as for experts."""

import math
from statistics import NormalDist

from memorywall.simulate.kernels.tiling import Tiling, cluster_grid
from memorywall.simulate.kernels.timing import Work
from memorywall.simulate.machines.machine import Machine
from memorywall.simulate.memory.reuse import READ_ONCE, WRITTEN_ONCE, Use
from memorywall.workloads.kernel import Kernel
from memorywall.workloads.ops.library import LibraryKernel
from memorywall.workloads.ops.products import Matmul

_LEAST_STEPS = 4  # of a part of a split
_MERGED = 0.5  # the share of loads that neighbouring blocks have in common


def tiles_work(kernel: LibraryKernel, machine: Machine) -> tuple[Work, list[Use]]:
    family, device = machine.architecture.family(kernel.family), machine.device
    rows = family.rows[0]
    columns = next((it for it in family.columns if it >= kernel.n), family.columns[-1])
    tiles = kernel.batch * math.ceil(kernel.m / rows) * math.ceil(kernel.n / columns)
    steps, slots = math.ceil(kernel.k / family.depth), device.sms * family.blocks_per_sm
    split = max(min(slots // tiles, steps // _LEAST_STEPS), 1) if family.splits else 1
    products = kernel.flops / (2 * kernel.batch * kernel.m * kernel.n * kernel.k)
    # cuDNN, and PyTorch's attention, take the tensor cores for fp32 without being asked.
    dtype = "tf32" if kernel.dtype == "fp32" and device.peak.tf32 else kernel.dtype
    work = Work(
        family=machine.architecture.places[family.name],
        blocks=float(tiles * split),
        sms=device.sms,
        resident=family.blocks_per_sm,
        steps=float(math.ceil(steps / split)),
        step_flops=2.0 * rows * columns * family.depth * products,
        step_bytes=(rows + columns) * family.depth * kernel.element_bytes,
        stored_bytes=sum(it.bytes for it in kernel.operands if it.written) / tiles,
        peak=machine.flops_per_cycle(dtype),
        issue_peak=machine.issue_flops_per_cycle(dtype, family.is_shared),
        memsets=int(split > 1),
        is_fp16=dtype == "fp16",
        joules=kernel.flops * machine.joules_per_flop(dtype),
    )
    loads = max(work.blocks * work.steps * work.step_bytes / kernel.input_bytes, 1)
    read = READ_ONCE._replace(loads=loads, l2_reads=1 + (loads - 1) * (1 - _MERGED))
    return work, [
        read._replace(stores=int(it.written)) if it.read else WRITTEN_ONCE for it in kernel.operands
    ]


_SMALL_SIDE = 128


def grouped_tiling(product: Matmul, machine: Machine) -> Tiling | None:
    """One of PyTorch's two, for 16 bits. Where it has none, the groups run as a batch does."""
    place = machine.architecture.places.get("grouped")
    if place is None or product.element_bytes != 2 or product.b_scale != 1:
        return None
    tile = (64, 128, 128) if min(product.m, product.n) <= _SMALL_SIDE else (128, 256, 64)
    return Tiling(place, *tile, blocks_per_sm=1, cluster_m=2)


def with_uneven_groups(work: Work, kernel: Kernel, product: Matmul, tiling: Tiling) -> Work:
    """A group's size is binomial, and so nearly normal. Each tile counts by its chance of being needed."""
    mean, side = kernel.m / kernel.batch, tiling.tile_m * tiling.cluster_m
    spread = math.sqrt(mean * (1 - 1 / kernel.batch))
    if not spread:
        return work
    size, sure = NormalDist(mean, spread), max(math.floor((mean - 5 * spread) / side), 1)
    doubtful = range(sure, math.ceil((mean + 5 * spread) / side))
    tiles = sure + sum(1 - size.cdf(full * side + 0.5) for full in doubtful)
    return work._replace(blocks=work.blocks * tiles / cluster_grid(product, tiling)[0], memsets=0)
