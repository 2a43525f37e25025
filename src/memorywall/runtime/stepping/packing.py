"""Gives every stay of a value an address in one allocation.

What one operator allocates lies side by side, as PyTorch's allocator lays it. So the stays of a *block* keep
their distances, and move together.
"""

from typing import NamedTuple

import numpy as np

from memorywall._base.compiling.loops import compiled
from memorywall.plan.problem import Floats, Ints

_ROUNDS, _FULL_EFFORT_STAYS = 150, 2_500
_GOOD_ENOUGH = 1.003


class Stays(NamedTuple):
    """Sorted by block. Each lasts from `arrives` until before `leaves`."""

    first: Ints  # of each block
    within: Ints  # its distance from the start of its block
    size: Ints
    arrives: Ints
    leaves: Ints


def packed(stays: Stays) -> tuple[Ints, int]:
    """The offset of each block, and the bytes needed.

    Blocks that stick out are placed earlier in the next round.
    """
    if not len(stays.size):
        return np.zeros(0, np.int64), 0
    change = np.zeros(stays.leaves.max() + 1, np.int64)
    np.add.at(change, stays.arrives, stays.size)
    np.subtract.at(change, stays.leaves, stays.size)
    least, starts = change.cumsum().max(), stays.first[:-1]
    sizes = np.maximum.reduceat(stays.size, starts).astype(float)
    lives = np.maximum.reduceat(stays.leaves - stays.arrives, starts).astype(float)
    found = [_raised(stays, it, least, 1) for it in (sizes, lives, sizes * lives, np.sqrt(sizes) * lives)]
    _, _, urgency = min(found, key=lambda it: it[1])
    rounds = int(_ROUNDS * min((_FULL_EFFORT_STAYS / len(stays.size)) ** 2, 1))
    offsets, size, _ = min(*found, _raised(stays, urgency, least, rounds + 1), key=lambda it: it[1])
    return offsets, size


def _raised(stays: Stays, urgency: Floats, least: int, rounds: int) -> tuple[Ints, int, Floats]:
    best, urgency, first_urgency = None, urgency.copy(), urgency
    for _ in range(rounds):
        offsets = _first_fit(stays, np.argsort(-urgency, kind="stable"))
        tops = offsets + np.maximum.reduceat(stays.within + stays.size, stays.first[:-1])
        if best is None or tops.max() < best[1]:
            best = offsets, int(tops.max()), first_urgency
        if best[1] <= _GOOD_ENOUGH * least:
            break
        urgency[tops > (least + best[1]) / 2] *= 1.5
    assert best
    return best


@compiled()
def _first_fit(stays: Stays, order: Ints) -> Ints:
    offsets, count = np.zeros(len(order), np.int64), 0
    placed = np.empty((len(stays.size), 4), np.int64)  # bottom, top, arrives, leaves; sorted by the bottom
    for block in order:
        members, offset, is_clear = range(stays.first[block], stays.first[block + 1]), 0, False
        while not is_clear:
            is_clear = True
            for stay in members:
                bottom, arrives, leaves = offset + stays.within[stay], stays.arrives[stay], stays.leaves[stay]
                for other in range(count):
                    if placed[other, 0] >= bottom + stays.size[stay]:
                        break
                    if placed[other, 2] < leaves and placed[other, 3] > arrives:
                        bottom = max(bottom, placed[other, 1])
                if bottom > offset + stays.within[stay]:
                    offset, is_clear = bottom - stays.within[stay], len(members) == 1
        offsets[block] = offset
        for stay in members:
            at, bottom = count, offset + stays.within[stay]
            while at and placed[at - 1, 0] > bottom:
                for column in range(4):
                    placed[at, column] = placed[at - 1, column]
                at -= 1
            placed[at] = bottom, bottom + stays.size[stay], stays.arrives[stay], stays.leaves[stay]
            count += 1
    return offsets
