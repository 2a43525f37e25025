"""Remembers the Python state that a function can reach, such as an optimiser's, and puts it back."""

import operator
import random
import sys
import sysconfig
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

# Nearest first, so what lies past this is the far end of a data set.
_MOST_OBJECTS = 500_000
_MOST_ARRAY_BYTES = 2**20
_PLAIN = (str, bytes, int, float, type(None))
_ABSENT = object()
# The insides of their objects change by themselves, or must not be put back.
_MACHINERY = {
    *("builtins", "logging", "threading", "queue", "multiprocessing", "concurrent", "asyncio", "subprocess"),
    *(
        "io",
        "_io",
        "tempfile",
        "socket",
        "os",
        "pathlib",
        "typing",
        "enum",
        "unittest",
        "weakref",
        "_weakrefset",
    ),
}
_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__", "asdict", "attrgetter"}

_Named = Iterable[tuple[str, Any]]


class Copied(NamedTuple):
    """Pairs a dictionary, a list, a deque or a set with a copy of its earlier contents."""

    name: str
    thing: Any
    before: Any

    def change(self, ignored: Collection[Any] = ()) -> str | None:
        """Returns the name of what has changed, or None. The keys in `ignored` do not count."""
        if not isinstance(self.thing, dict):
            same = len(self.thing) == len(self.before) and all(map(is_same, self.thing, self.before))
            return None if same else self.name
        now = dict(self.thing.items())
        for key in self.before | now:
            if key not in ignored and not is_same(now.get(key, _ABSENT), self.before.get(key, _ABSENT)):
                return key if isinstance(key, str) else self.name
        return None

    def restore(self) -> None:
        if self.change() is None:
            return
        self.thing.clear()
        if isinstance(self.thing, dict):
            for key, value in self.before.items():
                self.thing[key] = value
        else:
            (self.thing.update if isinstance(self.thing, set) else self.thing.extend)(self.before)


class Held(NamedTuple):
    """Keeps the earlier value of a variable or of an object's hidden state, to restore it."""

    name: str
    read: Callable[[], Any]
    write: Callable[[Any], Any]
    before: Any
    same: Callable[[Any, Any], Any]

    def change(self) -> str | None:
        return None if self.same(self.read(), self.before) else self.name

    def restore(self) -> None:
        if self.change() is not None:
            self.write(self.before)


def is_same(now: Any, before: Any) -> bool:
    return now is before or (type(now) is type(before) and isinstance(now, _PLAIN) and now == before)


