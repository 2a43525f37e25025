"""Records `scaled_dot_product_attention` as a GPU would run it."""

import torch
from torch import Tensor

from memorywall.capturing.autocast import RULES_KEY

_aten = torch.ops.aten


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
    is_grouped: bool,
) -> Tensor:
    """As on an H100: cuDNN's kernel if it can, else the memory-efficient one, else plain products."""
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(
            mask, *(torch.full((), it, dtype=q.dtype, device=q.device) for it in (0, -torch.inf))
        )
    allowed, width, inputs = (
        torch.backends.cuda,
        max(q.shape[-1], v.shape[-1]),
        [it for it in (q, k, v, mask) if it is not None],
    )
    can_fuse = q.dim() == 4 and q.dtype != torch.float64 and all(it.stride(-1) == 1 for it in inputs)
    trains = torch.is_grad_enabled() and any(it.requires_grad for it in inputs)
    has_flash = allowed.cudnn_sdp_enabled() or (allowed.flash_sdp_enabled() and mask is None)
    if (
        can_fuse
        and has_flash
        and q.itemsize == 2
        and width <= 256
        and (mask is None or not mask.requires_grad)
    ):
        return _aten._scaled_dot_product_cudnn_attention(
            q, k, v, mask, trains, dropout, is_causal, scale=scale
        )[0]
    if (
        can_fuse
        and allowed.mem_efficient_sdp_enabled()
        and q.shape[1] == k.shape[1]
        and width * q.itemsize % 16 == 0
    ):
        if mask is not None:
            if (length := k.shape[2]) % 8:  # the kernel reads its rows in whole vectors
                mask = torch.nn.functional.pad(mask, (0, -length % 8))[..., :length]
            mask = mask.expand(*q.shape[:3], length)
        return _aten._scaled_dot_product_efficient_attention(
            q, k, v, mask, trains, dropout, is_causal, scale=scale
        )[0]
    with torch._C._SetExcludeDispatchKeyGuard(RULES_KEY, False), torch.autocast("cuda", enabled=False):
        plain = _aten._scaled_dot_product_attention_math
        return plain(q, k, v, mask, dropout, is_causal, scale=scale, enable_gqa=is_grouped)[0]
