"""The tiled Cholesky and the training step as checked task programs, and the times of single fp64 kernels."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import torch
from torch import Tensor

from memorywall.measure.harness.job import Result, Skipped
from memorywall.measure.harness.protocol import device_seconds
from memorywall.records.recorder import Case
from memorywall.runtime.execute.task_program import TaskProgram
from memorywall.workloads import tiled
from memorywall.workloads.task_graph import Task, TaskGraph, family
from memorywall.workloads.training_step import HIDDEN_LAYERS, INPUTS, OUTPUTS, WIDTH, training_step

_BETA_1, _BETA_2, _LEARNING_RATE, _EPSILON = 0.9, 0.99, 1e-3, 1e-8
_CHECKED_ROWS = 2**14

_BUSY_SECONDS, _MOST_CALLS = 0.05, 50
_BLOCK = 2048


class Workload(NamedTuple):
    program: TaskProgram
    residual: Callable[[Mapping[str, Tensor]], float]  # of the outputs


# A tile is stored by columns, as LAPACK wants it, so that `tile.mT` is the matrix and no kernel copies it.
def _potrf(a: Tensor) -> None:
    # The form without _ex waits for the GPU, to read the status.
    torch.linalg.cholesky_ex(a.mT, out=(a.mT, a.new_empty((), dtype=torch.int32)))


def _trsm(diagonal: Tensor, a: Tensor) -> None:
    torch.linalg.solve_triangular(diagonal, a.mT, upper=True, left=False, out=a.mT)


def _gemm(a: Tensor, b: Tensor, c: Tensor) -> None:
    c.mT.addmm_(a.mT, b, alpha=-1)


def _syrk(a: Tensor, c: Tensor) -> None:
    """Stands in for SYRK, which PyTorch lacks, with a GEMM that computes both triangles."""
    _gemm(a, a, c)


def _spd_tile(tile: int, size: int, on_diagonal: bool, device: str) -> Tensor:
    """Returns a tile of a symmetric normal matrix, whose diagonal is raised well past its spectrum."""
    values = torch.randn(tile, tile, dtype=torch.float64, device=device)
    if on_diagonal:
        values = values.tril_().add_(values.tril(-1).mT)
        values.diagonal().add_(4 * size**0.5)
    return values


def cholesky_tasks(tiles: int) -> dict[str, Task]:
    return tiled.cholesky(tiles, 0, potrf=0, trsm=0, syrk=0, gemm=0).tasks


def cholesky(size: int, tiles: int, device: str, on_host: bool = False) -> Workload:
    """Builds a tiled Cholesky. With `on_host`, it adopts the only copy of the matrix, and can run once."""
    torch.manual_seed(0)
    tile, program = size // tiles, TaskProgram(device)
    names = {(i, j): f"A[{i},{j}]" for i in range(tiles) for j in range(i + 1)}
    x = torch.randn(tiles, tile, dtype=torch.float64, device=device)
    direct = torch.zeros_like(x)
    for (i, j), name in names.items():
        value = _spd_tile(tile, size, i == j, device)
        direct[i] += value.mT @ x[j]
        if i != j:
            direct[j] += value @ x[i]
        if on_host:
            value = torch.empty(value.shape, dtype=value.dtype, pin_memory=device == "cuda").copy_(value)
        program.add_input(name, value, output=True, adopt=on_host)
    for task in cholesky_tasks(tiles).values():
        kernel, _ = CHOLESKY_KERNELS[family(task.name)]
        program.add_task(task.name, kernel, reads=task.reads, writes=task.writes)

    def residual(factor: Mapping[str, Tensor]) -> float:
        """Returns ‖A x − L Lᵀ x‖ / ‖A x‖ for a random x."""
        half, factored = torch.zeros(2, *x.shape, dtype=x.dtype, device=device)
        for (i, j), name in names.items():
            half[j] += factor[name].to(device) @ x[i]
        for (i, j), name in names.items():
            factored[i] += factor[name].to(device).mT @ half[j]
        return float((direct - factored).norm() / direct.norm())

    return Workload(program, residual)


def _forward(x: Tensor, weights: Tensor, y: Tensor, *, hidden: bool) -> None:
    torch.mm(x, weights.mT, out=y)
    if hidden:
        y.relu_()


def _loss(y: Tensor, target: Tensor, dy: Tensor, *, scale: float) -> None:
    torch.sub(y, target, out=dy).mul_(scale)


def _gradient(dy: Tensor, x: Tensor, total: Tensor, *, first: bool) -> None:
    total.addmm_(dy.mT, x, beta=0 if first else 1)


def _backward(dy: Tensor, x: Tensor, weights: Tensor, dx: Tensor) -> None:
    torch.mm(dy, weights, out=dx)
    torch.ops.aten.threshold_backward.grad_input(dx, x, 0, grad_input=dx)


def _update(gradient: Tensor, state: Tensor, weights: Tensor) -> None:
    """Takes Adam's first step, with its bias corrections."""
    master, mean, square = state
    mean.mul_(_BETA_1).add_(gradient, alpha=1 - _BETA_1)
    square.mul_(_BETA_2).addcmul_(gradient, gradient, value=1 - _BETA_2)
    spread = square.div(1 - _BETA_2).sqrt_().add_(_EPSILON)
    weights.copy_(master.addcdiv_(mean, spread, value=-_LEARNING_RATE / (1 - _BETA_1)))


