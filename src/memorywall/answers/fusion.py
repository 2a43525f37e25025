"""Chains of element-wise kernels, and the time that one kernel in the place of each would save."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, cast

from memorywall.answers.program_breakdown import unnumbered
from memorywall.records.program_file import TorchProgram
from memorywall.simulate.machines.machine import Machine
from memorywall.simulate.model import Cost
from memorywall.simulate.prediction import predict_on
from memorywall.workloads.aten.lowering import OperatorCall
from memorywall.workloads.operand import Operand
from memorywall.workloads.ops.library import LibraryKernel


class Fusion(NamedTuple):
    """One chain of operators, summed over all the layers that run it."""

    operators: str
    module: str
    phase: str
    chains: int
    seconds: float
    saved_seconds: float


class _Chain(NamedTuple):
    """Consecutive calls that one kernel could replace. `calls` is their indices in the program."""

    calls: range
    seconds: float
    fused_seconds: float


def fusions_in(program: TorchProgram, costs: Sequence[Cost], machine: Machine) -> list[Fusion]:
    """Gives the chains that are worth fusing, the largest saving first."""
    operators, storages = program.recording.operators, program.recording.storages
    outliving = {index for index, storage in enumerate(storages) if storage.end > len(operators)}
    groups = defaultdict(list)
    for chain in _chains(costs, outliving, machine):
        calls = [program.calls[index] for index in chain.calls]
        names = " ".join(call.name for call in calls if call.is_first) or calls[0].name
        # A module's first operator is often the last one's cast or residual, so the middle one names it.
        middle = calls[len(calls) // 2].operator
        groups[names, unnumbered(middle.module), middle.phase].append(chain)
    fusions = [
        Fusion(
            *key,
            chains=len(chains),
            seconds=sum(chain.seconds for chain in chains),
            saved_seconds=sum(chain.seconds - chain.fused_seconds for chain in chains),
        )
        for key, chains in groups.items()
    ]
    return sorted(fusions, key=lambda fusion: -fusion.saved_seconds)


def _chains(costs: Sequence[Cost], outliving: set[int], machine: Machine) -> list[_Chain]:
    """Returns the chains of calls that are faster fused.

    A fused kernel writes only what is read after it, or is among the buffers `outliving` the program.
    """
    calls = [cast(OperatorCall, cost.call) for cost in costs]
    fused_seconds = lru_cache(None)(lambda kernel, cache: predict_on(kernel, machine, cache).seconds)
    live, chains = set(outliving), []
    for run in reversed(list(_runs(calls))):
        if len(run) > 1:
            cache = "cold" if costs[run.start].flow.cold_share > 0.5 else "warm"
            fused = fused_seconds(_fused(calls[run.start : run.stop], live), cache)
            unfused = sum(costs[index].seconds for index in run)
            chains.append(_Chain(run, unfused, calls[run.start].share * fused))
        for index in reversed(run):
            live -= _touched(calls[index], "written").keys() - outliving
            live |= _touched(calls[index], "read").keys()
    return [chain for chain in reversed(chains) if chain.fused_seconds < chain.seconds]


def _touched(call: OperatorCall, how: str) -> dict[int, int]:
    """Gives the bytes of each buffer that the call has "read" or "written"."""
    pairs = zip(call.kernel.operands, call.tensors, strict=True)
    return {tensor.buffer: tensor.bytes for operand, tensor in pairs if getattr(operand, how)}


def _is_foreach(call: OperatorCall) -> bool:
    return call.name.startswith("_foreach")


def _elements(call: OperatorCall) -> int:
    return call.kernel.m * call.kernel.n


def _runs(calls: Sequence[OperatorCall]) -> Iterator[range]:
    """Yields ranges of fusible calls. A call joins a range if it has its size or reads what it touches."""
    start, touched = 0, set[int]()
    for index, call in enumerate(calls):
        first = calls[start]
        is_alike = first.fusible and call.fusible and first.operator.phase == call.operator.phase
        if _is_foreach(first) or _is_foreach(call):
            is_linked = _is_foreach(first) and _is_foreach(call)
        else:
            is_linked = _elements(call) == _elements(first) or not touched.isdisjoint(_touched(call, "read"))
        if index and not (is_alike and is_linked):
            yield range(start, index)
            start, touched = index, set()
        touched.update(tensor.buffer for tensor in call.tensors)
    yield range(start, len(calls))


def _fused(calls: Sequence[OperatorCall], live: set[int]) -> LibraryKernel:
    reads: dict[int, int] = {}  # bytes, by address
    writes: dict[int, int] = {}
    for call in calls:
        for operand, tensor in zip(call.kernel.operands, call.tensors, strict=True):
            if operand.read and tensor.buffer not in writes:
                reads[tensor.address] = max(tensor.bytes, reads.get(tensor.address, 0))
        writes |= _touched(call, "written")
    outputs = live | _touched(calls[-1], "written").keys()
    sizes = {
        False: sum(reads.values()),
        True: sum(size for buffer, size in writes.items() if buffer in outputs),
    }
    arrays = tuple(
        Operand("all", "fp8", (1, size), read=not is_written, written=is_written)
        for is_written, size in sizes.items()
        if size
    )
    kernels = [cast(LibraryKernel, call.kernel) for call in calls]
    if _is_foreach(calls[0]):
        return LibraryKernel("sweep", "fp32", 1, max(sizes.values()) // 8 + 1, family="lists", arrays=arrays)
    effort = sum(kernel.k for kernel in kernels if kernel.family == "special")
    elements, family = max(map(_elements, calls)), "special" if effort else "stream"
    return LibraryKernel("sweep", "fp32", 1, elements, max(effort, 1), family=family, arrays=arrays)
