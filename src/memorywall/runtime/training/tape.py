"""Recomputes a block without running its Python again, from a tape of the operators that it really ran.

`torch.utils.checkpoint` calls a block twice, so its hooks, counters and caches would act twice. A tape
replays operators on copies of their inputs, with the same random numbers, and so gives the same bits.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet, ref

import torch
from torch import Tensor, UntypedStorage
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from memorywall.plan.training.parts import is_expensive
from memorywall.runtime.training.saved import (
    Held,
    Layout,
    Saved,
    SavedValues,
    bytes_in,
    is_dense,
    is_weight,
    packing,
)

# These keep a state of their own, leave one for their backward pass, or change where a tensor lies.
_RUN_ONCE = ("_rnn", "rrelu", "_fused_moving_avg", "resize", "set_", "record_stream", "lift_fresh")
_NUMBERS, _LISTS = count(), (list, tuple)


class _Traits(NamedTuple):
    is_view: bool
    is_repeatable: bool
    is_random: bool
    is_expensive: bool
    is_blank: bool  # whether its result is uninitialised memory
    written: tuple[tuple[int, str], ...]  # the places and names of the arguments that it changes


@cache
def _traits(func: Any) -> _Traits:
    if not isinstance(func, OpOverload):
        return _Traits(False, False, False, False, False, ())
    name, arguments = func.overloadpacket.__name__, enumerate(func._schema.arguments)
    is_once = any(word in name for word in _RUN_ONCE)
    return _Traits(
        is_view=not is_once
        and (func.is_view or torch.Tag.inplace_view in func.tags or name == "_unsafe_view"),
        is_repeatable=func.namespace == "aten"
        and not is_once
        and torch.Tag.dynamic_output_shape not in func.tags,
        is_random=torch.Tag.nondeterministic_seeded in func.tags,
        is_expensive=is_expensive(name),
        is_blank="empty" in name,
        written=tuple((place, each.name) for place, each in arguments if each.is_write),
    )


class _Value:
    """A value is a storage's contents between two changes. It is held, or its call can make it again."""

    def __init__(self, call: "_Call") -> None:
        self.call: _Call | None = call
        self.held: Held | None = None
        self.is_blank = self.is_partly_blank = False


class _Reference(NamedTuple):
    value: _Value
    layout: Layout

    def tensor(self) -> Tensor:
        if not self.value.held:
            calls = _calls_for([self.value])
            with torch.no_grad(), torch._C._DisableAutocast():
                while calls:  # A call is let go once it has run, and so is any value that only it needed.
                    calls.pop().replay()
        assert self.value.held
        return self.layout.over(self.value.held.storage())


class _Call:
    def __init__(self, func: OpOverload, arguments: Any, saved: SavedValues) -> None:
        self.number, self._func, self._saved = next(_NUMBERS), func, saved
        self.arguments = arguments
        self.outputs: dict[int, ref[_Value]] = {}  # by place among the changed arguments and the results
        self.random_state: tuple[torch.Generator, Tensor] | None = None

    def inputs(self) -> Iterator[_Value]:
        return (
            leaf.value
            for leaf in _leaves((*self.arguments[0], *self.arguments[1].values()))
            if isinstance(leaf, _Reference)
        )

    def replay(self) -> None:
        for value, storage in self.run(lambda value: value.held.storage()):  # type: ignore[union-attr]
            value.held, value.call = value.held or Held(storage, self._saved), None

    def run(self, read: Callable[[_Value], UntypedStorage]) -> list[tuple[_Value, UntypedStorage]]:
        """Runs the operator again, and returns those of its values that are still wanted."""
        copies: dict[object, Any] = {}
        for leaf in written_arguments(self._func, *self.arguments):
            copies[leaf.value] = bytes_in(read(leaf.value)).clone().untyped_storage()

        def real(leaf: Any) -> Any:
            if isinstance(leaf, _Reference):
                return leaf.layout.over(copies[leaf.value] if leaf.value in copies else read(leaf.value))
            return leaf.tensor() if isinstance(leaf, Saved) else leaf

        with _drawing_again(*self.random_state) if self.random_state else nullcontext():
            args, kwargs = _mapped(real, *self.arguments)
            outputs = [*written_arguments(self._func, args, kwargs), *_leaves(self._func(*args, **kwargs))]
        values = ((value(), outputs[place]) for place, value in self.outputs.items())
        return [(value, output.untyped_storage()) for value, output in values if value]


