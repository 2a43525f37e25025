"""Compiles a block in two steps, so that a checkpoint never runs its Python.

Dynamo first separates the block into a graph of operators and its effects on Python's state, such as filling
a KV cache. Only the graph is checkpointed and compiled by Inductor, and it is compared with its eager form.
"""

import inspect
from collections.abc import Callable, Hashable, Sequence, Set
from contextlib import AbstractContextManager, suppress
from functools import cache, partial
from types import FunctionType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
import torch._dynamo
import torch._functorch.config
import torch._inductor.config
from torch import Tensor, nn
from torch._dynamo.exc import RecompileError
from torch.fx import GraphModule
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts

from memorywall.plan.training.parts import FULL, MOST_KEPT_MASKS, Mode
from memorywall.runtime.capturing.trials import silenced
from memorywall.runtime.training.cuda_graphs import BlockGraphs, CaptureCheck, GraphCache
from memorywall.runtime.training.saved import SavedValues, copy_of, is_dense, packing

BACKEND = "inductor"
# Of the norm of all results, or of all gradients. Other dropout masks would differ by several times as much.
_HALF_TOLERANCE, _SINGLE_TOLERANCE = 0.1, 0.02
_REPLAY_TOLERANCE = 0.01  # A replay runs the same kernels, so only the order of atomic sums can differ.
_RECOMPILE_LIMIT = 512  # Dynamo traces each layer anew if it uses its own number, as a KV cache does.
_MOST_TRACES = 16  # of one block, whose shapes and modes need far fewer

Form = Callable[..., Any]  # a graph, compiled in one mode


class Request(NamedTuple):
    """A request says how to run one call of a block."""

    mode: Mode
    saved: SavedValues
    eagerly: Callable[[], AbstractContextManager[object]]  # for a graph that cannot be compiled
    on_compiled: Callable[[], None]  # which is called before the block runs, if it had to be compiled
    graphs: GraphCache
    auxiliary_weights: Set[int]  # by id


class NotCompiledError(Exception):
    """Dynamo cannot trace the block, and nothing of it has run. The message says why."""


def compiled(function: Any, backend: Any = None) -> Callable[..., Any]:
    """Compiles a copy of a function's code, since Dynamo keeps its graphs and its dynamic shapes by code."""
    name = f"{function.__name__}_{id(code := function.__code__.replace())}"
    own = FunctionType(code.replace(co_name=name), function.__globals__, closure=function.__closure__)
    return torch.compile(own, backend=backend or BACKEND, fullgraph=True)


