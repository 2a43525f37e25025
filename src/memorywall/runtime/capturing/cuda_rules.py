"""Where PyTorch does on a GPU what it does not on `meta`: autocast, and fused kernels."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch._C import DispatchKeySet
from torch._prims_common import suggest_memory_format
from torch.library import _scoped_library, fallthrough_kernel

from memorywall.runtime.capturing import recurrent
from memorywall.runtime.capturing.attention import attention
from memorywall.runtime.capturing.autocast import RULES_KEY, Autocast, autocast_operators
from memorywall.runtime.capturing.replay import in_schema_order, overload_of
from memorywall.workloads.aten.recording import Operator

_aten = torch.ops.aten
# Code that finds its tensors on a GPU may ask which. The calls are those that it would make on an H100.
_ABOUT_THE_GPU = {
    "synchronize": None,
    "current_device": 0,
    "get_device_capability": (9, 0),
    "get_device_properties": SimpleNamespace(
        **{"name": "NVIDIA H100", "major": 9, "minor": 0, "multi_processor_count": 132, "warp_size": 32},
        **{"total_memory": 80 * 2**30, "memory_clock_rate": 2_619_000, "memory_bus_width": 5120},
    ),
}


@contextmanager
def cuda_rules() -> Iterator[None]:
    with ExitStack() as stack:
        autocast = Autocast(stack)
        stack.enter_context(_scoped_library("_", "IMPL")).fallback(fallthrough_kernel, RULES_KEY.name)
        library, casting = stack.enter_context(_scoped_library("aten", "IMPL")), set(autocast_operators())
        for name in casting | _FUSED.keys():
            overload = overload_of(Operator(name, ()))
            rule = partial(_ruled, overload, autocast if name in casting else None, _FUSED.get(name))
            library.impl(name, rule, RULES_KEY.name)
        stack.enter_context(torch._C._IncludeDispatchKeyGuard(RULES_KEY))
        stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(RULES_KEY, False))
        stack.enter_context(
            patch(
                "torch.utils._foreach_utils._get_foreach_kernels_supported_devices", lambda: ["cuda", "meta"]
            )
        )
        # A checkpoint would find its tensors on `meta` in one pass, and on the GPU in the other.
        checks = {"default": lambda it: {"shape": it.shape, "dtype": it.dtype}}
        stack.enter_context(patch.dict("torch.utils.checkpoint._allowed_determinism_checks_to_fns", checks))
        stack.enter_context(patch("torch.cuda.device", lambda _: nullcontext()))
        # These look at data only to take a short cut, or to check it.
        stack.enter_context(patch("torch.backends.mha._is_fastpath_enabled", False))
        stack.enter_context(patch("torch.distributions.Distribution._validate_args", False))
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        for name, answer in _ABOUT_THE_GPU.items():
            stack.enter_context(patch.object(torch.cuda, name, lambda *_, answer=answer, **__: answer))
        yield


def _ruled(
    overload: Any, autocast: Autocast | None, fused: Callable[..., Any] | None, *arguments: Any, **named: Any
) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(DispatchKeySet(RULES_KEY)), torch._C.DisableTorchFunction():
        if autocast:
            arguments, named = autocast.arguments_for(overload, arguments, named)
        result = fused(*in_schema_order(overload, arguments, named)) if fused else None
        return overload(*arguments, **named) if result is None else result


def _dropout(x: Tensor, share: float, is_training: bool) -> Tensor | None:
    return _aten.native_dropout(x, share, True)[0] if is_training and 0 < share < 1 and x.numel() else None


class _FusedRmsNorm(torch.autograd.Function):
    """Keeps RMSNorm and its gradient fused. Only CUDA has the kernels, so `meta` would decompose both."""

    @staticmethod
    def forward(
        context: Any, x: Tensor, shape: list[int], weight: Tensor | None, epsilon: float | None
    ) -> Tensor:
        with torch._C._AutoDispatchBelowAutograd():
            result, scales = _aten._fused_rms_norm(x, shape, weight, epsilon)
        context.shape = shape
        context.save_for_backward(x, scales, weight)
        return result

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, scales, weight = context.saved_tensors
        if torch.is_grad_enabled():  # a second derivative needs operators that have derivatives themselves
            axes = tuple(range(-len(context.shape), 0))
            scales = (x.square().mean(axes, keepdim=True) + torch.finfo(x.dtype).eps).rsqrt()
            normed, scaled = x * scales, gradients[0] if weight is None else gradients[0] * weight
            of_x = scales * (scaled - normed * (scaled * normed).mean(axes, keepdim=True))
            return (
                of_x,
                None,
                None if weight is None else (gradients[0] * normed).sum_to_size(context.shape),
                None,
            )
        wanted = context.needs_input_grad[::2]
        of_x, of_weight = _aten._fused_rms_norm_backward(*gradients, x, context.shape, scales, weight, wanted)
        return of_x, None, of_weight, None


def _rms_norm(x: Tensor, shape: list[int], weight: Tensor | None, epsilon: float | None) -> Tensor | None:
    is_fused = (weight is None or weight.dtype == x.dtype) and not x.is_complex()
    return _FusedRmsNorm.apply(x, shape, weight, epsilon) if is_fused else None


def _batch_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, *others: Any) -> Tensor | None:
    *others, may_use_cudnn = others  # type: ignore[assignment]
    has_fp32_weights = weight is not None and bias is not None and weight.dtype == torch.float32
    if may_use_cudnn and has_fp32_weights and x.dtype in (torch.float32, torch.float16) and x.dim() >= 3:
        return _aten.cudnn_batch_norm(
            x.contiguous(memory_format=suggest_memory_format(x)), weight, bias, *others
        )[0]
    return None


def _weight_norm(direction: Tensor, length: Tensor, axis: int) -> Tensor | None:
    return (
        _aten._weight_norm_interface(direction, length, axis)[0] if axis in (0, direction.dim() - 1) else None
    )


def _softmax(overload: Any, x: Tensor, axis: int, dtype: torch.dtype | None) -> Tensor | None:
    """Runs an fp16 softmax that upcasts to fp32 as it goes, or returns None. bf16 has no such kernel."""
    return overload(x, axis, True) if (x.dtype, dtype) == (torch.float16, torch.float32) else None


def _ctc_loss(scores: Tensor, targets: Tensor, frames: list[int], lengths: list[int], *others: Any) -> Any:
    """Runs CTC loss with tensor lengths. PyTorch would copy lists into a tensor that has no memory."""
    return _aten.ctc_loss.Tensor(
        scores, targets, *(targets.new_empty(len(it)) for it in (frames, lengths)), *others
    )


def _needs_gradient(x: Tensor) -> bool:
    return torch.is_grad_enabled() and x.requires_grad


def _eigenvalues(a: Tensor, triangle: str) -> Tensor:
    """Returns the eigenvalues, and computes eigenvectors only if a gradient needs them.

    Under a dispatch mode PyTorch would always compute them, just in case.
    """
    return _aten._linalg_eigh(a, triangle, _needs_gradient(a))[0]


def _general_eigenvalues(a: Tensor) -> Tensor | None:
    return None if _needs_gradient(a) else _aten._linalg_eigvals(a)


def _singular_values(a: Tensor, driver: str | None) -> Tensor:
    return _aten._linalg_svd(a, False, _needs_gradient(a))[1]


_FUSED: dict[str, Callable[..., Any]] = {
    "scaled_dot_product_attention": attention,
    "dropout": _dropout,
    "softmax.int": partial(_softmax, _aten._softmax),
    "log_softmax.int": partial(_softmax, _aten._log_softmax),
    "rms_norm": _rms_norm,
    "batch_norm": _batch_norm,
    "_weight_norm": _weight_norm,
    "ctc_loss.IntList": _ctc_loss,
    "linalg_eigvalsh": _eigenvalues,
    "linalg_eigvals": _general_eigenvalues,
    "linalg_svdvals": _singular_values,
    **recurrent.FUSED,
    "_has_compatible_shallow_copy_type": lambda *_: True,  # lets a tensor take data on `meta`
}
