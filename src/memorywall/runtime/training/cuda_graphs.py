"""Replays a compiled block as CUDA graphs, where the host needs longer to launch its kernels than they run.

All blocks of a kind share one graph for each pass. So a pass copies its operands into the graph's own
tensors, weights too, and copies its results out.
"""

import gc
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from memorywall.runtime.training.saved import bytes_in, copy_of, last_offset
from memorywall.runtime.training.tape import written_arguments

_MOST_GRAPHS = 2  # of a kind, as for layers with and without a sliding window
_WINDOW = 8  # calls of the step, over which the uses of each shape are counted
_SYNCHRONISING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_LEAST_POOLED_BYTES = 2**20  # The allocator serves smaller requests from other segments.
_POOLED_STREAMS = 32  # PyTorch hands out the same ones in turn.
_NO_SECOND_DERIVATIVE = "a compiled layer has no second derivative. Give `planned` the option exact=True."


class NotCapturableError(Exception):
    """A replay would not do what the block does."""


class BlockGraphs:
    """Captures both passes of `form` on `inputs`, which it keeps, and is then called in place of `form`.

    The form must have run on such inputs before, since libraries set themselves up in a first run.
    """

    bytes = 0  # that it holds for as long as it lives

    def __init__(self, form: Callable[..., Any], inputs: Sequence[Any], device: torch.device) -> None:
        tensors = [each for each in inputs if isinstance(each, Tensor)]
        before, given = list(map(copy_of, tensors)), {each.untyped_storage() for each in tensors}
        read_again: set[object] = set()

        def forward() -> tuple[Sequence[Any], list[Tensor]]:
            saved: list[Tensor] = []

            def pack(tensor: Tensor) -> Tensor:
                saved.append(tensor.detach())
                return saved[-1]

            with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
                results = form(*inputs)
            storages = dict.fromkeys(each.untyped_storage() for each in saved if each.device == device)
            read_again.update(given.intersection(storages))
            return results, [bytes_in(each) for each in storages if each not in given]

        stream = _borrowed_stream(self, device) if device.type == "cuda" else None
        self.forward, (results, self.activations) = _captured(forward, stream, None)
        outputs = [each for each in results if isinstance(each, Tensor)]
        is_aliased = len({each.untyped_storage() for each in outputs} - given) < len(outputs)
        if is_aliased or not all(map(torch.equal, before, tensors)):
            raise NotCapturableError("it changes an input, or its results share memory")
        self.grad_outputs = [torch.zeros_like(each) if each.requires_grad else None for each in outputs]
        self._results = [each.detach() if isinstance(each, Tensor) else each for each in results]
        self.outputs = [each for each in self._results if isinstance(each, Tensor)]

        def backward() -> list[Tensor | None]:
            with torch.autocast(device.type, enabled=False):
                found = iter(
                    torch.autograd.grad(
                        [each for each in outputs if each.requires_grad],
                        [each for each in tensors if each.requires_grad],
                        [each for each in self.grad_outputs if each is not None],
                        retain_graph=True,
                        allow_unused=True,
                    )
                )
            return [next(found) if each.requires_grad else None for each in tensors]

        self.backward, self.gradients = _captured(backward, stream, self.forward)
        self.saved_inputs = [
            place for place, each in enumerate(tensors) if each.untyped_storage() in read_again
        ]
        self.load_inputs = _loader(tensors)
        self.load_saved = _loader([*(tensors[place] for place in self.saved_inputs), *self.activations])

    def __call__(self, *inputs: Any) -> list[Any]:
        outputs = iter(_Replay.apply(self, *(each for each in inputs if isinstance(each, Tensor))))
        return [next(outputs) if isinstance(each, Tensor) else each for each in self._results]


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graphs: BlockGraphs, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.graphs = graphs
        graphs.load_inputs(tensors)
        graphs.forward.replay()
        ctx.save_for_backward(
            *(tensors[place] for place in graphs.saved_inputs), *map(Tensor.clone, graphs.activations)
        )
        outputs = tuple(map(copy_of, graphs.outputs))
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(
            *(
                each
                for each, grad_output in zip(outputs, graphs.grad_outputs, strict=True)
                if grad_output is None
            )
        )
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(_NO_SECOND_DERIVATIVE)
        saved, graphs = ctx.saved_tensors, ctx.graphs
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            del ctx.graphs  # A loss that is kept for logging must not keep the pool.
        graphs.load_saved(saved)
        for grad_output, gradient in zip(graphs.grad_outputs, gradients, strict=True):
            if grad_output is not None:
                grad_output.zero_() if gradient is None else grad_output.copy_(gradient)
        graphs.backward.replay()
        return None, *(each if each is None else each.clone() for each in graphs.gradients)


def _loader(targets: Sequence[Tensor]) -> Callable[[Sequence[Tensor]], None]:
    """Returns a function that fills the targets from tensors of their layouts, in a launch for each dtype."""
    flat, groups = [_spanned(each.detach()) for each in targets], defaultdict[object, list[int]](list)
    for place, target in enumerate(targets):
        # Bytes are copied faster one tensor at a time.
        groups[target.dtype if target.element_size() > 1 else place].append(place)

    def load(sources: Sequence[Tensor]) -> None:
        for places in groups.values():
            if len(places) == 1:
                flat[places[0]].copy_(_spanned(sources[places[0]]))
            else:
                torch._foreach_copy_([flat[n] for n in places], [_spanned(sources[n]) for n in places])

    return load


