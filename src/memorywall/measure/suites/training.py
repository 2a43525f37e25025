"""The `training` suite: real training steps in less memory, by PyTorch's own methods and under plans.

Compiling takes minutes, so each compiled method has a process of its own. They compile side by side, and
then take turns on the GPU.
"""

import math
import os
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
import torch._functorch.config
import torch._inductor.config
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from memorywall.measure.harness.job import Job, Result, Skipped, SuiteOptions
from memorywall.measure.harness.protocol import free_cached_memory
from memorywall.measure.harness.workers import own_process
from memorywall.measure.runner import describe_failure
from memorywall.measure.subjects.programs import build_described, described_programs
from memorywall.plan.training.parts import repeated_blocks
from memorywall.records.kinds import KINDS
from memorywall.records.recorder import Case
from memorywall.runtime.capturing import capture
from memorywall.runtime.training import planned

_FILE = "training.yaml"
_RIVALS = ("compile_checkpoint", "compile", "compile_budget")
# The plans' caps on overhead. That of `planned_as_rival` is the overhead of compiling with checkpoints.
_CAPS = {"planned": 0.0, "planned_loosely": 0.16, "planned_exactly": 0.16}
_MEMORY_BUDGET = 0.3
_WARMING_STEPS, _TIMED_STEPS, _MOST_WARMING_STEPS = 2, 5, 90
_MOST_SECONDS = 400  # to wait for any one stage
_COMPILING_PLAN_BYTES = 22 * 2**30  # A plan compiles within real steps, which take memory.
_COMPILE_THREADS, _LOWEST_PRIORITY = 3, 19


def jobs(options: SuiteOptions) -> list[Job]:
    cases: list[Case] = [
        {
            "program": name,
            "use": "fitted" if described.get("fitted") else "unseen",
            "method": method,
            "cap": _CAPS.get(method, 0.0),
        }
        for name, described in list(described_programs(_FILE).items())[-options.count :]
        for method in ("plain", *described["methods"])
    ]
    return [Job("training", "training_steps", cases, partial(_measure, folder=options.folder / "training"))]


def _measure(cases: Sequence[Case], folder: Path) -> Iterator[Result | Skipped]:
    folder.mkdir(exist_ok=True)
    with ExitStack() as stack:
        keys = dict.fromkeys(map(_worker_of, cases))
        workers = {key: stack.enter_context(own_process()) for key in keys}
        compiling = [workers[key].submit(_compile_rival, *key) for key in keys if key[1]]
        own = [name for name, rival in keys if not rival]
        at_once = max(torch.cuda.get_device_properties(0).total_memory // _COMPILING_PLAN_BYTES, 1)
        for start in range(0, len(own), at_once):
            names = own[start : start + at_once]
            _wait([workers[name, ""].submit(_compile_plan, name, folder) for name in names])
        _wait(compiling)
        earlier: dict[tuple[str, str], dict[str, Any]] = {}
        for case in cases:
            name, method, cap = case["program"], case["method"], case["cap"]
            try:
                if method == "planned_as_rival":
                    cap = earlier[name, _RIVALS[0]]["seconds"] / earlier[name, "plain"]["seconds"] - 1
                result = workers[_worker_of(case)].submit(_trained, name, method, cap).result(_MOST_SECONDS)
                earlier[name, method], sums = result, earlier.get((name, "plain"), result)["sums"]
            except Exception as error:  # of any library, or of a process that died
                yield Skipped(describe_failure(error))
                continue
            differing = sum(ours != plain for ours, plain in zip(result["sums"], sums, strict=True))
            figures = {key: value for key, value in result.items() if key != "sums"}
            yield dict.fromkeys(KINDS["training_steps"].optional) | figures | {"differing_arrays": differing}


def _worker_of(case: Case) -> tuple[str, str]:
    return case["program"], case["method"] if case["method"] in _RIVALS else ""


def _wait(futures: Sequence[Future[Any]]) -> None:
    for future in futures:
        with suppress(Exception):  # The method's own turn then says what is wrong.
            future.result(_MOST_SECONDS)


def _built(name: str) -> tuple[nn.Module, Callable[..., Tensor]]:
    torch.manual_seed(0)
    return build_described(described_programs(_FILE)[name], "cuda")


class _CompiledError(Exception):
    """Stops a step once its graphs exist, before it takes any memory."""


# A worker keeps its compiled step from one stage to the next.
_rival: list[tuple[nn.Module, Callable[[], Tensor]]] = []
_compiling_seconds: dict[str, float] = {}


def _compile_rival(name: str, method: str) -> None:
    if hasattr(os, "nice"):  # The plans compile meanwhile, and their time is recorded.
        os.nice(_LOWEST_PRIORITY)
    torch._inductor.config.compile_threads = _COMPILE_THREADS
    torch._functorch.config.force_non_lazy_backward_lowering = True
    torch._functorch.config.activation_memory_budget = _MEMORY_BUDGET if method == "compile_budget" else 1.0
    model, step = _built(name)
    for path in repeated_blocks(dict(model.named_modules())) if method == "compile_checkpoint" else ():
        block = model.get_submodule(path)
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)

    def backend(graph: torch.fx.GraphModule, inputs: list[Tensor]) -> Callable[..., Any]:
        compiled, is_large = torch._dynamo.lookup_backend("inductor")(graph, inputs), len(inputs) > 32

        def run(*inputs: Any) -> Any:
            if is_large and not _rival:
                raise _CompiledError
            return compiled(*inputs)

        return run

    step = partial(step, torch.compile(model, backend=backend))
    with suppress(_CompiledError):
        step()
    _rival.append((model.cpu(), step))
    free_cached_memory()


