"""One training step of a tiny-cuda-nn style perceptron (no biases, ReLU, Adam), as a task graph."""

from collections.abc import Callable
from itertools import pairwise

from memorywall._base.errors import InputError
from memorywall.workloads.kernel import Kernel, whole_size
from memorywall.workloads.task_graph import TaskGraph

INPUTS, WIDTH, HIDDEN_LAYERS, OUTPUTS = 64, 4096, 8, 16
_HALF_BYTES = 2
_ADAM_BYTES = 12  # an FP32 copy of the weight, and its two moments


def training_step(
    seconds: Callable[[Kernel], float],
    *,
    batch: int = 2**18,
    width: int = WIDTH,
    hidden_layers: int = HIDDEN_LAYERS,
    inputs: int = INPUTS,
    outputs: int = OUTPUTS,
    splits: int = 1,
) -> TaskGraph:
    """Builds the task graph of an MLP's training step.

    `seconds` times a kernel. ReLU and its derivative are fused into the matmuls.
    With `splits`, each layer runs as that many tasks on slices of the batch, whose gradients add up.
    """
    sizes = {"batch": batch, "width": width, "hidden_layers": hidden_layers, "splits": splits}
    for field, value in (sizes | {"inputs": inputs, "outputs": outputs}).items():
        whole_size(field, value)
    if batch % splits:
        raise InputError(f"splits: {splits} does not divide the batch of {batch}. Give a divisor.")
    graph, rows, slices = TaskGraph(), batch // splits, range(splits)
    widths = [inputs, *[width] * hidden_layers, outputs]
    layers, last = list(enumerate(pairwise(widths))), len(widths) - 1

    for layer, (fan_in, fan_out) in layers:
        graph.add_array(f"W{layer}", fan_in * fan_out * _HALF_BYTES, input=True, output=True)
        graph.add_array(f"adam{layer}", fan_in * fan_out * _ADAM_BYTES, input=True, output=True)
        graph.add_array(f"dW{layer}", fan_in * fan_out * _HALF_BYTES)
    for s in slices:
        graph.add_array(f"target[{s}]", rows * outputs * _HALF_BYTES, input=True)
        for level, columns in enumerate(widths):
            graph.add_array(f"x{level}[{s}]", rows * columns * _HALF_BYTES, input=level == 0)
            if level:
                graph.add_array(f"dx{level}[{s}]", rows * columns * _HALF_BYTES)

    for layer, (fan_in, fan_out) in layers:
        forward = seconds(Kernel("gemm", "fp16", rows, fan_out, fan_in, "NT"))
        for s in slices:
            reads = [f"x{layer}[{s}]", f"W{layer}"]
            graph.add_task(f"forward{layer}[{s}]", forward, reads=reads, writes=[f"x{layer + 1}[{s}]"])
    loss = seconds(Kernel("add", "fp16", rows, outputs))
    for s in slices:
        graph.add_task(f"loss[{s}]", loss, reads=[f"x{last}[{s}]", f"target[{s}]"], writes=[f"dx{last}[{s}]"])
    for layer, (fan_in, fan_out) in reversed(layers):
        gradient = seconds(Kernel("gemm", "fp16", fan_out, fan_in, rows))
        backward = seconds(Kernel("gemm", "fp16", rows, fan_in, fan_out))
        for s in slices:
            both = [f"dx{layer + 1}[{s}]", f"x{layer}[{s}]"]
            sum_so_far = [f"dW{layer}"] if s else []
            graph.add_task(f"gradient{layer}[{s}]", gradient, reads=both + sum_so_far, writes=[f"dW{layer}"])
            if layer:
                reads = [*both, f"W{layer}"]
                graph.add_task(f"backward{layer}[{s}]", backward, reads=reads, writes=[f"dx{layer}[{s}]"])
    for layer, (fan_in, fan_out) in layers:
        adam = seconds(Kernel("adam", "fp16", fan_in, fan_out))
        state = f"adam{layer}"
        graph.add_task(f"update{layer}", adam, reads=[f"dW{layer}", state], writes=[state, f"W{layer}"])
    return graph