def _forward(module: nn.Module, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return module.forward(*args, **kwargs)


def _kept(graph: GraphModule, *inputs: Any) -> Any:
    return graph(*inputs)


def _keeping(*names: str) -> Callable[..., Any]:
    def policy(_: object, operator: Any, *__: object, **___: object) -> CheckpointPolicy:
        is_kept = any(name in str(operator) for name in names)
        return CheckpointPolicy.MUST_SAVE if is_kept else CheckpointPolicy.PREFER_RECOMPUTE

    return partial(create_selective_checkpoint_contexts, policy)


# Attention's result is small beside its work, and replaying random numbers is slow for the host.
_ATTENTION, _MASKS = "_scaled_dot_product", "native_dropout"
_KEEPING_ATTENTION, _KEEPING_MASKS = _keeping(_ATTENTION), _keeping(_ATTENTION, _MASKS)


def _dropout_by_mask(tensor: Tensor, p: float) -> Tensor:
    """Draws the mask that `dropout` would, apart from the result, so that only the mask need be kept."""
    return tensor * torch.native_dropout(tensor.detach(), p, True)[1] * (1 / (1 - p))


def _keep_small_masks(graph: GraphModule) -> None:
    """Rewrites the graph's dropouts, if their masks are worth keeping."""
    active = {}
    for node in graph.graph.find_nodes(op="call_function", target=nn.functional.dropout):
        (given := inspect.signature(node.target).bind(*node.args, **node.kwargs)).apply_defaults()
        tensor, p, is_training, is_in_place = given.args
        if (is_training, is_in_place) == (True, False) and isinstance(p, float) and 0 < p < 1:
            active[node] = tensor, p
    if 0 < len(active) <= MOST_KEPT_MASKS:
        for node, arguments in active.items():
            node.target, node.args, node.kwargs = _dropout_by_mask, arguments, {}
        graph.recompile()


def _keeps_masks(graph: GraphModule) -> bool:
    return bool(graph.graph.find_nodes(op="call_function", target=_dropout_by_mask))


def _form(graph: GraphModule, mode: Mode) -> Form:
    options: dict[str, Any] = {}
    if _keeps_masks(graph):
        options["context_fn"] = _KEEPING_MASKS
    elif any("scaled_dot_product" in str(node.target) for node in graph.graph.nodes):
        options["context_fn"] = _KEEPING_ATTENTION

    def checkpointed(graph: GraphModule, *inputs: Any) -> Any:
        return checkpoint(graph, *inputs, use_reentrant=False, **options)

    return partial(compiled(checkpointed if mode.recomputation == FULL else _kept), graph)


_LIMITS = dict.fromkeys(("recompile_limit", "accumulated_recompile_limit"), _RECOMPILE_LIMIT)
_TRACING = torch._dynamo.config.patch(**_LIMITS, skip_nnmodule_hook_guards=False, specialize_float=True)
_NO_RECOMPILING = torch._dynamo.config.patch(error_on_recompile=True)
_LOWERING = torch._inductor.config.patch(fallback_random=True)  # for the plain function's dropout masks
_PARTITIONING = torch._functorch.config.patch(donated_buffer=False)  # which `retain_graph` cannot have


class CompiledKind:
    """Runs the blocks of one kind as compiled graphs. If a graph fails, `failure` says why."""

    def __init__(self) -> None:
        self._traced = compiled(_forward, self._backend)
        self._forms: dict[tuple[object, str], Form | None] = {}
        self._request: Request | None = None
        self._is_new, self.failure, self.why_not_graphed = False, "", ""
        self.was_graphed = False  # whether the last block was replayed as CUDA graphs
        self._traced_graphs, self._traces = 0, WeakKeyDictionary[nn.Module, int]()

    def run(self, module: nn.Module, arguments: tuple[Any, Any], request: Request) -> Any:
        if self._traces.get(module, 0) >= _MOST_TRACES:
            raise NotCompiledError("it keeps being compiled again, as when a Python number in it changes")
        self._request, earlier = request, self._traced_graphs
        try:
            with _TRACING, _LOWERING, _PARTITIONING:
                return self._traced(module, *arguments)
        except Exception as error:
            if self._request is None:  # The graph has started, so this is the user's own error.
                raise
            raise NotCompiledError(_reason(error)) from None
        finally:
            self._request = None
            if self._traced_graphs > earlier:
                self._traces[module] = self._traces.get(module, 0) + 1

    def _backend(self, graph: GraphModule, _: object) -> Callable[..., Any]:
        self._is_new, self._traced_graphs = True, self._traced_graphs + 1
        _keep_small_masks(graph)
        has_constants = any(node.op == "call_module" for node in graph.graph.nodes) or graph.state_dict()
        # Dynamo traces again when a setting changes, but the graph's text does not show which kernels run.
        settings = torch.backends.cuda.matmul.fp32_precision, torch.are_deterministic_algorithms_enabled()
        return partial(
            self._run_graph, graph, (graph if has_constants else graph.print_readable(False), settings)
        )

    def _run_graph(self, graph: GraphModule, source: object, *inputs: Any) -> Any:
        assert self._request
        request, self._request = self._request, None
        if (key := (source, request.mode.recomputation)) not in self._forms:
            self._forms[key] = self._checked(graph, _form(graph, request.mode), inputs, request)
        if form := self._forms[key]:
            # A form compiles again for other shapes or other frozen weights, and must then be checked again.
            with suppress(RecompileError), _NO_RECOMPILING:
                return self._run_form(graph, source, form, inputs, request)
            self._forms[key] = self._checked(graph, form, inputs, request)
        results = self._run_form(graph, source, self._forms[key], inputs, request)
        _allow_retaining([each.grad_fn for each in results if isinstance(each, Tensor)])
        return results

    def _run_form(
        self, graph: GraphModule, source: object, form: Form | None, inputs: Sequence[Any], request: Request
    ) -> Any:
        saved = request.saved
        if form and request.mode.is_graphed:
            layouts = (
                (each.shape, each.stride(), each.requires_grad) if isinstance(each, Tensor) else each
                for each in inputs
            )
            stream = torch.get_device_module(saved.link.device).current_stream(saved.link.device)
            capture = partial(self._capture, graph, form, inputs, saved)
            form = request.graphs.find((source, getattr(stream, "stream_id", 0), *layouts), capture) or form
        self.was_graphed = isinstance(form, BlockGraphs)
        if self._is_new:
            self._is_new = False
            request.on_compiled()
        if not form:
            with request.eagerly():
                return graph(*inputs)
        # What the graph saves of its inputs is known by its address.
        is_weight = {
            each.data_ptr(): type(each) is nn.Parameter for each in inputs if isinstance(each, Tensor)
        }

        def pack(tensor: Tensor) -> object:
            if (is_a_weight := is_weight.get(tensor.data_ptr())) is None:
                return saved.save(tensor)
            return saved.save_weight(tensor) if is_a_weight else saved.save_input(tensor)

        with packing(pack):
            return form(*inputs)

    def _checked(
        self, graph: GraphModule, form: Form, inputs: Sequence[Any], request: Request
    ) -> Form | None:
        """Compiles both passes by running them on copies, and compares them with the eager graph."""
        self._is_new, saved = True, request.saved
        tensors = [each for each in inputs if isinstance(each, Tensor)]
        # Compiled, an unused result gives its weights zero gradients for None, so weight decay applies.
        if any(each.requires_grad and id(each) in request.auxiliary_weights for each in tensors):
            self.failure = "some of its weights feed only an auxiliary result"
            return None
        is_half = torch.is_autocast_enabled(saved.link.device.type) or any(
            tensor.dtype in (torch.float16, torch.bfloat16) for tensor in tensors
        )
        try:
            with silenced(), packing(saved.save):
                expected, found = (_trial(function, inputs, saved.link.device) for function in (graph, form))
            errors = list(map(_difference, expected, found))
            if all(error <= (_HALF_TOLERANCE if is_half else _SINGLE_TOLERANCE) for error in errors):
                return form
            self.failure = f"its results differ from the eager ones by {max(errors):.0%}"
        except Exception as error:  # of any part of the compiler
            self.failure = _reason(error)
        return None

    def _capture(
        self, graph: GraphModule, form: Form, inputs: Sequence[Any], saved: SavedValues
    ) -> BlockGraphs | None:
        """Returns CUDA graphs of the form, if it can have them and their results are the same."""
        self._is_new, device = True, saved.link.device
        kept_operators = [_ATTENTION, _MASKS] if _keeps_masks(graph) else [_ATTENTION]

        def allocated() -> int:
            return torch.cuda.memory_allocated(device) if device.type == "cuda" else 0

        def replay_twice(*operands: Any) -> Any:
            """A second block runs between the passes of the first, and must leave it unharmed."""
            results = graphs(*operands)
            with _same_random_state(device), torch.no_grad():
                graphs(*(each / 2 if is_dense(each) and each.requires_grad else each for each in operands))
            return results

        try:
            with silenced(), packing(saved.save):
                with _same_random_state(device), torch.no_grad():
                    with CaptureCheck(copies := list(map(_stand_in, inputs)), device, kept_operators):
                        graph(*copies)
                    del copies
                expected, before = _trial(form, inputs, device), allocated()
                with _same_random_state(device):
                    graphs = BlockGraphs(form, list(map(_stand_in, inputs)), device)
                graphs.bytes = allocated() - before
                errors = map(_difference, expected, _trial(replay_twice, inputs, device))
                if all(error <= _REPLAY_TOLERANCE for error in errors):
                    return graphs
                self.why_not_graphed = "a replay's results differ"
        except RecompileError:
            raise
        except Exception as error:  # such as a lack of memory
            self.why_not_graphed = _reason(error)
        return None


@cache
def compiled_kind(kind: Hashable, device: torch.device) -> CompiledKind:
    """Returns the one compiler of a kind of block, so that a second step on a model starts at once."""
    return CompiledKind()


def _trial(function: Callable[..., Any], inputs: Sequence[Any], device: torch.device) -> list[Sequence[Any]]:
    """Returns the results, the gradients and the next random numbers. It changes no state."""
    copies = list(map(_stand_in, inputs))
    generator = torch.Generator(device).manual_seed(0)
    with _same_random_state(device):
        results = [each for each in function(*copies) if isinstance(each, Tensor)]
        draws = [torch.randn(64, device=device)]
    outputs = [result for result in results if result.requires_grad]
    _allow_retaining([each.grad_fn for each in outputs])
    leaves = [copy for copy in copies if isinstance(copy, Tensor) and copy.requires_grad]
    # The compiled results may lie in memory in another order, so their gradients are drawn by shape alone.
    seeds = [
        torch.randn(each.shape, generator=generator, dtype=each.dtype, device=device) for each in outputs
    ]
    with torch.autocast(device.type, enabled=False):
        gradients = outputs and torch.autograd.grad(outputs, leaves, seeds, materialize_grads=True)
    return [[result.detach() for result in results], gradients, draws]


def _allow_retaining(nodes: list[Any]) -> None:
    """Marks compiled passes as having no donated buffers. PyTorch would refuse `retain_graph` unless told."""
    while nodes:
        metadata: Any = getattr(getattr(node := nodes.pop(), "_forward_cls", None), "metadata", None)
        if hasattr(metadata, "bw_donated_idxs"):
            metadata.bw_donated_idxs = metadata.bw_donated_idxs or []
        elif node and len(node.next_functions) == 1:  # A result can be a view of the pass's own.
            nodes.append(node.next_functions[0][0])


def _same_random_state(device: torch.device) -> AbstractContextManager[object]:
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


def _stand_in(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    if not is_dense(value):
        raise TypeError(f"it has a tensor of the type {type(value).__name__}")
    copy = copy_of(value)
    return (nn.Parameter if isinstance(value, nn.Parameter) else Tensor.requires_grad_)(
        copy, value.requires_grad
    )


def _difference(expected: Sequence[Tensor], found: Sequence[Tensor]) -> float:
    gaps = (
        torch.dist(ours.float(), theirs.float()) ** 2 for ours, theirs in zip(found, expected, strict=True)
    )
    return (
        float(sum(map(float, gaps)) / max(sum(float(each.float().norm()) ** 2 for each in expected), 1e-30))
        ** 0.5
    )


def _reason(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:120].rstrip(".")