def _spanned(tensor: Tensor) -> Tensor:
    """Returns the memory that a tensor spans, which can be written even if its strides repeat elements."""
    return tensor if tensor.is_contiguous() else tensor.as_strided((last_offset(tensor) + 1,), (1,))


_streams = defaultdict[torch.device, set[torch.cuda.Stream]](set)
_borrowed = WeakKeyDictionary[object, torch.cuda.Stream]()


def _borrowed_stream(owner: object, device: torch.device) -> torch.cuda.Stream:
    """Returns a stream that no other live graph was captured on.

    cuBLAS keeps a workspace for each stream. PyTorch 2.13 frees it with the graph, so two graphs must not
    share one. PyTorch 2.11 never frees it, so a dead graph's stream is used again.
    """
    for stream in chain(_streams[device], (torch.cuda.Stream(device) for _ in range(_POOLED_STREAMS))):
        if stream not in list(_borrowed.values()):
            _streams[device].add(stream)
            _borrowed[owner] = stream
            return stream
    raise NotCapturableError("every stream has a CUDA graph already")


def _captured(work: Callable[[], Any], stream: Any, earlier: Any) -> tuple[Any, Any]:
    """Returns a graph of `work`, and its results. With an `earlier` one, it shares and fills that pool."""
    graph, pool, was_collecting = torch.cuda.CUDAGraph(), earlier.pool() if earlier else None, gc.isenabled()
    gc.disable()  # A destructor that touched the GPU would spoil the capture.
    try:
        # If a capture fails as it ends, `graph` does not go back to the earlier stream.
        with (
            torch.cuda.stream(stream),
            torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"),
        ):
            results = work()
            graph.free_blocks = _allocate_free_blocks(pool, stream.device) if pool else []
    finally:
        if was_collecting:
            gc.enable()
    graph.replay()
    return graph, results


def _allocate_free_blocks(pool: tuple[int, int], device: torch.device) -> list[torch.UntypedStorage]:
    """Allocates a pool's free blocks. Nothing else can use them, so they must count as allocated."""
    sizes = [
        block["size"]
        for segment in torch.cuda.memory_snapshot()
        if segment["segment_pool_id"] == pool and segment["segment_type"] == "large"
        for block in segment["blocks"]
        if block["state"] == "inactive" and block["size"] > _LEAST_POOLED_BYTES
    ]
    return [torch.UntypedStorage(size, device=device) for size in sorted(sizes, reverse=True)]


class CaptureCheck(TorchDispatchMode):
    """Refuses operators that need the host or change an input, and random ones that would be drawn again."""

    def __init__(self, inputs: Sequence[Any], device: torch.device, kept_operators: Sequence[str]) -> None:
        super().__init__()
        self._inputs = {each.untyped_storage() for each in inputs if isinstance(each, Tensor)}
        self._device, self._kept_operators = device, kept_operators

    def __torch_dispatch__(self, func: Any, _: object, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name, tensors = str(func), [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        if name.startswith(("aten.index.", "aten.index_put")):
            synchronises = any(
                each is not None and each.dtype in (torch.bool, torch.uint8) for each in args[1]
            )
        else:
            synchronises = "linalg" in name or not _SYNCHRONISING.isdisjoint(func.tags)
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        if (
            synchronises
            or func.namespace != "aten"
            or any(each.device != self._device for each in tensors)
            or (is_random and not any(each in name for each in self._kept_operators))
            or any(
                each.untyped_storage() in self._inputs for each in written_arguments(func, args, kwargs or {})
            )
        ):
            raise NotCapturableError(f"it runs {name}")
        return func(*args, **(kwargs or {}))


class GraphCache:
    """Holds a kind's graphs. Each has a pool, so after the first call a new one only replaces another."""

    def __init__(self) -> None:
        self.most_bytes = 0
        self.clear()

    def clear(self) -> None:
        self.graphs: dict[Hashable, BlockGraphs | None] = {}
        self._uses, self._calls = Counter[Hashable](), 0
        self._wanted: set[Hashable] | None = None  # or any, in the first call

    @property
    def bytes(self) -> int:
        return sum(graphs.bytes for graphs in self.graphs.values() if graphs)

    def find(self, key: Hashable, capture: Callable[[], BlockGraphs | None]) -> BlockGraphs | None:
        self._uses[key] += 1
        is_wanted = len(self.graphs) < _MOST_GRAPHS if self._wanted is None else key in self._wanted
        if is_wanted and key not in self.graphs:
            self.graphs[key] = capture()
            self.most_bytes = max(self.most_bytes, self.bytes)
        return self.graphs.get(key)

    def end_call(self) -> None:
        """Now and then, lets shapes that have become common take the place of some that no longer are."""
        if not self._uses:
            return
        self._wanted, self._calls = self._wanted or set(self.graphs), self._calls + 1
        if self._calls % _WINDOW == 0:
            for key, uses in self._uses.most_common(_MOST_GRAPHS):
                rarest = min(self._wanted, key=self._uses.__getitem__)
                if key not in self._wanted and uses > max(2 * self._uses[rarest], self._uses.total() / 4):
                    self._wanted = self._wanted - {rarest} | {key}
                    self.graphs.pop(rarest, None)
            self._uses.clear()
