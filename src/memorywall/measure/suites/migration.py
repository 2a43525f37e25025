"""The suites `migration` and `out_of_core`, which run task programs under migration plans."""

import multiprocessing
import time
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import count, groupby
from multiprocessing.pool import AsyncResult, Pool
from statistics import fmean
from typing import Any, NamedTuple

import torch

from memorywall._base.errors import InputError
from memorywall.measure.harness.job import Job, Result, Skipped, SuiteOptions
from memorywall.measure.harness.provenance import host_memory_bytes, usable_cores
from memorywall.measure.subjects import task_programs
from memorywall.plan.planner import make_plan, resident_plan
from memorywall.records.graph_file import Link
from memorywall.records.plan_file import Plan
from memorywall.records.recorder import Case
from memorywall.runtime.execute.judged_plan import judged_plan
from memorywall.runtime.execute.link_rates import COPY_BYTES, link_for, measure_link
from memorywall.runtime.execute.task_program import TaskProgram, backend_of
from memorywall.workloads import tiled
from memorywall.workloads.task_graph import TaskGraph, family
from memorywall.workloads.training_step import training_step

_TILE = 2048
_PAPER_TILE = 25_600
_TILE_SIZES = (512, 1024, 2048, 4096, 8192)
_MOST_PLANNERS = 12

_OUT_OF_CORE_TILE, _ITEM_BYTES = 4096, 8
_PROFILED_TILES = 12
_OUT_OF_CORE_CAP_BYTES = 3.8e9  # the libraries' workspaces come on top
_HOST_SHARE = 0.8


class Subject(NamedTuple):
    """A program to run. `size` is N or the batch size, and `parts` the tiles a side or the microbatches."""

    workload: str
    size: int
    parts: int


class Cap(NamedTuple):
    """A limit for the planner. `cap` is an overhead, or a share of the baseline's memory.

    `mode` is "forecast" for the plan of `TaskProgram.plan`, or names the constant rates given to `make_plan`.
    """

    capped: str
    cap: float
    mode: str = "forecast"


_RESIDENT = Cap("nothing", 0.0, "shared")
_PAPER_MEMORY = Cap("memory", 0.352)
_CHOLESKY_CAPS = [
    *(Cap("time", cap) for cap in (0.01, 0.02, 0.04, 0.16)),
    *(Cap("time", 0.04, mode) for mode in ("shared", "alone")),
]
_SPLIT_CAPS = [*(Cap("time", cap) for cap in (0.01, 0.04, 0.16)), _PAPER_MEMORY]
_WHOLE_BATCH_CAPS = [*_SPLIT_CAPS[1:], *(Cap("memory", share) for share in (0.8, 0.7, 0.6, 0.5))]


def migration_jobs(options: SuiteOptions) -> list[Job]:
    """Runs a tiled Cholesky and a training step, resident and under plans made on the spot."""
    short = options.short
    tiles, batch = _sizes(short)
    cholesky = Subject("cholesky", tiles * _TILE, tiles)
    # The small graphs run first, while the large one is still being planned.
    if short:
        caps = {
            Subject("training", batch, 1): [_PAPER_MEMORY, Cap("time", 0.16)],
            cholesky: [Cap("time", 0.04)],
        }
    else:
        caps = {
            Subject("training", batch, n): _SPLIT_CAPS if n > 1 else _WHOLE_BATCH_CAPS for n in (1, 4, 16)
        }
        caps[cholesky] = _CHOLESKY_CAPS
    return _jobs(caps, short, "cuda")


def _jobs(caps: dict[Subject, list[Cap]], short: bool, device: str) -> list[Job]:
    bench, cholesky, repeats = _Planners(caps, device), list(caps)[-1], range(1 if short else 2)
    lanes = [
        {"direction": to, "mode": mode} for mode in ("alone", "shared") for to in ("to_device", "to_host")
    ]
    tasks = [{**subject._asdict(), "task": task} for subject in reversed(caps) for task in _families(subject)]
    tile_kernels = [
        {"op": op, "size": size}
        for size in _TILE_SIZES[: 3 if short else None]
        for op in task_programs.KERNELS
    ]
    tile_kernels += [{"op": op, "size": _PAPER_TILE} for op in task_programs.CHOLESKY_KERNELS if not short]
    in_core = [{"size": cholesky.size, "repeat": repeat} for repeat in repeats]
    # Resident runs come before, between and after the rounds, so that a drift of the clock shows.
    runs = [
        {**subject._asdict(), **cap._asdict(), "repeat": repeat}
        for subject in caps
        for repeat in range(len(repeats) + 1)
        for cap in [_RESIDENT, *(caps[subject] if repeat in repeats else ())]
    ]
    return [
        Job("migration-link", "migration_link", lanes, partial(map, bench.link)),
        Job("migration-tasks", "migration_tasks", tasks, partial(map, bench.task)),
        Job("migration-kernels", "tile_kernels", tile_kernels, partial(map, task_programs.time_tile_kernel)),
        Job(
            "migration-in-core",
            "in_core_cholesky",
            in_core,
            partial(map, task_programs.time_in_core_cholesky),
        ),
        Job("migration-runs", "migration_runs", runs, bench.runs),
    ]


