"""The compiled loops that choose values to send to the host, and time a step that sends them.

Runs are numbered from 1. Position 0 is the start of the step and the last position its end. A *gap* lies
between two uses of a value, and the value may spend it on the host. An input is used at the start and at the
end, so it has a leading gap and a trailing one. If it spends both on the host, it *rests* there between
steps. Only one that rests may move at all, since the others must keep their addresses.
"""

from typing import NamedTuple

import numpy as np

from memorywall._base.compiling.loops import compiled
from memorywall.plan.problem import Flags, Floats, Ints

FETCH, STORE, RUN, FREE = range(4)
NONE = -1


class Gaps(NamedTuple):
    """Sorted by the position that they follow."""

    after: Ints
    before: Ints
    size: Ints
    version: Ints  # gaps of one value with no write between them have the same, and need only one store
    leading: Ints  # of the same input, if the value is one
    trailing: Ints
    alone: Floats  # seconds, by lane and gap
    shared: Floats


class Course(NamedTuple):
    """By position."""

    seconds: Floats
    held: Ints  # if nothing moves
    made: Ints  # bytes that are allocated as it starts


@compiled()
def choose(
    course: Course, gaps: Gaps, preferred: Ints, speed: float, duplex: float, enough: int
) -> tuple[Flags, Ints]:
    """The gaps that lower the peak towards `enough` with no waiting, on a link `speed` times the real one.

    Also gives, for each, the position at which its store should be over. `duplex` is how many lanes' worth of
    work the link does when both are busy.
    """
    end, count = len(course.seconds) - 1, len(gaps.after)
    held, busy = course.held.copy(), np.zeros((2, end + 1))
    chosen, is_stored = np.zeros(count, np.bool_), np.zeros(count, np.bool_)
    gone = gaps.before.copy()
    spare = np.zeros((2, end + 2))  # a lane's free seconds before each position
    while held.max() > enough:
        peak = int(held.argmax())
        for at in range(end + 1):
            both = duplex * course.seconds[at] - busy[FETCH, at] - busy[STORE, at]
            for lane in (FETCH, STORE):
                spare[lane, at + 1] = spare[lane, at] + max(
                    min(course.seconds[at] - busy[lane, at], both), 0.0
                )
        for gap in preferred:
            if chosen[gap]:
                continue
            lead, trail, left = gaps.leading[gap], gaps.trailing[gap], gaps.after[gap] + 1
            gone_by, back_from = peak, 0 if gap == trail else peak + 1
            if gap == trail and peak < gaps.before[lead]:
                gone_by, back_from = end, peak + 1
            elif peak < left or gaps.before[gap] <= peak < end or (peak == end and gaps.before[gap] < end):
                continue
            store, fetch = _needs(gaps, gap, is_stored, end, speed)
            if not _fits(gaps, gap, spare, store, fetch, gone_by, back_from):
                continue
            if trail not in (NONE, gap) and not chosen[trail]:  # the gap itself will have the next turn
                gap, gone_by, back_from = trail, end, 0
                store, fetch = _needs(gaps, gap, is_stored, end, speed)
                if not _fits(gaps, gap, spare, store, fetch, gone_by, back_from):
                    continue
            fetched = lead if gap == trail else gap
            gone[gap] = _reserve(spare[STORE], busy[STORE], store, gaps.after[gap] + 1, gone_by, 1)
            needed = gaps.before[fetched]
            back = _reserve(spare[FETCH], busy[FETCH], fetch, needed - 1, back_from - 1, -1) + 1
            if gap == trail:
                held[:back] -= gaps.size[gap]
                chosen[lead], gone[lead] = True, 0
            held[gone[gap] : end + 1 if gaps.before[gap] == end else back] -= gaps.size[gap]
            chosen[gap], is_stored[gaps.version[gap]] = True, True
            break
        else:
            break
    return chosen, gone


