"""Runs an optimiser's own update in chunks, and streams the state that rests on the host through them.

State on the host stays a CUDA tensor: its pinned memory is mapped into the GPU's addresses. So any other code
can still read, change or save it, at the link's speed.
"""

import signal
import threading
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, optim
from torch.optim import Optimizer

from memorywall.plan.training.parts import STAGED_CHUNKS, STREAMED_SHARE, chunk_bytes
from memorywall.runtime.training.saved import Layout, Link, bytes_in, is_dense

# These update each element from its own gradient and state alone.
_ELEMENTWISE = (
    *(optim.Adam, optim.AdamW, optim.SGD, optim.RMSprop, optim.Adagrad),
    *(optim.Adadelta, optim.Adamax, optim.NAdam, optim.RAdam),
)
_HOST = "pinned_bytes"  # an attribute of a mapped storage, which keeps its memory alive
LEAST_MOVED_BYTES = 2**18


class _Piece(NamedTuple):
    parameter: Tensor
    elements: slice | None  # or the whole parameter, in its own shape


class _Chunk(NamedTuple):
    group: dict[str, Any]
    pieces: list[_Piece]
    is_streamed: bool


def can_split(optimiser: Optimizer, device: torch.device) -> bool:
    parameters = _parameters(optimiser)
    return (
        type(optimiser) in _ELEMENTWISE
        and hasattr(type(optimiser).step, "__wrapped__")
        and not any(group.get("differentiable") for group in optimiser.param_groups)
        and len(set(parameters)) == len(parameters)
        and all(is_dense(each) and each.device == device for each in parameters)
        and all(each.grad is None or is_dense(each.grad) for each in parameters)
    )


def _parameters(optimiser: Optimizer) -> list[Tensor]:
    return [parameter for group in optimiser.param_groups for parameter in group["params"]]


def _arrays(optimiser: Optimizer, parameter: Tensor) -> list[Tensor]:
    """Returns the state that has an element for each of the parameter's."""
    state = optimiser.state.get(parameter, {}).values()
    return [each for each in state if is_dense(each) and each.dim() and each.shape == parameter.shape]


def _host_copy(tensor: Tensor) -> Tensor | None:
    return getattr(tensor.untyped_storage(), _HOST, None)


def _is_flat(parameter: Tensor, others: Sequence[Tensor]) -> bool:
    """Tells whether these tensors all fill their storages, in the same order."""
    return parameter.nbytes >= LEAST_MOVED_BYTES and all(
        each.stride() == parameter.stride() and each.nbytes == each.untyped_storage().nbytes()
        for each in (parameter, *others)
    )


def state_bytes(optimiser: Optimizer) -> tuple[int, int]:
    """Returns the bytes of state that could rest on the host, and those that do."""
    movable = resting = 0
    for parameter in _parameters(optimiser):
        if _is_flat(parameter, arrays := _arrays(optimiser, parameter)):
            movable += sum(array.nbytes for array in arrays)
            resting += sum(array.nbytes for array in arrays if _host_copy(array) is not None)
    return movable, resting


def weight_bytes(optimiser: Optimizer) -> int:
    return sum(parameter.nbytes for parameter in _parameters(optimiser) if parameter.requires_grad)


def new_state_bytes(optimiser: Optimizer) -> int:
    """Returns what the next update may add to the state. Adam's is twice as large as the weights."""
    updated = (each for each in _parameters(optimiser) if each.grad is not None)
    return 2 * sum(each.nbytes for each in updated if not optimiser.state.get(each))


def _resting(optimiser: Optimizer, share: float) -> set[Tensor]:
    """Chooses the parameters whose state rests on the host, largest first."""
    movable = [each for each in _parameters(optimiser) if each.requires_grad and _is_flat(each, ())]
    room, chosen = share * sum(each.nbytes for each in movable), set[Tensor]()
    for parameter in sorted(movable, key=lambda each: -each.nbytes):
        if parameter.nbytes <= room:
            room -= parameter.nbytes
            chosen.add(parameter)
    return chosen


def settle(optimiser: Optimizer, share: float, link: Link, among: Sequence[Tensor] | None = None) -> None:
    """Moves state so that `share` of it rests on the host."""
    resting = _resting(optimiser, share)
    large = (each for each in among or _parameters(optimiser) if each.nbytes >= LEAST_MOVED_BYTES)
    for parameter in sorted(large, key=lambda each: each not in resting):
        arrays = _arrays(optimiser, parameter)
        rests = parameter in resting and _is_flat(parameter, arrays)
        for array in arrays:
            if (host := _host_copy(array)) is None and rests:
                host = link.pinned(array.nbytes).copy_(bytes_in(array.untyped_storage()))
                storage = torch._C._construct_storage_from_data_pointer(
                    host.data_ptr(), array.device, len(host)
                )
                setattr(storage, _HOST, host)
                array.data = Layout.of(array).over(storage)
            elif host is not None and not rests:
                array.data = Layout.of(array).over(host.to(array.device, copy=True).untyped_storage())


