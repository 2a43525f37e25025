"""Runs a function under everything that capturing needs, and puts all back afterwards."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from threading import Lock
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils._pytree import tree_leaves

from memorywall.capturing.attention import special_masks
from memorywall.capturing.counters import Counters
from memorywall.capturing.cuda_rules import cuda_rules
from memorywall.capturing.file_guard import guarding_files
from memorywall.capturing.interface import AsOnGpu
from memorywall.capturing.originals import Originals
from memorywall.capturing.places import Places
from memorywall.capturing.recorder import OperatorRecorder
from memorywall.capturing.stand_ins import StandIns
from memorywall.capturing.steady_state import FunctionCall, steady_period
from memorywall.errors import InputError, note
from memorywall.workloads.aten.recording import Recording

_CAPTURING = Lock()  # PyTorch is patched for the whole process


def record(function: Callable[..., Any], arguments: Sequence[Any], named: Mapping[str, Any]) -> Recording:
    if not _CAPTURING.acquire(blocking=False):
        raise InputError("another capture is running in this process. Capture one function at a time.")
    with ExitStack() as stack:
        stack.callback(_CAPTURING.release)
        stack.enter_context(cuda_rules())
        stack.enter_context(special_masks())
        return _Session(stack).record(function, arguments, named)


class _Session:
    def __init__(self, stack: ExitStack) -> None:
        self.stack, self.originals, self.places = stack, Originals(), Places()
        self.recorder = OperatorRecorder(self.places, self.originals)
        self.stand_ins = StandIns(self.recorder.storages, stack)
        self.counters, self._calls, self._written = Counters(self.originals), 0, set[str]()
        self._ignored = torch._C.DisableTorchFunction

    def record(
        self, function: Callable[..., Any], arguments: Sequence[Any], named: Mapping[str, Any]
    ) -> Recording:
        stack, modules = self.stack, torch.nn.modules.module
        stack.push(self._mend_caches)
        stack.callback(self.originals.restore)
        self.originals.keep(function, arguments, named)
        for place, tensor in enumerate(tree_leaves((arguments, named))):
            self._label(tensor, f"input {place + 1}", "inputs")
        if isinstance(owner := getattr(function, "__self__", None), torch.nn.Module):  # as for model.forward
            self._enter_module(owner, ())
            self.places.leave()
        for hook in (
            modules.register_module_forward_pre_hook(self._enter_module),
            modules.register_module_forward_hook(lambda *_: self.places.leave(), always_call=True),
            register_optimizer_step_pre_hook(self._enter_optimiser),
            register_optimizer_step_post_hook(self._leave_optimiser),
        ):
            stack.enter_context(hook)
        with AsOnGpu(self.stand_ins, self.recorder), self.recorder:
            period = steady_period(
                partial(self._call, function, arguments, named), self.counters, self._has_optimiser
            )
        return self.recorder.recording_of(period)

    def _call(
        self, function: Callable[..., Any], arguments: Sequence[Any], named: Mapping[str, Any]
    ) -> FunctionCall:
        behind_last_answers, start = self.recorder.behind_answers(), self.recorder.start_call()
        self._calls += 1
        with guarding_files(self._written, only_those=self._calls > 2), self.counters.watching() as observed:
            result = function(*arguments, **named)
        alive = self.recorder.storages.alive()
        del result  # the caller holds it to the end of the call
        observed.is_opaque |= self.recorder.behind_answers() != behind_last_answers
        return FunctionCall(start, self.recorder.operators[start:], alive, observed)

    def _has_optimiser(self) -> bool:
        return any(issubclass(type(it), torch.optim.Optimizer) for it in self.originals.seen.values())

    def _mend_caches(self, error: type[BaseException] | None, *_: Any) -> None:
        """The function may have left a tensor where nothing puts it back, as in an `lru_cache`."""
        if (device := self.stand_ins.real_device).type == "meta":
            return
        torch.clear_autocast_cache()
        for tensor in self.recorder.storages.outliving():
            try:
                with torch.random.fork_rng(devices=[]):
                    numbers = self.recorder.value(tensor, "").to(device)
            except InputError:
                if not error:  # whose traceback holds tensors too
                    note("the function kept a result in a cache, and that has no numbers. Clear the cache.")
            else:
                tensor.data = numbers

    def _label(self, tensor: Any, name: str, kind: str) -> None:
        if isinstance(tensor, torch.Tensor):
            with self._ignored():
                self.stand_ins.replace(tensor, even_a_number=kind == "weights")
                if tensor.is_meta:
                    self.recorder.storages.label(tensor, name, kind)
                    self.recorder.storages.watch_gradient(tensor, name)

    def _enter_module(self, module: torch.nn.Module, _: Any) -> None:
        if self.places.enter(module):
            self.originals.keep(module)
            for name, tensor in (*module.named_parameters(), *module.named_buffers()):
                self._label(tensor, name, "weights")

    def _enter_optimiser(self, optimiser: torch.optim.Optimizer, *_: Any) -> None:
        self.originals.keep(optimiser)
        self.places.in_optimiser = True
        self._label_state(optimiser)

    def _leave_optimiser(self, optimiser: torch.optim.Optimizer, *_: Any) -> None:
        self.places.in_optimiser = False
        self._label_state(optimiser)

    def _label_state(self, optimiser: torch.optim.Optimizer) -> None:
        for group in optimiser.param_groups:
            for parameter in group["params"]:
                self._label(parameter, "a parameter", "weights")
        for state in optimiser.state.values():
            for key, tensor in state.items():
                self._label(tensor, key, "optimiser state")
