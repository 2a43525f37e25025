"""Calls a function until its calls repeat, and finds their period, as in gradient accumulation."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from memorywall.capturing.counters import Counters, Observed
from memorywall.errors import InputError, note
from memorywall.workloads.aten.recording import Operator, views_in

# The search ends once this many calls have shown nothing new.
_PATIENCE = 300
# It ends sooner, after both of these, unless gradients are still waiting for their update.
_SHORT_PATIENCE, _PATIENCE_IN_OPERATORS = 16, 30_000
_MOST_CALLS, _MOST_OPERATORS = 1200, 2_000_000
_MOST_COMPARISONS = 100_000  # that are repeated with the counters ahead


@dataclass(eq=False)
class FunctionCall:
    """One call that was run. It also stands for the equal ones that were skipped."""

    start: int  # the place of its first operator
    operators: Sequence[Operator]
    alive: Mapping[int, int]  # the bytes of each storage at its end
    observed: Observed
    # For each call that it stands for, how far the counters would have been ahead.
    shifts: list[Mapping[Hashable, int]] = field(default_factory=lambda: [{}])

    def __post_init__(self) -> None:
        self.phases = {it.phase for it in self.operators}
        # `AccumulateGrad` belongs to no module, and adds in place only to a gradient that is already there.
        self.accumulates = any(
            (it.base_name, it.module, it.phase) == ("add_", "", "backward") for it in self.operators
        )
        self.names = hash(tuple((it.name, it.module, it.phase) for it in self.operators))
        results = [view for it in self.operators for view in views_in(it.results)]
        self.signature = hash((self.names, tuple(it.shape for it in results)))
        self.size = len(self.operators) + sum(it.elements for it in results)

    @property
    def course(self) -> Hashable:
        """What must be equal for one call to be a repeat of another. Batches may differ in shape."""
        outcomes = tuple(it.outcome for it in self.observed.comparisons)
        return hash((self.names, outcomes, self.observed.flags, len(self.shifts)))


Period = list[tuple[FunctionCall, int]]  # calls, each with the number that it stands for


def steady_period(
    run: Callable[[], FunctionCall], counters: Counters, has_optimiser: Callable[[], bool]
) -> Period:
    """An ordinary step is called twice. More calls are made only if its state shows that they may differ."""
    search = _PeriodSearch(run(), run(), counters, has_optimiser)
    while not search.is_settled and not search.is_exhausted():
        try:
            call = run()
        except (Exception, SystemExit) as error:
            message = f"call {search.count + 2:,} of the function stopped ({type(error).__name__}: {error})"
            if search.lacks_update():
                raise InputError(f"{message}. Capturing must get past the optimiser's step.") from error
            note(f"{message}. The program has only the work of the calls before it.")
            break
        search.add(call)
    if search.lacks_update():
        note("the optimiser made no step in the calls that were followed, so the program has no update.")
    return search.period()


class _PeriodSearch:
    def __init__(
        self, warm_up: FunctionCall, call: FunctionCall, counters: Counters, has_optimiser: Callable[[], bool]
    ) -> None:
        self.calls, self._counters, self._has_optimiser = [call], counters, has_optimiser
        self._courses = [call.course]
        self._best: Period = []  # of the periods that were seen twice, the one with the most work
        observed = call.observed
        # Something decides when the optimiser steps, and it is no comparison that was seen.
        is_idle = any("backward" in it.phases and "optimiser" not in it.phases for it in (warm_up, call))
        self._is_blind = is_idle and observed.has_changed and not observed.comparisons and has_optimiser()
        self.is_settled = not (self._is_opaque(self.calls) or observed.flags or _first_change(self.calls))

    @property
    def count(self) -> int:
        return sum(len(it.shifts) for it in self.calls)

    def lacks_update(self) -> bool:
        """Whether gradients pile up for an optimiser that has not stepped."""
        has_stepped = any("optimiser" in it.phases for it in self.calls)
        return any(it.accumulates for it in self.calls) and not has_stepped and self._has_optimiser()

    def _is_opaque(self, calls: Sequence[FunctionCall]) -> bool:
        return self._is_blind or any(it.observed.is_opaque for it in calls)

    def add(self, call: FunctionCall) -> None:
        self.calls.append(call)
        self._courses.append(call.course)
        if len(self.calls) == 2 and not any(it.accumulates or "optimiser" in it.phases for it in self.calls):
            self._is_blind = False  # each call drops its gradients, so no update is waiting for them
        if period := self._period_of_operators():
            self._best, self.is_settled = period, True
        elif length := _repeated_ending(self._courses):
            earlier, block = self.calls[-2 * length : -length], self.calls[-length:]
            is_exact = all(a.signature == b.signature for a, b in zip(earlier, block, strict=True))
            if (is_exact or length > 1) and _size(block) > _size([it for it, _ in self._best]):
                self._best = _ending_with_update(_weighted(earlier + block))
            if self._is_opaque(block):
                return
            if not (change := _first_change(block)):
                self.is_settled = True
            elif is_exact:
                self._skip(block, change - 1)

    def _period_of_operators(self) -> Period | None:
        """The operators' period, if every comparison has gone both ways without leaving it.

        The comparisons may have a much longer one, as with a line of a log in every hundredth call.
        """
        runs = _merged(_weighted(self.calls))
        length = _repeated_ending([(it.signature, times) for it, times in runs])
        if self._is_opaque(self.calls) or not (length or len(runs) == 1):
            return None
        period = _ending_with_update(runs[-2 * length :]) if length else runs
        signatures, outcomes = {it.signature for it, _ in period}, defaultdict[Hashable, set[bool]](set)
        for call in self.calls:
            seen = Counter[Hashable]()
            for site, outcome, *_ in call.observed.comparisons:
                seen[site] += 1
                outcomes[site, seen[site]] |= {outcome} if call.signature in signatures else set()
        return period if outcomes and all(len(it) == 2 for it in outcomes.values()) else None

    def _skip(self, block: Sequence[FunctionCall], times: int) -> None:
        steps = _steps(block)
        self._counters.advance(steps, times)
        for call in block:
            compared = set().union(*(it.counters for it in call.observed.comparisons))
            call.shifts += [
                {key: shift.get(key, 0) + repeat * steps[key] for key in compared}
                for repeat in range(1, times + 1)
                for shift in call.shifts
            ]
        self._courses[-len(block) :] = [it.course for it in block]

    def is_exhausted(self) -> bool:
        firsts = {call.names: place for place, call in reversed(list(enumerate(self.calls)))}
        quiet, best = self.calls[max(firsts.values()) + 1 :], [it for it, _ in self._best] or self.calls[:1]
        is_waiting = len(best) == 1 and best[0].accumulates and "optimiser" not in best[0].phases
        is_dear = sum(len(it.operators) for it in quiet) > _PATIENCE_IN_OPERATORS
        return (
            len(quiet) >= (_SHORT_PATIENCE if is_dear and not is_waiting else _PATIENCE)
            or len(self.calls) >= _MOST_CALLS
            or self.calls[-1].start > _MOST_OPERATORS
        )

    def period(self) -> Period:
        found = self._best or [(self.calls[0], 1)]
        known, after = {it.names for it, _ in found}, self.calls[self.calls.index(found[-1][0]) + 1 :]
        if not self.is_settled and any(it.names not in known for it in after):
            # Some work was seen that never fell into a period. It still counts towards the peak.
            found = found + _weighted(after)
        if len(runs := _merged(found)) == 1:
            first, last = self.calls[0], found[-1][0]
            return [(first if first.signature == last.signature else last, 1)]
        return runs


def _repeated_ending(courses: Sequence[Hashable]) -> int:
    """The length of the shortest ending that comes twice in a row, or 0."""
    for length in range(1, len(courses) // 2 + 1):
        if courses[-1] == courses[-1 - length] and courses[-length:] == courses[-2 * length : -length]:
            return length
    return 0


def _size(block: Sequence[FunctionCall]) -> int:
    return sum({it.signature: it.size for it in block}.values())


def _weighted(calls: Sequence[FunctionCall]) -> Period:
    return [(it, len(it.shifts)) for it in calls]


def _merged(period: Period) -> Period:
    """The last call of each run of equal ones stands for them all."""
    runs = (list(run) for _, run in groupby(period, lambda it: it[0].signature))
    return [(run[-1][0], sum(times for _, times in run)) for run in runs]


def _ending_with_update(twice: Period) -> Period:
    """One period out of two, which ends where the gradients have been used and the least is alive."""
    length = len(twice) // 2
    ranks = [("optimiser" in it.phases, -sum(it.alive.values()), it.size) for it, _ in twice[length:]]
    start = ranks.index(max(ranks)) + 1
    return twice[start : start + length]


def _steps(block: Sequence[FunctionCall]) -> Counter[Hashable]:
    """What these calls add to each counter."""
    steps = Counter[Hashable]()
    for call in block:
        steps.update({key: step * len(call.shifts) for key, step in call.observed.steps.items()})
    return steps


def _first_change(block: Sequence[FunctionCall]) -> int | None:
    """The first repeat of these calls in which a comparison would have another outcome."""
    steps = _steps(block)
    cases = [
        (comparison, shift)
        for call in block
        for comparison in call.observed.comparisons
        if any(steps[it] for it in comparison.counters)
        for shift in call.shifts
    ]

    def ahead(key: Hashable) -> int:
        return shift.get(key, 0) + repeat * steps[key]

    for repeat in range(1, max(_MOST_COMPARISONS // len(cases), 2) + 1 if cases else 0):
        for comparison, shift in cases:  # noqa: B007
            try:
                if bool(comparison.repeat(ahead)) != comparison.outcome:
                    return repeat
            except ArithmeticError:
                return repeat
    return None
