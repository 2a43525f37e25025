"""PyTorch's operators as plain data, and as calls again."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from memorywall.workloads.aten.effects import Traits
from memorywall.workloads.aten.portions import OVER_LISTS
from memorywall.workloads.aten.recording import Operator, View


class Signature(NamedTuple):
    """An operator's `arguments` are those given by position, and then those of `keywords`."""

    overload: Any
    keywords: tuple[str, ...]

    def call(self, arguments: tuple[Any, ...] | list[Any]) -> Any:
        if not self.keywords:
            return self.overload(*arguments)
        split = len(arguments) - len(self.keywords)
        return self.overload(*arguments[:split], **dict(zip(self.keywords, arguments[split:], strict=True)))


_SIGNATURES: dict[str, Signature] = {}


@cache
def name_for(overload: Any, keywords: tuple[str, ...]) -> str:
    """As `addmm.default alpha`."""
    name = " ".join((f"{overload._schema.name.removeprefix('aten::')}.{overload._overloadname}", *keywords))
    _SIGNATURES[name] = Signature(overload, keywords)
    return name


def signature_of(operator: Operator) -> Signature:
    return _SIGNATURES[operator.name]


def traits_by_schema(operator: Operator) -> Traits:
    return _traits(operator.name, len(operator.arguments))


@cache
def _traits(name: str, count: int) -> Traits:
    overload, keywords = _SIGNATURES[name]
    formals = overload._schema.arguments
    given = [*(it.name for it in formals[: count - len(keywords)]), *keywords]
    changed = [it.name for it in formals if it.alias_info and it.alias_info.is_write]
    is_random = torch.Tag.nondeterministic_seeded in overload.tags
    return Traits(tuple(given.index(it) for it in changed if it in given), is_random)


def is_elementwise(operator: Operator) -> bool:
    """If so, its numbers decide no shape."""
    is_over_lists = operator.name.startswith((*OVER_LISTS, "fill_"))
    return is_over_lists or torch.Tag.pointwise in signature_of(operator).overload.tags


def described(value: Any, view_of: Callable[[Tensor], Any]) -> Any:
    """Lists become tuples."""
    if isinstance(value, Tensor):
        return view_of(value)
    return tuple(described(it, view_of) for it in value) if isinstance(value, list | tuple) else value


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple) and not isinstance(value, View):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def tensors_in(value: Any) -> list[Tensor]:
    return [it for it in leaves(value) if isinstance(it, Tensor)]
