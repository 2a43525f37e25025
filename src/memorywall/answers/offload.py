"""Answers a question about offloading, from a system's model, from a user's record, or from both."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from memorywall._base.errors import InputError, suggest
from memorywall._base.units import format_quantity
from memorywall.calibrate.offload import fit_cpu
from memorywall.calibrate.offload_thresholds import FASTER, sweep_of, threshold_in, with_faster_library
from memorywall.hardware.capacity import capacity_of
from memorywall.hardware.system import link_named, load_gpu, load_system
from memorywall.records.foreign import gpu_blob
from memorywall.records.offload_times import OffloadTimes, Route, Times, offload_times
from memorywall.records.store import read_provenance, read_records
from memorywall.simulate.offload.model import (
    MEASURED_SYSTEM,
    OffloadModel,
    Rule,
    cpu_side,
    gpu_side,
    measured_model,
)
from memorywall.workloads.blas import ITERATIONS, LARGEST_DIMENSION, Product, Shape, shapes_of


@dataclass(frozen=True)
class Sources:
    """`device` replaces the system's GPU and link, `link` its link, and `records` its CPU."""

    system: str | None = None
    device: str | None = None
    link: str | None = None
    records: Path | None = None

    @property
    def records_alone(self) -> bool:
        return self.records is not None and not (self.system or self.device or self.link)


class Question(NamedTuple):
    dtype: str
    iterations: int
    route: Route
    library: str | None


_NAME_A_GPU = "Name a GPU with --device, to have it simulated."


def threshold(sources: Sources, question: Question, shape: Shape, rule: Rule) -> dict[str, Any]:
    if sources.records and sources.records_alone:
        times, machine = _read(sources.records)
        cpu, sweep = _recorded_sweep(times, question, shape)
        gpu = times.gpu.get(question.route, {})
        if not (
            both := sweep_of(
                {work: cpu[work] for work in sweep.values() if work in gpu}, shape, question.dtype
            )
        ):
            raise InputError(f"{sources.records} has no GPU times for this shape and transfer. {_NAME_A_GPU}")
        size = threshold_in(cpu, gpu, both, question.iterations, rule)
        about: dict[str, Any] = {
            "cpu": machine["cpu"],
            "gpu": machine["gpu"],
            "link": None,
            "origin": "measured",
        }
        about["basis"] = [f"Both sides were timed at {len(both)} sizes."]
    else:
        model, about = _model(sources, question, shape.op)
        size = model.threshold(shape, *question, rule)
    return {
        "threshold": size,
        "dimensions": [length for length in shape.dimensions(size) if length] if size else None,
        "largest": [length for length in shape.dimensions(shape.largest_size) if length],
        "shape": shape.name,
        "rule": rule,
        **_asked(shape.op, question),
        **about,
    }


def verdict(sources: Sources, question: Question, work: Product) -> dict[str, Any]:
    if sources.records_alone:
        raise InputError(f"a record holds only the sizes that it swept. {_NAME_A_GPU}")
    model, about = _model(sources, question, work.op)
    found = model.verdict(work, question.iterations, question.route, question.library)
    capacity = capacity_of(model.gpu.gpu)
    fits = capacity.holds(sum(work.operand_bytes))
    if max(work[2:]) > LARGEST_DIMENSION:
        about["basis"].append(f"No CPU time was recorded past a dimension of {LARGEST_DIMENSION:,}.")
        if sources.records:
            about["basis"].append("The record's sizes may fit in its caches, which flatters the CPU here.")
    on_gpu = {**found._asdict(), "speed_up": found.cpu_seconds / found.gpu_seconds}
    return {
        "verdict": "gpu" if fits and found.gpu_seconds < found.cpu_seconds else "cpu",
        **(on_gpu if fits else dict.fromkeys(on_gpu) | {"cpu_seconds": found.cpu_seconds}),
        "fits": fits,
        **capacity.as_json(),
        "operand_bytes": sum(work.operand_bytes),
        "dimensions": [length for length in work[2:] if length],
        **_asked(work.op, question),
        **about,
    }


def export_sweep(sources: Sources, question: Question, shape: Shape, folder: Path) -> Path:
    """Writes the recorded sweep as GPU-BLOB would. A record without a GPU gives a one-sided file."""
    if not (sources.records and sources.records_alone):
        raise InputError(
            "--export writes measured times only. Give --records, and no system, device or link."
        )
    if question.route.transfer not in ("once", "always"):
        raise InputError("--export writes transfer once and always, in one file. Leave out --transfer.")
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give --export a folder.")
    times, _ = _read(sources.records)
    cpu, sweep = _recorded_sweep(times, question, shape)
    routes = {name: Route(transfer, question.route.memory) for name, transfer in gpu_blob.TRANSFERS.items()}
    sides = {gpu_blob.CPU: cpu} | {name: times.gpu[it] for name, it in routes.items() if it in times.gpu}
    problem = gpu_blob.ProblemType(sweep[1].routine, shape.benchmark_name, question.iterations)
    column = ITERATIONS.index(question.iterations)
    rates = {
        name: {size: problem.flops(size) / of[work][column] for size, work in sweep.items() if work in of}
        for name, of in sides.items()
    }
    if (path := folder / problem.file_name).exists():
        raise InputError(
            f"{path} exists. Give each count of iterations and each library a folder of its own."
        )
    folder.mkdir(parents=True, exist_ok=True)
    return gpu_blob.write_sweep(gpu_blob.Sweep(problem, rates), folder)


