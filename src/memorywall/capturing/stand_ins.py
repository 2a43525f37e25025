"""Puts data on `meta` into the user's tensors for a while, so that no operator can reach their numbers.

Each tensor stays the same object. So an optimiser still knows its parameters, and hooks still run.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from memorywall.capturing.storages import Storages
from memorywall.errors import InputError


class StandIns:
    def __init__(self, storages: Storages, stack: ExitStack) -> None:
        self._storages, self._stack = storages, stack
        self.real_device = torch.device("meta")  # where the function would really have run

    def replace(self, tensor: Tensor, even_a_number: bool = False) -> None:
        """A lone number on the CPU stays there, as it would beside a GPU."""
        if type(tensor).__name__ == "CausalBias":  # it only names a mask, and its numbers are never read
            return
        if self._storages.holds(tensor):
            return
        is_number = tensor.is_cpu and not (tensor.dim() or (tensor.requires_grad and tensor.is_leaf))
        if is_number and not even_a_number:
            return
        if not tensor.is_meta and self.real_device.type != "cuda":
            self.real_device = tensor.device
        self._stack.enter_context(self._standing_in(tensor))
        self._storages.place_of(tensor)
        if tensor.grad_fn:
            self._stack.enter_context(tensor.grad_fn.register_prehook(refuse_earlier_graph))

    @contextmanager
    def _standing_in(self, tensor: Tensor) -> Iterator[None]:
        is_inference = tensor.is_inference()
        with _disable_current_modes(), torch.inference_mode(is_inference):
            data, gradient = tensor.data, tensor.grad if tensor.is_leaf else None
            version = None if is_inference else tensor._version
            _refill(tensor, self._storages.twin_of(tensor), None)
        try:
            yield
        finally:
            with torch.inference_mode(is_inference):
                _refill(tensor, data, gradient)
            if version is not None:  # a graph that waits for its backward pass checks this
                torch._C._autograd._unsafe_set_version_counter((tensor,), (version,))


def _refill(tensor: Tensor, data: Tensor, gradient: Tensor | None) -> None:
    tensor.data = data
    if tensor.is_leaf:
        tensor.grad = gradient


def refuse_earlier_graph(_: Any) -> NoReturn:
    raise InputError(
        "the backward pass leads to a tensor that was computed before the function was called. "
        "Compute it inside the function, or detach it."
    )
