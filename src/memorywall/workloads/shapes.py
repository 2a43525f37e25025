"""Families of kernel shapes: the square sweep, and seeded random draws."""

import math
import random
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from memorywall._base.units import ELEMENT_BYTES
from memorywall.workloads.kernel import Kernel

Labelled = tuple[str, Kernel]
Draw = Callable[[random.Random], Kernel]

_PRECISIONS = tuple(ELEMENT_BYTES)
_MODEL_PRECISIONS = ("fp32", "bf16", "fp32", "bf16", "fp16")
_WIDTHS = (768, 1024, 1280, 1600, 2048, 2560, 3072, 4096, 5120, 8192)
# Longer calls cost measuring time and teach nothing more: a few tens of milliseconds on an H100.
_MAX_FLOPS = {"fp64": 1e12, "fp32": 1e12, "tf32": 5e12, "bf16": 1e13, "fp16": 1e13, "fp8": 2e13}
_MAX_BYTES = 7e9


def square_sweep() -> list[Labelled]:
    """Lists GEMM, GEMV and axpy in every precision, at two sizes an octave."""
    sides = [side for power in range(5, 15) for side in (2**power, 3 * 2 ** (power - 1))]
    kernels = []
    for dtype in _PRECISIONS:
        kernels += [Kernel("gemm", dtype, side, side, side) for side in sides if side <= 8192]
        kernels += [Kernel("gemv", dtype, side, side) for side in sides if side >= 256]
        kernels += [Kernel("axpy", dtype, n=4**power) for power in range(6, 15)]
    return [("square", kernel) for kernel in kernels]


def random_kernels(families: Mapping[str, tuple[int, Draw]], count: int, seed: int) -> list[Labelled]:
    """Draws `count` different kernels. A larger count extends the list that a smaller one gives."""
    rng = random.Random(seed)
    weights = [weight for weight, _ in families.values()]
    drawn: dict[Kernel, str] = {}
    while len(drawn) < count:
        (family,) = rng.choices(list(families), weights)
        kernel = families[family][1](rng)
        if kernel.flops <= _MAX_FLOPS[kernel.dtype] and kernel.footprint_bytes <= _MAX_BYTES:
            drawn.setdefault(kernel, family)
    return [(family, kernel) for kernel, family in drawn.items()]


def drawn_size(rng: random.Random, low: int, high: int, multiple: int = 1) -> int:
    """Draws a size log-uniformly between the bounds, and rounds it to a multiple."""
    return max(1, round(math.exp(rng.uniform(math.log(low), math.log(high))) / multiple)) * multiple


def _gemm(rng: random.Random, sizes: list[int]) -> Kernel:
    m, n, k = sizes
    return Kernel("gemm", rng.choice(_PRECISIONS), m, n, k, rng.choice(("NN", "NT")))


def _general(rng: random.Random) -> Kernel:
    multiple = rng.choice((8, 64, 128))
    return _gemm(rng, [drawn_size(rng, 128, 16384, multiple) for _ in range(3)])


def _skinny(rng: random.Random) -> Kernel:
    sizes = [drawn_size(rng, 12, 128, 8), drawn_size(rng, 256, 32768, 8), drawn_size(rng, 256, 32768, 8)]
    rng.shuffle(sizes)
    return _gemm(rng, sizes)


def _unaligned(rng: random.Random) -> Kernel:
    return _gemm(rng, [drawn_size(rng, 128, 8192) for _ in range(3)])


def _small(rng: random.Random) -> Kernel:
    multiple = rng.choice((1, 8, 8))
    return _gemm(rng, [drawn_size(rng, 2, 512, multiple) for _ in range(3)])


def _tokens(rng: random.Random) -> int:
    """Draws a batch size times a sequence length, which is mostly a round number."""
    if rng.random() < 0.2:
        return drawn_size(rng, 1, 8192)
    return rng.choice((1, 1, 2, 3)) * 2 ** rng.randrange(12)