class Originals:
    def __init__(self) -> None:
        self.copies: list[Copied] = []
        self.variables: list[Held] = []
        self.random_states: list[Held] = []  # but for PyTorch's
        self.iterators: list[Held] = []  # which cannot be put back
        self.too_large: list[str] = []  # the names of what is not remembered
        self.words: set[str] = set()  # the names and the strings in the user's own code
        self.seen: dict[int, Any] = {}
        self._unnamed: list[tuple[str, Any]] = []  # the user's methods and attributes that no code has named
        self._own_scopes: list[dict[str, Any]] = []
        self._undo: list[Callable[[], Any]] = [partial(torch.set_rng_state, torch.get_rng_state())]
        self._keep_random("random", random.getstate, random.setstate)
        self._keep_random("numpy.random", np.random.get_state, np.random.set_state)

    def keep(self, *roots: Any) -> None:
        waiting, most = deque(("an argument", it) for it in roots), len(self.seen) + _MOST_OBJECTS
        while waiting and len(self.seen) < most:
            name, thing = waiting.popleft()
            if not isinstance(thing, _PLAIN) and id(thing) not in self.seen:
                self.seen[id(thing)] = thing
                waiting.extend(self._kept(name, thing))
            if not waiting:
                waiting.extend(it for it in self._unnamed if self._is_named(it[0]))
                self._unnamed = [it for it in self._unnamed if not self._is_named(it[0])]
        self.too_large += [waiting[0][0]] if waiting else []

    def unread_keys(self) -> dict[int, set[str]]:
        """Returns the attributes that no code names, of objects such as a trainer, by their dict's `id`."""
        return {id(scope): {it for it in scope if not self._is_named(it)} for scope in self._own_scopes}

    def _is_named(self, name: str) -> bool:
        return name in self.words or not self.words.isdisjoint(_ANY_ATTRIBUTE)

    def numbers(self) -> list[Any]:
        """Returns the current numbers, lengths and iterator positions. A call counter would be one."""
        values = [it.read() for it in self.variables]
        for _, container, _ in self.copies:
            values += [len(container), *(container.values() if isinstance(container, dict) else container)]
        counts = [it for it in values if issubclass(type(it), int | float | np.number)]
        return counts + [repr(it.read()) for it in (*self.iterators, *self.random_states)]

    def keep_number(self, tensor: torch.Tensor) -> None:
        """Saves a CPU scalar, such as an optimiser's step count, so that it can be restored."""
        self._undo.append(partial(torch.Tensor.copy_, tensor.detach(), tensor.detach().clone()))

    def restore(self) -> None:
        while self._undo:
            self._undo.pop()()
        for copy in self.copies:
            copy.restore()
        for held in self.variables + self.random_states:
            held.restore()

    def _kept(self, name: str, thing: Any) -> _Named:
        """Records how to restore an object, and returns its members with their names."""
        if isinstance(thing, dict):
            self.copies.append(Copied(name, thing, dict(thing.items())))
            return [(key if isinstance(key, str) else name, it) for key, it in thing.items()]
        if isinstance(thing, list | deque | set):
            self.copies.append(Copied(name, thing, list(thing)))
        if isinstance(thing, list | deque | set | tuple):
            return [(name, it) for it in thing]
        if isinstance(thing, FunctionType):
            cells = zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True)
            return [
                *cells,
                (name, vars(thing)),
                (name, thing.__defaults__),
                (name, thing.__kwdefaults__),
                *self._globals_of(thing),
            ]
        if isinstance(thing, CellType):
            with suppress(ValueError):  # it is empty
                return self._attributes(thing, ["cell_contents"], name)
        if isinstance(thing, MethodType):
            return (name, thing.__self__), (name, thing.__func__)
        if isinstance(thing, partial):
            return (name, thing.func), (name, thing.args), (name, thing.keywords)
        if isinstance(thing, property | staticmethod | classmethod):
            return [(name, thing.fget if isinstance(thing, property) else thing.__func__)]
        if isinstance(thing, type):
            return self._members_of(thing)
        self._keep_hidden_state(name, thing)
        if isinstance(thing, weakref.ref):
            return [(name, thing())]
        if isinstance(thing, BuiltinMethodType):
            return [(name, thing.__self__)]
        home = type(thing).__module__
        is_machinery = home.partition(".")[0] in _MACHINERY and not isinstance(thing, weakref.ProxyTypes)
        if is_machinery or home.startswith(("memorywall.runtime.execute", "memorywall.runtime.stepping")):
            return ()
        if isinstance(thing, torch.Tensor):
            hooks = thing._backward_hooks, thing._post_accumulate_grad_hooks
            return [(name, it) for it in (vars(thing), *hooks)]
        if _is_only_the_users(thing):
            self.copies.append(Copied(name, vars(thing), dict(vars(thing))))
            self._own_scopes.append(vars(thing))
            self._unnamed += vars(thing).items()
            return [(name, type(thing))]
        slots = [it for it in getattr(type(thing), "__slots__", ()) if not it.startswith("__")]
        return [
            (name, getattr(thing, "__dict__", None)),
            (name, type(thing)),
            *self._attributes(thing, slots),
        ]

    def _keep_hidden_state(self, name: str, thing: Any) -> None:
        if isinstance(thing, torch.Generator):
            self._undo.append(partial(thing.set_state, thing.get_state()))
        elif type(thing) is random.Random:
            self._keep_random(name, thing.getstate, thing.setstate)
        elif isinstance(thing, np.random.RandomState):
            self._keep_random(name, thing.get_state, thing.set_state)
        elif isinstance(thing, np.random.Generator):
            bits = thing.bit_generator
            self._keep_random(name, partial(getattr, bits, "state"), partial(setattr, bits, "state"))
        elif isinstance(thing, np.ndarray) and thing.nbytes > _MOST_ARRAY_BYTES:
            self.too_large.append(name)
        elif isinstance(thing, np.ndarray):
            self.variables.append(
                Held(name, thing.view, partial(np.copyto, thing), thing.copy(), _same_bytes)
            )
        elif isinstance(thing, Iterator):
            self.iterators.append(Held(name, partial(_progress, thing), id, _progress(thing), operator.eq))

    def _keep_random(self, name: str, read: Callable[[], Any], write: Callable[[Any], Any]) -> None:
        self.random_states.append(
            Held(name, read, write, read(), lambda now, before: repr(now) == repr(before))
        )

    def _attributes(self, owner: Any, keys: Iterable[str], name: str = "") -> _Named:
        """Records the owner's attributes for restoring, and returns them with their names.

        A class or a module is read through its dictionary, which runs none of its code.
        """
        members = []
        for key in keys:
            is_scope = isinstance(owner, type | ModuleType)
            read = (
                partial(vars(owner).get, key, _ABSENT) if is_scope else partial(getattr, owner, key, _ABSENT)
            )
            if (value := read()) is not _ABSENT:
                self.variables.append(Held(name or key, read, partial(setattr, owner, key), value, is_same))
                members.append((name or key, value))
        return members

    def _members_of(self, kind: type) -> _Named:
        if issubclass(kind, torch.optim.Optimizer) or not _is_users(sys.modules.get(kind.__module__)):
            return [("", it) for it in kind.__bases__]
        members: list[tuple[str, Any]] = [("", it) for it in kind.__bases__]
        own = [it for it in vars(kind) if not it.startswith(("__", "_abc_")) or it == "__call__"]
        for key, value in self._attributes(kind, own):
            is_called_anyway = key.startswith("__") or any(hasattr(it, key) for it in kind.__bases__)
            waits = isinstance(value, FunctionType) and not is_called_anyway
            (self._unnamed if waits else members).append((key, value))
        return members

    def _globals_of(self, function: FunctionType) -> _Named:
        if _is_installed(function.__code__.co_filename):
            return ()
        scope, words = function.__globals__, set(_words_in(function.__code__))
        self.words |= words
        if "initial_seed" in words:
            self.variables.append(Held("the seed", torch.initial_seed, id, torch.initial_seed(), is_same))
        members = [(name, scope[name]) for name in sorted(words & scope.keys())]
        for name, value in members:
            write = partial(scope.__setitem__, name)
            self.variables.append(Held(name, partial(scope.get, name), write, value, is_same))
        modules = [it for _, it in members if isinstance(it, ModuleType)]
        modules += [sys.modules[it] for it in sorted(words & sys.modules.keys())]  # imported in the function
        with suppress(ValueError):
            modules += [it.cell_contents for it in function.__closure__ or ()]
        done = set()
        while modules:
            if isinstance(module := modules.pop(), ModuleType) and _is_users(module) and module not in done:
                done.add(module)
                members += (named := list(self._attributes(module, sorted(words))))
                modules += [it for _, it in named]
        return members


