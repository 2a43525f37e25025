"""The float64 checks of the measured kernels, on the CPU."""

import pytest

torch = pytest.importorskip("torch")

from memorywall._base.units import ELEMENT_BYTES  # noqa: E402
from memorywall.measure.subjects import fused_kernels  # noqa: E402
from memorywall.measure.subjects.calls import TOLERANCE, NoSuchCall, build_call  # noqa: E402
from memorywall.workloads.kernel import Kernel  # noqa: E402
from memorywall.workloads.ops import OPS  # noqa: E402
from memorywall.workloads.shapes import FUSED_OPS  # noqa: E402

NO_SINGLE_CALL = (
    *FUSED_OPS,
    "adam",
    "recur",
    "cast",
    "latent_attention",
    "all_reduce",
    "potrf",
    "trsm",
    "syrk",
)
SHAPES = [
    *(
        {"op": name, **dict(zip(op.sizes, (70, 128, 24), strict=False))}
        for name, op in OPS.items()
        if name not in NO_SINGLE_CALL
    ),
    {"op": "gemm", "m": 5, "n": 7, "k": 9, "layout": "TN"},
    {"op": "gemm", "m": 5, "n": 7, "k": 9, "layout": "TT", "batch": 2},
    {"op": "gemm", "m": 5, "n": 7, "k": 9, "layout": "NT", "batch": 3},
    {"op": "gemv", "m": 90, "n": 33, "layout": "TN"},
    {"op": "attention", "m": 80, "n": 80, "k": 16, "batch": 3},
    {"op": "copy", "m": 1, "n": 50},
]


@pytest.mark.parametrize("dtype", ELEMENT_BYTES)
@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: "-".join(map(str, shape.values())))
def test_a_right_result_passes_and_has_the_modelled_size(shape, dtype):
    torch.manual_seed(0)
    kernel = Kernel(dtype=dtype, **shape)
    call = build_call(kernel, "cpu")
    assert call.error() < TOLERANCE[dtype]
    result = call.run()
    assert (result.numel(), result.element_size()) == (kernel.operands[-1].elements, kernel.element_bytes)


@pytest.mark.parametrize("done", [slice(0), slice(-1)], ids=["nothing", "all but the last row"])
def test_an_unfinished_product_fails(monkeypatch, done):
    def unfinished(a, b, out):
        out[done] = a[done] @ b
        return out

    monkeypatch.setattr(torch, "mm", unfinished)
    assert not build_call(Kernel("gemm", "bf16", 300, 20, 20), "cpu").error() < TOLERANCE["bf16"]


@pytest.mark.parametrize("op", ["gemm", "linear"])
def test_a_product_in_fp8_passes_and_gives_bf16(op):
    call = build_call(Kernel(op, "fp8", 70, 128, 32), "cpu")
    assert call.error() < TOLERANCE["fp8"] and call.run().dtype == torch.bfloat16
    with pytest.raises(NoSuchCall, match="multiples of 16"):
        build_call(Kernel(op, "fp8", 70, 128, 24), "cpu")


@pytest.mark.parametrize("op", NO_SINGLE_CALL)
def test_an_op_that_pytorch_lacks_says_so(op):
    with pytest.raises(NoSuchCall, match=op):
        build_call(Kernel(op, "fp32", n=4), "cpu")


@pytest.mark.parametrize("op", FUSED_OPS)
def test_a_kernel_of_the_fused_step_has_the_modelled_result(op):
    sizes = {"m": 20, "n": 256, "k": 8} | ({"batch": 4} if op == "grouped_gemm" else {})
    kernel = Kernel(op, "bf16", **{it: sizes[it] for it in (*OPS[op].sizes, *OPS[op].options)})
    call = fused_kernels.build_call(kernel, "cpu")
    result = call.run()
    assert call.error() < TOLERANCE["bf16"]
    assert (result[0] if isinstance(result, tuple) else result).numel() == kernel.operands[-1].elements
