"""How a user's own kernel runs: its occupancy, its traffic, and the cycles of each unit of an SM.

A library's kernels have constants that were fitted to their family. A user's kernel has no family, so the
same timing model gets constants that are worked out from what its blocks do.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from memorywall._base.errors import InputError
from memorywall._base.units import DRAM_BURST_BYTES, SECTOR_BYTES
from memorywall.hardware.catalogue import platform_of
from memorywall.hardware.constants import FamilyConstants
from memorywall.hardware.device import Device
from memorywall.simulate.kernels.grid_traffic import ArrayTraffic, array_traffic
from memorywall.simulate.kernels.timing import Flow, Work, soft_max, times_of
from memorywall.simulate.machines.machine import Machine, cached_per_machine
from memorywall.simulate.memory.reuse import Use
from memorywall.simulate.memory.traffic import CacheReplay, Touches
from memorywall.workloads.grid import (
    DRAM_ROW_BYTES,
    FP8_CAPABILITY,
    LINE_BYTES,
    WARP,
    Access,
    Build,
    Grid,
    GridKernel,
    Instructions,
    Loop,
)
from memorywall.workloads.program import Program


class GridCosts(NamedTuple):
    """These were fitted to an H100's times. `tests/benchmarks/test_own_kernels.py` fits them again."""

    # L2's time in that of a sector that is read: for a request to a line, and for a sector that is
    # written beside a part of one, is partly written, is added to, or is spilled.
    line: float = 1.69
    store: float = 1.93
    partial_store: float = 2.65
    atomic: float = 3.05
    spill: float = 1.47
    row_miss: float = 0.759  # what opening a row adds to DRAM's time, in bursts
    # Writes to one line of L2 take turns. These are the cycles of a store, of an atomic request, and of
    # each of that request's threads on one address.
    same_line_store: float = 1.58
    same_line_atomic: float = 7.31
    same_address: float = 3.36
    # L1's cycles to look up a line, and for 128 bytes of shared memory: as a rule, in a dot whose threads
    # share their operands, and in a transposing copy. The first and the last have bank conflicts.
    lookup: float = 0.686
    shared: float = 2.32
    broadcast: float = 0.884
    transposing: float = 19.8
    # A warp's cycles for an instruction, and its waits at a barrier, for a shuffle, for the tensor cores
    # to drain, and for a spilled word.
    instruction: float = 3.14
    barrier: float = 83.9
    shuffle: float = 21.2
    mma_wait: float = 163.0
    spill_wait: float = 11.5
    start: float = 251.0  # cycles, to fetch the code and the arguments
    # A load's wait in round trips to memory. Other work hides some, but less in a loop without a dot.
    # A pipelined load's is the time to fill a stage.
    load_wait: float = 0.564
    looped_wait: float = 0.717
    stage_wait: float = 1.94
    # How well an SM's units overlap, and its blocks fill each other's waits, as the orders of p-norms.
    unit_overlap: float = 3.48
    block_overlap: float = 2.68


COSTS = GridCosts()
TRITON_ERROR = 0.15  # the mean on an H100, on the cases that the fit has not seen
# These follow from the design of an SM.
_SPECIAL_FUNCTIONS_PER_CYCLE = 16
_PORT_BYTES_PER_CYCLE = 64  # from L2 into one SM
_INSTRUCTIONS_PER_REQUEST = 4  # of an index pattern, with its address and its mask
_OLDER_MMA_SHARE = 0.62  # of the peak, for MMA on a card that has a wider instruction
_SWIZZLED_CONFLICTS = 4  # where 32 rows meet the eight places of a swizzle
_UNROLLING = 4  # the least by which the assembler unrolls a small loop
_SCHEDULERS = 4  # Each issues one instruction in a cycle, has its own tensor core, and needs a warp.

_REGISTER_BYTES, _REGISTER_UNIT = 4, 8
_RESERVED_SHARED_BYTES = 1024  # for each block, by CUDA since Ampere
_TRITON_CAPABILITIES = range(70, 130)


class Occupancy(NamedTuple):
    blocks: int  # that an SM can hold at once
    share: float  # of the SM's threads
    limited_by: str


