"""What a planned step remembers of the modules and the optimisers that its function runs."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, ref

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from memorywall.plan.training import parts
from memorywall.runtime.training import update
from memorywall.runtime.training.compiling import CompiledKind
from memorywall.runtime.training.cuda_graphs import GraphCache
from memorywall.runtime.training.saved import Link, SavedValues


@dataclass
class Role:
    """A role is what a module is to the plan. An outermost module can be a block or a head too."""

    block: str = ""
    is_head: bool = False
    kind: Hashable = None
    checked: set[tuple[bool, ...]] = field(default_factory=set)  # the settings in which its tape was right
    # These are the ids of weights that feed only an auxiliary result, such as a probe's, or none.
    auxiliary_weights: set[int] = field(default_factory=set)
    frozen_weights: list[ref[Tensor]] | None = None  # which autograd has not shown to be auxiliary or not

    def has_unfrozen_weights(self) -> bool:
        return bool(_trainable(self.frozen_weights or ()))

    def find_auxiliary_weights(self, module: nn.Module, results: Sequence[Tensor]) -> None:
        """Finds the trainable weights that an eager call's first result does not come from."""
        trainable = {id(each) for each in module.parameters() if each.requires_grad}
        self.auxiliary_weights = (self.auxiliary_weights | trainable) - _weights_behind(results[:1])
        earlier = map(ref, module.parameters()) if self.frozen_weights is None else self.frozen_weights
        self.frozen_weights = [each for each in earlier if id(each()) not in trainable]


class Model:
    """Remembers what calls have shown of the modules that the function runs."""

    def __init__(self, is_exact: bool) -> None:
        self.is_exact, self.has_double_backward = is_exact, False
        self.roles: WeakKeyDictionary[nn.Module, Role] = WeakKeyDictionary()
        self.known, self.optimisers = WeakSet[nn.Module](), WeakSet[Optimizer]()
        # Each root has a list of its weights, since walking its modules in every call would slow the host.
        self.roots: WeakKeyDictionary[nn.Module, list[ref[Tensor]]] = WeakKeyDictionary()
        self.compiled: dict[Hashable, CompiledKind] = {}
        self.graphs = defaultdict[Hashable, GraphCache](GraphCache)  # by kind
        self.untaped: set[Hashable] = set()  # kinds whose tape does not give their values
        self._saved: SavedValues | None = None
        self._names = Counter[str]()

    @property
    def saved(self) -> SavedValues:
        assert self._saved
        return self._saved

    @property
    def device(self) -> torch.device | None:
        return self._saved and self._saved.link.device

    @property
    def may_round(self) -> bool:
        return not self.is_exact and self.saved.link.device.type == "cuda"

    def may_compile(self, kind: Hashable) -> bool:
        has_failed = kind in self.compiled and self.compiled[kind].failure
        return self.may_round and not (self.has_double_backward or has_failed)

    def adopt(self, root: nn.Module) -> None:
        """Finds the blocks and the heads of a module that the function has called for the first time."""
        modules = dict(root.named_modules())
        self.known.update(modules.values())
        devices = {parameter.device for parameter in root.parameters()}
        is_foreign = any(
            each._compiled_call_impl
            or "_orig_mod" in each._modules
            or isinstance(each, torch.jit.ScriptModule)
            for each in modules.values()
            if each not in self.roles
        )
        if len(devices) != 1 or (device := devices.pop()).type not in ("cuda", "cpu"):
            return
        self._saved = self._saved or SavedValues(Link(device))
        if device != self.device:
            return
        self.roots[root] = list(map(ref, root.parameters()))
        self.roles[root] = Role()
        if is_foreign:
            return
        norms = {
            path: isinstance(module, nn.modules.batchnorm._BatchNorm) for path, module in modules.items()
        }
        blocks = parts.planned_blocks(norms) or [""] * bool(root._modules)
        self._names[title := type(root).__name__] += 1
        for path in blocks:
            if not self.roles.get(modules[path], Role()).block:  # A new root can hold known blocks.
                self.roles[modules[path]] = Role(block=f"{title} {self._names[title]} {path}")
        inside = {inner for path in blocks for inner in modules[path].modules()}
        for module in modules.values():
            if (
                type(module) is nn.Linear
                and module.out_features >= parts.LEAST_VOCABULARY
                and module not in inside
            ):
                self.roles[module] = Role(is_head=True)

    def parameters(self) -> set[Tensor]:
        return {parameter for root in self.roots for parameter in root.parameters()}

    def trainable_weights(self) -> set[int]:
        return _trainable(each for references in self.roots.values() for each in references)

    def state_bytes(self) -> tuple[int, int]:
        """Returns the bytes of optimiser state that could rest on the host, and those that do."""
        sizes = [update.state_bytes(optimiser) for optimiser in self.optimisers]
        return sum(size[0] for size in sizes), sum(size[1] for size in sizes)

    def graph_bytes(self) -> int:
        return sum(cache.bytes for cache in self.graphs.values())

    def clear_graphs(self) -> None:
        for cache in self.graphs.values():
            cache.clear()

    def settle(self, share: float) -> None:
        for optimiser in self.optimisers:
            update.settle(optimiser, share, self.saved.link)


def _trainable(weights: Iterable[ref[Tensor]]) -> set[int]:
    """Returns the ids of those that are alive and require a gradient."""
    return {id(weight) for each in weights if (weight := each()) is not None and weight.requires_grad}


def _weights_behind(outputs: Sequence[Tensor]) -> set[int]:
    """Returns the ids of the leaves that these results come from."""
    nodes, seen = [each.grad_fn for each in outputs], set[Any]()
    while nodes:
        if (node := nodes.pop()) and node not in seen:
            seen.add(node)
            nodes += [each for each, _ in node.next_functions]
    return {id(node.variable) for node in seen if hasattr(node, "variable")}
