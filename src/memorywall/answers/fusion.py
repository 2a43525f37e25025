"""Chains of element-wise kernels, and the time that one kernel in the place of each would save."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, cast

from memorywall.simulate.machines.machine import Machine
from memorywall.simulate.model import Cost
from memorywall.simulate.prediction import predict_on
from memorywall.workloads.aten.lowering import OperatorCall
from memorywall.workloads.operand import Operand
from memorywall.workloads.ops.library import LibraryKernel


class Chain(NamedTuple):
    """`calls` is their places in the program."""

    calls: range
    seconds: float
    fused_seconds: float


def chains_in(costs: Sequence[Cost], outliving: set[int], machine: Machine) -> list[Chain]:
    """A fused kernel writes only what is read after it, or is among the buffers `outliving` the program."""
    calls = [cast(OperatorCall, cost.call) for cost in costs]
    fused_seconds = lru_cache(None)(lambda kernel, cache: predict_on(kernel, machine, cache).seconds)
    wanted, chains = set(outliving), []
    for run in reversed(list(_runs(calls))):
        if len(run) > 1:
            cache = "cold" if costs[run.start].flow.cold_share > 0.5 else "warm"
            fused = fused_seconds(_fused(calls[run.start : run.stop], wanted), cache)
            chains.append(Chain(run, sum(costs[it].seconds for it in run), calls[run.start].share * fused))
        for place in reversed(run):
            wanted -= _touched(calls[place], "written").keys() - outliving
            wanted |= _touched(calls[place], "read").keys()
    return [it for it in reversed(chains) if it.fused_seconds < it.seconds]


def _touched(call: OperatorCall, how: str) -> dict[int, int]:
    """Bytes, by buffer."""
    pairs = zip(call.kernel.operands, call.tensors, strict=True)
    return {tensor.buffer: tensor.bytes for operand, tensor in pairs if getattr(operand, how)}


def _is_over_lists(call: OperatorCall) -> bool:
    return call.name.startswith("_foreach")


def _elements(call: OperatorCall) -> int:
    return call.kernel.m * call.kernel.n


def _runs(calls: Sequence[OperatorCall]) -> Iterator[range]:
    """A call joins those before it if all can be fused, and it has their size or reads what they touch."""
    start, touched = 0, set[int]()
    for place, call in enumerate(calls):
        first = calls[start]
        is_alike = first.fusible and call.fusible and first.operator.phase == call.operator.phase
        if _is_over_lists(first) or _is_over_lists(call):
            is_linked = _is_over_lists(first) and _is_over_lists(call)
        else:
            is_linked = _elements(call) == _elements(first) or not touched.isdisjoint(_touched(call, "read"))
        if place and not (is_alike and is_linked):
            yield range(start, place)
            start, touched = place, set()
        touched.update(tensor.buffer for tensor in call.tensors)
    yield range(start, len(calls))


def _fused(calls: Sequence[OperatorCall], wanted: set[int]) -> LibraryKernel:
    reads: dict[int, int] = {}  # bytes, by address
    writes: dict[int, int] = {}
    for call in calls:
        for operand, tensor in zip(call.kernel.operands, call.tensors, strict=True):
            if operand.read and tensor.buffer not in writes:
                reads[tensor.address] = max(tensor.bytes, reads.get(tensor.address, 0))
        writes |= _touched(call, "written")
    written = sum(size for it, size in writes.items() if it in wanted or it in _touched(calls[-1], "written"))
    sizes = {False: sum(reads.values()), True: written}
    arrays = tuple(
        Operand("all", "fp8", (1, size), read=not it, written=it) for it, size in sizes.items() if size
    )
    kernels = [cast(LibraryKernel, call.kernel) for call in calls]
    if _is_over_lists(calls[0]):
        return LibraryKernel("sweep", "fp32", 1, max(sizes.values()) // 8 + 1, family="lists", arrays=arrays)
    effort = sum(it.k for it in kernels if it.family == "special")
    elements, family = max(map(_elements, calls)), "special" if effort else "stream"
    return LibraryKernel("sweep", "fp32", 1, elements, max(effort, 1), family=family, arrays=arrays)