def _sizes(short: bool) -> tuple[int, int]:
    """Returns the tiles a side and the batch size, from total memory so that a resumed run has the same."""
    card = torch.cuda.get_device_properties(0).total_memory
    # The card also holds the inputs and the resident run's results, and the host pins what moves.
    room = min(card / 3.8, host_memory_bytes() / 4)
    tiles = next((n for n in (32, 24, 16, 12, 8) if n * (n + 1) * 4 * _TILE**2 <= room), 4)
    batch = next((n for n in (2**18, 2**17, 2**16, 2**15) if n * 10 * 2 * 4096 <= room), 2**14)
    return (min(tiles, 12), min(batch, 2**15)) if short else (tiles, batch)


def _families(subject: Subject) -> list[str]:
    if subject.workload == "cholesky":
        return list(task_programs.CHOLESKY_KERNELS)
    return list(map(family, training_step(lambda _: 0).tasks))


class _Profiled(NamedTuple):
    workload: task_programs.Workload
    graph: TaskGraph
    resident: Plan
    plans: dict[Cap, "AsyncResult[Plan]"]


class _Planners:
    """The state that the jobs share. Other processes make plans while the GPU measures something else."""

    def __init__(self, caps: dict[Subject, list[Cap]], device: str) -> None:
        self._caps, self._device = caps, device
        self._profiled: dict[Subject, _Profiled] = {}

    @cached_property
    def _planners(self) -> Pool:
        # Planning a small graph compiles the planner's loops.
        warm_up = partial(make_plan, tiled.matrix_product(2, 1, gemm=1), Link(1, 1), method="scalable")
        workers = max(min(usable_cores() - 2, _MOST_PLANNERS, sum(map(len, self._caps.values()))), 1)
        return multiprocessing.get_context("spawn").Pool(workers, warm_up)

    def link(self, case: Case) -> Result:
        link = getattr(measure_link(backend_of(self._device), COPY_BYTES), case["mode"])
        return {
            "bytes_per_s": getattr(link, f"{case['direction']}_bytes_per_s"),
            "latency_seconds": link.latency_s,
        }

    def _profile(self, subject: Subject) -> _Profiled:
        if subject not in self._profiled:
            planners = self._planners
            build = task_programs.cholesky if subject.workload == "cholesky" else task_programs.training
            workload = build(subject.size, subject.parts, self._device)
            graph, link = workload.program.profile()
            rates, resident, plans = link_for(backend_of(self._device), graph), resident_plan(graph, link), {}
            for cap in self._caps[subject]:
                limit = (
                    {"max_overhead": cap.cap}
                    if cap.capped == "time"
                    else {"max_memory": int(cap.cap * resident.peak_bytes)}
                )
                plans[cap] = (
                    planners.apply_async(judged_plan, (graph, rates), limit)
                    if cap.mode == "forecast"
                    else planners.apply_async(_at_constant_rates, (graph, getattr(rates, cap.mode)), limit)
                )
            self._profiled[subject] = _Profiled(workload, graph, resident, plans)
        return self._profiled[subject]

    def task(self, case: Case) -> Result | Skipped:
        try:
            graph = self._profile(_subject(case)).graph
        except (InputError, torch.OutOfMemoryError) as error:
            return Skipped(str(error).partition(". ")[0])
        times = [task.seconds for task in graph.tasks.values() if family(task.name) == case["task"]]
        return {"tasks": len(times), "seconds": fmean(times)}

    def runs(self, cases: Sequence[Case]) -> Iterator[Result | Skipped]:
        with self._planners:
            for subject, its_cases in groupby(cases, _subject):
                reference: dict[str, Any] = {}
                for case in its_cases:
                    try:
                        yield self._run(subject, Cap(*(case[key] for key in Cap._fields)), reference)
                    except (InputError, torch.OutOfMemoryError) as error:
                        yield Skipped(str(error).partition(". ")[0])
                self._profiled.pop(subject, None)

    def _run(self, subject: Subject, cap: Cap, reference: dict[str, Any]) -> Result:
        """Runs one plan. The first run fills `reference` with the resident outputs and their residual."""
        (program, residual), graph, resident, plans = self._profile(subject)
        plan = resident if cap == _RESIDENT else plans[cap].get()
        run = program.run(plan)
        if not reference:
            outputs = (run if cap == _RESIDENT else program.run()).outputs
            outputs = {name: value.to(self._device) for name, value in outputs.items()}
            reference.update(outputs=outputs, residual=residual(outputs))
        differing = sum(
            not value.to(self._device).equal(reference["outputs"][name])
            for name, value in run.outputs.items()
        )
        moved = {
            kind: sum(graph.arrays[event.name].bytes for event in plan.events if event.kind == kind)
            for kind in ("fetch", "store")
        }
        return {
            "seconds": run.seconds,
            "seconds_with_transfers": run.seconds_with_transfers,
            "predicted_seconds": run.predicted_seconds,
            "planned_seconds": plan.seconds,
            "peak_bytes": run.peak_bytes,
            "planned_bytes": plan.peak_bytes,
            "context_bytes": _context_bytes(),
            "fetched_bytes": moved["fetch"],
            "stored_bytes": moved["store"],
            "differing_arrays": differing,
            "residual": residual(run.outputs) if differing else reference["residual"],
        }


