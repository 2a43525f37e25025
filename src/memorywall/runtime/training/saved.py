"""Holds what autograd saves for the backward pass, and offloads it to the host on side streams."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import mul
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet, ref

import torch
from torch import Tensor, UntypedStorage
from torch.nn import Parameter

_ALIGNMENT = 512  # Libraries choose their kernels by an address's alignment, so a copy keeps it.
_LEAST_MOVED_BYTES, _MOST_RECOPIED_BYTES = 2**20, 2**16
_CHANGED = (
    "one of the variables needed for gradient computation has been modified by an inplace operation. "
    "A planned step may also need a layer's weights, to recompute it"
)


class Layout(NamedTuple):
    dtype: torch.dtype
    offset: int
    shape: torch.Size
    strides: tuple[int, ...]

    @staticmethod
    def of(tensor: Tensor) -> "Layout":
        return Layout(tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride())

    def over(self, storage: UntypedStorage) -> Tensor:
        return torch.empty(0, dtype=self.dtype, device=storage.device).set_(storage, *self[1:])


def is_dense(value: object) -> bool:
    """Tells whether a value is a tensor that its storage and its layout describe in full."""
    return (
        isinstance(value, Tensor)
        and type(value) in (Tensor, Parameter)
        and value.layout == torch.strided
        and not (value.is_conj() or value.is_neg() or value.is_nested or value.is_quantized or value.is_meta)
        and not value._is_zerotensor()
    )


def is_weight(tensor: Tensor) -> bool:
    # `isinstance` would run the Python of Parameter's metaclass, for each value that is saved.
    return issubclass(type(tensor), Parameter) or issubclass(type(tensor._base), Parameter)


def bytes_in(storage: UntypedStorage) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def last_offset(tensor: Tensor) -> int:
    """Returns the offset of a tensor's last element from its first, in elements."""
    strides = tensor.stride()
    return sum(map(mul, tensor.shape, strides)) - sum(strides)


def _span(tensor: Tensor) -> slice:
    """Returns the bytes of its storage that a tensor reaches."""
    first, item = tensor.storage_offset(), tensor.element_size()
    last = first + last_offset(tensor)
    return slice(
        first * item // _ALIGNMENT * _ALIGNMENT, (last + 1) * item if tensor.numel() else first * item
    )


def shadow_of(tensor: Tensor) -> Tensor:
    """Returns a tensor on `meta` with the same layout."""
    return Layout.of(tensor).over(UntypedStorage(_span(tensor).stop, device="meta"))


def copy_of(tensor: Tensor) -> Tensor:
    """Returns a copy with the same strides, even if those repeat or skip elements."""
    if tensor.is_contiguous() and not tensor.storage_offset():
        return tensor.detach().clone()
    span, layout = _span(tensor), Layout.of(tensor)
    storage = bytes_in(tensor.untyped_storage())[span].clone().untyped_storage()
    return layout._replace(offset=layout.offset - span.start // tensor.element_size()).over(storage)


class Link:
    """A link is a stream for each direction. Memory is only ever allocated and freed on the main stream."""

    def __init__(self, device: torch.device) -> None:
        self.device, self._backend = device, torch.get_device_module(device)
        self._streams = [self._backend.Stream(device) if device.type == "cuda" else None for _ in range(2)]
        self._spare = defaultdict[int, list[Tensor]](list)

    def pinned(self, size: int) -> Tensor:
        return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=self.device.type == "cuda")

    def borrow(self, size: int) -> Tensor:
        """Returns a buffer on the host. PyTorch's own pool would grow while the host runs ahead."""
        spare = self._spare[size := 1 << (size - 1).bit_length()]
        return spare.pop() if spare else self.pinned(size)

    def give_back(self, buffer: Tensor) -> None:
        self._spare[len(buffer)].append(buffer)

    def copy(self, pairs: list[tuple[Tensor, Tensor]]) -> Any:
        """Starts copies into each first tensor, after the main stream's work so far. Returns their event."""
        if stream := self._streams[pairs[0][0].is_cpu]:
            stream.wait_stream(self._backend.current_stream(self.device))
        with self._backend.stream(stream):
            for target, source in pairs:
                target.copy_(source, non_blocking=True)
        return stream and stream.record_event()

    def wait(self, event: Any) -> None:
        if event:
            self._backend.current_stream(self.device).wait_event(event)


