"""A call's arguments and results as flat lists, and the checks that they suit the plan."""

from collections import UserDict
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any, NamedTuple

from torch import Tensor
from torch.utils._pytree import TreeSpec, register_pytree_node, tree_flatten, tree_leaves, tree_map

from memorywall._base.errors import InputError
from memorywall.runtime.stepping.trace import Pending, Trace


class _Opened:
    """A dataclass or a `UserDict`, in a form that PyTorch can flatten.

    It is unflattened as the object itself.
    """

    def __init__(self, thing: Any) -> None:
        self.kind, self.attributes = type(thing), _opened(dict(vars(thing)))


def _rebuilt(attributes: Any, kind: Any) -> Any:
    thing = object.__new__(kind)
    vars(thing).update(*attributes)
    return thing


register_pytree_node(_Opened, lambda it: ([it.attributes], it.kind), _rebuilt)


def _opened(tree: Any) -> Any:
    def opened(leaf: Any) -> Any:
        can_open = isinstance(leaf, UserDict) or (is_dataclass(leaf) and not isinstance(leaf, type))
        if can_open and hasattr(leaf, "__dict__") and _holds_tensors(inner := _Opened(leaf)):
            return inner
        return leaf

    return tree_map(opened, tree, is_leaf=_is_left_whole)


def _holds_tensors(tree: Any) -> bool:
    return any(isinstance(it, Tensor | Pending) for it in tree_leaves(tree))


def _is_left_whole(thing: Any) -> bool:
    """A list or a dictionary with no data in it is passed as it is, since the function may write to it."""
    return isinstance(thing, list | dict) and all(
        isinstance(it, str | int | float | None) for it in tree_leaves(thing)
    )


class Flat(NamedTuple):
    values: list[Any]
    structure: TreeSpec


def flat_arguments(arguments: Sequence[Any], named: Mapping[str, Any]) -> Flat:
    return Flat(
        *tree_flatten(_opened((tuple(arguments), tuple(sorted(named.items())))), is_leaf=_is_left_whole)
    )


def flat_results(results: Any) -> Flat:
    return Flat(*tree_flatten(_opened(results)))


def has_twin(value: Any) -> bool:
    """An argument that is traced as a tensor of its own.

    Others are known by their identity, as weights are.
    """
    return type(value) is Tensor and not value.requires_grad


def from_its_start(tensor: Tensor) -> Tensor:
    """The same memory, in a storage that begins where the tensor does."""
    if not tensor.storage_offset():
        return tensor
    storage = tensor.untyped_storage()[int(tensor.storage_offset()) * tensor.itemsize :]
    return tensor.new_empty(0).set_(storage, 0, tensor.shape, tensor.stride())


def forms_of(values: Sequence[Any]) -> list[tuple[Any, ...] | None]:
    return [(tuple(it.shape), it.dtype, it.device) if isinstance(it, Tensor) else None for it in values]


def check_forms(given: Flat, structure: TreeSpec, forms: Sequence[tuple[Any, ...] | None]) -> None:
    def in_words(form: tuple[Any, ...] | None) -> str:
        return "a {1} tensor of shape {0} on {2}".format(*form) if form else "a value that is no tensor"

    if given.structure != structure:
        raise InputError(
            "the arguments are not arranged as the example's were. Give as many, with the same keys in the "
            "same order, or make another planned step for these."
        )
    for form, wanted in zip(forms_of(given.values), forms, strict=True):
        if form != wanted:
            raise InputError(
                f"an argument is {in_words(form)}, and the step was planned for {in_words(wanted)}. "
                "Pad or drop a short batch, or make another planned step for this shape."
            )


def refuse_shared_changes(trace: Trace, values: Sequence[Any]) -> None:
    """Each argument is traced as if it had its memory to itself."""
    for place in trace.changed_arguments:
        others = [it for at, it in enumerate(values) if at != place and isinstance(it, Tensor)]
        taken = {it.untyped_storage()._cdata for it in (*others, *trace.lasting.values())}
        if values[place].untyped_storage()._cdata in taken:
            raise InputError(
                "the function changes an argument in place, and that shares memory with another of its "
                "tensors. Give a clone."
            )