def _projection(rng: random.Random, width: int) -> tuple[int, int]:
    return rng.choice(((3 * width, width), (width, width), (4 * width, width), (width, 4 * width)))


def _llm(rng: random.Random) -> Kernel:
    width = rng.choice(_WIDTHS)
    n, k = (rng.choice((32000, 50304, 50304)), width) if rng.random() < 0.2 else _projection(rng, width)
    return Kernel("gemm", rng.choice(_PRECISIONS), _tokens(rng), n, k, "NT")


def _gemv(rng: random.Random) -> Kernel:
    dtype = rng.choice(("fp64", "fp32", "bf16") * 3 + ("fp16", "fp16", "tf32"))
    multiple = rng.choice((8,) * 9 + (1,))
    m, n = (drawn_size(rng, 256, 32768, multiple) for _ in range(2))
    return Kernel("gemv", dtype, m, n, layout=rng.choice(("NN", "NN", "NN", "TN")))


def _axpy(rng: random.Random) -> Kernel:
    return Kernel("axpy", rng.choice(("fp64", "fp32", *_PRECISIONS)), n=drawn_size(rng, 4096, 2**29, 8))


def _batched(rng: random.Random) -> Kernel:
    return replace(
        _gemm(rng, [drawn_size(rng, 16, 2048, 16) for _ in range(3)]), batch=drawn_size(rng, 2, 512)
    )


def _linear(rng: random.Random) -> Kernel:
    n, k = _projection(rng, rng.choice(_WIDTHS[:4] * 4 + _WIDTHS[4:8]))
    return Kernel("linear", rng.choice(_MODEL_PRECISIONS), _tokens(rng), n, k)


def _logits(rng: random.Random) -> Kernel:
    vocabulary, width = rng.choice((32001, 50257, 50257)), rng.choice(_WIDTHS[:6])
    return Kernel("gemm", rng.choice(_MODEL_PRECISIONS), drawn_size(rng, 1, 128), vocabulary, width, "NT")


def _attention(rng: random.Random) -> Kernel:
    keys = drawn_size(rng, 8, 2048, rng.choice((1, 16)))
    heads = drawn_size(rng, 1, 64) * rng.choice((12, 16, 20, 25, 32))
    dtype, width = rng.choice(_MODEL_PRECISIONS), rng.choice((64, 64, 64, 128))
    return Kernel("attention", dtype, rng.choice((1, keys)), keys, width, batch=heads)


def _rowwise(rng: random.Random) -> Kernel:
    op = rng.choice(("add", "gelu", "copy", "embedding", "layer_norm", "softmax"))
    width = rng.choice(_WIDTHS) * (4 if op == "gelu" else 1)
    return Kernel(op, rng.choice(_MODEL_PRECISIONS), drawn_size(rng, 1, 32768), width)


def _transposed(rng: random.Random) -> Kernel:
    draw = rng.choice((_general,) * 6 + (_skinny, _skinny, _unaligned, _unaligned, _small, _batched))
    return replace(draw(rng), layout=rng.choice(("TN", "TN", "TT")))


