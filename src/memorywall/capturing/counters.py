"""Watches the counters in a function's Python state, to see which later call will take another branch.

An integer that a call has changed is replaced by a `WatchedInt`, which reports every comparison that it
takes part in. So a step that only counts needs no further call, and a long wait can be skipped.
"""

import operator
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import Any, NamedTuple, Self
from unittest.mock import patch

import numpy as np
import torch

from memorywall.capturing.originals import Originals

Shift = Callable[[Hashable], int]  # by how much each counter is ahead
_MOST_ITEMS = 1000  # a larger container is a data set
_MOST_ARRAY_ITEMS = 16
_NEW_LEVELS = 2  # how deep to look into objects that the function has made


class Comparison(NamedTuple):
    """`repeat` gives the outcome that it would have if its `counters` were ahead."""

    site: Hashable
    outcome: bool
    counters: frozenset[Hashable]
    repeat: Callable[[Shift], Any]


@dataclass
class Observed:
    """What one call did with its state."""

    comparisons: list[Comparison] = field(default_factory=list)
    steps: dict[Hashable, int] = field(default_factory=dict)  # what it added to each counter
    flags: tuple[tuple[Hashable, Any], ...] = ()  # the booleans and strings that it changed
    is_opaque: bool = False  # whether it may have branched on changing state that cannot be set ahead
    has_changed: bool = False


