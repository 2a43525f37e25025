"""cuDNN's recurrent layers. One matmul projects all the inputs, and then the time steps follow each other."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from memorywall.workloads.aten.launches import Launches, Rule
from memorywall.workloads.aten.products import multiply
from memorywall.workloads.aten.recording import View
from memorywall.workloads.ops.op import LibraryRoutine

LSTM, GRU = 2, 3  # cuDNN's modes. The first two are plain RNNs.
_WEIGHTS_IN_REGISTERS = 2**16
_WORKSPACE_BYTES = 8 * 2**20  # for each layer and direction


def reserve_elements(mode: int, layers: int) -> int:
    """What training keeps for the backward pass, for each element of the result."""
    return layers * ({LSTM: 5, GRU: 6}.get(mode, 1) + 1) - 1


class _Layer(NamedTuple):
    """One direction of one layer. `x` has a row for each token."""

    x: View
    input_weights: View
    hidden_weights: View
    steps: int
    shared_workspace_bytes: int

    @property
    def tokens(self) -> int:
        return self.x.shape[0]


def _layers(
    out: Launches, x: View, weights: tuple[View, ...], stride: int, is_batch_first: bool, batch_sizes: Any
) -> Iterator[_Layer]:
    steps, tokens = len(batch_sizes or ()) or x.shape[is_batch_first], x.elements // x.shape[-1]
    # PyTorch keeps bf16 weights apart, so it copies them into cuDNN's layout in every call.
    copied = sum(it.elements * 2 for it in weights if it.dtype == "bfloat16")
    workspace = _WORKSPACE_BYTES * len(weights) // stride + copied
    for inputs, hidden in zip(weights[::stride], weights[1::stride], strict=True):
        yield _Layer(out.temporary((tokens, inputs.shape[1]), x.dtype), inputs, hidden, steps, workspace)


def _recur(out: Launches, layer: _Layer, gates: View, result: View, is_backward: bool) -> None:
    """A narrow layer keeps its weights in one block. Others launch a matmul and a cell for each step."""
    (rows, width), batch = layer.hidden_weights.shape, layer.tokens / layer.steps
    flops, is_half = 2 * layer.tokens * rows * width, result.item_bytes == 2
    widest = ((384, 256) if rows == width else (192, 128))[is_backward]
    is_persistent = width <= widest and result.dtype in ("float16", "float32")
    if is_persistent:
        # A block takes a sequence. Weights past its registers spill to shared memory, which is slower.
        share = rows * width / _WEIGHTS_IN_REGISTERS
        waves = math.ceil(batch / 128 * min(share, 1))
        steps = layer.steps * waves * (1 + 2 * share) * (2.5 if share > 1 else 1)
        routine = LibraryRoutine("rnn_persistent", steps, 0, flops)
    else:
        family = (
            "rnn_half"
            if is_half
            else "rnn_single"
            if batch == 1
            else "rnn_backward"
            if is_backward
            else "rnn"
        )
        on_chip = (layer.steps * rows * width + 8 * layer.tokens * rows) * result.item_bytes
        routine = LibraryRoutine(family, layer.steps, on_chip, flops, rereads=layer.steps - 1)
    workspace = (
        layer.shared_workspace_bytes + (20 if is_persistent else 4) * layer.tokens * width * result.item_bytes
    )
    part = result._replace(shape=(layer.tokens * width,), strides=(1,))
    out.routine(routine, [layer.hidden_weights, gates], [part, gates], workspace_bytes=workspace, tf32=True)


def _transposed(matrix: View) -> View:
    return matrix._replace(shape=matrix.shape[::-1], strides=matrix.strides[::-1])


def forward(out: Launches, x: View, weights: tuple[View, ...], stride: int, *others: Any) -> None:
    width, is_batch_first, is_bidirectional, batch_sizes = others[4], others[7], others[10], others[11]
    result = out.result((*x.shape[:-1], width * (1 + is_bidirectional)), x.dtype)
    for layer in _layers(out, x, weights, stride, is_batch_first, batch_sizes):
        gates = out.temporary((layer.tokens, layer.input_weights.shape[0]), x.dtype)
        multiply(out, layer.x, _transposed(layer.input_weights), gates, tf32=True)
        _recur(out, layer, gates, result, is_backward=False)


def backward(out: Launches, x: View, weights: tuple[View, ...], stride: int, *others: Any) -> None:
    result, is_batch_first, batch_sizes, wanted = others[3], others[11], others[15], others[-1]
    for layer in _layers(out, x, weights, stride, is_batch_first, batch_sizes):
        gates = out.temporary((layer.tokens, layer.input_weights.shape[0]), x.dtype)
        _recur(out, layer, gates, out.temporary(result.shape, x.dtype), is_backward=True)
        multiply(out, gates, layer.input_weights, layer.x, tf32=True)
        if not wanted[3]:
            continue
        for matrix in (layer.input_weights, layer.hidden_weights):
            inputs = out.temporary((layer.tokens, matrix.shape[1]), x.dtype)
            multiply(out, _transposed(gates), inputs, out.temporary(matrix.shape, x.dtype), tf32=True)
        out.sweep("rnn_bias_gradient", math.ceil(gates.shape[1] / 128), 128 * layer.tokens, [gates], [])


RULES: dict[str, Rule] = {"_cudnn_rnn": forward, "_cudnn_rnn_backward": backward}
