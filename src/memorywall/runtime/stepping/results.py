"""Gives what a run has computed to those who wait for it: the caller, the gradients, and Python's state."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, UntypedStorage
from torch.utils._pytree import tree_unflatten

from memorywall.runtime.stepping.hollow import fill, laid_over, layout_of
from memorywall.runtime.stepping.homes import host_copy, replace_storages
from memorywall.runtime.stepping.trace import Pending, Trace
from memorywall.workloads.aten.recording import View


def handed_back(trace: Trace, given: Mapping[int, Tensor], outputs: Mapping[int, UntypedStorage]) -> Any:
    def tensor_of(view: View) -> Tensor:
        if view.storage in outputs:
            return laid_over(outputs[view.storage], view)
        return laid_over((given.get(view.storage, trace.lasting.get(view.storage))).untyped_storage(), view)

    for leaf, before, after in trace.gradients:
        if after != before:
            leaf.grad = after and tensor_of(after)
    results = (
        tensor_of(it)
        if isinstance(it, View)
        else tensor_of(it.view).item()
        if isinstance(it, Pending)
        else it
        for it in trace.results
    )
    return tree_unflatten(results, trace.structure)


def fill_survivors(
    trace: Trace, given: Mapping[int, Tensor], outputs: dict[int, UntypedStorage]
) -> list[Tensor]:
    """Returns a tensor over each that rests on the host."""
    alive, resting, moved = trace.alive(), {}, []
    for place in alive.keys() & trace.survivors:
        content = outputs[place] if place in outputs else given[place].untyped_storage()
        if (host := host_copy(content)) is None:
            fill(alive[place], content, is_lasting=trace.storages[place].kind == "optimiser state")
            outputs[place] = alive[place]
        else:
            resting[alive[place]._cdata] = content
            moved.append(laid_over(content, layout_of(host, 0)))
    replace_storages(resting)
    return moved