class Cycles(NamedTuple):
    """These are the cycles for which one block keeps each unit of an SM busy."""

    flops: float
    arithmetic: float  # of instructions other than MMA
    instructions: float
    l1: float  # with shared memory, which is the same hardware
    busy: float  # with other blocks to overlap it
    alone: float  # with none, and without its waits for memory

    @property
    def stretch(self) -> float:
        return self.busy / max(self.flops, self.instructions, self.l1)


class GridRun(NamedTuple):
    grid: Grid
    capability: int
    build: Build
    occupancy: Occupancy
    cycles: Cycles
    work: Work
    uses: list[Use]
    constants: FamilyConstants
    seconds: float = 0.0  # of a call that repeats


class RankedConfigs(NamedTuple):
    runs: list[GridRun]  # fastest first
    refused: list[tuple[Grid, str]]  # with the reason


@cached_per_machine
def ranked_configs(machine: Machine, kernel: GridKernel) -> RankedConfigs:
    """Times each config as an autotuner does, and raises `InputError` if the card can run none."""
    if machine.device.kind != "gpu":
        raise InputError(f"{machine.device.name} is a CPU, and {kernel.title} is for a GPU. Give a GPU.")
    runs, refused, (call,) = [], [], Program.of(kernel).calls
    for grid in kernel.configs:
        try:
            run = _run(kernel, grid, machine)
        except InputError as error:
            refused.append((grid, str(error)))
            continue
        flow = Flow(*CacheReplay(Touches([call.tensors]), [run.uses], machine.cache, 0).flows[0].tolist())
        times = times_of(run.work, flow, run.constants, machine.chip, machine.rates)
        runs.append(run._replace(seconds=float(times.total)))
    if not runs:
        which = f"No config of {kernel.title} can run. The first" if refused[1:] else kernel.title
        raise InputError(f"{which} {refused[0][1]}")
    return RankedConfigs(sorted(runs, key=lambda run: run.seconds), refused)


def occupancy_of(grid: Grid, build: Build, device: Device) -> Occupancy:
    registers = math.ceil(build.registers / _REGISTER_UNIT) * _REGISTER_UNIT * grid.threads
    reserved = _RESERVED_SHARED_BYTES * (platform_of(device)[0] == "cuda" and not is_before_ampere(device))
    most_shared = device.shared_memory_per_sm - reserved
    if build.shared_bytes > most_shared:
        raise InputError(
            f"needs {build.shared_bytes / 1024:.4g} KiB of shared memory, and {device.name} allows a block "
            f"{most_shared / 1024:.4g} KiB. Use smaller tiles or fewer num_stages."
        )
    limits = {
        "threads": device.threads_per_sm // grid.threads,
        "blocks": device.blocks_per_sm,
        "registers": device.registers_per_sm // (registers * _REGISTER_BYTES),
        "shared memory": device.shared_memory_per_sm // max(build.shared_bytes + reserved, 1),
    }
    limit = min(limits, key=limits.__getitem__)
    if not (blocks := int(limits[limit])):
        raise InputError(f"needs more {limit} than an SM of {device.name} has. Use fewer num_warps.")
    return Occupancy(blocks, blocks * grid.threads / device.threads_per_sm, limit)


def _build_on(grid: Grid, device: Device) -> tuple[int, Build]:
    """Other makers' GPUs take an A100's code, or the first that has fp8."""
    runtime, own = platform_of(device)
    for wanted in [own] if runtime == "cuda" and own in _TRITON_CAPABILITIES else [80, FP8_CAPABILITY]:
        capability, build = grid.build_for(wanted)
        if not build.error:
            return capability, build._replace(mma="", async_lines=()) if is_before_ampere(device) else build
    reason = build.error if build.error.isprintable() else repr(build.error)  # It may come from a file.
    raise InputError(f"does not compile for {device.name}: {reason}")


def is_before_ampere(device: Device) -> bool:
    """Such a card has no asynchronous copies, and Triton does not use its tensor cores."""
    runtime, capability = platform_of(device)
    return runtime == "cuda" and capability < 80


