"""Hollow tensors: real ones on the real device, whose storages have given up their memory.

Python and autograd cannot tell them from full ones, so they choose the very kernels that they would
otherwise.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from memorywall._base.errors import InputError
from memorywall.workloads.aten.recording import ITEM_BYTES, View, extents

_SIZE = "hollow_bytes"  # an attribute of the storage, which lives as long as the storage does
_PLAIN = (Tensor, torch.nn.Parameter)


class Conjugate(View):
    """PyTorch marks a complex tensor as conjugated, and leaves its bytes alone."""

    __slots__ = ()


def is_plain(value: Any) -> bool:
    is_dense = type(value) in _PLAIN and value.layout == torch.strided and not value.is_nested
    return is_dense and torch._C._has_storage(value)


def storage_of(tensor: Tensor) -> UntypedStorage:
    if tensor.is_meta:
        raise InputError(
            "planned runs the step, and a tensor on `meta` has no numbers. Make the model on the GPU. To ask "
            "without a GPU, save the step with `memorywall.capture`, and give the file to `memorywall plan`."
        )
    if not is_plain(tensor) or tensor.is_quantized or tensor.is_neg():
        raise InputError(
            f"planned takes only plain dense tensors, and met a {type(tensor).__name__} that is sparse, "
            "nested, quantised, uninitialised or wrapped. Use dense floats and `backward`, and run lazy "
            "modules once."
        )
    return tensor.untyped_storage()


def layout_of(tensor: Tensor, place: int) -> View:
    dtype = str(tensor.dtype).removeprefix("torch.")
    if dtype not in ITEM_BYTES:
        raise InputError(f"planned does not know the dtype {dtype}. Give the model in another.")
    kind = Conjugate if tensor.is_conj() else View
    return kind(place, dtype, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))


def extent(view: View) -> int:
    return extents([view])[view.storage] if view.elements else 0


def bytes_in(storage: UntypedStorage) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def laid_over(storage: UntypedStorage, view: View) -> Tensor:
    tensor = torch.empty(0, dtype=getattr(torch, view.dtype), device=storage.device)
    tensor.set_(storage, view.offset, view.shape, view.strides)
    return tensor.conj() if isinstance(view, Conjugate) else tensor


def is_hollow(storage: UntypedStorage) -> bool:
    return hasattr(storage, _SIZE)


def size_of(storage: UntypedStorage) -> int:
    return max(getattr(storage, _SIZE, 0), storage.nbytes())


def hollow_out(storage: UntypedStorage) -> None:
    setattr(storage, _SIZE, size_of(storage))
    storage.resize_(0)


def hollow_tensor(view: View, device: torch.device) -> Tensor:
    storage = UntypedStorage(extent(view), device=device)
    tensor = laid_over(storage, view)
    hollow_out(storage)
    return tensor


@cache
def _lasting_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def fill(storage: UntypedStorage, content: UntypedStorage | None, is_lasting: bool = False) -> None:
    """With no content, its floats are NaN."""
    # Memory of another stream lies in segments of its own, and so pins none that activations have left.
    with (
        torch.cuda.stream(_lasting_stream(storage.device))
        if is_lasting and storage.is_cuda
        else nullcontext()
    ):
        storage.resize_(size_of(storage))
    delattr(storage, _SIZE)
    if content is None:
        bytes_in(storage).fill_(255)
    else:
        bytes_in(storage).copy_(bytes_in(content)[: storage.nbytes()])


@contextmanager
def inflated(storages: Iterable[UntypedStorage]) -> Iterator[None]:
    """PyTorch checks that a view lies within its storage, though it reads none of it."""
    hollow = [it for it in storages if is_hollow(it)]
    try:
        for storage in hollow:
            storage.resize_(size_of(storage))
        yield
    finally:
        for storage in hollow:
            hollow_out(storage)