@compiled(_nrt=False)
def _needs(gaps: Gaps, gap: int, is_stored: Flags, end: int, speed: float) -> tuple[float, float]:
    """The seconds of its store and of its fetch."""
    lead = gaps.leading[gap]
    is_on_host = is_stored[gaps.version[gap]] or (lead != NONE and gaps.version[lead] == gaps.version[gap])
    returns = lead != NONE or gaps.before[gap] < end
    return 0.0 if is_on_host else gaps.alone[STORE, gap] / speed, returns * gaps.alone[FETCH, gap] / speed


@compiled(_nrt=False)
def _fits(
    gaps: Gaps, gap: int, spare: Floats, store: float, fetch: float, gone_by: int, back_from: int
) -> bool:
    needed = gaps.before[gaps.leading[gap] if gap == gaps.trailing[gap] else gap]
    stores_in_time = spare[STORE, gone_by] - spare[STORE, gaps.after[gap] + 1] >= store
    return stores_in_time and (fetch == 0 or spare[FETCH, needed] - spare[FETCH, back_from] >= fetch)


@compiled()
def _reserve(spare: Floats, busy: Floats, seconds: float, at: int, limit: int, direction: int) -> int:
    """Takes a lane's free time from `at` on. Returns the first position that was not needed."""
    while seconds > 0 and at != limit:
        taken = min(seconds, spare[at + 1] - spare[at])
        busy[at] += taken
        seconds, at = seconds - taken, at + direction
    return at


@compiled()
def earliest_fetches(gaps: Gaps, fetches: Ints, held: Ints, memory: int) -> Ints:
    """For gaps in the order of need, the first position from which each fits beside what is `held`."""
    held, earliest, floor = held.copy(), np.empty(len(fetches), np.int64), 1
    for number, gap in enumerate(fetches):
        at = gaps.before[gap]
        while at > max(floor, gaps.after[gap] + 1) and held[at - 1] + gaps.size[gap] <= memory:
            at -= 1
            held[at] += gaps.size[gap]
        earliest[number] = floor = at
    return earliest


class Transfers(NamedTuple):
    """Each is a row of the log. Each lane has a queue of them."""

    log: Ints  # the kind, and the gap or the position
    times: Floats  # the start and the end
    queue: Ints
    head: Ints
    tail: Ints
    left: Floats  # the share of its first transfer that a lane has still to do


@compiled(_nrt=False)
def _issue(lanes: Transfers, row: int, kind: int, subject: int, now: float) -> int:
    lanes.log[row, 0], lanes.log[row, 1], lanes.times[row, 0] = kind, subject, now
    lanes.times[row, 1] = np.inf if kind <= STORE else now
    if kind <= STORE:
        lanes.queue[kind, lanes.tail[kind]] = row
        lanes.tail[kind] += 1
    return row + 1


@compiled(_nrt=False)
def _advance(lanes: Transfers, gaps: Gaps, now: float, until: float, awaited: int) -> float:
    """Lets the lanes work until a time, or until the transfer in the row `awaited` is over."""
    while now < until and (awaited == NONE or lanes.times[awaited, 1] > now):
        fetching, storing = lanes.head[FETCH] < lanes.tail[FETCH], lanes.head[STORE] < lanes.tail[STORE]
        seconds = gaps.shared if fetching and storing else gaps.alone
        fetch = seconds[FETCH, lanes.log[lanes.queue[FETCH, lanes.head[FETCH]], 1]] if fetching else np.inf
        store = seconds[STORE, lanes.log[lanes.queue[STORE, lanes.head[STORE]], 1]] if storing else np.inf
        ends = lanes.left[FETCH] * fetch, lanes.left[STORE] * store
        passed = min(until - now, ends[FETCH], ends[STORE])
        now = until if passed == until - now else now + passed
        for lane, whole in ((FETCH, fetch), (STORE, store)):
            lanes.left[lane] -= passed / whole
            if ends[lane] <= passed or lanes.left[lane] <= 0:
                lanes.times[lanes.queue[lane, lanes.head[lane]], 1] = now
                lanes.head[lane], lanes.left[lane] = lanes.head[lane] + 1, 1.0
                if lanes.head[lane] < lanes.tail[lane]:
                    lanes.times[lanes.queue[lane, lanes.head[lane]], 0] = now
    return now


