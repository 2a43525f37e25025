import itertools
import random

import numpy as np
import pytest

from memorywall.runtime.stepping.packing import Stays, packed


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