class WatchedInt(int):
    """An integer that was computed from `counters`. With none, it comes from `len` or `next`."""

    observed: Observed
    counters: frozenset[Hashable]
    ahead: Callable[[Shift], Any]

    def __new__(
        cls, value: int, observed: Observed, counters: frozenset[Hashable], ahead: Callable[[Shift], Any]
    ) -> Self:
        self = super().__new__(cls, value)
        self.observed, self.counters, self.ahead = observed, counters, ahead
        return self

    def _apply(self, function: Callable[[Any, Any], Any], other: Any, is_reflected: bool = False) -> Any:
        if not isinstance(other, Real):
            return NotImplemented
        left, right = (other, self) if is_reflected else (self, other)
        value = function(plain(left), plain(right))
        watched = [it for it in (left, right) if isinstance(it, WatchedInt)]
        counters = frozenset().union(*(it.counters for it in watched if all(it.counters for it in watched)))
        first, second = (it.ahead if isinstance(it, WatchedInt) else _constant(it) for it in (left, right))

        def ahead(shift: Shift) -> Any:
            return function(first(shift), second(shift))

        if function in _COMPARISONS:
            self._report(value, counters, ahead)
        elif function is operator.mod:  # a remainder may become an index, which no method sees
            self._report(value == 0, counters, lambda shift: ahead(shift) == 0)
        return WatchedInt(value, self.observed, counters, ahead) if type(value) is int else value

    def _report(self, outcome: Any, counters: frozenset[Hashable], repeat: Callable[[Shift], Any]) -> None:
        stack, frame = [], sys._getframe()
        while frame := frame.f_back:  # type: ignore[assignment]
            if frame.f_globals.get("__name__") == "torch.optim.lr_scheduler":
                return  # a schedule changes numbers, and no operator
            stack.append((frame.f_code, frame.f_lasti))
            if frame.f_globals.get("__name__") == "memorywall.capturing.session":
                break
        if counters:
            self.observed.comparisons.append(Comparison(hash(tuple(stack)), bool(outcome), counters, repeat))
        else:
            self.observed.is_opaque = True

    def __bool__(self) -> bool:
        return self != 0

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __int__(self) -> int:
        self.observed.is_opaque = True
        return plain(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (plain(self),)


def _method(function: Callable[[Any, Any], Any], is_reflected: bool = False) -> Callable[..., Any]:
    return lambda self, other: self._apply(function, other, is_reflected)


_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
for _function in _COMPARISONS:
    setattr(WatchedInt, f"__{_function.__name__}__", _method(_function))
for _name in ("add", "sub", "mul", "floordiv", "mod", "and", "xor", "rshift"):
    setattr(WatchedInt, f"__{_name}__", _method(getattr(operator, f"__{_name}__")))
    setattr(WatchedInt, f"__r{_name}__", _method(getattr(operator, f"__{_name}__"), is_reflected=True))


def plain(value: Any) -> Any:
    return int.__int__(value) if isinstance(value, WatchedInt) else value


def _constant(value: Any) -> Callable[[Shift], Any]:
    return lambda _: value


class _StateSlot(NamedTuple):
    value: Any
    write: Callable[[Any], Any]


class Counters:
    def __init__(self, originals: Originals) -> None:
        self._originals = originals
        self._variables: dict[Hashable, _StateSlot] = {}  # as the last call left them
        self._counters: set[Hashable] = set()
        self._resized: set[int] = set()  # the identities of the containers whose length has changed

    @contextmanager
    def watching(self) -> Iterator[Observed]:
        """Surrounds one call. The result is complete once it has ended."""
        observed, known = Observed(), self._variables
        for key in self._counters & known.keys():
            if type(value := known[key].value) is int:
                known[key].write(WatchedInt(value, observed, frozenset([key]), partial(_shifted, key, value)))
        with ExitStack() as stack:
            if self._resized:
                stack.enter_context(patch("builtins.len", partial(self._len, len, observed)))
            if known and self._originals.iterators:  # the first call may import code that keeps `next`
                stack.enter_context(patch("builtins.next", partial(self._next, next, observed)))
            yield observed
        self._variables = dict(self._read(is_original=False))
        self._compare(known or dict(self._read(is_original=True)), observed)

    def advance(self, steps: Mapping[Hashable, int], times: int) -> None:
        """Sets the counters ahead, as if a call that adds `steps` had been made `times` more."""
        for key in steps.keys() & self._variables.keys():
            value, write = self._variables[key]
            if type(value) is int:
                self._variables[key] = _StateSlot(value + times * steps[key], write)

    def _compare(self, before: Mapping[Hashable, _StateSlot], observed: Observed) -> None:
        for key, (value, _) in self._variables.items():
            old = before[key].value if key in before else None
            if type(old) is type(value) and old == value:
                continue
            observed.has_changed = True
            if type(value) is int:
                self._counters.add(key)
                observed.steps[key] = value - old if type(old) is int else 0
            elif isinstance(value, bool | str) and key in before:
                observed.flags += ((key, value),)
            elif isinstance(value, bytes) or (
                isinstance(old, float) and value == old + 1
            ):  # in NumPy, or a float
                observed.is_opaque = True
        for copy in self._originals.copies:
            if isinstance(copy.thing, list | deque | set) and len(copy.thing) != len(copy.before):
                self._resized.add(id(copy.thing))
        hidden = (*self._originals.iterators, *self._originals.random_states)
        observed.has_changed |= bool(self._resized) or any(it.change() for it in hidden)

    def _read(self, is_original: bool) -> Iterator[tuple[Hashable, _StateSlot]]:
        for copy in self._originals.copies:
            yield from self._items(copy.thing, copy.before if is_original else copy.thing, _NEW_LEVELS)
        for held in self._originals.variables:
            value = held.before if is_original else held.read()
            yield from self._item(id(held), value, held.write, _NEW_LEVELS)

    def _items(self, container: Any, content: Any, levels: int) -> Iterator[tuple[Hashable, _StateSlot]]:
        if isinstance(container, dict | list) and 0 < len(content) <= _MOST_ITEMS:
            for key, value in list(content.items() if isinstance(container, dict) else enumerate(content)):
                name = id(container), key if isinstance(key, str | int) else id(key)
                yield from self._item(name, value, partial(operator.setitem, container, key), levels)

    def _item(
        self, name: Hashable, value: Any, write: Callable[[Any], Any], levels: int
    ) -> Iterator[tuple[Hashable, _StateSlot]]:
        """Only plain values are kept, so that no tensor lives longer for being watched."""
        if isinstance(value, WatchedInt):
            write(value := plain(value))
        if isinstance(value, int | float | str):
            yield name, _StateSlot(value, write)
        elif isinstance(value, np.ndarray | np.integer):
            if value.size <= _MOST_ARRAY_ITEMS:
                yield name, _StateSlot(value.tobytes(), write)
        elif levels and id(value) not in self._originals.seen and not isinstance(value, torch.Tensor):
            inner = value if isinstance(value, dict | list) else getattr(value, "__dict__", None)
            yield from self._items(inner, inner, levels - 1)

    def _len(self, real: Callable[[Any], int], observed: Observed, container: Any) -> int:
        length = real(container)
        return _unpredictable(length, observed) if id(container) in self._resized else length

    def _next(self, real: Callable[..., Any], observed: Observed, iterator: Any, *default: Any) -> Any:
        item = real(iterator, *default)
        if id(iterator) not in self._originals.seen:
            return item
        observed.is_opaque |= item is None or isinstance(item, bool | str)
        if type(item) is tuple:  # as `enumerate` gives
            return tuple(_unpredictable(it, observed) for it in item)
        return _unpredictable(item, observed)


def _shifted(key: Hashable, value: int, shift: Shift) -> int:
    return value + shift(key)


def _unpredictable(value: Any, observed: Observed) -> Any:
    return WatchedInt(value, observed, frozenset(), _constant(value)) if type(value) is int else value
