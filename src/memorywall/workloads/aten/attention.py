"""The kernels of fused attention."""

from functools import lru_cache

from memorywall.workloads.aten.launches import PRECISIONS, Launches, Rule
from memorywall.workloads.aten.recording import View
from memorywall.workloads.kernel import Kernel

_kernel = lru_cache(maxsize=2**12)(Kernel)
_TILE = 128


def _seen(length: int, is_causal: bool) -> int:
    """By a tile, on average."""
    return min((length + _TILE) // 2, length) if is_causal else length


def attention(
    out: Launches, q: View, k: View, v: View, bias: View | None, dropout: float, is_causal: bool
) -> None:
    batch, heads, queries, width = q.shape
    keys, result = k.shape[2], out.result((batch, heads, queries, v.shape[3]), q.dtype, q.order)
    is_efficient, is_wide = "efficient" in out.operator.name, q.item_bytes > 2
    if not (bias or dropout or (is_efficient and not is_wide)):
        sizes = {
            "batch": batch * heads,
            "group": heads // k.shape[1],
            "causal": is_causal and queries == keys,
        }
        return out.launch(
            _kernel("attention", PRECISIONS[q.dtype], queries, keys, width, **sizes), q, k, v, result
        )
    if is_efficient:
        family = "efficient_fp32" if is_wide else "efficient"
    else:
        family = "flash_biased" if bias else "flash_dropout"
    return out.tiles(
        family, (queries, width, _seen(keys, is_causal)), batch * heads, [q, k, v, bias], [result], 2
    )


def attention_backward(
    out: Launches,
    gradient: View,
    q: View,
    k: View,
    v: View,
    result: View,
    bias: View | None,
    dropout: float,
    is_causal: bool,
) -> None:
    """A block keeps a tile of keys. All add to the queries' gradient, which is therefore in fp32 at first."""
    batch, heads, queries, width = q.shape
    if "efficient" in out.operator.name:
        family = "efficient_fp32_backward" if q.item_bytes > 2 else "efficient_backward"
    else:
        family = (
            "flash_biased_backward" if bias else "flash_dropout_backward" if dropout else "flash_backward"
        )
    of_q, of_k, of_v = (out.result_like(it, place) for place, it in enumerate((q, k, v)))
    sums = out.temporary(q.shape, "float32")
    out.sweep("stream", 1, q.elements, [gradient, result], [sums])
    sizes = k.shape[2], width, _seen(queries, is_causal)
    out.tiles(family, sizes, batch * heads, [q, k, v, gradient, bias, sums], [sums, of_k, of_v], 5)
    out.sweep("stream", 1, q.elements, [sums], [of_q])


def _taking(rule: Rule, *places: int | None) -> Rule:
    """For an operator that has the rule's arguments at these places."""
    return lambda out, *given: rule(out, *(None if it is None else given[it] for it in places))


RULES: dict[str, Rule] = {
    **{
        f"_scaled_dot_product_{name}": rule
        for name, rule in {
            "cudnn_attention": _taking(attention, 0, 1, 2, 3, 5, 6),
            "efficient_attention": _taking(attention, 0, 1, 2, 3, 5, 6),
            "flash_attention": _taking(attention, 0, 1, 2, None, 3, 4),
            "flash_attention_for_cpu": _taking(attention, 0, 1, 2, None, 3, 4),
            "cudnn_attention_backward": _taking(attention_backward, 0, 1, 2, 3, 4, 8, 13, 14),
            "efficient_attention_backward": _taking(attention_backward, 0, 1, 2, 3, 5, 4, 9, 11),
            "flash_attention_backward": _taking(attention_backward, 0, 1, 2, 3, 4, None, 10, 11),
            "flash_attention_for_cpu_backward": _taking(attention_backward, 0, 1, 2, 3, 4, None, 6, 7),
        }.items()
    },
}
