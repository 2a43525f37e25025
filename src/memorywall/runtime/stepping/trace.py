"""What one call of a function would do, written down as it is traced."""

import weakref
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage

from memorywall._base.errors import InputError
from memorywall.runtime.stepping.draws import Draw
from memorywall.runtime.stepping.hollow import is_hollow, layout_of, size_of, storage_of
from memorywall.workloads.aten.effects import Effects
from memorywall.workloads.aten.recording import Operator, Recording, Storage, View


@dataclass
class Met:
    """A storage."""

    reference: weakref.ref[UntypedStorage]
    device: torch.device
    bytes: int
    first: int  # the place of the operator that makes it, or -1
    end: int | None = None
    kind: str = ""
    follows_weights: bool = False  # if so, its numbers are too dear to work out ahead of the run


class Asked(NamedTuple):
    """Python asked about numbers. `operator` gives the answer, once the operators of `needs` have run."""

    asked_before: int
    needs: frozenset[int]
    operator: Operator
    answer: Any


class Gradient(NamedTuple):
    leaf: Tensor
    before: View | None
    after: View | None


@dataclass
class Trace:
    operators: list[Operator] = field(default_factory=list)
    effects: list[Effects] = field(default_factory=list)
    storages: list[Met] = field(default_factory=list)
    # A tensor over each older storage, but for arguments and gradients, which change with each call.
    lasting: dict[int, Tensor] = field(default_factory=dict)
    arguments: dict[int, int] = field(default_factory=dict)  # place among the leaves -> storage
    gradients: list[Gradient] = field(default_factory=list)
    draws: dict[int, Draw] = field(default_factory=dict)
    last_draws: list[Draw] = field(default_factory=list)
    questions: list[Asked] = field(default_factory=list)
    touched: set[int] = field(default_factory=set)  # of the storages that were there before
    changed_arguments: list[int] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)
    structure: Any = None  # of the results
    survivors: list[int] = field(default_factory=list)  # storages that it has left in Python's state
    obstacle: str = ""  # why the trace cannot serve for another call
    _places: dict[int, int] = field(default_factory=dict)

    def place_of(self, storage: UntypedStorage, first: int = -1) -> int:
        if (key := storage._cdata) not in self._places:
            self._places[key] = len(self.storages)
            met = Met(weakref.ref(storage, _Ending(self, key)), storage.device, 0, first)
            met.follows_weights = first < 0 and is_hollow(storage)
            self.storages.append(met)
        met = self.storages[self._places[key]]
        met.bytes = max(met.bytes, size_of(storage))
        return self._places[key]

    def knows(self, storage: UntypedStorage) -> bool:
        return storage._cdata in self._places

    def view_of(self, tensor: Tensor) -> View:
        return layout_of(tensor, self.place_of(storage_of(tensor)))

    def device_of(self, view: View) -> torch.device:
        return self.storages[view.storage].device

    def alive(self) -> dict[int, UntypedStorage]:
        """The hollow ones that something still holds."""
        found = ((place, self.storages[place].reference()) for place in list(self._places.values()))
        return {place: it for place, it in found if it is not None and is_hollow(it)}

    @property
    def device(self) -> torch.device:
        devices = {it.device for it in self.storages if it.device.type != "cpu"}
        if len(devices) > 1 or any(it.type != "cuda" for it in devices):
            names = " and ".join(sorted(map(str, devices)))
            raise InputError(f"the function uses {names}. planned runs on one CUDA device, or on the CPU.")
        return devices.pop() if devices else torch.device("cpu")

    @property
    def outputs(self) -> set[int]:
        views = [*(it.view if isinstance(it, Pending) else it for it in self.results)]
        views += [it.after for it in self.gradients]
        return {it.storage for it in views if isinstance(it, View)} | set(self.survivors)

    def recording(self) -> Recording:
        """Storages on the host take none of a GPU's memory."""
        count, device, outputs, storages = len(self.operators), self.device, self.outputs, []
        for place, it in enumerate(self.storages):
            end = count + 1 if place in outputs or it.end is None else it.end
            name = self.operators[it.first].base_name if it.first >= 0 else it.kind or "input"
            kind = it.kind or ("inputs" if it.first < 0 else "activations")
            storages.append(Storage(name, kind, it.bytes * (it.device == device), max(it.first, 0), end))
        return Recording(tuple(self.operators), tuple(storages))


class _Ending:
    """Holds the trace weakly, so that a trace is gone as soon as it is dropped."""

    def __init__(self, trace: Trace, key: int) -> None:
        self._trace, self._key = weakref.ref(trace), key

    def __call__(self, _: Any) -> None:
        if trace := self._trace():
            trace.storages[trace._places.pop(self._key)].end = len(trace.operators)


class Pending:
    """What `item()` gives for a number that is not known yet. It can be returned, and nothing else."""

    def __init__(self, view: View, refusal: str) -> None:
        self.view, self.refusal = view, refusal

    def _refuse(self, *_: Any) -> Any:
        raise InputError(self.refusal)


_CONVERSIONS = ("bool", "float", "int", "index", "format", "str", "round", "neg", "abs")
_COMPARISONS = ("eq", "lt", "le", "gt", "ge")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
for _name in (*_CONVERSIONS, *_COMPARISONS, *_ARITHMETIC, *(f"r{it}" for it in _ARITHMETIC)):
    setattr(Pending, f"__{_name}__", Pending._refuse)