class Held:
    """Holds one storage for the backward pass, on the device or on the host."""

    def __init__(self, storage: UntypedStorage, owner: "SavedValues") -> None:
        self.bytes, self._owner = storage.nbytes(), owner
        self._storage: UntypedStorage | None = storage
        self._host: Tensor | None = None
        self.stage: int | None = None  # the latest that saved it
        self._copying: Any = None  # the event of a copy that the main stream has not waited for
        self.is_here = storage.device == owner.link.device
        owner.count(self.bytes)

    def store(self) -> None:
        if self._storage is not None and self._host is None and self.is_here:
            self._host = self._owner.link.borrow(self.bytes)
            self._copying = self._owner.link.copy([(self._host[: self.bytes], bytes_in(self._storage))])

    def release(self) -> None:
        if self._host is not None:
            self.finish()
            self._storage = None

    def prefetch(self) -> None:
        if self._storage is None and self._host is not None:
            target = torch.empty(self.bytes, dtype=torch.uint8, device=self._owner.link.device)
            self._storage = target.untyped_storage()
            self._copying = self._owner.link.copy([(target, self._host[: self.bytes])])

    def finish(self) -> None:
        self._owner.link.wait(self._copying)
        self._copying = None

    def storage(self) -> UntypedStorage:
        self.prefetch()
        self.finish()
        assert self._storage is not None
        return self._storage

    def __del__(self) -> None:
        self._owner.count(-self.bytes)
        if self._host is not None:
            self.finish()
            self._owner.link.give_back(self._host)


class Saved:
    """Stands for a saved tensor. Hooks turn off autograd's check for changes in place, so it has its own."""

    def __init__(self, tensor: Tensor, held: Held | None, is_checked: bool = True) -> None:
        self.held, self._tensor = held, tensor.detach()
        # Below the dispatcher, a detached tensor does not share its version counter.
        self._watched = tensor if not held and is_weight(tensor) else self._tensor
        self._version = self._watched._version if is_checked and not tensor.is_inference() else None
        if held:
            self._layout = Layout.of(tensor)
            self._tensor.data = tensor.new_empty(0)  # which keeps the version counter

    def tensor(self) -> Tensor:
        if self._has_changed():
            raise RuntimeError(_CHANGED)
        return self._layout.over(self.held.storage()) if self.held else self._tensor

    def protect(self) -> None:
        """Takes a copy of a weight that is about to change. If it already has, only its use is an error."""
        if not self._has_changed():
            self._tensor, self._version = copy_of(self.tensor()), None

    def _has_changed(self) -> bool:
        return self._version is not None and self._version != self._watched._version


