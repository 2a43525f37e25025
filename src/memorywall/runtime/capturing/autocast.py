"""CUDA's autocast, for tensors on `meta`. The lists are those of PyTorch's page on mixed precision."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from memorywall._base.errors import note
from memorywall.runtime.capturing.call_sites import is_installed, outside_frames

# The rules must act before autograd, as autocast does. So they borrow its key for a device that is not there.
RULES_KEY = torch._C.DispatchKey.AutocastIPU
_IN_16_BITS = """
    _convolution _scaled_dot_product_flash_attention _thnn_fused_gru_cell _thnn_fused_lstm_cell addbmm
    addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc conv_transpose1d
    conv_transpose2d conv_transpose3d convolution cudnn_convolution cudnn_convolution_transpose einsum
    gru_cell linalg_multi_dot linalg_vecdot linear lstm_cell matmul mm mv prelu rnn_relu_cell
    rnn_tanh_cell scaled_dot_product_attention
""".split()  # noqa: SIM905
_IN_THE_WIDEST = """
    addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot
""".split()  # noqa: SIM905
_WITH_FP32_RESULT = """
    cumprod cumsum linalg_matrix_norm linalg_vector_norm log_softmax prod softmax sum
""".split()  # noqa: SIM905
# The other operators that autocast knows run in fp32.

_TAKEN_TO_BE_ON = (
    "an autocast region was made outside the function, where PyTorch turns off those for CUDA if there is no "
    "GPU. It is taken to be on. If it is meant to be off, make it inside the function."
)


def autocast_operators() -> list[str]:
    return [
        name.removeprefix("aten::")
        for name in torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA")
        if name.startswith("aten::")
    ]


class Autocast:
    """Patches `torch.autocast` so that a region for any device acts as one for CUDA."""

    def __init__(self, patches: ExitStack) -> None:
        _carry_in(patches)
        self._copies: dict[int, tuple[Tensor, Tensor]] = {}  # of weights, kept until the region ends
        for name in (
            "is_autocast_enabled",
            "get_autocast_dtype",
            "set_autocast_enabled",
            "set_autocast_dtype",
        ):
            patches.enter_context(patch.object(torch, name, _for_cuda(getattr(torch, name))))
        start, enter = torch.autocast.__init__, torch.autocast.__enter__

        def made(region: Any, device_type: str, dtype: Any = None, *others: Any, **named: Any) -> None:
            region.made_here = True
            start(
                region, "cuda", dtype or (torch.bfloat16 if device_type == "cpu" else None), *others, **named
            )

        def entered(region: Any) -> Any:
            was_enabled = region._enabled
            region._enabled = was_enabled or _was_meant(region)
            try:
                return enter(region)
            finally:
                region._enabled = was_enabled

        for owner, name, new in (
            (torch.autocast, "__init__", made),
            (torch.autocast, "__enter__", entered),
            (torch, "clear_autocast_cache", self._copies.clear),
            (torch.cuda.amp.common, "amp_definitely_not_available", lambda: False),
            (torch.cuda, "is_bf16_supported", lambda *_, **__: True),
        ):
            patches.enter_context(patch.object(owner, name, new))

    def arguments_for(self, overload: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if not torch.is_autocast_enabled("cuda"):
            return arguments, named
        name, dtype = overload._opname, torch.get_autocast_dtype("cuda")
        if name in _WITH_FP32_RESULT:
            place = [it.name for it in overload._schema.arguments].index("dtype")
            if _is_cast(arguments[0]) and not any(arguments[place:]) and not named.get("dtype"):
                return arguments[:place], named | {"dtype": torch.float32}
            return arguments, named
        is_wide = any(_is_cast(it) and it.dtype == torch.float32 for it in tree_leaves(arguments))
        if name not in _IN_16_BITS and (name not in _IN_THE_WIDEST or is_wide):
            dtype = torch.float32
        return tree_map_only(Tensor, lambda it: self._cast(it, dtype), (arguments, named))

    def _cast(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        if not _is_cast(tensor) or tensor.dtype == dtype:
            return tensor
        is_weight = (
            tensor.dtype == torch.float32
            and tensor.requires_grad
            and tensor.is_leaf
            and not tensor._is_view()
        )
        if not is_weight or not torch.is_autocast_cache_enabled() or torch.is_inference_mode_enabled():
            return tensor.to(dtype)
        if id(tensor) not in self._copies:
            self._copies[id(tensor)] = tensor, tensor.to(dtype)
        return self._copies[id(tensor)][1]


def _is_cast(value: Any) -> bool:
    return (
        isinstance(value, Tensor)
        and value.is_meta
        and value.is_floating_point()
        and value.dtype != torch.float64
    )


def _for_cuda(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda device_type="cuda", *others: function("cuda", *others)


def _carry_in(patches: ExitStack) -> None:
    """Turns on CUDA autocast if `capture` was called inside an autocast region."""
    is_inside = torch.autocast_increment_nesting() > 1
    torch.autocast_decrement_nesting()
    on_cpu = torch.is_autocast_enabled("cpu")
    if on_cpu or (is_inside and not torch.cuda.is_available()):
        patches.callback(torch.set_autocast_enabled, "cuda", torch.is_autocast_enabled("cuda"))
        patches.callback(torch.set_autocast_dtype, "cuda", torch.get_autocast_dtype("cuda"))
        torch.set_autocast_enabled("cuda", True)
        torch.set_autocast_dtype("cuda", torch.get_autocast_dtype("cpu" if on_cpu else "cuda"))
        if not on_cpu:
            note(_TAKEN_TO_BE_ON)


def _was_meant(region: Any) -> bool:
    """Tells whether a disabled CUDA autocast region was meant to be on.

    Without a GPU, PyTorch turns off a region for CUDA as it is made, and forgets whether it was on.
    One within another region, or in a library, is there to turn autocast off.
    """
    if region.device != "cuda" or hasattr(region, "made_here") or torch.cuda.is_available():
        return False
    is_meant = not torch.is_autocast_enabled("cuda") and not is_installed(outside_frames()[-1])
    if is_meant:
        note(_TAKEN_TO_BE_ON)
    return is_meant
