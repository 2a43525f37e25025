"""The GPT-2 step that is measured: plain PyTorch, with no compiler."""

from collections.abc import Mapping
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from memorywall.measure.subjects.calls import CheckedCall, relative_error, select_precision
from memorywall.workloads.models.transformer import Transformer

Weights = Mapping[str, Tensor]
# Rounding errors grow over 48 layers.
TOLERANCE = {"fp32": 1e-3, "bf16": 0.15}


def random_weights(model: Transformer, dtype: torch.dtype, device: str) -> Weights:
    """Returns weights named as in Hugging Face's GPT-2, but with linear weights stored [out, in]."""
    d, hidden = model.width, model.mlp_width
    block = {
        "ln_1": (d,),
        "attn.c_attn": (3 * d, d),
        "attn.c_proj": (d, d),
        "ln_2": (d,),
        "mlp.c_fc": (hidden, d),
        "mlp.c_proj": (d, hidden),
    }
    biased = {f"h.{i}.{name}": shape for i in range(model.layers) for name, shape in block.items()}
    biased["ln_f"] = (d,)
    weights = {}
    for name, shape in {"wte": (model.vocabulary, d), "wpe": (model.max_context, d), **biased}.items():
        mean = 1.0 if len(shape) == 1 else 0.0
        weights[f"{name}.weight"] = torch.empty(shape, dtype=dtype, device=device).normal_(mean, 0.02)
        if name in biased:
            weights[f"{name}.bias"] = torch.empty(shape[0], dtype=dtype, device=device).normal_(0, 0.02)
    return weights


def step(weights: Weights, cache: Tensor, tokens: Tensor, positions: Tensor) -> Tensor:
    """Returns the logits after `tokens` [batch, new], which take the last `new` places of the KV cache.

    The cache is [layer, 2, batch, head, context, head width]. `new` is the whole context, or 1.
    """
    batch, new = tokens.shape
    heads = cache.shape[3]

    def linear(x: Tensor, name: str) -> Tensor:
        return functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(x: Tensor, name: str) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"])

    x = functional.embedding(tokens, weights["wte.weight"]) + functional.embedding(
        positions, weights["wpe.weight"]
    )
    for layer, (keys, values) in enumerate(cache):
        block = f"h.{layer}"
        fused = linear(norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn")
        query, key, value = fused.view(batch, new, 3, heads, -1).permute(2, 0, 3, 1, 4)
        keys[:, :, -new:].copy_(key)
        values[:, :, -new:].copy_(value)
        mixed = functional.scaled_dot_product_attention(query, keys, values, is_causal=new > 1)
        x = x + linear(mixed.transpose(1, 2).reshape(batch, new, -1), f"{block}.attn.c_proj")
        hidden = functional.gelu(linear(norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc"), approximate="tanh")
        x = x + linear(hidden, f"{block}.mlp.c_proj")
    return functional.linear(norm(x[:, -1], "ln_f"), weights["wte.weight"])


_shared_weights = lru_cache(maxsize=1)(random_weights)
forget_weights = _shared_weights.cache_clear


def build_step(
    model: Transformer, dtype: str, phase: str, batch: int, context: int, device: str = "cuda"
) -> CheckedCall:
    torch_dtype = select_precision(dtype)
    weights = _shared_weights(model, torch_dtype, device)
    new = context if phase == "prefill" else 1
    shape = (model.layers, 2, batch, model.heads, context, model.head_width)
    cache = torch.randn(shape, dtype=torch_dtype, device=device)
    tokens = torch.randint(model.vocabulary, (batch, new), device=device)
    positions = torch.arange(context - new, context, device=device)

    def run() -> Tensor:
        return step(weights, cache, tokens, positions)

    def error() -> float:
        exact = {name: tensor.double() for name, tensor in weights.items()}
        return relative_error(run()[-1:], step(exact, cache[:, :, -1:].double(), tokens[-1:], positions))

    return CheckedCall(run, error)