def training(batch: int, splits: int, device: str, width: int = WIDTH) -> Workload:
    torch.manual_seed(0)
    widths, program = [INPUTS, *[width] * HIDDEN_LAYERS, OUTPUTS], TaskProgram(device)
    scale = batch**-0.5  # of the squared error: it keeps the gradients within FP16's range
    x, target = (torch.randn(batch, n, device=device).half() for n in (INPUTS, OUTPUTS))
    weights = []
    for layer, (fan_in, fan_out) in enumerate(pairwise(widths)):
        state = torch.zeros(3, fan_out, fan_in, device=device)
        weights.append(state[0].normal_(std=(2 / fan_in) ** 0.5).half())
        program.add_input(f"W{layer}", weights[-1], output=True)
        program.add_input(f"adam{layer}", state, output=True)
        program.add_array(f"dW{layer}", (fan_out, fan_in), torch.half)
    for s in range(splits):
        program.add_input(f"x0[{s}]", x.chunk(splits)[s])
        program.add_input(f"target[{s}]", target.chunk(splits)[s])
        for level, columns in enumerate(widths[1:], 1):
            for name in (f"x{level}[{s}]", f"dx{level}[{s}]"):
                program.add_array(name, (batch // splits, columns), torch.half)
    _add_training_tasks(program, training_step(lambda _: 0, batch=batch, width=width, splits=splits), scale)

    def residual(outputs: Mapping[str, Tensor]) -> float:
        """Returns the relative distance of the gradients, in Adam's first moment, from autograd's."""
        leaves = [w.float().requires_grad_() for w in weights]
        for rows, wanted in zip(x.split(_CHECKED_ROWS), target.split(_CHECKED_ROWS), strict=True):
            for leaf in leaves[:-1]:
                rows = torch.relu(rows @ leaf.half().mT)
            ((rows @ leaves[-1].half().mT - wanted).float().square().sum() * scale / 2).backward()
        expected = torch.cat([leaf.grad.flatten() for leaf in leaves if leaf.grad is not None])
        actual = torch.cat([outputs[f"adam{layer}"][1].to(device).flatten() for layer in range(len(leaves))])
        return float((actual / (1 - _BETA_1) - expected).norm() / expected.norm())

    return Workload(program, residual)


def _add_training_tasks(program: TaskProgram, graph: TaskGraph, scale: float) -> None:
    for task in graph.tasks.values():
        functions: dict[str, Callable[..., None]] = {
            "forward": partial(_forward, hidden=family(task.name) != f"forward{HIDDEN_LAYERS}"),
            "loss": partial(_loss, scale=scale),
            "gradient": partial(_gradient, first=task.writes[0] not in task.reads),
            "backward": _backward,
            "update": _update,
        }
        function = functions[family(task.name).rstrip("0123456789")]
        program.add_task(task.name, function, reads=task.reads, writes=task.writes)


def _getrf(a: Tensor) -> None:
    pivots, status = a.new_empty(len(a), dtype=torch.int32), a.new_empty((), dtype=torch.int32)
    torch.linalg.lu_factor_ex(a.mT, pivot=False, out=(a.mT, pivots, status))


def _trsm_row(diagonal: Tensor, a: Tensor) -> None:
    torch.linalg.solve_triangular(diagonal.mT, a.mT, upper=False, unitriangular=True, out=a.mT)


def _trsm_column(diagonal: Tensor, a: Tensor) -> None:
    torch.linalg.solve_triangular(diagonal.mT, a.mT, upper=True, left=False, out=a.mT)


def _gemm_nn(a: Tensor, b: Tensor, c: Tensor) -> None:
    c.mT.addmm_(a.mT, b.mT, alpha=-1)


# Each kernel, and how many tiles it reads besides the one that it updates.
CHOLESKY_KERNELS: dict[str, tuple[Callable[..., None], int]] = {
    "potrf": (_potrf, 0),
    "trsm": (_trsm, 1),
    "syrk": (_syrk, 1),
    "gemm": (_gemm, 2),
}
KERNELS: dict[str, tuple[Callable[..., None], int]] = {
    **CHOLESKY_KERNELS,
    "getrf": (_getrf, 0),
    "trsm_row": (_trsm_row, 1),
    "trsm_column": (_trsm_column, 1),
    "gemm_nn": (_gemm_nn, 2),
}


def _lacks(needed_bytes: float) -> bool:
    torch.cuda.empty_cache()
    return needed_bytes > torch.cuda.mem_get_info()[0]


def time_tile_kernel(case: Case) -> Result | Skipped:
    """Times a kernel on fresh copies of a tile. A short kernel's time includes Python's overhead."""
    (kernel, operands), size = KERNELS[case["op"]], case["size"]
    if _lacks(5 * 8 * size**2):
        return Skipped("the tiles do not fit in the GPU's free memory")
    fresh = _spd_tile(size, size, True, "cuda")
    others = [fresh, _spd_tile(size, size, False, "cuda")][:operands]
    if case["op"] == "trsm_row":
        others = [fresh / fresh[0, 0]]  # its diagonal is taken as 1, so the rest must be small
    target = fresh.clone()
    call = partial(kernel, *others, target)
    first = device_seconds(call)
    spans = []
    for _ in range(min(max(round(_BUSY_SECONDS / first), 1 if size > 4 * _BLOCK else 5), _MOST_CALLS)):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        target.copy_(fresh)
        start.record()
        call()
        end.record()
        spans.append((start, end))
    torch.cuda.synchronize()
    if not target.sum().isfinite():
        raise RuntimeError(f"{case['op']} gave values that are not finite")
    return {"seconds": median(start.elapsed_time(end) for start, end in spans) * 1e-3}


def time_in_core_cholesky(case: Case) -> Result | Skipped:
    """Times cuSOLVER's Cholesky in place. It needs the whole square, but uses one triangle."""
    size = case["size"]
    if _lacks(1.1 * 8 * size**2):
        return Skipped("the matrix does not fit in the GPU's free memory")
    _potrf(_spd_tile(2 * _BLOCK, size, True, "cuda"))
    before = torch.cuda.memory_allocated()
    stored = torch.empty(size, size, dtype=torch.float64, device="cuda")
    x = torch.randn(size, dtype=torch.float64, device="cuda")
    blocks = [slice(start, start + _BLOCK) for start in range(0, size, _BLOCK)]
    for rows in blocks:
        stored[rows, rows.stop :].normal_()
        stored[rows.stop :, rows] = stored[rows, rows.stop :].mT
        stored[rows, rows] = _spd_tile(_BLOCK, size, True, "cuda")
    direct = torch.cat([stored[rows] @ x for rows in blocks])
    torch.cuda.reset_peak_memory_stats()
    seconds = device_seconds(partial(_potrf, stored))
    peak = torch.cuda.max_memory_allocated() - before
    factored = sum(stored[rows].mT @ (stored[rows] @ x) for rows in blocks)
    return {
        "seconds": seconds,
        "peak_bytes": peak,
        "residual": float((direct - factored).norm() / direct.norm()),
    }