def _is_only_the_users(thing: Any) -> bool:
    """Tells whether an object has methods, all the user's, so that the user's code reads its attributes."""
    kinds = type(thing).__mro__[:-1]
    if not hasattr(thing, "__dict__") or not all(_is_users(sys.modules.get(it.__module__)) for it in kinds):
        return False
    methods = (key for kind in kinds for key, it in vars(kind).items() if isinstance(it, FunctionType))
    return any(key == "__call__" or not key.startswith("__") for key in methods)


def _is_installed(path: str) -> bool:
    return "-packages" in path or path.startswith((sysconfig.get_path("stdlib"), "<frozen"))


def _is_users(module: ModuleType | None) -> bool:
    if module is None:
        return True
    package = module.__name__.partition(".")[0]
    path = vars(sys.modules.get(package, module)).get("__file__") or ""
    return package not in sys.stdlib_module_names and not _is_installed(path)


def _words_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    constants = list(code.co_consts)
    while constants:
        if isinstance(constant := constants.pop(), CodeType):
            yield from _words_in(constant)
        elif isinstance(constant, tuple | frozenset):
            constants += constant
        elif isinstance(constant, str):
            yield constant


def _same_bytes(now: np.ndarray, before: np.ndarray) -> bool:
    return now.tobytes() == before.tobytes()


def _progress(iterator: Iterator[Any]) -> Any:
    """Returns whatever shows how far an iterator has advanced."""
    frame = getattr(iterator, "gi_frame", None)
    inside = frame and (frame.f_lasti, [id(it) for it in frame.f_locals.values()])
    return operator.length_hint(iterator), repr(iterator), inside, getattr(iterator, "_num_yielded", None)
