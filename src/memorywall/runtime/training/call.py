"""Applies a plan to one call of the user's function, from underneath its modules and its optimisers."""

import math
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils._pytree import tree_leaves

from memorywall.plan.training import parts
from memorywall.plan.training.parts import FULL, KEEP, PLAIN, SELECTIVE, Mode
from memorywall.plan.training.planner import Move
from memorywall.plan.training.profile import BACKWARD, FORWARD, OTHER, UPDATE, Observation, Stage
from memorywall.runtime.training import update
from memorywall.runtime.training.compiling import NotCompiledError, Request, compiled_kind
from memorywall.runtime.training.meter import Meter, allocated
from memorywall.runtime.training.model import Model, Role
from memorywall.runtime.training.saved import (
    Held,
    has_foreign_hooks,
    is_dense,
    is_worth_moving,
    not_packing,
    packing,
)
from memorywall.runtime.training.split_loss import Uses, lazy_logits
from memorywall.runtime.training.tape import Tape

_CALL_MODULE, _REPLICATE = nn.Module._call_impl, nn.Module._replicate_for_data_parallel
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_HOOKS_OF = attrgetter(*_HOOKS)


class Instructions(NamedTuple):
    """These say how to run one call, and what to measure of it."""

    modes: Mapping[str, Mode] = {}  # by block
    other_mode: Mode = PLAIN
    most_stages: float = math.inf  # Any beyond these run in the other mode.
    moves: Mapping[int, Move] = {}
    state_share: float | None = None  # or None to leave the state where it is, unless it would not fit
    is_plain: bool = False  # in its loss and its update
    update_room: float = 0.0  # the bytes that the update's temporaries may take beyond a least chunk's
    is_timed: bool = False
    has_memory: bool = False


class Measurement(NamedTuple):
    call: Observation
    size: int  # of the first model's input
    has_gradients: bool  # that were left from an earlier call
    peak_bytes: int
    dropped_bytes: Counter[Hashable]  # that the tapes of each kind did not save
    logits_bytes: int  # that were lazy


class _Wrapper(partial[Any]):
    """Becomes None in a copy or a pickle. RNNs and parametrised modules would take it along."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def _replicate_unwrapped(module: nn.Module) -> nn.Module:
    """`DataParallel` copies a module's attributes, and a copied wrapper would call the original module."""
    replica = _REPLICATE(module)
    if isinstance(replica._compiled_call_impl, _Wrapper):
        del replica._compiled_call_impl
    return replica