def _asked(op: str, question: Question) -> dict[str, Any]:
    dtype, iterations, route, library = question
    return {"op": op, "dtype": dtype, "iterations": iterations, **route._asdict(), "library": library}


def _read(folder: Path) -> tuple[OffloadTimes, dict[str, str]]:
    """The times, and the machine that they are of."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give --records the one that `measure offload` wrote to.")
    times = offload_times(read_records(folder, "offload"))
    if not times.cpu:
        raise InputError(
            f"{folder} has no offload record. Make one with `memorywall measure offload -o DIR`."
        )
    machines = [
        sidecar.get("machine", {}) for sidecar in read_provenance(folder) if sidecar["kind"] == "offload"
    ]
    machine = {}
    for part in ("cpu", "gpu"):
        names = sorted({str(it[part]) for it in machines if part in it})
        if len(names) > 1:
            raise InputError(
                f"{folder} holds records of {' and '.join(names)}. Keep one machine to a folder."
            )
        machine[part] = names[0] if names else "unknown"
    return times, machine


def _recorded_sweep(
    times: OffloadTimes, question: Question, shape: Shape
) -> tuple[Times, dict[int, Product]]:
    if question.library and question.library not in times.cpu:
        raise InputError(f"unknown library {question.library!r}. {suggest(question.library, times.cpu)}")
    if question.iterations not in ITERATIONS:
        raise InputError(
            f"a record has {', '.join(map(str, ITERATIONS))} iterations. Choose one, or name a GPU with "
            "--device to have it simulated."
        )
    cpu = with_faster_library(times).cpu[question.library or FASTER]
    if not (sweep := sweep_of(cpu, shape, question.dtype)):
        raise InputError(
            f"the record lacks the shape {shape.name}. `memorywall measure offload` sweeps them all."
        )
    return cpu, sweep


def _model(sources: Sources, question: Question, op: str) -> tuple[OffloadModel, dict[str, Any]]:
    system, fitted = load_system(sources.system or MEASURED_SYSTEM), measured_model()
    gpu, link = load_gpu(sources.device) if sources.device else (system.gpu, system.link)
    link = link_named(sources.link) if sources.link else link
    gpu.peak_flops(question.dtype)  # refuses a precision that the GPU lacks
    if sources.records:
        times, machine = _read(sources.records)
        cpu, title = fit_cpu(times.cpu), machine["cpu"]
        basis = [f"The CPU's constants are fitted to your record{_only_shapes(times, op, question.dtype)}."]
    else:
        cores = f"{system.cpu.cores} core{'s' * (system.cpu.cores > 1)}"
        cpu, title, basis = cpu_side(system.cpu), f"{system.cpu.title}, {cores}", []
    borrowed = {
        "CPU": not sources.records and system.cpu != fitted.cpu.cpu,
        "link": link != fitted.gpu.link,
        "GPU": gpu != fitted.gpu.gpu,
    }
    if parts := [part for part, it in borrowed.items() if it]:
        basis.append(
            f"Scaled from {MEASURED_SYSTEM}, and checked against no measurement: the {', the '.join(parts)}."
        )
    else:
        basis.append(
            f"{'The others' if basis else 'Constants'} are fitted to measurements of {MEASURED_SYSTEM}."
        )
    if link is gpu.host_link and "host_link.bandwidth" in gpu.estimates:
        basis.append("The GPU's link is an estimate. Give --link if you know it.")
    if question.route.transfer == "unified":
        basis.append("Unified memory is modelled, and was never measured.")
    about = {
        "cpu": title,
        "gpu": gpu.title,
        "link": f"{link.name} ({format_quantity(link.bandwidth, 'bandwidth')})",
        "origin": "simulated",
        "basis": basis,
    }
    return OffloadModel(cpu, gpu_side(gpu, link)), about


def _only_shapes(times: OffloadTimes, op: str, dtype: str) -> str:
    """A clause for a record that lacks some shapes, as that of `measure all` does."""
    shapes = shapes_of(op)
    swept = [it.name for it in shapes if any(sweep_of(of, it, dtype) for of in times.cpu.values())]
    return f", which has only the shape {' and '.join(swept)}" * (0 < len(swept) < len(shapes))
