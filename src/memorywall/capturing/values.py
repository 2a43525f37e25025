"""The numbers in a tensor, where Python asks for them. Those that depend on no data are worked out."""

import traceback
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from memorywall.capturing.frames import is_installed, outside_frames, users_line
from memorywall.capturing.replay import over, overload_of, prepared
from memorywall.capturing.storages import Storages, Tracked
from memorywall.errors import InputError, note
from memorywall.workloads.aten.recording import Operator, View, views_in

_MOST_BYTES = 2**30


def history_of(view: View, operators: Sequence[Operator], storages: Storages) -> tuple[set[int], list[int]]:
    """The storages that a tensor's numbers depend on, and the places of the operators, latest first."""
    needed, steps = {view.storage}, []
    for place in reversed(range(len(operators))):
        written = {it.storage for it in written_by(operators[place])} & needed
        if any(storages.all[it].assumed is None for it in written):
            steps.append(place)
            needed.update(
                it.storage for it in views_in((operators[place].arguments, operators[place].results))
            )
    return needed, steps


def value_of(view: View, operators: Sequence[Operator], storages: Storages, use: str) -> Tensor:
    """Runs, on the CPU, just those of the operators that led to it. `use` says what wants the numbers."""
    needed, steps = history_of(view, operators, storages)
    tracked = {place: storages.all[place] for place in needed}
    views = [view, *(it for place in steps for it in views_in(operators[place].arguments))]
    *_, asker = frames = outside_frames()
    in_transformers = "transformers" in Path(asker.filename).parts
    data = [it for it in views if _is_data(it, tracked[it.storage], in_transformers)]
    # The library looks for padding in masks and tokens, in code that its user cannot change.
    is_assumed = in_transformers and not any(it.is_floating for it in data)
    if (data and not is_assumed) or sum(it.bytes for it in tracked.values()) > _MOST_BYTES:
        raise InputError(_advice(use, frames, {tracked[it.storage].name: it for it in data}))
    memory = {place: _bytes_of(it) for place, it in tracked.items()}
    for unknown in data:
        note(
            "transformers asked what is in a mask or in tokens on `meta`. They are taken to have no padding."
        )
        over(memory[unknown.storage], unknown).fill_(1)
    for place, operator in ((it, operators[it]) for it in reversed(steps)):
        torch.default_generator.manual_seed(place)  # so that a second question gets the same draws
        results = tree_leaves(prepared(operator, lambda it: over(memory[it.storage], it), "cpu")())
        for recorded, result in zip(operator.results or (), results, strict=False):
            if recorded:
                over(memory[recorded.storage], recorded).copy_(result)
    return over(memory[view.storage], view)


def _is_data(view: View, tracked: Tracked, in_transformers: bool) -> bool:
    """Floats are, but for a mask: of zeros and minus infinity, or for transformers of zeros and ones."""
    if tracked.first >= 0 or tracked.known is None or not tracked.is_data:
        return tracked.first < 0 and tracked.known is None
    numbers = over(tracked.known, view)
    marked = numbers == (1 if in_transformers else -torch.inf)
    return not (marked.any() and (marked | (numbers == 0)).all())


def written_by(operator: Operator) -> list[View]:
    written = list(views_in(operator.results))
    if operator.base_name.endswith("_") and not written:
        formals = overload_of(operator)._schema.arguments
        changed = (it for formal, it in zip(formals, operator.arguments, strict=True) if formal.alias_info)
        return list(views_in(tuple(changed)))
    return written


def _bytes_of(tracked: Tracked) -> Tensor:
    if tracked.known is not None:
        return tracked.known.to("cpu", copy=True)
    return torch.full((tracked.bytes,), bool(tracked.assumed), dtype=torch.uint8)


def _advice(use: str, frames: Sequence[traceback.FrameSummary], data: dict[str, View]) -> str:
    if data and not any(it.is_floating for it in data.values()):
        mend = "Give that tensor on the CPU, with typical values: integers and booleans there are followed."
    elif is_installed(frames[-1]):
        mend = "If that code chooses what to do next, as `generate` does, capture one of its forward passes."
    else:
        mend = (
            "Return the tensor and read it outside the function, write a branch or a selection with "
            "`torch.where`, or put in a typical constant."
        )
    source = f"data ({', '.join(list(data)[:3])})" if data else "too much arithmetic"
    return f"{users_line(frames)}: {use} depends on {source}, and capturing has only shapes. {mend}"
