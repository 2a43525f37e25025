"""How long a kernel takes: the slowest of its SMs, L2, DRAM and power, after a fixed start.

Every formula works on one number, on arrays and in a compiled routine, so one model serves prediction,
fitting and choice.
"""

from typing import NamedTuple

from memorywall._base.compiling.formulas import (
    Numbers,
    clip,
    exp,
    full_parts,
    maximum,
    minimum,
    parts,
    power,
    sqrt,
    where,
)
from memorywall.hardware.constants import ChipConstants, FamilyConstants
from memorywall.simulate.machines.machine import CardRates, Machine

# The share of its peak that an arithmetic pipe reaches when nothing else holds it up.
_PIPE_EFFICIENCY = 0.97


class Work(NamedTuple):
    """A kernel is a grid of equal blocks. Each takes `steps` steps of loading and arithmetic, then stores."""

    family: Numbers  # its place in the architecture
    blocks: Numbers
    sms: Numbers
    resident: Numbers  # blocks on one SM at a time
    steps: Numbers
    step_flops: Numbers
    step_bytes: Numbers
    stored_bytes: Numbers
    peak: Numbers  # FLOPs per SM and cycle
    issue_peak: Numbers  # the same, as far as the SM's instruction issue goes
    evened: Numbers = False  # whether the last wave's work is shared out over all SMs
    memsets: Numbers = 0
    handovers: Numbers = 0  # partial sums passed from block to block
    reduced_bytes: Numbers = 0  # partial sums that a second kernel adds
    reduced_copies: Numbers = 0
    ragged_loads: Numbers = 0.0  # the share of input rows that start inside a cache line
    ragged_stores: Numbers = 0.0  # the share of output rows that start inside a sector
    loads_along_k: Numbers = 0.5  # the share of a step's bytes that come in short pieces, one from each row
    fabric_bytes: Numbers = 0.0  # all that the SMs ask of L2, where requests may merge on the way
    padding: Numbers = 0.0  # the share of the tiles that lies outside the result
    is_fp16: Numbers = False
    biased: Numbers = False
    joules: Numbers = 0.0


class Flow(NamedTuple):
    """A flow is the bytes through L2 and DRAM, and the share of the inputs that start outside L2."""

    l2: Numbers
    l2_missed: Numbers
    dram_read: Numbers
    dram_write: Numbers
    cold_share: Numbers


class Times(NamedTuple):
    """A kernel's times are in seconds. `sm` covers `arithmetic` and the stalls that the SMs cannot hide."""

    total: Numbers
    fixed: Numbers
    sm: Numbers
    arithmetic: Numbers
    issue: Numbers
    l2: Numbers
    dram: Numbers
    power: Numbers
    throttled: Numbers = 0.0  # of the total, what a sustained load loses to a lower clock
    link: Numbers = 0.0  # to other GPUs


def soft_max(sharpness: Numbers, a: Numbers, b: Numbers) -> Numbers:
    """Returns a p-norm: the larger term, and more where the other comes near and overlaps imperfectly."""
    return maximum(a, b) * power(1 + power(_ratio(a, b), sharpness), 1 / sharpness)


def _sharp_max(a: Numbers, b: Numbers) -> Numbers:
    """Returns `soft_max` with a sharpness of 8."""
    return maximum(a, b) * sqrt(sqrt(sqrt(1 + _ratio(a, b) ** 8)))


def _ratio(a: Numbers, b: Numbers) -> Numbers:
    return minimum(a, b) / (maximum(a, b) + 1e-300)


def total_seconds(
    fixed: Numbers, sm: Numbers, l2: Numbers, dram: Numbers, power: Numbers, overlap: float
) -> Numbers:
    """Time is a roofline over the three levels with a rounded corner, under the power limit."""
    return fixed + maximum(soft_max(overlap, sm, soft_max(overlap, l2, dram)), power)


def corrected_seconds(times: Times, correction: Numbers, rated_dram_seconds: Numbers) -> Numbers:
    """Returns the corrected time, which never beats the data sheet's arithmetic, power or DRAM bandwidth."""
    floor = maximum(maximum(times.arithmetic, times.power), rated_dram_seconds)
    return maximum(times.total * correction, floor)


def kernel_times(work: Work, flow: Flow, machine: Machine) -> Times:
    return times_of(work, flow, machine.constants(work.family), machine.chip, machine.rates)