def _fp8(rng: random.Random) -> Kernel:
    like = rng.choice((_general, _general, _general, _llm, _llm, _skinny))(rng)
    n, k = (-(-side // 16) * 16 for side in (like.n, like.k))
    return Kernel("gemm", "fp8", like.m, n, k)


def _grouped(rng: random.Random, queries: int, keys: int, most_sequences: int, **mask: Any) -> Kernel:
    group, width = (
        rng.choice((1, 1, 2, 4, 4, 4, 6, 7, 8, 8, 16)),
        rng.choice((64, 64, 128, 128, 128, 128, 256)),
    )
    heads = group * rng.choice((1, 2, 4, 8, 8, 8, 16)) * drawn_size(rng, 1, most_sequences)
    dtype = rng.choice(("bf16", "bf16", "fp16"))
    return Kernel("attention", dtype, queries, keys, width, batch=heads, group=group, **mask)


def _context(rng: random.Random) -> int:
    return (
        2 ** rng.randrange(7, 16) if rng.random() < 0.3 else drawn_size(rng, 64, 32768, rng.choice((1, 16)))
    )


def _decode(rng: random.Random) -> Kernel:
    return _grouped(rng, 1, _context(rng), 128)


def _prefill(rng: random.Random) -> Kernel:
    keys, causal = _context(rng), rng.random() < 0.65
    queries = keys if causal or rng.random() < 0.6 else drawn_size(rng, 16, 4096)
    return _grouped(rng, queries, keys, 8, causal=causal)


def _masked(rng: random.Random) -> Kernel:
    """Draws attention over a sliding window, or for the last chunk of a prompt."""
    keys = drawn_size(rng, 512, 32768, 16)
    if rng.random() < 0.6:
        return _grouped(rng, keys, keys, 4, window=drawn_size(rng, 128, keys // 2, 128))
    return _grouped(rng, drawn_size(rng, 64, keys // 2, 16), keys, 4, causal=True)


def _compiled(rng: random.Random) -> Kernel:
    op, tokens = rng.choice(("add_norm", "rotary", "gate", "weighted_sum")), drawn_size(rng, 1, 32768)
    if op == "weighted_sum":
        return Kernel(op, "bf16", tokens, rng.choice(_WIDTHS), rng.choice((2, 4, 8, 8)))
    return Kernel(op, "bf16", tokens, drawn_size(rng, 768, 32768 if op == "gate" else 8192, 128))


def _routing(rng: random.Random) -> Kernel:
    tokens, chosen = drawn_size(rng, 1, 32768), rng.choice((1, 2, 4, 6, 8, 8))
    if rng.random() < 0.5:
        return Kernel("sort", "bf16", 1, tokens * chosen)
    return Kernel("top_k", "bf16", tokens, 2 ** rng.randrange(3, 9), chosen)


def _experts(rng: random.Random) -> Kernel:
    groups, width, inner = (
        2 ** rng.randrange(1, 8),
        rng.choice(_WIDTHS[1:9]),
        drawn_size(rng, 512, 14336, 256),
    )
    n, k = rng.choice(((2 * inner, width), (width, inner)))
    return Kernel("grouped_gemm", "bf16", drawn_size(rng, groups, 2048 * groups), n, k, batch=groups)


# name: (weight, draw)
BLAS_FAMILIES = {
    "general": (38, _general),
    "llm": (15, _llm),
    "skinny": (14, _skinny),
    "unaligned": (12, _unaligned),
    "small": (3, _small),
    "gemv": (15, _gemv),
    "axpy": (3, _axpy),
}
TRANSFORMER_FAMILIES = {
    "linear": (36, _linear),
    "logits": (5, _logits),
    "batched": (14, _batched),
    "attention": (17, _attention),
    "rowwise": (28, _rowwise),
}
VARIANT_FAMILIES = {"transposed": (1, _transposed), "fp8": (1, _fp8)}
ATTENTION_FAMILIES = {"decode": (10, _decode), "prefill": (7, _prefill), "masked": (3, _masked)}
FUSED_OPS = ("add_norm", "rotary", "gate", "weighted_sum", "top_k", "sort", "grouped_gemm")
FUSED_FAMILIES = {"compiled": (5, _compiled), "routing": (4, _routing), "experts": (9, _experts)}
SUSTAINED_FAMILIES = {
    **{name: BLAS_FAMILIES[name] for name in ("general", "llm")},
    "gemv": (5, _gemv),
    "axpy": (3, _axpy),
    "fp8": (12, _fp8),
    "decode": (5, _decode),
    "prefill": (10, _prefill),
}
MATMUL_FAMILIES = {
    **{name: family for name, family in BLAS_FAMILIES.items() if name != "axpy"},
    "linear": (16, _linear),
    "logits": (2, _logits),
    "batched": (5, _batched),
}
