"""Matrix multiplications."""

from functools import lru_cache
from typing import Any

from memorywall.workloads.aten.launches import PRECISIONS, Launches, Rule
from memorywall.workloads.aten.pointwise import elementwise, laid_out
from memorywall.workloads.aten.recording import View
from memorywall.workloads.kernel import Kernel

_kernel = lru_cache(maxsize=2**12)(Kernel)


def _precision(out: Launches, view: View) -> str:
    if view.dtype.startswith("float8"):
        return "fp8"
    return "tf32" if out.tf32 and view.dtype == "float32" else PRECISIONS[view.dtype]


def _for_blas(out: Launches, matrix: View) -> tuple[View, str]:
    """With its layout's letter. One whose rows and columns both have gaps is copied."""
    (rows, columns), (down, along) = matrix.shape[-2:], matrix.strides[-2:]
    if (along == 1 or columns == 1) and (down >= columns or rows == 1):
        return matrix, "N"
    if (down == 1 or rows == 1) and (along >= rows or columns == 1):
        return matrix, "T"
    return laid_out(out, matrix), "N"


def product(out: Launches, a: View, b: View, *_: Any, bias: View | None = None) -> None:
    *lead, m, k = a.shape
    n, dtype = b.shape[-1], _precision(out, a)
    result = out.result((*lead, m, n), "bfloat16" if dtype == "fp8" else a.dtype)
    if not result.elements or not k:
        return
    (a, of_a), (b, of_b) = _for_blas(out, a), _for_blas(out, b)
    if bias and len(bias.shape) == 1 and not lead and of_a + of_b == "NT":
        return out.launch(_kernel("linear", dtype, m, n, k), a, b, bias, result)
    if bias and (len(bias.shape) > 1 or lead):
        # It is copied to the result, which the product then reads as well.
        elementwise(out, [bias], result)
        out.sweep("stream", 1, result.elements, [result], [])
    layout = "NT" if dtype == "fp8" else of_a + of_b
    return out.launch(_kernel("gemm", dtype, m, n, k, layout, *lead), a, b, result)


def product_and_sum(out: Launches, bias: View, a: View, b: View, *_: Any) -> None:
    product(out, a, b, bias=bias)


def matrix_by_vector(out: Launches, a: View, x: View) -> None:
    a, letter = _for_blas(out, a)
    kernel = _kernel("gemv", PRECISIONS[a.dtype], *a.shape, layout=f"{letter}N")
    out.launch(kernel, a, x, out.result(a.shape[:1], a.dtype))


def dot(out: Launches, x: View, y: View) -> None:
    out.sweep("long_sums", 1, x.elements, [x, y], [out.result((), x.dtype)])


def grouped_product(out: Launches, a: View, b: View, ends: View, *_: Any) -> None:
    """The rows are taken to fall evenly among the groups."""
    (m, k), n, groups = a.shape, b.shape[-1], ends.elements
    if len(b.shape) == 2:  # the gradient of the weights
        kernel = _kernel("gemm", _precision(out, a), m, n, max(k // groups // 8, 1) * 8, "TN", groups)
        return out.launch(kernel, a, b, out.result((groups, m, n), a.dtype))
    kernel = _kernel("grouped_gemm", _precision(out, a), m, n, k, batch=min(groups, m))
    return out.launch(kernel, a, b, out.result((m, n), a.dtype))


RULES: dict[str, Rule] = {
    **dict.fromkeys(("mm", "bmm", "_scaled_mm"), product),
    **dict.fromkeys(("addmm", "addmm_", "baddbmm", "baddbmm_", "_addmm_activation"), product_and_sum),
    "mv": matrix_by_vector,
    "dot": dot,
    "_grouped_mm": grouped_product,
}
