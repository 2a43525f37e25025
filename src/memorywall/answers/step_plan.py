"""Whether a saved program fits a card under a plan, and at what cost in time. It needs no GPU."""

from typing import Any

from memorywall._base.errors import InputError
from memorywall.hardware.capacity import capacity_of
from memorywall.hardware.device import Device
from memorywall.plan.problem import LinkRates
from memorywall.plan.steady.planner import (
    MEMORY_SHARE,
    TIME_SHARE,
    StepPlan,
    StepPlanner,
    UnreachableError,
    safe_rates,
)
from memorywall.records.foreign.trace.program import TracedProgram
from memorywall.records.graph_file import Link
from memorywall.records.program_file import TorchProgram
from memorywall.simulate.kernels.transfers import PINNED_SHARE
from memorywall.simulate.machines.borrowing import machine_for
from memorywall.simulate.prediction import predict_on
from memorywall.workloads.allocator import aligned
from memorywall.workloads.aten.effects import traits_by_name
from memorywall.workloads.aten.lowering import lowered
from memorywall.workloads.aten.portions import listed_elements, portions
from memorywall.workloads.aten.tasks import Chore, Expense, steady_step, unrolled
from memorywall.workloads.task_graph import SteadyStep

# Of a link's rating: in one direction, and in each with both busy. From pinned copies in h100-sxm/link.csv.
_ALONE, _SHARED = PINNED_SHARE, 0.57
_LATENCY_SECONDS = 1e-5
# What a plan's CUDA graphs save on a kernel's launch, if one launch in eight is a memset, which they slow.
_SPARED_SECONDS = 0.5e-6


def rates_of(device: Device) -> LinkRates | None:
    """As `planned` would take them. None where the host has no memory of its own to move to."""
    if not device.host_link or device.host_link.unified:
        return None
    alone, shared = (share * device.host_link.bandwidth for share in (_ALONE, _SHARED))
    return safe_rates(LinkRates(*(Link(it, it, _LATENCY_SECONDS) for it in (alone, shared))))


def step_on(program: TorchProgram, device: Device) -> SteadyStep:
    """With the model's times. A piece of an operator takes its share of the whole one's."""
    if isinstance(program, TracedProgram):
        raise InputError(
            "a profiler's trace does not show which tensors an operator makes, so it cannot be planned. "
            "Save the step with `memorywall.capture(function, *arguments).save(path)`."
        )
    if program.captured and program.captured.calls > 1:
        program = TorchProgram.recorded(unrolled(program.captured))
    program = program.on(device)
    recording, made = program.recording, program.lowering or lowered(program.recording)
    seconds = iter(predict_on(program, machine_for(device)).call_seconds)
    expenses = []
    for calls in made.by_operator:
        within = {it.buffer for call in calls for it in call.tensors if it.buffer >= len(recording.storages)}
        workspace = sum(aligned(made.buffers[it].bytes) for it in within)
        expenses.append(Expense(sum(next(seconds) for _ in calls), workspace))
    work = []
    for piece, part, effects in portions(recording, traits_by_name):
        expense = expenses[piece.place]
        if piece.items:
            share = listed_elements(part) / max(listed_elements(recording.operators[piece.place]), 1)
            expense = Expense(share * expense.seconds)
        elif part.phase != "optimiser":
            spared = _SPARED_SECONDS * len(made.by_operator[piece.place])
            expense = expense._replace(seconds=max(expense.seconds - spared, expense.seconds / 2))
        if not all(it.is_known for it in made.by_operator[piece.place]):
            effects = effects._replace(is_repeatable=False)  # at its lower bound, it would look cheap
        work.append(Chore(part, effects, expense))
    return steady_step(recording, work, expenses, made.library_bytes)


def plan_on(
    program: TorchProgram,
    device: Device,
    max_overhead: float | None,
    max_memory: int | None,
    *,
    move: bool = True,
    recompute: bool = True,
) -> StepPlan:
    """With no cap, a step that is too large for the device gets the fastest plan that fits, or else the
    smallest.
    """
    planner = StepPlanner(step_on(program, device), rates_of(device) if move else None, recompute=recompute)
    capacity = capacity_of(device)
    if max_overhead is not None or max_memory is not None or capacity.holds(planner.step.plain_bytes):
        return planner.plan(max_overhead, max_memory, TIME_SHARE)
    try:
        return planner.fastest(int(MEMORY_SHARE * capacity.usable))
    except UnreachableError as error:
        return planner.fastest(error.least_bytes)


def figures_of(program: TorchProgram, found: StepPlan, device: Device) -> dict[str, Any]:
    """`planned` needs the weights on the device at first, even if the plan then keeps them on the host."""
    weights = sum(it.bytes for it in program.recording.storages if it.kind == "weights")
    capacity, peak, plain = capacity_of(device), found.plan.peak_bytes, found.step.plain_bytes
    # A plan covers a whole period of calls, and its times and transfers are given per call.
    share = 1.0
    if program.recording.calls > 1:
        share = predict_on(program, machine_for(device)).seconds / found.step.plain_seconds
    return {
        "device": device.name,
        "saving": 1 - peak / max(plain, 1),
        "overhead": found.overhead,
        "peak_bytes": peak,
        "baseline_bytes": plain,
        "seconds": share * found.plan.seconds,
        "is_lower_bound": bool(program.unknown_work),
        "compute_seconds": share * found.step.plain_seconds,
        "recomputing_seconds": share * found.recomputing_seconds,
        "fetched_bytes": round(share * found.bytes_of("fetch")),
        "stored_bytes": round(share * found.bytes_of("store")),
        "host_bytes": found.host_bytes,
        "weight_bytes": weights,
        "fits": capacity.holds(max(peak, weights)),
        "baseline_fits": capacity.holds(plain),
        **capacity.as_json(),
    }
