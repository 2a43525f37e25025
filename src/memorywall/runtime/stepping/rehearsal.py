"""Calls that are traced and taken back, to plan from and to see what changes between them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor
from torch.utils._pytree import TreeSpec

from memorywall._base.errors import InputError, note
from memorywall.runtime.stepping.hollow import hollow_tensor
from memorywall.runtime.stepping.operators import leaves
from memorywall.runtime.stepping.probes import Probes
from memorywall.runtime.stepping.trace import Trace
from memorywall.runtime.stepping.tracing import TracedCall
from memorywall.runtime.stepping.watch import Watch
from memorywall.workloads.aten.recording import View


@contextmanager
def rehearsed(
    function: Callable[..., Any], values: Sequence[Any], structure: TreeSpec, probes: Probes
) -> Iterator[list[TracedCall]]:
    """Gives a first call, which may make the optimiser's state, and a steady one."""
    calls: list[TracedCall] = []
    with ExitStack() as stack:
        stack.callback(_mend_caches, calls)
        for _ in range(3):
            calls.append(call := TracedCall(function, values, structure, probes))
            stack.callback(call.undo)
            _leave_as_run(call)
            if name := next(filter(None, (it.change() for it in call.originals.iterators)), None):
                raise InputError(
                    f"the function takes an item from the iterator `{name}`, which cannot be put back. "
                    "Call `next` outside the function, and give the item as an argument."
                )
        if not obstacle_to_reuse(calls[2]) and not _are_alike(calls[1].trace, calls[2].trace):
            raise InputError(
                "a number in the function changes from call to call, and comes from a source that cannot be "
                "followed, such as a clock or an iterator. Work it out outside, and give it as an argument."
            )
        yield calls[:2]


def obstacle_to_reuse(call: TracedCall) -> str:
    """Why a call's trace cannot serve for the next."""
    originals = call.originals
    if name := next(filter(None, (it.change() for it in originals.random_states)), None):
        return f"it draws from `{name}`"
    if name := Watch(originals).change():
        return f"it changes `{name}`"
    if originals.too_large:
        return f"it can reach `{originals.too_large[0]}`, which is too large to watch"
    return call.trace.obstacle


def _are_alike(first: Trace, second: Trace) -> bool:
    """But for the numbers of their optimisers, which are followed."""

    def numbers(trace: Trace) -> list[Any]:
        own = [(it.name, it.arguments) for it in trace.operators if it.phase != "optimiser"]
        found = (
            it for it in leaves((own, trace.results)) if isinstance(it, str | int | float | Tensor | View)
        )
        return [
            it[1:] if isinstance(it, View) else it.tolist() if isinstance(it, Tensor) else it for it in found
        ]

    return repr(numbers(first)) == repr(numbers(second))


def _leave_as_run(call: TracedCall) -> None:
    """Gives a rehearsal's gradients their places, and numbers to what it has kept, where those come cheap."""
    for leaf, before, after in call.trace.gradients:
        if after and after != before:
            leaf.grad = hollow_tensor(after, leaf.device)
    for place in call.trace.survivors:
        if not call.trace.storages[place].kind:
            call.fill_ahead(place)


def _mend_caches(calls: Sequence[TracedCall]) -> None:
    for call in reversed(calls):
        call.let_go()
    if not all([it.fill_strays() for it in calls]):  # noqa: C419
        note("the function kept a result in a cache, and that has no numbers. Clear the cache.")
