"""The compiled loops that lay out an order's uses, and choose which buffers to evict in it.

Tasks are numbered by position, and uses likewise. Position 0 is the first placement, which uses every input.
"""

import numpy as np

from memorywall._base.compiling.loops import compiled
from memorywall.plan.problem import Flags, Ints

_ABSENT, _IN_USE = -1, -2
# A set of numbers has a bit for each, in words of 32. Two more rows mark the words that are not empty.
_SHIFT, _LAST_BIT, _LEVELS = 5, 31, 3


@compiled()
def lay_out(
    order: Ints, first_use: Ints, use_buffer: Ints, use_writes: Flags, inputs: Ints, is_output: Flags
) -> tuple[Ints, Ints, Flags, Ints, Ints]:
    """For each position its first use. For each use its buffer, whether it writes, its next task and rank.

    A later rank is needed further ahead, or as far ahead but has been idle longer.
    """
    uses, end = len(inputs) + len(use_buffer), len(order) + 1
    starts, buffer, writes = np.zeros(end + 1, np.int64), np.empty(uses, np.int64), np.zeros(uses, np.bool_)
    for use in range(len(inputs)):
        buffer[use] = inputs[use]
    starts[1] = at = len(inputs)
    for position, task in enumerate(order):
        for use in range(first_use[task], first_use[task + 1]):
            buffer[at], writes[at], at = use_buffer[use], use_writes[use], at + 1
        starts[position + 2] = at

    needed_at, next_task = np.empty(len(is_output), np.int64), np.empty(uses, np.int64)
    for it in range(len(is_output)):
        # After its last use, an output is next needed at the end, and anything else later still.
        needed_at[it] = end if is_output[it] else end + 1
    ranked_below = np.zeros(end + 3, np.int64)
    for position in range(end - 1, -1, -1):
        for use in range(starts[position], starts[position + 1]):
            next_task[use], needed_at[buffer[use]] = needed_at[buffer[use]], position
            ranked_below[next_task[use] + 1] += 1
    for position in range(end + 2):
        ranked_below[position + 1] += ranked_below[position]
    rank = np.empty(uses, np.int64)
    for use in range(uses - 1, -1, -1):
        rank[use] = ranked_below[next_task[use]]
        ranked_below[next_task[use]] += 1
    return starts, buffer, writes, next_task, rank


@compiled()
def choose_evictions(
    first_use: Ints, buffer: Ints, next_task: Ints, rank: Ints, size: Ints, room: int, window: int
) -> Flags:
    """Marks the uses after which a buffer may leave, so that the others fit in `room`.

    The victim is the buffer needed furthest ahead. Those used in the last `window` tasks are spared while
    there is another, since their memory comes free too late for a prefetch.
    """
    uses = len(buffer)
    leaves, use_at = np.zeros(uses, np.bool_), np.empty(uses, np.int64)
    last_use = np.full(len(size), _ABSENT)
    # The ranks of the idle buffers' last uses: all of them, and those from before the window.
    shape = _LEVELS, (uses >> _SHIFT) + 1
    idle, aged = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
    held = 0
    for task in range(len(first_use) - 1):
        if task > window:
            for use in range(first_use[task - window - 1], first_use[task - window]):
                if last_use[buffer[use]] == use:
                    _add(aged, rank[use])
        for use in range(first_use[task], first_use[task + 1]):
            before, last_use[buffer[use]] = last_use[buffer[use]], _IN_USE
            if before == _ABSENT:
                held += size[buffer[use]]
            else:
                _discard(idle, rank[before])
                _discard(aged, rank[before])
        while held > room:
            victim = _largest(aged)
            # A buffer that is needed again within the window would come straight back.
            if victim < 0 or next_task[use_at[victim]] <= min(task + window, len(first_use) - 2):
                victim = _largest(idle)
            if victim < 0:
                break
            _discard(idle, victim)
            _discard(aged, victim)
            use = use_at[victim]
            leaves[use], last_use[buffer[use]] = True, _ABSENT
            held -= size[buffer[use]]
        for use in range(first_use[task], first_use[task + 1]):
            last_use[buffer[use]], use_at[rank[use]] = use, use
            _add(idle, rank[use])
    return leaves


@compiled(forceinline=True, _nrt=False)
def _add(numbers: Ints, number: int) -> None:
    for level in range(_LEVELS):
        numbers[level, number >> _SHIFT] |= 1 << (number & _LAST_BIT)
        number >>= _SHIFT


@compiled(forceinline=True, _nrt=False)
def _discard(numbers: Ints, number: int) -> None:
    is_empty = 1
    for level in range(_LEVELS):
        word = numbers[level, number >> _SHIFT] & ~(is_empty << (number & _LAST_BIT))
        numbers[level, number >> _SHIFT], is_empty = word, int(word == 0)
        number >>= _SHIFT


@compiled(forceinline=True, _nrt=False)
def _largest(numbers: Ints) -> int:
    """Or -1, if there is none."""
    number = numbers.shape[1] >> (_SHIFT * (_LEVELS - 1))
    while number >= 0 and not numbers[_LEVELS - 1, number]:
        number -= 1
    for level in range(_LEVELS - 1, -1, -1):
        if number >= 0:
            # A float's exponent is the place of its highest bit.
            number = (number << _SHIFT) + (np.float64(numbers[level, number]).view(np.int64) >> 52) - 1023
    return number