def _run(kernel: GridKernel, grid: Grid, machine: Machine) -> GridRun:
    device = machine.device
    capability, build = _build_on(grid, device)
    occupancy = occupancy_of(grid, build, device)
    per_sm = math.ceil(grid.blocks / device.sms)
    resident = min(occupancy.blocks, per_sm)
    traffic = [array_traffic(grid, build, place, resident, machine) for place in range(len(grid.arrays))]
    uses = [moved.use(operand.bytes) for moved, operand in zip(traffic, kernel.operands, strict=True)]

    dtype = _precision_of(grid, build, device)
    peak = machine.flops_per_cycle(dtype)
    # The longest block may start last, and then the others cannot fill the time beside it.
    uneven = 1 + (grid.longest_block - 1) * min((1 + resident) / 2 / per_sm, 1)
    looped = _looped(grid, build)
    code = _code(grid, build, looped)
    cycles, flops = _cycles(grid, build, code, dtype, capability, machine), max(grid.flops, 1.0)
    work = Work(
        family=machine.architecture.places[kernel.family],
        blocks=float(grid.blocks),
        sms=device.sms,
        resident=occupancy.blocks,
        steps=1.0,
        step_flops=flops,
        step_bytes=max(sum(access.requests.distinct_bytes for access in grid.accesses), 1.0),
        stored_bytes=0.0,
        peak=peak if grid.dots else flops / max(cycles.arithmetic, flops / peak),
        issue_peak=flops / (max(cycles.flops, cycles.instructions) * cycles.stretch * uneven),
        is_fp16=dtype == "fp16",
        joules=grid.flops * grid.blocks * machine.joules_per_flop(dtype),
    )
    run = GridRun(grid, capability, build, occupancy, cycles, work, uses, machine.constants(work.family))
    return run._replace(constants=_constants(run, code, looped, traffic, uneven, machine))


def _precision_of(grid: Grid, build: Build, device: Device) -> str:
    """Returns the precision at whose peak the FLOPs run. Without MMA, a dot converts its inputs to fp32."""
    has_mma = build.mma and grid.dtype in device.matmul_precisions
    return grid.dtype if has_mma or not grid.dots or grid.dtype == "fp64" else "fp32"


def _constants(
    run: GridRun,
    code: Instructions,
    looped: Instructions,
    traffic: list[ArrayTraffic],
    uneven: float,
    machine: Machine,
) -> FamilyConstants:
    """Returns the timing model's constants for a block that takes one step."""
    device, grid, build, cycles = machine.device, run.grid, run.build, run.cycles
    port = sum(moved.l2_read for moved in traffic) / grid.blocks / _PORT_BYTES_PER_CYCLE
    alone, l1 = cycles.alone, max(cycles.l1 * cycles.stretch, port)
    warm, cold = (
        _waiting_cycles(grid, build, looped, traffic, level.latency * device.running_clock, alone)
        for level in (device.l2, device.dram)
    )
    tensor_cores = machine.fit.best_of(
        family for family in machine.architecture.families if family.name in ("wgmma", "mma")
    )
    return replace(
        run.constants,
        efficiency=1.0,
        load_cycles=0.0,
        fill_cycles=0.0,
        start_cycles=COSTS.start,
        feed_bytes=run.work.step_bytes / max(l1 * uneven, 1.0),
        alone_stretch=max(alone / max(cycles.busy, l1), 1),
        step_cycles=warm * uneven,
        cold_stretch=cold / warm - 1,
        crowded_stretch=0.0,
        step_overlap=1.0,
        block_overlap=COSTS.block_overlap,
        clock_sag=machine.fit.constants_of(tensor_cores).clock_sag if build.mma and tensor_cores else 0.0,
        l2_efficiency=_l2_efficiency(grid, code, traffic, machine),
        dram_efficiency=_dram_efficiency(grid, traffic),
    )


def _code(grid: Grid, build: Build, looped: Instructions) -> Instructions:
    """Returns all that one warp runs. Index patterns have no compiled code, so theirs is estimated."""
    if build.once.issued:
        return Instructions(*(grid.rounds * np.array(build.once) + looped).tolist())
    requests = sum(access.requests.issued for access in grid.accesses)
    return Instructions(WARP * _INSTRUCTIONS_PER_REQUEST * requests / grid.threads)