def _calls_for(values: Iterable[_Value]) -> list[_Call]:
    """Returns the calls that make these values from held ones, last first."""
    calls, waiting = set[_Call](), list(values)
    while waiting:
        if not (value := waiting.pop()).held and value.call and value.call not in calls:
            calls.add(value.call)
            waiting += value.call.inputs()
    return sorted(calls, key=lambda call: -call.number)


class Tape(TorchDispatchMode):
    """Records a block, and drops what autograd saves of it. A selective tape keeps expensive results."""

    supports_higher_order_operators = True

    def __init__(self, saved: SavedValues, is_selective: bool, is_checked: bool) -> None:
        super().__init__()
        self._saved, self._is_selective, self._is_checked = saved, is_selective, is_checked
        self._values: WeakKeyDictionary[UntypedStorage, _Value] = WeakKeyDictionary()
        self._originals: list[tuple[_Reference, Tensor]] = []
        self._dropped = WeakSet[_Value]()
        self.dropped_bytes, self.is_faithful = 0, True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @contextmanager
    def recording(self) -> Iterator[None]:
        try:
            with packing(self._pack), self:
                yield
        except BaseException:
            self._originals.clear()  # Their graph holds the tape, in a cycle that Python cannot collect.
            raise
        with torch._C._DisableTorchDispatch(), torch.no_grad(), torch._C._DisableAutocast():
            self._check()
            kept = [(storage, ref(value)) for storage, value in self._values.items() if value.held]
            self._values.clear()
            for storage, weak in kept:
                # The block's caller has this result too, and may change it.
                if (value := weak()) and torch._C._storage_Use_Count(storage._cdata) > 1:
                    value.held = self._saved.hold(bytes_in(storage).clone().untyped_storage())

    def _pack(self, tensor: Tensor) -> _Reference | Saved:
        # Uninitialised memory must not be copied, since RReLU fills its noise after saving it.
        is_input = is_dense(tensor) and not is_weight(tensor) and tensor.untyped_storage() not in self._values
        if not (value := self._value_of(tensor)):
            with torch._C._DisableTorchDispatch():
                return self._saved.save_input(tensor) if is_input else self._saved.save(tensor)
        if not value.held and value not in self._dropped:
            self._dropped.add(value)
            self.dropped_bytes += tensor.untyped_storage().nbytes()
        reference = _Reference(value, Layout.of(tensor))
        # Attention's other results hold memory that it never fills, such as a seed with no dropout.
        if self._is_checked and not value.is_partly_blank:
            self._originals.append((reference, tensor))
        return reference

    def _value_of(self, tensor: Tensor) -> _Value | None:
        """Returns a tensor's value on the tape. Uninitialised memory that is read was filled out of sight."""
        value = self._values.get(tensor.untyped_storage()) if is_dense(tensor) else None
        if value and value.is_blank:
            del self._values[tensor.untyped_storage()]
            return None
        return value

    def _check(self) -> None:
        """Replays the whole tape. A kernel that is launched past PyTorch's dispatcher would spoil it."""
        originals, self._originals = self._originals, []
        again: dict[_Value, UntypedStorage] = {}

        def read(value: _Value) -> UntypedStorage:
            return value.held.storage() if value.held else again[value]

        try:
            for call in reversed(_calls_for(reference.value for reference, _ in originals)):
                again.update(call.run(read))
            self.is_faithful = all(
                torch.allclose(layout.over(read(value)), tensor.detach(), 0, 0, equal_nan=True)
                for (value, layout), tensor in originals
            )
        except (RuntimeError, AttributeError):
            self.is_faithful = False
        for (value, _), tensor in () if self.is_faithful else originals:
            value.held, value.call = value.held or self._saved.hold(tensor.untyped_storage()), None

    def __torch_dispatch__(self, func: Any, _: object, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        traits, kwargs = _traits(func), kwargs or {}
        if traits.is_view:
            return func(*args, **kwargs)
        tensors = [leaf for leaf in _leaves((*args, *kwargs.values())) if isinstance(leaf, Tensor)]
        written = written_arguments(func, args, kwargs)
        is_taped = traits.is_repeatable and all(map(is_dense, tensors))
        is_taped = is_taped and all(tensor.untyped_storage() in self._values for tensor in written)
        old = {}
        for tensor in filter(is_dense, written):
            if value := self._values.get(storage := tensor.untyped_storage()):
                # What was kept is about to be overwritten. Its call can make it again, if that is wanted.
                old[storage], value.held, value.is_blank = bool(value.held), None, False
            else:
                self._saved.protect_weight(storage.data_ptr())
        if not is_taped:
            for storage in old:
                del self._values[storage]
            return func(*args, **kwargs)
        call = _Call(func, _mapped(self._argument, args, kwargs), self._saved)
        if traits.is_random:
            generator = _generator(tensors, args, kwargs)
            call.random_state = generator, generator.get_state()
        result = func(*args, **kwargs)
        inputs = {tensor.untyped_storage() for tensor in tensors}
        for place, output in enumerate((*written, *_leaves(result))):
            if is_dense(output) and (
                (storage := output.untyped_storage()) not in inputs or place < len(written)
            ):
                inputs.add(storage)
                self._values[storage] = value = _Value(call)
                call.outputs[place], value.is_blank = ref(value), traits.is_blank
                value.is_partly_blank = place > 0 and traits.is_random and traits.is_expensive
                if old.get(storage) or (self._is_selective and traits.is_expensive):
                    value.held = self._saved.hold(storage)
        return result

    def _argument(self, leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        if value := self._value_of(leaf):
            return _Reference(value, Layout.of(leaf))
        return self._saved.save_input(leaf)


def _generator(tensors: Sequence[Tensor], args: Sequence[Any], kwargs: dict[str, Any]) -> torch.Generator:
    if own := next((leaf for leaf in (*args, *kwargs.values()) if isinstance(leaf, torch.Generator)), None):
        return own
    device = torch.device(kwargs.get("device") or (tensors[0].device if tensors else "cpu"))
    if device.type == "cuda":
        return torch.cuda.default_generators[
            torch.cuda.current_device() if device.index is None else device.index
        ]
    return torch.default_generator


@contextmanager
def _drawing_again(generator: torch.Generator, state: Tensor) -> Iterator[None]:
    now = generator.get_state()
    try:
        generator.set_state(state)
        yield
    finally:
        generator.set_state(now)


def written_arguments(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    given = [args[place] if place < len(args) else kwargs.get(name) for place, name in _traits(func).written]
    return [leaf for leaf in _leaves(given) if leaf is not None] if given else given


def _leaves(items: Any) -> list[Any]:
    """Flattens an operator's arguments or results, which nest only once. PyTorch's pytrees are far slower."""
    if type(items) not in _LISTS:
        return [items]
    return [leaf for item in items for leaf in (item if type(item) in _LISTS else (item,))]


def _mapped(change: Callable[[Any], Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    changed = [
        list(map(change, each)) if type(each) in _LISTS else change(each)
        for each in (*args, *kwargs.values())
    ]
    return changed[: len(args)], dict(zip(kwargs, changed[len(args) :], strict=True)) if kwargs else kwargs