def _compile_plan(name: str, folder: Path) -> None:
    """Compiles what a plan needs, under a cap that keeps it from running the plain function."""
    torch._inductor.config.compile_threads = _COMPILE_THREADS
    model, step = _built(name)
    if not (saved := folder / f"{name}.json.gz").exists():
        capture(step).save(saved)
    lean = planned(step, max_memory=sum(each.nbytes for each in model.parameters()))
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        for _ in range(2):
            lean()
    _compiling_seconds[name] = time.perf_counter() - start
    del model, step, lean
    free_cached_memory()


def _trained(name: str, method: str, cap: float) -> dict[str, Any]:
    try:
        return _figures(name, method, cap)
    finally:
        _rival.clear()
        if method in _RIVALS:
            torch.compiler.reset()
        free_cached_memory()


def _figures(name: str, method: str, cap: float) -> dict[str, Any]:
    """Trains from the same seed every time. The loss and the weights' checksums are after as many steps."""
    model, step = _rival[0] if method in _RIVALS else _built(name)
    result: dict[str, Any] = {"parameters": sum(each.numel() for each in model.cuda().parameters())}
    if is_planned := method.startswith("planned"):
        step = plan = planned(step, max_overhead=cap, exact=method == "planned_exactly")
    torch.manual_seed(0)
    times: list[float] = []
    steady = math.inf if is_planned else _WARMING_STEPS
    while len(times) < max(steady, _WARMING_STEPS) + _TIMED_STEPS:
        if len(times) == steady:
            torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        loss = step().item()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
        if steady == math.inf and (plan.is_steady or len(times) == _MOST_WARMING_STEPS):
            steady, result["planning_seconds"] = max(len(times), _WARMING_STEPS + _TIMED_STEPS), sum(times)
        peaks = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()
        if len(times) == _WARMING_STEPS + _TIMED_STEPS:
            sums = [
                each.detach().flatten().view(torch.int16).sum(dtype=torch.int16)
                for each in model.parameters()
            ]
            result |= {"loss": loss, "sums": torch.stack(sums).tolist()}
    times = times[-_TIMED_STEPS:]
    result |= {"seconds": median(times), "fastest_seconds": min(times), "slowest_seconds": max(times)}
    result |= {"peak_bytes": peaks[0], "reserved_bytes": peaks[1]}
    if is_planned:
        result["compiling_seconds"] = None if method == "planned_exactly" else _compiling_seconds.get(name)
        result |= {"predicted_seconds": plan.seconds, "planned_bytes": plan.peak_bytes}
        result |= {"fetched_bytes": plan.moved_bytes, "link_bytes_per_s": plan.profiler.link_rate}
    return result