def _looped(grid: Grid, build: Build) -> Instructions:
    """Returns what one warp runs in loops. A pass of unrolled code does several iterations' traced work."""
    total, warps = np.zeros(len(Instructions._fields)), grid.threads / WARP
    traced = {loop.line: loop for loop in grid.loops}
    for line, code in build.loops:
        loop = traced.get(line, Loop(line))
        if code.mma_flops and not code.global_bytes:  # It loads with TMA.
            passes = loop.dot_flops / (warps * code.mma_flops)
        elif code.global_bytes and loop.global_bytes:
            passes = loop.global_bytes / (warps * code.global_bytes)
        elif (arithmetic := code.floats + code.doubles + code.special_functions) and loop.floats:
            passes = min(loop.iterations, loop.floats / (grid.threads * arithmetic))
        else:
            passes = loop.iterations
        counts = Instructions(*(passes * np.array(code)))
        if loop.iterations < _UNROLLING * loop.entries and passes < loop.entries and code.load_waits:
            # So few iterations never reach the unrolled code, and each waits for its own loads.
            counts = counts._replace(load_waits=max(counts.load_waits, loop.iterations))
        total += counts
    return Instructions(*total.tolist())


def _cycles(
    grid: Grid, build: Build, code: Instructions, dtype: str, capability: int, machine: Machine
) -> Cycles:
    warps = grid.threads / WARP
    # The compiler may have two groups of warps repeat a dot that is too small to share.
    flops = max(grid.flops, warps * code.mma_flops) / machine.flops_per_cycle(dtype)
    flops /= _OLDER_MMA_SHARE if build.mma == "mma" and capability // 10 in (9, 10) else 1
    arithmetic = max(
        warps * code.floats / _SCHEDULERS,
        grid.threads * code.special_functions / _SPECIAL_FUNCTIONS_PER_CYCLE,
        grid.threads * 2 * code.doubles / machine.flops_per_cycle("fp64") if code.doubles else 0,
    )
    issue, l1 = max(warps * code.issued / _SCHEDULERS, arithmetic, 1.0), _l1_cycles(grid, build, code)
    # Units that are about equally busy hold each other up. Some work is counted in two of them: a tensor
    # core's own reads, and the multiply-adds that stand in for tensor cores.
    operands = warps * code.operand_bytes / LINE_BYTES
    units = (max(flops, operands), issue) if build.mma else (max(flops, issue),)
    busy = max(float(np.linalg.norm([*units, l1 - operands], COSTS.unit_overlap)), l1)

    # Within a block, other instructions wait for the tensor cores, unless the MMA is asynchronous.
    serial = max(issue, COSTS.instruction * (code.issued - code.floats / 2))
    tensor = flops * max(_SCHEDULERS / warps, 1) * bool(build.mma)
    is_async_mma = build.mma in ("wgmma", "tcgen05") and not any(loop.mma_waits for _, loop in build.loops)
    alone = max(tensor + serial * (not is_async_mma), serial, l1, flops)
    alone += COSTS.barrier * code.barriers + COSTS.shuffle * code.shuffles + COSTS.mma_wait * code.mma_waits
    alone += COSTS.spill_wait * code.spilled_bytes / LINE_BYTES
    if build.once.issued and not grid.dots:  # Then even its integer instructions are the arithmetic.
        arithmetic = issue
    return Cycles(flops, arithmetic, issue, l1, busy, alone)


def _l1_cycles(grid: Grid, build: Build, code: Instructions) -> float:
    cycles = grid.bank_cycles
    for access in grid.accesses:
        requests = access.requests
        # Warp-group MMA cannot transpose tf32, so such a tile is copied across the banks a word at a time.
        # Where its rows are aligned, a thread takes four neighbours, and so four times as many collide.
        is_narrow = requests.wanted_bytes < 1.5 * LINE_BYTES * requests.issued
        if is_narrow and access.is_async(build) and (build.mma, grid.dtype) == ("wgmma", "tf32"):
            is_aligned = requests.lines <= 1.5 * requests.issued
            cycles += requests.issued * (COSTS.transposing if is_aligned else _SWIZZLED_CONFLICTS)
        else:
            cycles += access.copies * max(requests.wavefronts, COSTS.lookup * requests.lines)
    shared = code.shared_bytes * (COSTS.broadcast if grid.dots and not build.mma else COSTS.shared)
    shared += code.matrix_bytes + code.operand_bytes + code.spilled_bytes
    if build.mma == "tcgen05":
        cycles += (
            sum(dot.times * dot.k * dot.element_bytes * (dot.m + dot.n) for dot in grid.dots) / LINE_BYTES
        )
    return cycles + grid.threads / WARP * (shared / LINE_BYTES + code.shuffles)


