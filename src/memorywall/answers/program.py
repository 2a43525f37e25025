"""Where a PyTorch program's time and memory go, as plain data in seconds and bytes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from memorywall.answers.fusion import Chain, chains_in
from memorywall.answers.memory_use import memory_use, unnumbered
from memorywall.hardware.capacity import capacity_of
from memorywall.hardware.device import Device
from memorywall.records.foreign.trace.program import TracedProgram
from memorywall.records.program_file import TorchProgram
from memorywall.simulate.machines.machine import Machine
from memorywall.simulate.model import Cost
from memorywall.simulate.prediction import Prediction, predict_on
from memorywall.workloads.aten.lowering import OperatorCall
from memorywall.workloads.aten.recording import views_in
from memorywall.workloads.ops.host_copy import HostCopy

Row = dict[str, Any]
_SHAPES_SHOWN = 3


class _Line(NamedTuple):
    """One call, however often it recurs."""

    call: OperatorCall
    times: int
    seconds: float
    bound_by: str
    least_seconds: float
    measured_seconds: float | None


def explain_program(
    program: TorchProgram, machine: Machine, cache: str = "warm", load: str | None = None
) -> Row:
    program = program.on(machine.device)
    prediction = predict_on(program, machine, cache, load)
    trace = program if isinstance(program, TracedProgram) else None
    measured = trace.measured_call_seconds if trace and trace.measured_seconds else None
    lines = _lines(prediction.costs, measured, machine.device)
    unknown = _grouped([it for it in lines if not it.call.is_known], operator=lambda it: it.name)
    operators, storages = program.recording.operators, program.recording.storages
    outliving = {place for place, it in enumerate(storages) if it.end > len(operators)}
    found = {
        "device": machine.device.name,
        "source": "trace" if trace else "program",
        "cache": cache,
        "load": prediction.load,
        "seconds": prediction.seconds,
        "is_lower_bound": prediction.is_lower_bound,
        "bound_by": prediction.bound_by,
        "kernels": len(program.calls),
        "calls_per_period": program.recording.calls,
        "tf32": program.recording.tf32,
        "traffic": prediction.traffic._asdict(),
        "footprint_bytes": prediction.footprint_bytes or None,
        "fits": prediction.fits if prediction.footprint_bytes else None,
        **capacity_of(machine.device).as_json(),
        "expected_error": prediction.expected_error,
        "basis": prediction.basis,
        "unknown_share": sum(it["seconds"] for it in unknown) / prediction.seconds,
        "unknown_operators": [it["operator"] for it in unknown],
        "unknown_work": [it.as_json() for it in prediction.unknown_work],
        "unknown_could_matter": prediction.unknown_could_matter,
        "by_bound": _by_bound(lines),
        "by_phase": _grouped(lines, phase=lambda it: it.operator.phase),
        "by_operator": _grouped(lines, operator=lambda it: it.name),
        "by_shape": _grouped(lines, operator=lambda it: it.name, inputs=_inputs),
        "by_module": _grouped(lines, module=lambda it: unnumbered(it.operator.module)),
        "fusions": _fusions(chains_in(prediction.costs, outliving, machine), program.calls),
        "memory": None if trace else memory_use(program, prediction.call_seconds),
    }
    return found | _of_trace(trace, prediction, lines) if trace else found


def _of_trace(trace: TracedProgram, prediction: Prediction, lines: Sequence[_Line]) -> Row:
    """Its transfers, its steps and what was measured, as far as it has them."""
    found: Row = {}
    if transfers := [it for it in lines if isinstance(it.call.kernel, HostCopy)]:
        found["transfer_bytes"] = sum(it.times * it.call.kernel.footprint_bytes for it in transfers)
        found["transfer_seconds"] = sum(it.seconds for it in transfers)
    if steps := trace.steps:
        call_seconds = prediction.call_seconds
        found["steps"] = len(steps)
        found["seconds_per_step"] = sum(call_seconds[it] for step in steps for it in step.calls) / len(steps)
    if measured := trace.measured_seconds:
        nccl = sum(it.measured_share or 0 for it in trace.left_out if it.kind == "nccl")
        outside = (1 - nccl) * measured - sum(trace.measured_call_seconds)
        found |= {"measured_seconds": measured, "measured_on": trace.measured_on}
        found |= {"measured_nccl_seconds": nccl * measured, "nccl_share": nccl}
        found["measured_outside_operators_seconds"] = max(outside, 0.0)
        if steps:
            found["measured_seconds_per_step"] = sum(it.measured_seconds or 0 for it in steps) / len(steps)
    return found


def _lines(costs: Sequence[Cost], measured: Sequence[float] | None, device: Device) -> list[_Line]:
    places = defaultdict(list)
    for place, cost in enumerate(costs):
        places[id(cost.call)].append(place)
    lines = []
    for alike in places.values():
        cost, times = costs[alike[0]], len(alike)
        seen = sum(measured[it] for it in alike) if measured else None
        call = cast(OperatorCall, cost.call)
        least = times * call.share * _least(cost, device)
        if seen is not None and not call.is_known:  # it may have touched less than it is charged for
            least = min(least, seen)
        lines.append(_Line(call, times, times * cost.seconds, cost.bound_by, least, seen))
    return lines


def _least(cost: Cost, device: Device) -> float:
    """The roofline, with only those bytes from DRAM that L2 cannot keep."""
    kernel = cost.call.kernel
    if isinstance(kernel, HostCopy) and device.host_link:
        return kernel.footprint_bytes / device.host_link.bandwidth
    moved = min(
        cost.flow.dram_read + cost.flow.dram_write,
        sum(it.bytes * (it.read + it.written) for it in kernel.operands),
    )
    dtype = (
        "tf32"
        if kernel.op in ("tiles", "attention") and kernel.dtype == "fp32" and device.peak.tf32
        else kernel.dtype
    )
    return max(moved / device.dram.bandwidth, kernel.flops / device.peak_flops(dtype))


def _inputs(call: OperatorCall) -> str:
    views = [it for it in views_in(call.operator.arguments) if it.shape]
    shapes = ["×".join(map(str, it.shape)) for it in views[:_SHAPES_SHOWN]] + ["…"] * (
        len(views) > _SHAPES_SHOWN
    )
    return f"{views[0].dtype} {', '.join(shapes)}" if views else ""


def _by_bound(lines: Sequence[_Line]) -> list[Row]:
    seconds: dict[str, float] = defaultdict(float)
    for line in lines:
        seconds[line.bound_by] += line.seconds
    return [{"bound_by": it, "seconds": seconds[it]} for it in sorted(seconds, key=lambda it: -seconds[it])]


def _grouped(lines: Sequence[_Line], **labels: Callable[[OperatorCall], str]) -> list[Row]:
    """Longest first. `calls` counts operators, of which each may launch several kernels."""
    groups = defaultdict(list)
    for line in lines:
        groups[tuple(label(line.call) for label in labels.values())].append(line)
    rows = []
    for key, group in groups.items():
        row: Row = dict(zip(labels, key, strict=True))
        row |= {
            "calls": sum(it.times * it.call.is_first for it in group),
            "seconds": sum(it.seconds for it in group),
            "least_seconds": sum(it.least_seconds for it in group),
            "bound_by": _by_bound(group)[0]["bound_by"],
        }
        if group[0].measured_seconds is not None:
            row["measured_seconds"] = sum(it.measured_seconds or 0 for it in group)
        rows.append(row)
    return sorted(rows, key=lambda row: -row.get("measured_seconds", row["seconds"]))


def _fusions(chains: Sequence[Chain], calls: Sequence[OperatorCall]) -> list[Row]:
    """The same chain in every layer is one row."""
    groups = defaultdict(list)
    for chain in chains:
        own = [calls[it] for it in chain.calls]
        names = " ".join(it.name for it in own if it.is_first) or own[0].name
        # A module's first operator is often the last one's cast or residual, so the middle one names it.
        middle = own[len(own) // 2].operator
        groups[names, unnumbered(middle.module), middle.phase].append(chain)
    rows: list[Row] = [
        {
            **{"operators": names, "module": module, "phase": phase, "chains": len(group)},
            "seconds": sum(it.seconds for it in group),
            "saved_seconds": sum(it.seconds - it.fused_seconds for it in group),
        }
        for (names, module, phase), group in groups.items()
    ]
    return sorted(rows, key=lambda row: -row["saved_seconds"])