def times_of(work: Work, flow: Flow, family: FamilyConstants, chip: ChipConstants, rates: CardRates) -> Times:
    sm, arithmetic, issue = _on_the_sms(work, flow, family, chip, rates)

    # L2's slices see requests after they have merged. The fabric that leads to the SMs sees each of them.
    fabric = work.fabric_bytes * (1 + family.ragged_fabric_cost * work.ragged_loads)
    slices = flow.l2 + (family.l2_store_cost - 1) * minimum(work.stored_bytes * work.blocks, flow.l2)
    l2 = _sharp_max(slices / family.l2_efficiency, fabric / family.fabric_efficiency)
    idle = 1 - minimum(work.blocks / work.sms, 1)
    l2 = (
        l2
        * (1 + family.padding_cost * work.padding)
        * (1 + family.idle_port_cost * idle)
        / rates.l2_bandwidth
    )
    written = flow.dram_write * (1 + chip.ragged_write_cost * work.ragged_stores)
    turnarounds = rates.dram_turnaround_seconds * minimum(flow.dram_read, written)
    dram = ((flow.dram_read + written) / rates.dram_read_bandwidth + turnarounds) / family.dram_efficiency
    at_power_limit = work.joules / rates.power_limit

    ramp = chip.dram_ramp_latencies * (1 - exp(-dram / chip.dram_ramp_seconds))
    fixed = _fixed_seconds(work, family, chip, rates) + ramp * rates.dram_latency
    total = total_seconds(fixed, sm, l2, dram, at_power_limit, chip.level_overlap)
    return Times(total, fixed, sm, arithmetic, issue, l2, dram, at_power_limit, 0.0, 0.0)


def _first_wave(work: Work) -> Numbers:
    return minimum(work.blocks, work.sms * work.resident)


def _stored(work: Work, family: FamilyConstants) -> Numbers:
    return work.stored_bytes * (1 + family.ragged_store_cost * work.ragged_stores)


def _on_the_sms(
    work: Work, flow: Flow, family: FamilyConstants, chip: ChipConstants, rates: CardRates
) -> tuple[Numbers, Numbers, Numbers]:
    """Returns seconds on the busiest SM: in all, of arithmetic alone, and of arithmetic and loads."""
    # One step of one block keeps the SM busy for this many cycles.
    arithmetic = work.step_flops / work.peak
    loaded = work.step_bytes * (1 + family.ragged_load_cost * work.ragged_loads)
    loaded = loaded * power(family.along_k_cost, 2 * work.loads_along_k - 1)
    issue = work.step_flops / (work.issue_peak * family.efficiency) + family.load_cycles * loaded
    busy = _sharp_max(maximum(arithmetic / _PIPE_EFFICIENCY, issue), loaded / family.feed_bytes)
    store = family.store_cycles * _stored(work, family)
    # Alone on an SM, a block also waits for its loads. Its neighbours fill those waits.
    step_wait = family.step_cycles * (1 + family.cold_stretch * flow.cold_share)
    step_wait = step_wait * (1 + family.crowded_stretch * _first_wave(work) / (work.sms * work.resident))
    alone = (
        work.steps * soft_max(family.step_overlap, busy * family.alone_stretch, step_wait)
        + family.block_cycles
        + store
    )
    shared = work.steps * busy + store

    per_sm = parts(work.blocks, work.sms)
    full_waves = full_parts(per_sm, work.resident)
    tail = clip(per_sm - full_waves * work.resident, 0, work.resident)
    cycles = full_waves * _wave(work.resident, shared, alone, family.block_overlap)
    cycles = cycles + _wave(tail, shared, alone, family.block_overlap)
    cycles = cycles * where(work.evened, chip.stream_stretch * (work.blocks / work.sms) / per_sm, 1)

    # Busy tensor cores draw so much current that the clock sags within a fraction of a millisecond.
    load = minimum(arithmetic * work.steps * work.blocks / rates.sms / cycles, 1)
    sag = family.clock_sag * power(load, chip.sag_steepness) * where(work.is_fp16, chip.fp16_sag, 1)
    sag = sag * cycles / (cycles + chip.sag_cycles)
    seconds = maximum(cycles * (1 + sag) / rates.clock, work.blocks * rates.block_launch_seconds)
    steps = work.steps * where(work.evened, work.blocks / work.sms, per_sm)
    return seconds, steps * arithmetic / rates.clock, steps * busy / rates.clock


def _fixed_seconds(work: Work, family: FamilyConstants, chip: ChipConstants, rates: CardRates) -> Numbers:
    """Returns the time before the first step and after the last, where nothing overlaps it."""
    reduce_cycles = family.reduce_cycles + family.reduce_copy_cycles * work.reduced_copies
    cycles = (
        family.start_cycles
        + family.dispatch_cycles * _first_wave(work)
        + family.fill_cycles * work.step_bytes
        + chip.bias_cycles * work.biased
        + family.memset_cycles * work.memsets
        + family.handover_cycles * work.handovers
        + where(work.reduced_bytes > 0, reduce_cycles, 0)
    )
    return (
        rates.launch_seconds
        + chip.drain_share * _stored(work, family) * _first_wave(work) / rates.l2_bandwidth
        + cycles / rates.clock
        + work.reduced_bytes / (rates.l2_bandwidth * chip.reduce_efficiency)
    )


def _wave(blocks: Numbers, shared: Numbers, alone: Numbers, overlap: float) -> Numbers:
    """Returns the cycles of `blocks` blocks on one SM: those of one alone, or of all their work in turn."""
    others = (power(maximum(blocks, 1), overlap) - 1) * power(shared / alone, overlap)
    return where(blocks > 0, alone * power(1 + others, 1 / overlap), 0)
