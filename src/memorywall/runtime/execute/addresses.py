"""Gives each stay of an array on the device an address in one allocation, before anything runs.

A general allocator cannot know when another stream will be done with a block, so it either waits or holds
more than the plan does. The plan knows every lifetime in advance.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

ALIGNMENT = 512  # as PyTorch's own: libraries choose their kernels by it


@dataclass
class Stay:
    """An array's time on the device, counted in the plan's events."""

    array: str
    bytes: int
    arrives: int
    leaves: int
    offset: int = 0

    @property
    def span(self) -> int:
        return -(-max(self.bytes, 1) // ALIGNMENT) * ALIGNMENT


def assign_offsets(stays: Sequence[Stay]) -> int:
    """Sets every `offset`, largest arrays first, and returns the bytes needed. Equal sizes waste none."""
    ordered = sorted(stays, key=lambda stay: (-stay.span, stay.arrives))
    arrives, leaves, spans = (
        np.array([getattr(stay, key) for stay in ordered], dtype=np.int64)
        for key in ("arrives", "leaves", "span")
    )
    offsets = np.zeros(len(ordered), dtype=np.int64)
    vacated: dict[int, int] = {}  # offset -> when the last stay of this size leaves it
    for index, stay in enumerate(ordered):
        if index and stay.span != spans[index - 1]:
            vacated = {}
        beside = np.flatnonzero((arrives[:index] < stay.leaves) & (leaves[:index] > stay.arrives))
        beside = beside[np.argsort(offsets[beside])]
        gap_starts = np.concatenate(([0], np.maximum.accumulate(offsets[beside] + spans[beside])))
        gap_ends = np.append(offsets[beside], np.iinfo(np.int64).max)
        # The place left longest ago is the least likely to be still in use when the run strays from the plan.
        known = np.array(sorted(vacated, key=vacated.__getitem__), dtype=np.int64)
        gap = np.searchsorted(gap_starts, known, side="right") - 1
        places = np.append(
            known[known + stay.span <= gap_ends[gap]], gap_starts[gap_ends - gap_starts >= stay.span]
        )
        stay.offset = offsets[index] = int(places[0])
        vacated[stay.offset] = stay.leaves
    return int((offsets + spans).max(initial=0))
