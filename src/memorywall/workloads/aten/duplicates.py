"""Finds operators that only repeat an earlier one, as when autocast converts one input for three products."""

from collections import Counter
from typing import Any

from memorywall.workloads.aten.effects import TraitsOf, effects_of
from memorywall.workloads.aten.recording import Operator, Recording, View, with_views


def without_duplicates(recording: Recording, traits_of: TraitsOf) -> dict[int, Operator]:
    """The other operators, by their places.

    They read the earlier result, which must still have been alive.
    """
    operators, storages = recording.operators, recording.storages
    effects = [effects_of(it, traits_of(it)) for it in operators]
    changed = {it for each in effects for it in each.changes}
    same_as: dict[int, int] = {}
    made: dict[tuple[Any, ...], int] = {}
    versions, kept = Counter[int](), {}

    def renamed(view: View) -> View:
        return view._replace(storage=same_as[view.storage]) if view.storage in same_as else view

    for place, (operator, effect) in enumerate(zip(operators, effects, strict=True)):
        if not same_as.keys().isdisjoint(effect.reads):
            operator = operator._replace(arguments=with_views(operator.arguments, renamed))
        versions.update(effect.changes)
        # An optimiser's numbers change from step to step, so two that are equal now may not stay so.
        is_pure = effect.is_repeatable and not effect.keeps_its_place and operator.phase != "optimiser"
        if is_pure and effect.reads and len(effect.creates) == 1 and not effect.changes:
            (result,) = effect.creates
            if result not in changed and storages[result].end <= len(operators):
                key = operator.name, repr(operator.arguments), *(versions[it] for it in effect.reads)
                if key in made and storages[made[key]].end > place:
                    same_as[result] = made[key]
                    continue
                made[key] = result
        kept[place] = operator
    return kept