def _at_constant_rates(graph: TaskGraph, link: Link, **limit: Any) -> Plan:
    return make_plan(graph, link, method="scalable", **limit).plan


def _subject(case: Case) -> Subject:
    return Subject(*(case[key] for key in Subject._fields))


def _context_bytes() -> int:
    """Returns what the driver holds outside PyTorch's allocator: the context, and libraries' code."""
    free, total = torch.cuda.mem_get_info()
    return int(total - free - torch.cuda.memory_reserved())


def out_of_core_jobs(options: SuiteOptions) -> list[Job]:
    """Runs a Cholesky factorisation whose triangle is larger than the GPU's memory."""
    card = torch.cuda.get_device_properties(0).total_memory
    tiles = next(n for n in count(1) if _triangle_bytes(n, _OUT_OF_CORE_TILE) > card)
    case = {"size": tiles * _OUT_OF_CORE_TILE, "parts": tiles, "cap": _OUT_OF_CORE_CAP_BYTES}
    return [Job("out-of-core", "out_of_core", [case], partial(map, _factorise))]


def _triangle_bytes(tiles: int, side: int) -> int:
    return tiles * (tiles + 1) // 2 * _ITEM_BYTES * side**2


def _factorise(case: Case, device: str = "cuda") -> Result | Skipped:
    """Runs the factorisation. Its tasks' times come from a smaller matrix, which can run resident."""
    size, tiles = case["size"], case["parts"]
    matrix_bytes, tile_bytes = (_triangle_bytes(n, size // tiles) for n in (tiles, 1))
    if matrix_bytes > _HOST_SHARE * host_memory_bytes():
        return Skipped("the host has too little memory for the matrix")
    few = min(_PROFILED_TILES, tiles // 2)
    small: TaskProgram = task_programs.cholesky(few * size // tiles, few, device).program
    by_family: dict[str, list[float]] = {}
    for task in small.profile()[0].tasks.values():
        by_family.setdefault(family(task.name), []).append(task.seconds)
    del small
    program, residual = task_programs.cholesky(size, tiles, device, on_host=True)
    seconds = {name: fmean(by_family[family(name)]) for name in task_programs.cholesky_tasks(tiles)}
    start = time.perf_counter()
    plan = program.plan(max_memory=int(case["cap"]), seconds=seconds)
    planning_seconds = time.perf_counter() - start
    run = program.run(plan)
    kinds = [event.kind for event in plan.events]
    return {
        "seconds": run.seconds,
        "seconds_with_transfers": run.seconds_with_transfers,
        "resident_seconds": sum(seconds.values()),
        "planned_seconds": plan.seconds,
        "planning_seconds": planning_seconds,
        "matrix_bytes": matrix_bytes,
        "peak_bytes": run.peak_bytes,
        "fetched_bytes": kinds.count("fetch") * tile_bytes,
        "stored_bytes": kinds.count("store") * tile_bytes,
        "residual": residual(run.outputs),
    }