class SavedValues:
    """Keeps track of a step's saved values, so that each is held, counted and moved once."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.bytes = self.peak_bytes = 0  # wherever they are
        self.fresh = WeakSet[Held]()  # that the call has not yet given to a stage
        self._weights = defaultdict[int, list[ref[Saved]]](list)  # by address
        self._known: WeakKeyDictionary[UntypedStorage, dict[object, ref[Any]]] = WeakKeyDictionary()

    def count(self, size: int) -> None:
        self.bytes += size
        self.peak_bytes = max(self.peak_bytes, self.bytes)

    def hold(self, storage: UntypedStorage) -> Held:
        self.fresh.add(held := Held(storage, self))
        return held

    def save(self, tensor: Tensor) -> Saved:
        """Saves a tensor as autograd would. Weights and slices of something larger stay where they are."""
        if not is_dense(tensor) or is_weight(tensor):
            return Saved(tensor, None)
        storage, span = tensor.untyped_storage(), _span(tensor)
        if 2 * (span.stop - span.start) <= storage.nbytes():
            return Saved(tensor, None)
        self.fresh.add(held := self._once(tensor, None, lambda: Held(storage, self)))
        return Saved(tensor, held)

    def save_input(self, tensor: Tensor) -> Saved:
        """Saves what the plain function might not, and so is free to change before the backward pass."""
        if tensor.nbytes <= _MOST_RECOPIED_BYTES or tensor.is_inference():
            return self._copied(tensor)
        if is_weight(tensor):
            return self.save_weight(tensor)
        saved = self._once(tensor, Layout.of(tensor), lambda: self._copied(tensor))
        self.fresh.add(saved.held)
        return saved

    def save_weight(self, tensor: Tensor) -> Saved:
        # This runs for each weight of each block, and a `WeakSet` would take the host several times as long.
        uses = self._weights[tensor.untyped_storage().data_ptr()]
        uses[:] = [*(use for use in uses if use()), ref(saved := Saved(tensor, None))]
        return saved

    def _copied(self, tensor: Tensor) -> Saved:
        copy = copy_of(tensor)
        return Saved(
            copy, self.hold(copy.untyped_storage()) if copy.nbytes > _MOST_RECOPIED_BYTES else None, False
        )

    def _once(self, tensor: Tensor, key: object, make: Callable[[], Any]) -> Any:
        """Shares what `make` returns among the uses of one value, for as long as any of them holds it."""
        known = self._known.setdefault(tensor.untyped_storage(), {})
        if (key := (key, tensor._version)) not in known or (found := known[key]()) is None:
            known[key] = ref(found := make())
        return found

    def forget(self) -> None:
        """Ends the sharing of values, since a change through `.data` or NumPy does not show in a version."""
        self._known.clear()

    def protect_weight(self, address: int) -> None:
        for use in self._weights.pop(address, ()):
            if saved := use():
                saved.protect()

    def protect_weights(self) -> None:
        for address in list(self._weights):
            self.protect_weight(address)

    def take_fresh(self) -> list[Held]:
        fresh, self.fresh = list(self.fresh), WeakSet()
        return fresh


def is_worth_moving(held: Held) -> bool:
    return held.bytes >= _LEAST_MOVED_BYTES


def _unpack(saved: Any) -> Tensor:
    return saved.tensor()


def active_hooks() -> Any:
    """Returns the function that unpacks tensors that are saved now, if there is one."""
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(False)
    return hooks and hooks[1]


def has_foreign_hooks() -> bool:
    return active_hooks() not in (None, _unpack) or not torch._C._autograd._saved_tensors_hooks_is_enabled()


@contextmanager
def packing(pack: Callable[[Tensor], Any]) -> Iterator[None]:
    """Saves tensors through `pack`, whose results give them back from their method `tensor`."""
    graph = torch.autograd.graph
    before, graph.disable_saved_tensors_hooks = graph.disable_saved_tensors_hooks, _without_hooks
    try:
        with graph.saved_tensors_hooks(pack, _unpack):
            yield
    finally:
        graph.disable_saved_tensors_hooks = before


_disable_hooks = torch.autograd.graph.disable_saved_tensors_hooks


@contextmanager
def _without_hooks(message: str) -> Iterator[None]:
    """Sets our hooks aside for `torch.func`, which refuses to run under any."""
    with not_packing(), _disable_hooks(message):
        yield


@contextmanager
def not_packing() -> Iterator[None]:
    ours = []
    while active_hooks() is _unpack:
        ours.append(torch._C._autograd._top_saved_tensors_default_hooks(False))
        torch._C._autograd._pop_saved_tensors_default_hooks()
    try:
        yield
    finally:
        for hooks in reversed(ours):
            torch._C._autograd._push_saved_tensors_default_hooks(*hooks)