def _waiting_cycles(
    grid: Grid, build: Build, looped: Instructions, traffic: list[ArrayTraffic], latency: float, busy: float
) -> float:
    """Returns how long a block waits with nothing to do. A pipeline hides a wait behind the earlier steps."""
    ahead = cycles = 0.0
    wait, traced = latency * COSTS.load_wait, sum(access.waits for access in grid.accesses)
    if traced and not grid.dots and looped.load_waits:
        # The assembler decides which of a loop's loads are in flight together.
        wait = latency * COSTS.looped_wait * looped.load_waits / traced
    for access in grid.accesses:
        moved, requests = traffic[access.array], access.requests
        if access.is_async(build):
            ahead += access.waits
        elif access.kind == "load" and requests.issued and moved.loaded:
            # A request waits if any of its sectors misses L1, and then for all the bytes to arrive.
            missed = requests.sectors * moved.l2_read / moved.loaded
            cycles += wait * access.waits * min(missed / requests.issued, 1)
            cycles += missed * SECTOR_BYTES / _PORT_BYTES_PER_CYCLE * bool(grid.iterations)
    if ahead:
        steps, filling = min(ahead, max(grid.iterations, 1)), COSTS.stage_wait * latency
        cycles += latency + max(steps * filling / max(build.stages - 1, 1) - busy, 0)
    return max(cycles, latency / 2)


def _l2_cost(access: Access) -> float:
    """Returns L2's time for an access, over that for as many sectors in whole lines."""
    requests = access.requests
    sectors = max(requests.sectors, COSTS.line * requests.lines)
    if access.kind == "atomic":
        sectors = max(sectors, COSTS.atomic * requests.sectors)
    elif access.kind == "store":
        sectors = max(
            sectors, COSTS.store * requests.sectors + (COSTS.partial_store - 1) * requests.partial_sectors
        )
    return sectors / max(requests.sectors, 1e-9)


def _l2_efficiency(grid: Grid, code: Instructions, traffic: list[ArrayTraffic], machine: Machine) -> float:
    cost, busiest = COSTS.spill * grid.blocks * grid.threads / WARP * code.spilled_bytes, 0.0
    for access in grid.accesses:
        moved, size = traffic[access.array], grid.blocks * access.requests.sectors * SECTOR_BYTES
        if access.kind == "load":
            size *= moved.l2_read / max(moved.loaded, 1)
        cost += size * _l2_cost(access)
        if access.kind != "load" and (requests := access.requests).distinct_bytes:
            on_an_address = requests.wanted_bytes / requests.distinct_bytes
            atomic = COSTS.same_line_atomic + COSTS.same_address * on_an_address
            # Stores spread over a few lines still load L2's slices unevenly.
            share = access.hottest_share
            cycles = atomic * share if access.kind == "atomic" else COSTS.same_line_store * share**0.5
            busiest = max(busiest, grid.blocks * requests.lines * cycles)
    serial = busiest / machine.rates.clock * machine.rates.l2_bandwidth
    return max(sum(moved.l2_read + moved.stored for moved in traffic), 1) / max(
        soft_max(machine.chip.level_overlap, cost, serial), 1
    )


def _dram_efficiency(grid: Grid, traffic: list[ArrayTraffic]) -> float:
    sizes = [moved.dram_read + moved.dram_written + 1 for moved in traffic]
    shares = [max(array.row_miss_share - DRAM_BURST_BYTES / DRAM_ROW_BYTES, 0) for array in grid.arrays]
    return 1 / (1 + COSTS.row_miss * float(np.average(shares, weights=sizes)))
