"""Fused attention, softmax(Q Kᵀ) V, whose scores never reach memory."""

from dataclasses import dataclass

from memorywall.workloads.operand import Operand, result
from memorywall.workloads.ops.op import LONGEST_MEASURED_SIDE, MEASURED_PRECISIONS, UNMEASURED, Op, Problem


@dataclass(frozen=True, kw_only=True)
class Attention(Op):
    """Attention has `batch` query heads of size k, m queries and n keys. A `group` shares one KV head.

    If it is `causal`, the queries are the last m of the n positions, and see no later one. Keys that lie
    before every `window` are no operand.
    """

    sizes: tuple[str, ...] = ("m", "n", "k")
    options: tuple[str, ...] = ("batch", "group", "causal", "window")
    cached: tuple[str, ...] = ("K", "V")  # in latent attention, one array is both

    def operands(self, kernel: Problem) -> tuple[Operand, ...]:
        queries = kernel.batch * kernel.m, kernel.k
        keys = kernel.batch // kernel.group * keys_seen(kernel), kernel.k
        return (
            Operand("Q", kernel.dtype, queries),
            *(Operand(name, kernel.dtype, keys) for name in self.cached),
            result(kernel.dtype, *queries),
        )

    def flops(self, kernel: Problem) -> int:
        """Counts the FLOPs of two matmuls, less the triangles of scores that a mask hides."""
        keys = keys_seen(kernel)
        later, earlier = kernel.m, keys - min(kernel.window or keys, keys)
        hidden = later**2 + earlier**2 if kernel.is_causal else 0
        return 2 * kernel.batch * kernel.k * (2 * kernel.m * keys - hidden)


def keys_seen(kernel: Problem) -> int:
    """Counts the keys that at least one query attends to."""
    return min(kernel.n, kernel.window + kernel.m - 1) if kernel.window else kernel.n


def has_own_mask(kernel: Problem) -> bool:
    """Tells whether the mask is one that `scaled_dot_product_attention` has no flag for."""
    return kernel.is_causal and (kernel.m < kernel.n or (kernel.window or kernel.n) < kernel.n)


def _attention_records(kernel: Problem) -> str:
    if kernel.dtype not in MEASURED_PRECISIONS or not 32 <= kernel.k <= 256:
        return UNMEASURED
    if kernel.dtype == "fp32":
        is_plain = kernel.group == 1 and not has_own_mask(kernel) and kernel.m in (1, kernel.n)
        return "attention" if is_plain and kernel.n <= 4096 else UNMEASURED
    if max(kernel.m, kernel.n) > LONGEST_MEASURED_SIDE:
        return UNMEASURED
    return "masked attention" if has_own_mask(kernel) else "attention"


OPS = (
    Attention("attention", error_class=_attention_records),
    Attention(
        "latent_attention", sizes=("n", "k"), options=("batch", "group"), cached=("latent",), like="attention"
    ),
)
