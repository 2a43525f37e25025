"""Writes out the calls that a recording keeps only once, for a planner that must see each of them."""

from functools import partial
from itertools import groupby

from memorywall.workloads.aten.effects import effects_of, traits_by_name
from memorywall.workloads.aten.recording import Operator, Recording, Storage, View, with_views

_MOST_ADDED_OPERATORS = 10_000  # planning many more would take minutes


def unrolled(recording: Recording) -> Recording:
    """Copies of a call go before it, each with its own new tensors. A very long run of calls is shortened."""
    if not (repeated := sum(it.times > 1 for it in recording.operators)):
        return recording._replace(calls=1)
    operators, added = list[Operator](), list[Storage]()
    places: list[int] = []  # the new place of each old operator
    earliest: dict[int, int] = {}  # the new place from which the copies need each old storage
    for times, group in groupby(recording.operators, lambda it: it.times):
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
                it._replace(
                    arguments=with_views(it.arguments, rename), results=with_views(it.results, rename)
                )
                for it in run
            ]
        places += range(len(operators), len(operators) + len(run))
        operators += run
    ends = [0, *(it + 1 for it in places), len(operators) + 1]
    starts = [0, *places[1:], len(operators)]
    storages = [
        it._replace(
            first=min(starts[min(it.first, len(places))], earliest.get(place, len(operators))),
            end=ends[min(it.end, len(places) + 1)],
        )
        for place, it in enumerate(recording.storages)
    ]
    return Recording(tuple(operators), (*storages, *added), recording.tf32)


def _renamed(storages: dict[int, int], view: View) -> View:
    return view._replace(storage=storages.get(view.storage, view.storage))
