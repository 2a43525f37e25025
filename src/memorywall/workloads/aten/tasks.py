"""A recording as a step for the planner: repeated calls are unrolled, and each operator is a task."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, groupby
from typing import NamedTuple

from memorywall.workloads.allocator import aligned
from memorywall.workloads.aten.effects import Effects, effects_of, traits_by_name
from memorywall.workloads.aten.recording import Operator, Recording, Storage, View, with_views
from memorywall.workloads.task_graph import SteadyStep, TaskGraph

_MOST_ADDED_OPERATORS = 10_000  # planning many more would take minutes


def unrolled(recording: Recording) -> Recording:
    """Copies of a call go before it, each with its own new tensors. A very long run of calls is shortened."""
    if not (repeated := sum(it.times > 1 for it in recording.operators)):
        return recording._replace(calls=1)
    operators, added = list[Operator](), list[Storage]()
    places: list[int] = []  # the new place of each old operator
    earliest: dict[int, int] = {}  # the new place from which the copies need each old storage
    for times, group in groupby(recording.operators, lambda operator: operator.times):
        run, start = [it._replace(times=1) for it in group], len(places)
        effects = [effects_of(it, traits_by_name(it)) for it in run] if times > 1 else []
        created = [storage for it in effects for storage in it.creates]
        for storage in {storage for it in effects for storage in it.reads} - set(created):
            earliest.setdefault(storage, len(operators))
        for _ in range(min(times - 1, _MOST_ADDED_OPERATORS // repeated)):
            fresh, shift = {}, len(operators) - start
            for storage in created:
                old, fresh[storage] = recording.storages[storage], len(recording.storages) + len(added)
                added.append(
                    old._replace(first=old.first + shift, end=min(old.end, start + len(run)) + shift)
                )
            rename = partial(_renamed, fresh)
            operators += [
                operator._replace(
                    arguments=with_views(operator.arguments, rename),
                    results=with_views(operator.results, rename),
                )
                for operator in run
            ]
        places += range(len(operators), len(operators) + len(run))
        operators += run
    ends = [0, *(it + 1 for it in places), len(operators) + 1]
    starts = [0, *places[1:], len(operators)]
    storages = [
        storage._replace(
            first=min(starts[min(storage.first, len(places))], earliest.get(place, len(operators))),
            end=ends[min(storage.end, len(places) + 1)],
        )
        for place, storage in enumerate(recording.storages)
    ]
    return Recording(tuple(operators), (*storages, *added), recording.tf32)


def _renamed(storages: dict[int, int], view: View) -> View:
    return view._replace(storage=storages.get(view.storage, view.storage))


_OTHERS = "all else"
_MAY_REST = ("weights", "optimiser state", "gradients")


class Expense(NamedTuple):
    seconds: float
    workspace_bytes: int = 0


class Chore(NamedTuple):
    operator: Operator
    effects: Effects
    expense: Expense


def place_in(name: str) -> int:
    """Returns the index of the operator or the storage that a task or an array is named after.

    Workspaces have none, and give -1.
    """
    first = name.partition(" ")[0]
    return int(first) if first.isdigit() else -1


def _plain_peak(recording: Recording, expenses: Sequence[Expense]) -> int:
    change = [0] * (len(expenses) + 2)
    for storage in recording.storages:
        change[storage.first] += aligned(storage.bytes)
        change[min(storage.end, len(expenses) + 1)] -= aligned(storage.bytes)
    return max(
        held + expense.workspace_bytes for held, expense in zip(accumulate(change), expenses, strict=False)
    )


def steady_step(
    recording: Recording,
    work: Sequence[Chore],
    plain_expenses: Sequence[Expense],
    library_bytes: int,
) -> SteadyStep:
    """Builds a recording's task graph, as a step that repeats.

    `work` is the recording's operators, or their pieces. `plain_expenses` are of the whole operators.
    `library_bytes` are held throughout, as cuBLAS's workspace is.
    """
    storages, graph = recording.storages, TaskGraph()
    created = {it for each in work for it in each.effects.creates}
    inputs = {it for each in work for it in each.effects.reads} - created
    lasting = inputs | {
        place for place, storage in enumerate(storages) if storage.end > len(recording.operators)
    }
    names = {place: f"{place} {storages[place].name}" for place in sorted(created | inputs)}
    for place, name in names.items():
        graph.add_array(name, aligned(storages[place].bytes), input=place in inputs, output=place in lasting)
    untouched = sum(aligned(storages[it].bytes) for it in lasting - names.keys())
    graph.add_array(_OTHERS, library_bytes + untouched, input=True, output=True)

    last_backward = max(
        (n for n, portion in enumerate(work) if portion.operator.phase == "backward"), default=len(work)
    )
    backward, updates, repeatable = set(), set(), {}
    for number, (operator, effects, expense) in enumerate(work):
        task, writes = (
            f"{number} {operator.base_name}",
            [names[it] for it in effects.creates + effects.changes],
        )
        if expense.workspace_bytes:
            writes.append(graph.add_array(f"within {task}", expense.workspace_bytes))
        graph.add_task(task, expense.seconds, reads=[names[it] for it in effects.reads], writes=writes)
        if operator.phase == "backward":
            backward.add(task)
        elif (operator.phase == "optimiser" or number > last_backward) and not effects.keeps_its_place:
            updates.add(task)
        if effects.is_repeatable:
            repeatable[task] = tuple(names[it] for it in effects.statistics)

    # If other code updates the weights, it needs them and their gradients on the device.
    is_whole = not backward or any(
        storages[place].kind == "weights" for each in work[last_backward:] for place in each.effects.changes
    )
    fixed = {it for it in inputs if storages[it].kind not in _MAY_REST}
    resting = (
        place for place in lasting & names.keys() - fixed if is_whole and storages[place].kind in _MAY_REST
    )
    return SteadyStep(
        graph,
        frozenset(backward),
        frozenset(updates),
        repeatable,
        fixed=frozenset({_OTHERS, *(names[it] for it in fixed)}),
        may_rest_on_host=frozenset(names[it] for it in resting),
        plain_seconds=sum(it.seconds for it in plain_expenses),
        plain_bytes=_plain_peak(recording, plain_expenses) + library_bytes,
    )
