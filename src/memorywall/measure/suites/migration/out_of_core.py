"""The `out_of_core` suite: a Cholesky factorisation whose triangle is larger than the GPU's memory."""

import itertools
import os
import time
from functools import partial
from statistics import fmean

import torch

from memorywall.measure.harness.job import Job, Result, Skipped, SuiteOptions
from memorywall.measure.suites.migration import programs
from memorywall.records.recorder import Case
from memorywall.runtime.execute.task_program import TaskProgram
from memorywall.workloads.task_graph import family

_TILE, _ITEM_BYTES = 4096, 8
_PROFILED_TILES = 12
_CAP_BYTES = 3.8e9  # the libraries' workspaces come on top
_HOST_SHARE = 0.8


def jobs(options: SuiteOptions) -> list[Job]:
    card = torch.cuda.get_device_properties(0).total_memory
    tiles = next(n for n in itertools.count(1) if _triangle_bytes(n, _TILE) > card)
    case = {"size": tiles * _TILE, "parts": tiles, "cap": _CAP_BYTES}
    return [Job("out-of-core", "out_of_core", [case], partial(map, factorise))]


def _triangle_bytes(tiles: int, side: int) -> int:
    return tiles * (tiles + 1) // 2 * _ITEM_BYTES * side**2


def factorise(case: Case, device: str = "cuda") -> Result | Skipped:
    """It cannot run resident. So its tasks' times come from a smaller matrix in the same tiles, which can."""
    size, tiles = case["size"], case["parts"]
    matrix_bytes, tile_bytes = (_triangle_bytes(it, size // tiles) for it in (tiles, 1))
    if matrix_bytes > _HOST_SHARE * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        return Skipped("the host has too little memory for the matrix")
    few = min(_PROFILED_TILES, tiles // 2)
    small: TaskProgram = programs.cholesky(few * size // tiles, few, device).program
    by_family: dict[str, list[float]] = {}
    for task in small.profile()[0].tasks.values():
        by_family.setdefault(family(task.name), []).append(task.seconds)
    del small
    program, residual = programs.cholesky(size, tiles, device, on_host=True)
    seconds = {name: fmean(by_family[family(name)]) for name in programs.cholesky_tasks(tiles)}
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
