"""Follows the numbers of optimisers and their schedulers, by running their own Python again in every call.

An optimiser counts its steps in lone numbers on the host. Operators on those run at once. The others are not
run: they only give their numbers to the traced operators.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils._python_dispatch import TorchDispatchMode

from memorywall.runtime.stepping.hollow import hollow_tensor, is_hollow, is_plain
from memorywall.runtime.stepping.operators import described, is_elementwise, signature_of, tensors_in
from memorywall.runtime.stepping.trace import Trace
from memorywall.workloads.aten.recording import Operator, View, with_views

ITEM = torch.ops.aten._local_scalar_dense.default


class Seen(NamedTuple):
    overload: Any
    place: int | None = None  # among the trace's operators. A view has none.
    results: Any = None  # with views for tensors
    is_at_once: bool = False


@dataclass
class Update:
    """One call of `step`, on an optimiser or a scheduler."""

    owner: Optimizer | LRScheduler
    gradients: list[tuple[Tensor, View | None]] = field(default_factory=list)
    seen: list[Seen] = field(default_factory=list)

    @cached_property
    def _learnt(self) -> set[int]:
        """Lone numbers too may be weights, with gradients and moments."""
        optimiser = self.owner if isinstance(self.owner, Optimizer) else self.owner.optimizer
        lone = [it for group in optimiser.param_groups for it in group["params"] if not it.dim()]
        found = [it for weight in lone for it in (weight, weight.grad)]
        found += [
            it for weight in lone for key, it in optimiser.state.get(weight, {}).items() if key != "step"
        ]
        return {it.untyped_storage()._cdata for it in found if is_plain(it)}

    def is_count(self, tensor: Tensor) -> bool:
        if tensor.dim() or not tensor.is_cpu:
            return False
        storage = tensor.untyped_storage()
        return not is_hollow(storage) and storage._cdata not in self._learnt


class _DifferentError(Exception):
    pass


class Follower:
    def __init__(self, trace: Trace, updates: Sequence[Update]) -> None:
        def hollow(view: View) -> Tensor:
            return hollow_tensor(view, trace.device_of(view))

        self._trace, self._updates = trace, updates
        self._gradients = [[view and hollow(view) for _, view in it.gradients] for it in updates]
        self._results = [[with_views(seen.results, hollow) for seen in it.seen] for it in updates]
        self._scopes = [vars(it.owner) for it in updates if isinstance(it.owner, LRScheduler)]
        self._scopes += [vars(inner) for scope in self._scopes for inner in scope.get("_schedulers", ())]
        for update in updates:
            self._scopes += getattr(update.owner, "optimizer", update.owner).param_groups

    def operators(self) -> dict[int, Operator] | None:
        """Those of the updates, with this call's numbers. If they are other ones, nothing has changed."""
        scopes, mode = [dict(it) for it in self._scopes], _Following(self._trace)
        try:
            for update, gradients, results in zip(self._updates, self._gradients, self._results, strict=True):
                mode.follow(update, gradients, results)
        except _DifferentError:
            for counts, before in reversed(mode.counts):
                torch._foreach_copy_(counts, before.unbind())
            for scope, before in zip(self._scopes, scopes, strict=True):
                scope.clear()
                scope.update(before)
            return None
        return mode.operators


class _Following(TorchDispatchMode):
    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace
        self.operators: dict[int, Operator] = {}
        self.counts: list[tuple[list[Tensor], Tensor]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def follow(self, update: Update, gradients: Sequence[Tensor | None], results: Sequence[Any]) -> None:
        self._update, self._expected = update, iter(zip(update.seen, results, strict=True))
        weights = [it for it, _ in update.gradients]
        real = [it.grad for it in weights]
        try:
            for weight, gradient in zip(weights, gradients, strict=True):
                weight.grad = gradient
            with self:
                type(update.owner).step(update.owner)
        finally:
            for weight, gradient in zip(weights, real, strict=True):
                weight.grad = gradient
        if next(self._expected, None):
            raise _DifferentError

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is ITEM and self._update.is_count(args[0]):
            return args[0].item()
        kwargs = kwargs or {}
        if func.namespace == "profiler":
            return func(*args, **kwargs)
        seen, results = next(self._expected, (None, None))
        if seen is None or seen.overload is not func:
            raise _DifferentError
        if seen.is_at_once:
            if func._schema.is_mutable:
                self.counts.append((counts := tensors_in(args[0]), torch.stack(counts)))
            return func(*args, **kwargs)
        if seen.place is None:
            return described(results, Tensor.detach)
        traced, given = self._trace.operators[seen.place], (*args, *kwargs.values())
        if tuple(kwargs) != signature_of(traced).keywords or len(given) != len(traced.arguments):
            raise _DifferentError
        may_differ = is_elementwise(traced)
        arguments = tuple(_renewed(*pair, may_differ) for pair in zip(traced.arguments, given, strict=True))
        self.operators[seen.place] = traced._replace(arguments=arguments)
        return kwargs.get("out", args[0]) if func._schema.is_mutable and results is not None else results


def _renewed(traced: Any, given: Any, may_differ: bool) -> Any:
    if isinstance(traced, View) and isinstance(given, Tensor):
        return traced
    if isinstance(traced, Tensor) and isinstance(given, Tensor) and given.shape == traced.shape:
        return given.clone()
    if type(traced) is tuple and isinstance(given, list | tuple) and len(given) == len(traced):
        if traced and isinstance(traced[0], View):
            return traced
        return tuple(_renewed(*pair, may_differ) for pair in zip(traced, given, strict=True))
    are_numbers = type(traced) in (int, float) and type(given) in (int, float)
    if (may_differ and are_numbers) or (not isinstance(given, Tensor) and given == traced):
        return given
    raise _DifferentError
