"""`TaskProgram`: a user's functions on arrays, to be profiled and then run under a migration plan."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from importlib.util import find_spec
from numbers import Integral
from typing import Any

from memorywall._base.errors import InputError
from memorywall._base.units import format_quantity
from memorywall.plan.planner import make_plan, resident_plan, retimed
from memorywall.plan.problem import LinkRates
from memorywall.plan.replay import InvalidPlanError, replay
from memorywall.records.graph_file import Link
from memorywall.records.plan_file import Plan
from memorywall.runtime.execute.backend import Backend
from memorywall.runtime.execute.calls import BoundTask, first_changed, stamps
from memorywall.runtime.execute.executor import RUN, STORE, Form, Script, Timing, execute, write_script
from memorywall.runtime.execute.judged_plan import forecast_seconds, judged_plan
from memorywall.runtime.execute.link_rates import link_for
from memorywall.workloads.task_graph import TaskGraph, brief

DEVICES = ("cuda", "cpu", "numpy")
_INSTANT = Link(1e30, 1e30)
_PROFILE_SHARE = 0.8  # of the free memory. The rest is for the tasks' temporaries.
_GUESSED_SECONDS = 1e-3


@dataclass(frozen=True)
class Run:
    """A run holds the measured peak memory and times of one execution, and its outputs."""

    peak_bytes: int  # on a GPU, with the libraries' workspaces and the tasks' temporaries
    seconds: float
    seconds_with_transfers: float  # from every input on the host to every output on the host
    predicted_seconds: float | None  # from the profile, if one was taken
    outputs: dict[str, Any] = field(repr=False)


class TaskProgram:
    """A task program runs functions on arrays. Declare the arrays, then the tasks in program order.

    Inputs are copied and never changed, unless adopted.

    `device` is "cuda" or "cpu" for PyTorch tensors, or "numpy".
    """

    def __init__(self, device: str = "cuda") -> None:
        self._backend = backend_of(device)
        self._graph = TaskGraph()  # its tasks take no time
        self._forms: dict[str, Form] = {}
        self._inputs: dict[str, Any] = {}
        self._adopted: set[str] = set()
        self._by_columns: set[str] = set()  # the inputs that were given in Fortran order
        self._written: set[str] = set()
        self._calls: dict[str, BoundTask] = {}
        self._timed: dict[int, TaskGraph] = {}  # for each GPU that was profiled
        self._examined = False

    def add_input(self, name: str, value: Any, *, output: bool = False, adopt: bool = False) -> str:
        """Declares an array that has a value before the first task, and returns its name.

        With `adopt`, the value itself is the host's copy. A run then needs no second one, and overwrites it.
        """
        try:
            array = self._backend.as_array(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"array {brief(name)}: {brief(value)} is not an array of numbers.") from error
        if adopt and not hasattr(value, "dtype"):
            raise InputError(
                f"array {brief(name)} cannot be adopted: it is a {type(value).__name__}. Give an array."
            )
        if adopt and (lack := self._backend.lack_as_host_copy(array)):
            raise InputError(f"array {brief(name)} cannot be adopted: {lack}.")
        self._declare(name, tuple(array.shape), array.dtype, input=True, output=output)
        self._inputs[name] = array
        self._adopted |= {name} if adopt else set()
        if self._backend.is_by_columns(array):
            self._by_columns.add(name)
        return name

    def add_array(self, name: str, shape: Sequence[int], dtype: Any, *, output: bool = False) -> str:
        """Declares an array that a task creates, and returns its name."""
        if not isinstance(shape, Sequence) or not all(isinstance(n, Integral) and n >= 0 for n in shape):
            raise InputError(f"array {brief(name)}: its shape is {brief(shape)}. Give sizes, such as (8, 4).")
        return self._declare(name, tuple(map(int, shape)), dtype, input=False, output=output)

    def add_task(
        self,
        name: str,
        function: Callable[..., Any],
        *,
        reads: Sequence[str] = (),
        writes: Sequence[str] = (),
    ) -> None:
        """Declares a task, whose `function` gets the arrays of `reads`, then those only in `writes`.

        It fills or updates those of `writes` in place, and must keep no array after it returns.
        """
        if not callable(function):
            raise InputError(f"task {brief(name)}: {brief(function)} is not a function. Give one.")
        if not isinstance(reads, Sequence) or not isinstance(writes, Sequence):
            raise InputError(f"task {brief(name)}: give reads and writes as lists, in the function's order.")
        self._graph.add_task(name, 0.0, reads=reads, writes=writes)
        arguments = (*reads, *(array for array in writes if array not in reads))
        overwrites = frozenset(
            array
            for array in writes
            if array not in reads and (array in self._inputs or array in self._written)
        )
        self._calls[name] = BoundTask(self._graph.tasks[name], function, arguments, overwrites)
        self._written.update(writes)
        self._forget_runs()

    def profile(self) -> tuple[TaskGraph, Link]:
        """Runs the program twice, and returns what `make_plan` needs: the second run's times, and the link.

        A program that does not fit the device migrates meanwhile. The link's rates are those with both
        directions busy, so `make_plan` leaves part of a cap on time unused. `plan` does better.
        """
        link = self._rates().shared
        return self._time_tasks(link), link

    def plan(
        self,
        *,
        max_overhead: float | None = None,
        max_memory: int | None = None,
        link: Link | None = None,
        seconds: Mapping[str, float] | None = None,
    ) -> Plan:
        """Returns a plan with the least memory within `max_overhead`, or least time within `max_memory`.

        `max_overhead` is a fraction (0.04 is 4%), and `max_memory` is in bytes.
        With both, it is the least memory that meets both. With neither, `max_overhead` is 0.04. Plans are
        judged by their predicted time on this machine, and the program is profiled first if it has not been.

        To plan for another machine, give its `link`, and each task's `seconds` there by name. What is given
        is not measured, so with both nothing runs.
        """
        if link is not None and not isinstance(link, Link):
            raise InputError(f"link is {brief(link)}. Give a `memorywall.Link`, such as Link(25e9, 25e9).")
        rates = self._rates() if link is None else LinkRates(link, link)
        if seconds is None:
            graph = self._timed.get(self._backend.place) or self._time_tasks(rates.shared)
        else:
            graph = self._with_given_times(seconds)
        plan = judged_plan(graph, rates, max_overhead=max_overhead, max_memory=max_memory)
        # The search may have assumed a slower link than the one asked about.
        return plan if link is None else retimed(graph, link, plan)

    def run(self, plan: Plan | None = None) -> Run:
        """Runs the program and returns a `Run`. No plan gives the baseline: program order, no migration."""
        script = write_script(self._graph, self._checked(plan))
        # A GPU examines its tasks only while profiling, which must not store over an adopted input.
        may_lose_values = (
            not self._backend.is_host
            and any(call.overwrites for call in self._calls.values())
            and not any(step.lane == STORE and step.name in self._adopted for step in script.steps)
        )
        if not self._examined and (may_lose_values or self._by_columns & self._written):
            self._execute(script, profiling=True)  # examining must not count in the run's figures
        timing, host = self._execute(script, profiling=False)
        timed = self._timed.get(self._backend.place)
        predicted = forecast_seconds(timed, script, self._rates()) if timed else None
        outputs = {name: host[name] for name, array in self._graph.arrays.items() if array.output}
        return Run(timing.peak_bytes, timing.seconds, timing.seconds_with_transfers, predicted, outputs)

    def _time_tasks(self, link: Link) -> TaskGraph:
        plan, room = resident_plan(self._graph, _INSTANT), _PROFILE_SHARE * self._backend.free_bytes()
        if plan.peak_bytes > room:
            guessed = self._graph.with_seconds(dict.fromkeys(self._calls, _GUESSED_SECONDS))
            plan = make_plan(guessed, link, max_memory=int(room), method="scalable").plan
        script = write_script(self._graph, plan)
        self._execute(script, profiling=True)
        timing, _ = self._execute(script, profiling=True)
        timed = self._timed[self._backend.place] = self._graph.with_seconds(timing.task_seconds)
        return timed

    def _with_given_times(self, seconds: Mapping[str, float]) -> TaskGraph:
        if not isinstance(seconds, Mapping):
            raise InputError(
                f"seconds is {brief(seconds)}. Give a dictionary from tasks' names to their times."
            )
        for name in self._calls:
            if name not in seconds:
                raise InputError(f"seconds lacks the task {brief(name)}. Give a time for every task.")
        return self._graph.with_seconds(seconds)

    def _forget_runs(self) -> None:
        self._timed, self._examined = {}, False

    def _rates(self) -> LinkRates:
        return link_for(self._backend, self._graph)

    def _declare(self, name: str, shape: tuple[int, ...], dtype: Any, *, input: bool, output: bool) -> str:
        try:
            size = math.prod(shape) * self._backend.item_bytes(dtype)
        except TypeError:
            raise InputError(
                f"array {brief(name)}: {brief(dtype)} is not a type of number for this device."
            ) from None
        self._graph.add_array(name, size, input=input, output=output)
        self._forms[name] = Form(shape, dtype)
        self._forget_runs()
        return name

    def _checked(self, plan: Plan | None) -> Plan:
        if plan is None:
            return resident_plan(self._graph, _INSTANT)
        if not isinstance(plan, Plan):
            raise InputError(
                f"this {type(plan).__name__} is not a plan. Give `program.plan()`, or `make_plan(...).plan`."
            )
        try:
            return replay(self._graph, _INSTANT, plan.resident_at_start, plan.events)
        except InvalidPlanError as error:
            raise InputError(
                f"the plan is not one for this program: {error} Profile and plan again."
            ) from None

    def _execute(self, script: Script, *, profiling: bool) -> tuple[Timing, dict[str, Any]]:
        backend = self._backend
        if script.device_bytes > (free := backend.free_bytes()):
            needed, left = (format_quantity(n, "size", binary=True) for n in (script.device_bytes, free))
            raise InputError(f"this run needs {needed}, and the GPU has {left} free. Plan with `max_memory`.")
        staged = {step.name for step in script.steps if step.lane != RUN}
        if not profiling:
            staged.update(stay.array for stay in script.first)
            staged.update(name for name, array in self._graph.arrays.items() if array.output)
        elif spoilt := next(
            (step.name for step in script.steps if step.lane == STORE and step.name in self._adopted), None
        ):
            raise InputError(
                "the program does not fit the device, so profiling would overwrite the adopted input "
                f"{brief(spoilt)}. Profile a smaller program with the same tasks, and give their times to "
                "`plan` as `seconds`."
            )
        staged -= self._adopted
        host = self._inputs | {name: backend.on_host(*self._forms[name]) for name in sorted(staged)}
        for name in staged & self._inputs.keys():
            host[name][...] = self._inputs[name]  # this waits, even for an input on another GPU
        # Reading every operand would spoil a GPU's times, so there it is done only while profiling warms up.
        examining = not self._examined and (profiling or backend.is_host)

        def run_task(name: str, arrays: dict[str, Any]) -> None:
            if examining:
                self._calls[name].examine(backend, arrays, self._by_columns)
            else:
                self._calls[name].run(backend, arrays)

        copied = {name: array for name, array in self._inputs.items() if name not in self._adopted}
        input_stamps = partial(stamps, backend, copied, examining and backend.is_host)
        before = input_stamps()
        timing = execute(backend, script, self._forms, host, run_task, profiling=profiling)
        if changed := first_changed(before, input_stamps()):
            raise InputError(
                f"a task changes the value given for {brief(changed)}, and not the program's copy of it. "
                "Add it to the task's `writes`, and use the array that the function gets."
            )
        self._examined |= examining
        return timing, host


@cache
def backend_of(device: str) -> Backend:
    if device not in DEVICES:
        raise InputError(f"unknown device {brief(device)}. Choose from {', '.join(DEVICES)}.")
    if device == "numpy":
        return Backend()
    if not find_spec("torch"):
        raise InputError(f'device "{device}" needs PyTorch. Run `pip install torch`, or use device="numpy".')
    from memorywall.runtime.execute.torch_backends import CpuBackend, CudaBackend

    return CudaBackend() if device == "cuda" else CpuBackend()
