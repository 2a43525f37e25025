"""The results of operators for which `meta` gives none, or other strides than a GPU."""

from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from memorywall.runtime.capturing import recurrent


def _grouped_product(overload: Any, a: Tensor, b: Tensor, *others: Any, **named: Any) -> Tensor:
    """Runs a grouped matmul in bf16, the only dtype that it takes on `meta`, and casts the result back."""
    return overload(a.bfloat16(), b.bfloat16(), *others, **named).to(a.dtype)


def _ctc_loss(
    _: Any, scores: Tensor, targets: Tensor, __: Any, lengths: Any, *others: Any
) -> tuple[Tensor, Tensor]:
    steps, batch, _ = scores.shape
    longest = min(targets.shape[-1], steps) if isinstance(lengths, Tensor) else max(lengths)
    return scores.new_empty(batch), scores.new_empty(batch, steps, 2 * longest + 1)


def _rms_norm(_: Any, x: Tensor, shape: list[int], *__: Any) -> tuple[Tensor, Tensor]:
    """Returns empty tensors for RMSNorm's result, and for each row's reciprocal root mean square."""
    rows = (*x.shape[: x.dim() - len(shape)], *[1] * len(shape))
    return x.new_empty(x.shape), x.new_empty(rows, dtype=torch.promote_types(x.dtype, torch.float32))


def _rms_norm_gradients(
    _: Any, gradient: Tensor, x: Tensor, shape: list[int], *others: Any
) -> tuple[Any, ...]:
    wanted = others[-1]
    return x.new_empty(x.shape) if wanted[0] else None, x.new_empty(shape) if wanted[1] else None


def _least_squares(_: Any, a: Tensor, b: Tensor, *__: Any, **___: Any) -> tuple[Tensor, ...]:
    """Returns CUDA's `lstsq` shapes: residuals only for a tall matrix, and no rank or singular values."""
    is_vector = b.dim() == 1 or (b.dim() < a.dim() and b.shape == a.shape[:-1])
    batch = a.shape[:-2] if is_vector else torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    nrhs = () if is_vector else b.shape[-1:]
    solution = a.new_empty((*batch, a.shape[-1], *nrhs))
    residuals = a.real.new_empty((*batch, *(nrhs or (1,))) if a.shape[-2] > a.shape[-1] else 0)
    return solution, residuals, a.new_empty(0, dtype=torch.int64), a.real.new_empty(0)


def _int8_rows(overload: Any, x: Tensor, threshold: float = 0.0) -> tuple[Any, ...]:
    """Quantises rows to int8 as bitsandbytes does, assuming that it finds no outlier columns."""
    return *overload(x)[:2], x.new_empty(0, dtype=torch.int64) if threshold else None


def _int8_matmul(_: Any, x: Tensor, __: Tensor, weights: Tensor, *___: Any) -> tuple[Tensor, Tensor]:
    return x.new_empty(*x.shape[:-1], len(weights)), x.new_empty(0)


def _mode(_: Any, x: Tensor, axis: int = -1, keeps_axis: bool = False) -> tuple[Tensor, Tensor]:
    return x.max(axis, keeps_axis)


SHAPES: dict[str, Any] = {
    **recurrent.SHAPES,
    "_fused_rms_norm": _rms_norm,
    "_fused_rms_norm_backward": _rms_norm_gradients,
    "linalg_lstsq": _least_squares,
    "geqrf": lambda _, a: (torch.empty_like(a), a.new_empty((*a.shape[:-2], min(a.shape[-2:])))),
    "mode": _mode,
    "int8_vectorwise_quant": _int8_rows,
    "int8_mixed_scaled_mm": _int8_matmul,
    **dict.fromkeys(
        ("multi_margin_loss_backward", "multilabel_margin_loss_backward", "fractional_max_pool3d_backward"),
        lambda _, gradient, x, *__: torch.empty_like(x),
    ),
    "log_sigmoid_forward": lambda _, x: (torch.empty_like(x), x.new_empty(0)),
    "_weight_int4pack_mm": lambda _, x, __, ___, scales: x.new_empty(len(x), scales.shape[1]),
    "_grouped_mm": _grouped_product,
    "_ctc_loss": _ctc_loss,
    "_ctc_loss_backward": lambda overload, gradient, scores, *_: torch.empty_like(scores),
}


def with_cuda_layouts(overload: Any, arguments: Any, result: Any) -> Any:
    """Returns the result with CUDA's strides, which decide the next kernels and whether a reshape copies."""
    name = overload._opname
    if name == "convolution":
        return _as_cudnn_lays_out(result, *arguments[:2])
    if name == "convolution_backward":
        return (
            *(it if it is None else _as_cudnn_lays_out(it, *arguments[1:3]) for it in result[:2]),
            result[2],
        )
    if name == "_scaled_dot_product_cudnn_attention":
        return (_laid_as(result[0], arguments[0]), *result[1:])
    if name in ("native_batch_norm_backward", "cudnn_batch_norm_backward"):
        return (_laid_as(result[0], arguments[name.startswith("native")]), *result[1:])
    return result


def _as_cudnn_lays_out(result: Tensor, x: Tensor, weights: Tensor) -> Tensor:
    formats = {suggest_memory_format(it) for it in (x, weights)} - {torch.contiguous_format}
    return torch.empty_like(result, memory_format=formats.pop() if formats else torch.contiguous_format)


def _laid_as(result: Tensor, other: Tensor) -> Tensor:
    order = sorted(range(other.dim()), key=lambda axis: -other.stride(axis))
    return torch.empty_permuted(result.shape, order, dtype=result.dtype, device=result.device)
