import itertools
import random

import numpy as np
import pytest

from memorywall.plan.packing import Stay, Stays, assign_offsets, packed
from memorywall.workloads.allocator import ALIGNMENT


@pytest.mark.parametrize("seed", range(10))
def test_stays_that_meet_in_time_never_meet_in_memory(seed):
    pick, first, rows, blocks = random.Random(seed), [], [], []
    for block in range(80):
        first.append(len(rows))
        arrives, within = pick.randrange(100), 0
        for _ in range(pick.choice((1, 1, 3))):
            rows.append((within, size := pick.choice((1, 2, 5, 16)), arrives, arrives + pick.randint(1, 30)))
            blocks.append(block)
            within += size
    offsets, needed = packed(Stays(np.array([*first, len(rows)]), *np.array(rows).T.copy()))
    cells = [
        cell
        for block, (within, size, arrives, leaves) in zip(blocks, rows, strict=True)
        for cell in itertools.product(range(arrives, leaves), offsets[block] + within + np.arange(size))
    ]
    assert len(set(cells)) == len(cells)
    assert max(address for _, address in cells) + 1 == needed
    assert needed <= 1.25 * np.bincount([time for time, _ in cells]).max()


@pytest.mark.parametrize("sizes", [[4], [1, 2, 3, 40]])
@pytest.mark.parametrize("seed", range(3))
def test_arrays_on_the_device_together_never_overlap(seed, sizes):
    pick = random.Random(seed)
    stays = [Stay("", pick.choice(sizes) * ALIGNMENT, t, t + pick.randint(1, 20)) for t in range(100)]
    needed = assign_offsets(stays)
    for a, b in itertools.combinations(stays, 2):
        assert a.leaves <= b.arrives or a.offset + a.bytes <= b.offset or b.offset + b.bytes <= a.offset
    peak = max(sum(it.bytes for it in stays if it.arrives <= t < it.leaves) for t in range(100))
    assert needed == max(it.offset + it.bytes for it in stays)
    assert needed == peak if len(sizes) == 1 else needed < 1.25 * peak


def test_an_array_takes_the_place_that_was_left_longest_ago():
    stays = [Stay("a", 1, 0, 5), Stay("b", 1, 1, 3), Stay("c", 1, 6, 9), Stay("d", 1, 7, 9)]
    assert assign_offsets(stays) == 2 * ALIGNMENT
    assert [stay.offset for stay in stays] == [0, ALIGNMENT, ALIGNMENT, 0]
