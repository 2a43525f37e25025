"""A recording's operators as a plan runs them: without duplicates, and with the updates in buckets."""

from typing import NamedTuple

from memorywall.workloads.aten.buckets import Piece, in_buckets
from memorywall.workloads.aten.duplicates import without_duplicates
from memorywall.workloads.aten.effects import Effects, TraitsOf, effects_of
from memorywall.workloads.aten.recording import Operator, Recording


class Portion(NamedTuple):
    """An operator, or its piece for one bucket."""

    piece: Piece
    operator: Operator
    effects: Effects


def portions(recording: Recording, traits_of: TraitsOf) -> list[Portion]:
    operators = without_duplicates(recording, traits_of)
    pieces = [(it, it.of(operators[it.place])) for it in in_buckets(operators)]
    return [Portion(piece, it, effects_of(it, traits_of(it))) for piece, it in pieces]