def _chunks(optimiser: Optimizer, largest: float) -> list[_Chunk]:
    """Cuts the update into chunks, and spreads the streamed ones evenly among the others."""
    size, chunks = chunk_bytes(weight_bytes(optimiser)), defaultdict[bool, list[_Chunk]](list)
    for group in optimiser.param_groups:
        room = {False: 0.0, True: 0.0}
        for parameter in (each for each in group["params"] if each.grad is not None):
            arrays = _arrays(optimiser, parameter) if parameter.nbytes >= LEAST_MOVED_BYTES else []
            is_flat = arrays and _is_flat(parameter, arrays) and parameter.grad.stride() == parameter.stride()
            is_streamed = bool(is_flat) and all(_host_copy(array) is not None for array in arrays)
            limit = size * STREAMED_SHARE if is_streamed else max(size, largest)
            step = int(limit) // parameter.element_size() // 1024 * 1024
            is_cut = is_streamed or (is_flat and parameter.numel() > step)
            parts = [slice(start, start + step) for start in range(0, parameter.numel(), step)]
            for part in parts if is_cut else [None]:
                elements = len(range(parameter.numel())[part]) if part else parameter.numel()
                if room[is_streamed] < max(elements * parameter.element_size(), 1):
                    chunks[is_streamed].append(_Chunk(group, [], is_streamed))
                    room[is_streamed] = limit
                chunks[is_streamed][-1].pieces.append(_Piece(parameter, part))
                room[is_streamed] -= elements * parameter.element_size()
    ranked = [((place + 0.5) / len(own), chunk) for own in chunks.values() for place, chunk in enumerate(own)]
    return [chunk for _, chunk in sorted(ranked, key=lambda pair: pair[0])]


def stand_in(optimiser: Optimizer, groups: list[dict[str, Any]], state: Any) -> Optimizer:
    """Returns an optimiser with the same settings, on other parameters."""
    other = object.__new__(type(optimiser))
    vars(other).update(vars(optimiser), param_groups=groups, state=state)
    return other


class _Work:
    """The work of a chunk is on flat views of its parameters, with streamed state in temporary copies."""

    def __init__(self, optimiser: Optimizer, chunk: _Chunk, link: Link) -> None:
        self._chunk, self._link = chunk, link
        self._state: dict[Tensor, Any] = defaultdict(dict)
        self._staged: list[tuple[Tensor, Tensor]] = []
        for parameter, part in chunk.pieces:
            state = optimiser.state[parameter]
            if not part:
                self._state[parameter] = state
                continue
            view = _flat(parameter.detach())[part]
            view.grad = _flat(parameter.grad)[part]
            is_last = part.stop >= parameter.numel()
            self._state[view] = {
                key: self._share(value, parameter, part, is_last) for key, value in state.items()
            }
        self._optimiser = stand_in(optimiser, [chunk.group | {"params": list(self._state)}], self._state)
        self.copying = link.copy(self._staged) if self._staged else None

    def _share(self, value: Any, parameter: Tensor, part: slice, is_last: bool) -> Any:
        """Returns a piece's part of one entry of the state. Only the last piece advances the step count."""
        if not isinstance(value, Tensor) or value.shape != parameter.shape:
            return value.clone() if isinstance(value, Tensor) and not is_last else value
        if not self._chunk.is_streamed:
            return _flat(value)[part]
        host = _host_copy(value).view(value.dtype)[part]  # type: ignore[union-attr]
        self._staged.append((torch.empty(len(host), dtype=value.dtype, device=value.device), host))
        return self._staged[-1][0]

    def run(self) -> None:
        self._link.wait(self.copying)
        type(self._optimiser).step.__wrapped__(self._optimiser)
        if self._staged:
            self.copying = self._link.copy([(host, staged) for staged, host in self._staged])


def _flat(tensor: Any) -> Tensor:
    return tensor.as_strided((tensor.numel(),), (1,))


def update_in_chunks(optimiser: Optimizer, share: float, link: Link, largest: float) -> None:
    """Updates every weight as the optimiser's `step` would, and leaves `share` of the state on the host."""
    with _without_interruption():
        chunks, stateless = (
            _chunks(optimiser, largest),
            {each for each in _parameters(optimiser) if not optimiser.state.get(each)},
        )
        waiting = deque(chunk for chunk in chunks if chunk.is_streamed)
        arriving, leaving = deque[_Work](), deque[_Work]()
        try:
            for chunk in chunks:
                while waiting and len(arriving) < 1 + chunk.is_streamed:
                    if len(arriving) + len(leaving) == STAGED_CHUNKS:
                        link.wait(leaving.popleft().copying)
                    arriving.append(_Work(optimiser, waiting.popleft(), link))
                if chunk.is_streamed:
                    arriving[0].run()
                    leaving.append(arriving.popleft())
                    continue
                _Work(optimiser, chunk, link).run()
                if share and (
                    fresh := [piece.parameter for piece in chunk.pieces if piece.parameter in stateless]
                ):
                    settle(optimiser, share, link, fresh)
        finally:
            for work in (*arriving, *leaving):
                link.wait(work.copying)
            for parameter in stateless:  # Plain SGD keeps no state, not even an empty one.
                if not optimiser.state.get(parameter, True):
                    del optimiser.state[parameter]


@contextmanager
def _without_interruption() -> Iterator[None]:
    """Holds Ctrl-C back until the end, so that no weight is left a step behind the others."""
    if threading.current_thread() is not threading.main_thread() or not signal.getsignal(signal.SIGINT):
        yield
        return
    received: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            signal.raise_signal(signal.SIGINT)
