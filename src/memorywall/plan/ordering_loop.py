"""The compiled loop of `ordering`. Lists of lists come as the offsets and indices of a sparse matrix."""

import heapq
import math

import numpy as np

from memorywall._base.compiling.loops import compiled
from memorywall.plan.problem import Floats, Ints

_MAX_CANDIDATES = 1024
_LEANING = 1e-3


@compiled(error_model="numpy")
def grow_blocks(
    buffers_at: Ints,
    buffers: Ints,
    users_at: Ints,
    users: Ints,
    followers_at: Ints,
    followers: Ints,
    blockers: Ints,
    size: Floats,
    footprint: Floats,
    preference: Floats,
    block_sizes: Ints,
    squareness: float,
    adjacent: bool,
    side: int,
) -> tuple[Ints, Ints]:
    """Returns each strand's block, and its turn among all strands. `blockers` is used up.

    A block opens with the first strand that is ready. It then takes the ready strand that has the largest
    share of its bytes in the block already. A buffer counts for less the more strands share it, which
    grows a block along its short side, and so keeps it square.

    With `adjacent`, a block opens beside the one before and leans to its buffers, so that blocks line up
    even where the program's order gives no hint.

    With a `side`, at most that many strands of a block share a buffer, and a buffer's users are dealt evenly
    among as few blocks as that allows. Blocks then form a grid, with no thin remainder at its edge.
    """
    strands = len(blockers)
    block_of, turn = np.full(strands, -1), np.zeros(strands, np.int64)
    shared, shared_in = np.zeros(strands), np.full(strands, -1)
    sharers, sharers_in = np.zeros(len(size), np.int64), np.full(len(size), -1)
    unplaced, quota = users_at[1:] - users_at[:-1], np.zeros(len(size), np.int64)
    barred_in = np.full(strands, -1)
    candidates = np.empty(strands, np.uint32)  # an index without a sign needs no check of it
    ready = [strand for strand in range(strands) if blockers[strand] == 0]
    block, members, count, chosen = -1, 0, 0, -1
    for step in range(strands):
        if chosen < 0 or members >= block_sizes[block]:
            block, members, count = block + 1, 0, 0
            while chosen < 0 or block_of[chosen] >= 0:
                chosen = heapq.heappop(ready)
        block_of[chosen], turn[chosen] = block, step
        members += 1
        for buffer in buffers[buffers_at[chosen] : buffers_at[chosen + 1]]:
            if sharers_in[buffer] != block:
                sharers_in[buffer], sharers[buffer] = block, 0
                if side:
                    quota[buffer] = math.ceil(unplaced[buffer] / math.ceil(unplaced[buffer] / side))
            sharers[buffer] += 1
            unplaced[buffer] -= 1
            n = sharers[buffer]
            gain = size[buffer] * (1.0 if n == 1 else squareness * (1 / n - 1 / (n - 1)))
            for user in users[users_at[buffer] : users_at[buffer + 1]]:
                if shared_in[user] != block:
                    shared[user] *= _LEANING if adjacent and shared_in[user] == block - 1 else 0.0
                    shared_in[user] = block
                    if blockers[user] == 0 and block_of[user] < 0 and count < _MAX_CANDIDATES:
                        candidates[count] = user
                        count += 1
                shared[user] += gain
                if n == quota[buffer]:
                    barred_in[user] = block
        for follower in followers[followers_at[chosen] : followers_at[chosen + 1]]:
            blockers[follower] -= 1
            if blockers[follower] == 0:
                heapq.heappush(ready, np.int64(follower))  # type: ignore[misc]
                if shared_in[follower] == block and count < _MAX_CANDIDATES:
                    candidates[count] = follower
                    count += 1
        chosen, best = -1, -np.inf
        if adjacent or members < block_sizes[block]:
            for candidate in candidates[:count]:
                if block_of[candidate] < 0 and barred_in[candidate] != block:
                    score = shared[candidate] / footprint[candidate] + preference[candidate]
                    if score > best:
                        chosen, best = candidate, score
    return block_of, turn
