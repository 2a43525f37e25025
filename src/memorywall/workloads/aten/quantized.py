"""Matmuls of integers and of quantised weights, in PyTorch and in bitsandbytes."""

import math
from typing import Any

from memorywall.workloads.aten.launches import Launches, Rule
from memorywall.workloads.aten.pointwise import elementwise
from memorywall.workloads.aten.products import multiply
from memorywall.workloads.aten.recording import View
from memorywall.workloads.aten.reductions import rows_of
from memorywall.workloads.ops.products import weight_only

_MOST_FUSED_ROWS = 7  # with more, bitsandbytes mostly widens the whole matrix first


def _int8_matmul(out: Launches, a: View, b: View, n: int, is_along_k: bool, result: View) -> None:
    """A tensor core takes a pair of int8 where it takes one fp16. They need both operands along k."""
    m, k = rows_of(a, -1)
    family = "int8_matmul" if is_along_k else "int8_matmul_across"
    out.tiles(family + "_thin" * (m <= 64), (m, n, math.ceil(k / 2)), 1, [a, b], [result], dtype="fp16")


def int8_matmul(out: Launches, a: View, b: View, *_: Any) -> None:
    result = out.result((a.shape[0], b.shape[1]), "int32")
    _int8_matmul(out, a, b, b.shape[1], a.strides[1] == b.strides[0] == 1, result)


def int8_linear(out: Launches, a: View, weights: View, *_: Any) -> None:
    """bitsandbytes' `int8_scaled_mm` then scales the sums to 16 bits."""
    shape, is_scaled = (*a.shape[:-1], weights.shape[0]), "scaled" in out.operator.name
    sums = out.temporary(shape, "int32") if is_scaled else out.result(shape, "int32")
    _int8_matmul(out, a, weights, weights.shape[0], True, sums)
    if is_scaled:
        elementwise(out, [sums], out.result(shape, "float16"))


def quantize_rows(out: Launches, x: View, *_: Any) -> None:
    out.sweep("softmax_long", *rows_of(x, -1), [x], [out.result(x.shape, "int8")])


def _weight_only(out: Launches, family: str, x: View, weights: View, n: int, rows_at_once: int) -> None:
    """Each weight is loaded and widened again for every few rows of x."""
    m, k = rows_of(x, -1)
    turns = math.ceil(m / rows_at_once)
    routine = weight_only(family, k, turns * n * k, 2 * m * n * k)._replace(rereads=turns - 1)
    out.routine(routine, [x, weights], [out.result((m, n), x.dtype)])


def int4_matmul(out: Launches, x: View, weights: View, _: int, scales: View, *__: Any) -> None:
    _weight_only(out, "int4_matmul", x, weights, scales.shape[1], 16)


def int8_weight_matmul(out: Launches, x: View, weights: View, *_: Any) -> None:
    _weight_only(out, "int8_weight_matmul", x, weights, weights.shape[0], 1)


def _dequantize(out: Launches, packed: View, weights: View) -> None:
    out.sweep("dequantizing", 1, weights.elements, [packed], [weights])


def dequantize_4bit(out: Launches, packed: View, *others: Any) -> None:
    _dequantize(out, packed, out.result(others[3], "bfloat16"))


def nf4_linear(out: Launches, x: View, packed: View, shape: tuple[int, int], *_: Any) -> None:
    (m, k), n = rows_of(x, -1), shape[0]
    if m <= _MOST_FUSED_ROWS:
        return _weight_only(out, "nf4_matmul", x, packed, n, 3)
    _dequantize(out, packed, weights := out.temporary((k, n), x.dtype, (1, 0)))
    return multiply(out, x._replace(shape=(m, k), strides=(k, 1)), weights, out.result((m, n), x.dtype))


RULES: dict[str, Rule] = {
    "_int_mm": int8_matmul,
    "_weight_int4pack_mm": int4_matmul,
    "_weight_int8pack_mm": int8_weight_matmul,
    **dict.fromkeys(("bitsandbytes::gemm_4bit", "bitsandbytes::gemv_4bit"), nf4_linear),
    "bitsandbytes::dequantize_4bit": dequantize_4bit,
    "bitsandbytes::dequantize_blockwise": lambda out, x, *_: _dequantize(
        out, x, out.result(x.shape, "float32")
    ),
    **dict.fromkeys(("bitsandbytes::int8_linear_matmul", "bitsandbytes::int8_scaled_mm"), int8_linear),
    "bitsandbytes::int8_mixed_scaled_mm": lambda out, _, a, weights, *__: int8_linear(out, a, weights),
    "bitsandbytes::int8_vectorwise_quant": quantize_rows,
}