@compiled()
def forecast(
    course: Course,
    gaps: Gaps,
    moved: Ints,
    rests: Flags,
    fetches: Ints,
    earliest: Ints,
    memory: int,
    drag: float,
) -> tuple[Ints, Floats, int]:
    """What is issued, in order, with its times; and the peak. `rests` marks the gaps that begin on the host.

    A value that has been stored is freed only when its room is needed. A task is slowed by `drag` for each
    busy lane.
    """
    end, rows = len(course.seconds) - 1, len(course.seconds) + 3 * len(moved)
    lanes = Transfers(
        np.empty((rows, 2), np.int64),
        np.empty((rows, 2)),
        np.empty((2, rows), np.int64),
        np.zeros(2, np.int64),
        np.zeros(2, np.int64),
        np.ones(2),
    )
    store_row, is_stored = np.full(len(gaps.after), NONE), np.zeros(len(gaps.after), np.bool_)
    fetch_rows, lingers = np.empty(len(fetches), np.int64), np.zeros(len(gaps.after), np.bool_)
    now, row, left, freed, issued, arrived = 0.0, 0, 0, 0, 0, 0
    held = course.held[0]
    for gap in moved:
        if rests[gap]:
            held, is_stored[gaps.version[gap]] = held - gaps.size[gap], True
    peak = held
    for at in range(1, end + 1):
        while left < len(moved) and gaps.after[moved[left]] < at:
            gap, left = moved[left], left + 1
            if rests[gap]:
                continue
            if is_stored[gaps.version[gap]]:
                row, held = _issue(lanes, row, FREE, gap, now), held - gaps.size[gap]
            else:
                store_row[gap], is_stored[gaps.version[gap]], lingers[gap] = row, True, True
                row = _issue(lanes, row, STORE, gap, now)
        held += course.made[at]
        # Each turn makes room for one fetch, and the last for the task.
        while True:
            gap = fetches[issued] if issued < len(fetches) and earliest[issued] <= at else NONE
            is_urgent = gap == NONE or gaps.before[gap] == at
            size = 0 if gap == NONE else gaps.size[gap]
            while freed < left and (held + size > memory or at == end or (gap != NONE and lingers[gap])):
                oldest = moved[freed]
                if lingers[oldest]:
                    if not is_urgent and lanes.times[store_row[oldest], 1] > now:
                        break
                    now = _advance(lanes, gaps, now, np.inf, store_row[oldest])
                    row, held = _issue(lanes, row, FREE, oldest, now), held - gaps.size[oldest]
                    lingers[oldest] = False
                freed += 1
            if gap == NONE:
                break
            if not is_urgent and (held + size > memory or lingers[gap]):
                earliest[issued] = at + 1
                continue
            fetch_rows[issued], issued, held = row, issued + 1, held + size
            row = _issue(lanes, row, FETCH, gap, now)
        peak = max(peak, held)
        while arrived < issued and gaps.before[fetches[arrived]] == at:
            now, arrived = _advance(lanes, gaps, now, np.inf, fetch_rows[arrived]), arrived + 1
        if at < end:
            busy = int(lanes.head[FETCH] < lanes.tail[FETCH]) + int(lanes.head[STORE] < lanes.tail[STORE])
            row = _issue(lanes, row, RUN, at, now)
            now = _advance(lanes, gaps, now, now + course.seconds[at] * (1 + drag * busy), NONE)
            lanes.times[row - 1, 1] = now
            held += course.held[at + 1] - course.made[at + 1] - course.held[at]
    return lanes.log[:row], lanes.times[:row], peak
