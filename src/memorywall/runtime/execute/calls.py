"""Calls a task's function, and refuses what would change the program's answer unseen."""

import math
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from memorywall._base.errors import InputError
from memorywall.runtime.execute.backend import Backend
from memorywall.workloads.task_graph import Task, brief

Arrays = Mapping[str, Any]

# Of the largest value. Libraries add in another order for another layout, and half precision shows it.
_ROUNDING = 0.05
# A task that draws one random bit repeats itself this often once in a billion times.
_REPEATS = 15


@dataclass(frozen=True)
class BoundTask:
    task: Task
    function: Callable[..., Any]
    arguments: tuple[str, ...]
    overwrites: frozenset[str]  # the arrays that are only in `writes`, and have an earlier value

    def run(self, backend: Backend, arrays: Arrays, *, thorough: bool = False) -> None:
        """Calls the task, and checks its writes.

        With `thorough`, it also reads the arrays, to see writes that their library does not count.
        """
        name = self.task.name
        only_read = {array: arrays[array] for array in self.task.reads if array not in self.task.writes}
        before = stamps(backend, only_read, thorough)
        try:
            result = self._call(arrays)
        except Exception as error:
            error.add_note(f"in task {brief(name)}, which was given the arrays {brief(self.arguments)}")
            raise
        # `lambda a, b, c: a @ b` would leave c unwritten, and nothing else would show it.
        if hasattr(result, "dtype") and not backend.is_part_of(result, arrays.values()):
            raise InputError(
                f"task {brief(name)} returns a new array, which would be lost. "
                "Write it into an array of `writes`, with `out=` or `array[...] = value`."
            )
        if changed := first_changed(before, stamps(backend, only_read, thorough)):
            raise InputError(
                f"task {brief(name)} changes {brief(changed)}, which is only in its `reads`. "
                "Add it to `writes`, or work on a copy."
            )

    def examine(self, backend: Backend, arrays: Arrays, by_columns: Collection[str]) -> None:
        """Calls the task with thorough checks. `by_columns` names the inputs given in Fortran order.

        A plan does not keep the value of an array that is only in `writes`, so the task gets poison there.
        """
        reads, writes = self.task.reads, self.task.writes
        blank = [name for name in writes if name not in reads]
        updated = {name: backend.duplicate(arrays[name], False) for name in writes if blank and name in reads}
        for name in blank:
            arrays[name][...] = backend.poison(arrays[name])
        self._run_in_both_orders(backend, arrays, by_columns)
        has_integers = not all(math.isnan(backend.poison(arrays[name])) for name in writes)
        if blank and (has_integers or any(_is_nan(arrays[name]).any() for name in writes)):
            self._refuse_hidden_reads(backend, arrays, blank, updated)

    def _refuse_hidden_reads(
        self, backend: Backend, arrays: Arrays, blank: list[str], updated: Arrays
    ) -> None:
        """Calls the task with poison in one array at a time, and with zeros in the others."""

        def outcome(poisoned: str | None) -> Arrays:
            for name, before in updated.items():
                arrays[name][...] = before
            for name in blank:
                arrays[name][...] = backend.poison(arrays[name]) if name == poisoned else 0
            self._call(arrays)
            return {name: arrays[name] for name in self.task.writes}

        def repeats(poisoned: str | None, name: str, expected: Any) -> bool:
            return all((outcome(poisoned)[name] == expected).all() for _ in range(_REPEATS))

        clean = {name: backend.duplicate(array, False) for name, array in outcome(None).items()}
        for suspect in blank:
            spoilt = {name: backend.duplicate(array, False) for name, array in outcome(suspect).items()}
            for name, result in spoilt.items():
                is_float = math.isnan(poison := backend.poison(result))
                differs = _is_nan(result) & ~_is_nan(clean[name]) if is_float else result != clean[name]
                if name == suspect and name not in self.overwrites:
                    # A later task may fill what this one leaves of a new array.
                    differs &= (clean[name] != 0) | (~_is_nan(result) if is_float else result != poison)
                # Random integers differ too, but do not repeat.
                if differs.any() and (
                    is_float or (repeats(None, name, clean[name]) and repeats(suspect, name, result))
                ):
                    mend = (
                        "Add it to `reads`" if suspect in self.overwrites else "Make it an input, in `reads`"
                    )
                    raise InputError(
                        f"task {brief(self.task.name)} needs the earlier value of {brief(suspect)}, which is "
                        f"only in its `writes`, so a plan would lose that value. {mend}, or fill all of it."
                    )
        outcome(None)

    def _run_in_both_orders(self, backend: Backend, arrays: Arrays, by_columns: Collection[str]) -> None:
        """Runs the task in C order, and checks its writes to inputs that were given in Fortran order.

        Tasks get C order, in which LAPACK's `overwrite_a` and the like work on a copy, and say nothing.
        So a task that writes such an input is also tried on the order given.
        """
        doubtful = [name for name in self.task.writes if name in by_columns]
        before = stamps(backend, {name: arrays[name] for name in doubtful}, thorough=True)
        as_given = self._writes_in_given_order(backend, arrays, by_columns) if doubtful else {}
        self.run(backend, arrays, thorough=True)
        for name in doubtful:
            if name not in as_given:
                continue
            fault = f"task {brief(self.task.name)} gets {brief(name)} in C order, not the Fortran order given"
            mend = "Give its transpose as the input, and use `array.T` in the tasks."
            if backend.stamp(arrays[name], thorough=True) == before[name]:
                raise InputError(f"{fault}, and so overwrites only a copy of it. {mend}")
            if not backend.close(arrays[name], as_given[name], _ROUNDING):
                # A task that draws random numbers differs too, so this is no proof.
                warnings.warn(f"{fault}, and its result differs between the two. {mend}", stacklevel=1)

    def _writes_in_given_order(self, backend: Backend, arrays: Arrays, by_columns: Collection[str]) -> Arrays:
        """Runs the task on copies in the given memory order, and returns those that it changes."""
        try:
            copies = {name: backend.duplicate(array, name in by_columns) for name, array in arrays.items()}
            before = stamps(backend, copies, thorough=True)
            self._call(copies)
        except Exception:  # the task needs C order, which it will get, or the copies do not fit
            return {}
        after = stamps(backend, copies, thorough=True)
        return {name: copy for name, copy in copies.items() if before[name] != after[name]}

    def _call(self, arrays: Arrays) -> Any:
        return self.function(*[arrays[name] for name in self.arguments])


def _is_nan(array: Any) -> Any:
    return array != array


def stamps(backend: Backend, arrays: Arrays, thorough: bool) -> dict[str, object]:
    return {name: backend.stamp(array, thorough) for name, array in arrays.items()}


def first_changed(before: Mapping[str, object], after: Mapping[str, object]) -> str | None:
    return next((name for name in before if before[name] != after[name]), None)
