"""A plan as the instructions that a run issues, in order."""

from typing import Any, NamedTuple

from memorywall.plan.steady.planner import StepPlan
from memorywall.runtime.stepping.operators import traits_by_schema
from memorywall.runtime.stepping.trace import Trace
from memorywall.workloads.aten.portions import Portion, portions
from memorywall.workloads.aten.recording import Recording
from memorywall.workloads.aten.tasks import place_in

_MOST_BACKED_UP_BYTES = 2**16
_SURELY_OVER_SECONDS = 2e-3


class Arranged(NamedTuple):
    """A trace without its duplicates, and with its updates in buckets."""

    recording: Recording
    parts: list[Portion]

    @property
    def key(self) -> Any:
        """Traces with the same one can share a plan."""
        operators, storages = self.recording.operators, self.recording.storages
        flow = tuple((it.operator.name, it.operator.phase, it.effects) for it in self.parts)
        return flow, tuple((it.kind, it.bytes, it.end > len(operators)) for it in storages)


class Instruction(NamedTuple):
    """`kind` is call, fetch, store, wait, free or check. All before the check can be taken back."""

    kind: str
    place: int = -1  # of a call's part, or of a storage
    makes: tuple[int, ...] = ()  # the storages that a call's results are kept for
    is_repeat: bool = False


class Listing(NamedTuple):
    instructions: list[Instruction]
    resting: frozenset[int]  # the lasting storages that are on the host between calls
    backed_up: list[int]  # small ones that change before the check


def arranged(trace: Trace) -> Arranged:
    recording = trace.recording()
    return Arranged(recording, portions(recording, traits_by_schema))


def listing_of(trace: Trace, made: Arranged, plan: StepPlan) -> Listing:
    inputs = {place_in(name) for name, it in plan.step.graph.arrays.items() if it.input}
    resting = frozenset(inputs - set(map(place_in, plan.plan.resident_at_start)))
    instructions, backed_up, device = _instructions(made, plan), dict[int, None](), trace.device
    resident, check = trace.lasting.keys() - resting, len(instructions)
    for at, part in ((at, made.parts[it.place]) for at, it in enumerate(instructions) if it.kind == "call"):
        older = [it for it in part.effects.changes if trace.storages[it].first < 0]
        can_undo = all(
            it in resident
            and trace.storages[it].device == device
            and trace.storages[it].bytes <= _MOST_BACKED_UP_BYTES
            for it in older
        )
        if not can_undo or part.operator.phase == "optimiser" or "::" in part.operator.name:
            check = at
            break
        backed_up |= dict.fromkeys(older)
    return Listing(
        [*instructions[:check], Instruction("check"), *instructions[check:]], resting, list(backed_up)
    )


def _instructions(made: Arranged, plan: StepPlan) -> list[Instruction]:
    """A copy is waited for before its memory is used or freed.

    Waits are gathered, since each ends a CUDA graph.
    """
    writers: dict[int, list[int]] = {}
    for number, part in enumerate(made.parts):
        for place in part.effects.creates + part.effects.changes:
            writers.setdefault(place, []).append(number)
    found: list[Instruction] = []
    copying: dict[int, tuple[str, float]] = {}
    repeats: dict[int, int] = {}
    now = 0.0

    def wait_for(places: list[int]) -> None:
        over = [place for place, (_, end) in copying.items() if end < now - _SURELY_OVER_SECONDS]
        for place in dict.fromkeys(places + over):
            del copying[place]
            found.append(Instruction("wait", place))

    for kind, name, _, end in plan.issued:
        if (place := place_in(name)) < 0:
            continue
        if kind in ("fetch", "store"):
            wait_for([])
            copying[place] = kind, end
            found.append(Instruction(kind, place))
        elif kind == "free":
            if place in copying:
                wait_for([place])
            found.append(Instruction("free", place))
        else:
            number = place
            if kind == "recompute":
                repeats[place] = repeats.get(place, -1) + 1
                number = writers[place][repeats[place]]
            effects = made.parts[number].effects
            if arriving := [it for it in effects.reads if it in copying and copying[it][0] == "fetch"]:
                wait_for(arriving)
            makes = tuple(it for it in effects.creates if kind == "run" or it == place)
            found.append(Instruction("call", number, makes, kind == "recompute"))
            now = end
    return found