class Call:
    """Wraps modules only while the function runs, so that nothing else ever sees a changed model.

    `instruct` gets the size of the first model's input and whether gradients are left from an earlier call.
    """

    def __init__(
        self, model: Model, instruct: Callable[[int, bool], Instructions], room: Callable[[], float]
    ) -> None:
        self._model, self._instruct, self._room = model, instruct, room
        self.instructions: Instructions | None = None
        self.stages: list[Stage] = []
        self.dropped_bytes, self.logits_bytes = Counter[Hashable](), 0
        self.has_updated = False
        self.measurement: Measurement | None = None
        self._thread, self._stack = threading.get_ident(), ExitStack()
        self._meter: Meter | None = None
        self._is_running = self._is_in_root = self._is_in_block = self._avoids_compiling = False
        self._current: tuple[str, int | None] = OTHER, None
        self._segment, self._begun = 0, set[int]()
        self._actions = defaultdict[int, list[tuple[Callable[[Held], None], int]]](list)
        self._held = defaultdict[int, WeakSet[Held]](WeakSet)
        self._heads: list[tuple[Role, Uses]] = []
        self._hooked: set[int] = set()

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._stack as stack:
            stack.callback(self._end)
            stack.enter_context(_calling_modules_through(self._discovery()))
            nn.Module._replicate_for_data_parallel = _replicate_unwrapped
            stack.callback(setattr, nn.Module, "_replicate_for_data_parallel", _REPLICATE)
            stack.enter_context(register_optimizer_step_pre_hook(self._before_update))
            stack.enter_context(register_optimizer_step_post_hook(self._after_update))
            self._wrap()
            self._is_running = True
            yield
        if self._meter:
            segments, peak = self._meter.finish()
            call = Observation(self.stages, segments, self._plan.has_memory)
            self.measurement = Measurement(
                call, *self._situation, peak, self.dropped_bytes, self.logits_bytes
            )

    @property
    def trained_blocks(self) -> list[str]:
        return [self.stages[stage].block for stage in self._begun]

    @property
    def _plan(self) -> Instructions:
        assert self.instructions
        return self.instructions

    def _wrap(self) -> None:
        """Uses the attribute that `Module.compile` sets, which copies and pickles leave out."""
        for module in self._model.roles:
            if not module._compiled_call_impl:
                vars(module)["_compiled_call_impl"] = _Wrapper(self._call_module, module)
                self._stack.callback(vars(module).pop, "_compiled_call_impl", None)

    def _end(self) -> None:
        self._is_running = False
        for role, uses in self._heads:
            role.is_head = role.is_head and (uses.is_split or not uses.is_computed)
        for cache in self._model.graphs.values():
            cache.end_call()
        if self._model.device:
            self._model.saved.forget()

    def _is_ours(self) -> bool:
        """Tells whether this is the function's own forward code, with no transform or checkpoint over it."""
        return (
            self._is_running
            and not self._is_in_block
            and threading.get_ident() == self._thread
            and torch.is_grad_enabled()
            and torch._C._current_graph_task_id() == -1
            and not torch._C._are_functorch_transforms_active()
            and torch.autograd.forward_ad._current_level < 0
            and not torch.jit.is_tracing()
            and not has_foreign_hooks()
        )

    def _discovery(self) -> Callable[..., Any]:
        def call_module(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or not (self._is_ours() and isinstance(module, Hashable)):
                return _CALL_MODULE(module, *args, **kwargs)
            if module not in self._model.known:
                self._model.adopt(module)
                self._wrap()
            return self._call_module(module, *args, **kwargs)

        return call_module

    def _call_module(self, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if (
            torch.compiler.is_compiling()
            or not self._is_ours()
            or not (role := self._model.roles.get(module))
        ):
            return _CALL_MODULE(module, *args, **kwargs)
        with nullcontext() if self._is_in_root else self._in_root(_tensors((args, kwargs))):
            if role.block:
                return self._run_block(module, role, args, kwargs)
            if role.is_head and not kwargs and len(args) == 1 and self._is_worth_splitting(module, args[0]):
                logits, uses = lazy_logits(module, args[0])
                self._heads.append((role, uses))
                self.logits_bytes = max(self.logits_bytes, logits.nbytes)
                return logits
            return _CALL_MODULE(module, *args, **kwargs)

    @contextmanager
    def _in_root(self, inputs: Sequence[Tensor]) -> Iterator[None]:
        if not self.instructions:
            self._start(max((tensor.numel() for tensor in inputs), default=1))
        # A gradient by the input is the sign of a penalty, whose second derivative a compiled block lacks.
        self._avoids_compiling |= any(tensor.is_leaf and tensor.requires_grad for tensor in inputs)
        is_watched = self._plan.moves or self._plan.has_memory
        self._is_in_root = True
        try:
            with (
                _calling_modules_through(_CALL_MODULE),
                packing(self._model.saved.save) if is_watched else nullcontext(),
            ):
                yield
        finally:
            self._is_in_root = False
            self._model.saved.forget()

    def _start(self, size: int) -> None:
        model = self._model
        trained = (
            each for root in model.roots for each in root.parameters() if each.requires_grad and each.is_leaf
        )
        self._situation = max(size, 1), any(each.grad is not None for each in islice(trained, 8))
        self.instructions = plan = self._instruct(*self._situation)
        model.saved.take_fresh()
        for stage, move in plan.moves.items():
            self._actions[move.release].insert(0, (Held.release, stage))
        for stage, move in reversed(list(plan.moves.items())):
            self._actions[move.prefetch].append((Held.prefetch, stage))
        if plan.is_timed:
            self._resting, self._parameters = model.state_bytes()[1], model.parameters()
            self._meter = Meter(model.saved.link.device, self._memory, plan.has_memory)

    def _memory(self, restarts: bool) -> tuple[int, int]:
        """A CPU's allocator keeps no count, so there it is the weights, their state and the saved values."""
        saved = self._model.saved
        if saved.link.device.type == "cuda":
            now, peak = allocated(saved.link.device, restarts)
            offset = self._resting - self._model.graph_bytes()
            return now + offset, peak + offset
        lasting = sum(
            each.nbytes * (1 + (each.grad is not None)) for each in self._parameters if is_dense(each)
        )
        states = (state for optimiser in self._model.optimisers for state in optimiser.state.values())
        lasting += sum(each.nbytes for each in _tensors(list(states)) if is_dense(each))
        peak, saved.peak_bytes = saved.peak_bytes, saved.bytes
        return lasting + saved.bytes, lasting + peak

    def _begin(self, role: str, stage: int | None = None) -> None:
        """Starts a segment, and the copies that the plan has for it."""
        if self._is_running and self.instructions and (role, stage) != self._current:
            self._current, self._segment = (role, stage), self._segment + 1
            if self._meter:
                self._meter.begin(role, stage)
            for action, owner in self._actions.pop(self._segment, ()):
                for held in self._held[owner]:
                    if held.stage in self._plan.moves and held.stage not in self._begun:
                        action(held)

    def _take_saved(self, stage: int) -> int:
        """Gives a stage what has been saved since the last time, and returns the bytes that are new."""
        size = 0
        for held in self._model.saved.take_fresh():
            size += held.bytes * (held.stage is None)
            held.stage = stage
            if stage in self._plan.moves and is_worth_moving(held):
                self._held[stage].add(held)
                held.store()
        return size

    def _run_block(self, module: nn.Module, role: Role, args: Any, kwargs: dict[str, Any]) -> Any:
        inputs, number = _tensors((args, kwargs)), len(self.stages)
        if is_new := role.kind is None:
            weights = [
                (name, None if is_lazy(each) else each.shape, each.requires_grad)
                for name, each in module.named_parameters()
            ]
            role.kind = (
                type(module).__name__,
                *weights,
                *((each.shape, each.requires_grad) for each in inputs),
            )
        modes = self._plan.modes if number < self._plan.most_stages else {}
        mode, earlier = modes.get(role.block, self._plan.other_mode), self._take_saved(number)
        if (has_unfrozen_weights := role.has_unfrozen_weights()) and mode.is_compiled:
            mode = Mode(FULL)
        first = torch.autograd._get_sequence_nr()
        self._begin(FORWARD, number)
        self._is_in_block = True
        try:
            # Hooks cost the host more than a plain block does, so only a block that needs them has them.
            with nullcontext() if self._plan.has_memory or number in self._plan.moves else not_packing():
                mode, result = self._run_in_mode(module, role, mode, (args, kwargs))
        finally:
            self._is_in_block = False
        self.stages.append(Stage(role.block, role.kind, mode, self._take_saved(number), earlier))
        for tensor in filter(is_dense, inputs):
            if tensor.grad_fn and tensor.grad_fn._sequence_nr() < first and len(self.stages) == 1:
                tensor.grad_fn.register_prehook(partial(self._leave_backward, number))
        outputs = list(filter(is_dense, _tensors(result)))
        if (is_new or has_unfrozen_weights) and not mode.is_compiled and self._model.may_round:
            role.find_auxiliary_weights(module, outputs)
        for tensor in outputs:
            if tensor.grad_fn and tensor.grad_fn._sequence_nr() >= first:
                tensor.grad_fn.register_prehook(partial(self._enter_backward, number))
        self._begin(OTHER)
        return result

    def _run_in_mode(self, module: nn.Module, role: Role, mode: Mode, arguments: Any) -> tuple[Mode, Any]:
        model, eager = self._model, Mode(KEEP if role.kind in self._model.untaped else mode.recomputation)
        eagerly, failure = partial(self._taping, module, role, eager), ""
        if (
            mode.is_compiled
            and model.may_compile(role.kind)
            and not (self._avoids_compiling or _is_hooked(module))
        ):
            kind = model.compiled[role.kind] = compiled_kind(role.kind, model.device)
            on_compiled = self._meter.restart if self._meter else lambda: None
            request = Request(
                mode, model.saved, eagerly, on_compiled, model.graphs[role.kind], role.auxiliary_weights
            )
            try:
                result = kind.run(module, arguments, request)
                return eager if kind.failure else mode._replace(is_graphed=kind.was_graphed), result
            except NotCompiledError as error:
                failure = str(error)
            request.on_compiled()
        with eagerly():
            result = _CALL_MODULE(module, *arguments[0], **arguments[1])
        if failure:  # Had the eager block raised an error too, the compiler would not be at fault.
            kind.failure = failure
        return eager, result

    @contextmanager
    def _taping(self, module: nn.Module, role: Role, mode: Mode) -> Iterator[None]:
        if mode.recomputation == KEEP:
            yield
            return
        setting = module.training, torch.is_autocast_enabled(self._model.saved.link.device.type)
        tape = Tape(
            self._model.saved, mode.recomputation == SELECTIVE, is_checked=setting not in role.checked
        )
        with tape.recording():
            yield
        self.dropped_bytes[role.kind] += tape.dropped_bytes
        if tape.is_faithful:
            role.checked.add(setting)
        else:
            self._model.untaped.add(role.kind)

    def _enter_backward(self, stage: int, _: object) -> None:
        self._model.has_double_backward |= torch.is_grad_enabled()
        if self._is_running and stage not in self._begun:
            if self._current[0] != BACKWARD:
                torch.autograd.Variable._execution_engine.queue_callback(partial(self._begin, OTHER))
            self._begin(BACKWARD, stage)
            self._begun.add(stage)

    def _leave_backward(self, stage: int, _: object) -> None:
        if self._current == (BACKWARD, stage):
            self._begin(OTHER)

    def _is_worth_splitting(self, head: Any, hidden: Any) -> bool:
        return (
            self._model.may_round
            and not (self._plan.is_plain or _is_hooked(head) or "forward" in vars(head))
            and all(is_dense(each) and each.dtype != torch.float64 for each in (hidden, *head.parameters()))
            and (hidden.dtype == head.weight.dtype or torch.is_autocast_enabled(hidden.device.type))
            and hidden.requires_grad
            and hidden.dim() > 1
            and hidden.shape[-1] == head.in_features
            and hidden.shape[:-1].numel() * head.out_features >= parts.LEAST_LOGITS
        )

    def _before_update(self, optimiser: Optimizer, *_: object) -> None:
        # Under the user's `torch.compile`, Dynamo would compile the chunks and their copies too.
        if torch.compiler.is_compiling() or torch._C._dynamo.eval_frame.get_eval_frame_callback() is not None:
            return
        if self._model.device:
            self._model.saved.protect_weights()
        is_own = threading.get_ident() == self._thread and torch._C._current_graph_task_id() == -1
        if is_own and self.instructions and id(optimiser) not in self._hooked:
            self._hooked.add(id(optimiser))
            # This hook comes after the user's own, which must see the weights as they were.
            self._stack.enter_context(optimiser.register_step_pre_hook(self._update))

    def _update(self, optimiser: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Makes the update, and leaves the optimiser's `step` a stand-in with nothing to do."""
        link, share = self._model.saved.link, self._plan.state_share
        if any(each is not None for each in (*args[1:], *kwargs.values())):  # A closure runs the passes.
            return None
        self.has_updated = True
        self._begin(UPDATE)
        if not update.can_split(optimiser, link.device):
            return None
        self._model.optimisers.add(optimiser)
        # Chunks cost the host's time, so they fill the room. Temporaries take twice a chunk.
        largest = self._plan.update_room / 2
        is_whole = not share and (link.device.type != "cuda" or largest >= update.weight_bytes(optimiser))
        if self._plan.is_plain or is_whole:
            return None
        if share is None:
            share = 1.0 if (size := update.new_state_bytes(optimiser)) and size >= self._room() else 0.0
        elif share:
            update.settle(optimiser, share, link)
        update.update_in_chunks(optimiser, share, link, largest)
        return (update.stand_in(optimiser, [], optimiser.state),), {}

    def _after_update(self, *_: object) -> None:
        if self._current[0] == UPDATE:
            self._begin(OTHER)


@contextmanager
def _calling_modules_through(function: Callable[..., Any]) -> Iterator[None]:
    before, nn.Module._call_impl = nn.Module._call_impl, function
    try:
        yield
    finally:
        nn.Module._call_impl = before


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _is_hooked(module: nn.Module) -> bool:
    """Tells whether any hook would run in the module. Hooks run as Python, so it is not compiled then."""
    is_global = any(getattr(nn.modules.module, f"_global{name}") for name in _HOOKS)
    modules = [module]
    for inner in modules:  # This is several times faster than `modules()`, which builds every name.
        modules += [each for each in inner._modules.values() if each is not None and each not in modules]
    return is_global or any(map(any, map(_HOOKS_OF, modules)))
