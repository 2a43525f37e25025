"""Whether a saved program fits a card under a plan, and at what cost in time. It needs no GPU."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any

from memorywall._base.errors import InputError, expect
from memorywall.answers.text import facts, quantity, shown, size
from memorywall.hardware.capacity import Capacity, capacity_of
from memorywall.hardware.catalogue import load_device
from memorywall.hardware.device import Device
from memorywall.plan.caps import checked_limits
from memorywall.plan.training.parts import KEEP, PLAIN
from memorywall.plan.training.planner import StepPlan, StepPlanner, UnreachableError, segment_seconds
from memorywall.plan.training.prediction import predicted_profile
from memorywall.plan.training.profile import BACKWARD, UPDATE, Profile
from memorywall.records.foreign.trace.program import TracedProgram
from memorywall.records.plan_file import Event, Plan
from memorywall.records.program_file import TorchProgram
from memorywall.simulate.machines.borrowing import describe_basis, machine_for
from memorywall.simulate.prediction import predict_on

if TYPE_CHECKING:
    from memorywall.answers.results import Results

_PINNED_ROUNDING = 2  # at most, since PyTorch rounds each pinned allocation up to a power of two


@dataclass(frozen=True)
class ProgramPlan:
    """What a plan saves and costs, in simulated seconds and bytes for one call of the step."""

    plan: Plan = field(repr=False)
    device: str
    basis: str  # where the constants of its times come from
    capacity: Capacity
    is_capped: bool  # whether the user set a cap on time or memory
    overhead: float
    baseline_bytes: int
    seconds: float
    compute_seconds: float
    layers: int
    compiled_layers: int
    recomputed_layers: int
    recomputing_seconds: float
    fetched_bytes: int
    stored_bytes: int
    host_bytes: int
    weight_bytes: int
    is_lower_bound: bool

    @property
    def saving(self) -> float:
        return 1 - self.plan.peak_bytes / max(self.baseline_bytes, 1)

    @property
    def fits(self) -> bool:
        """Tells whether the peak fits, and the weights: `planned` needs them on the device at first."""
        return self.capacity.holds(max(self.plan.peak_bytes, self.weight_bytes))

    def to_json(self) -> dict[str, Any]:
        return {
            "device": self.device,
            "basis": self.basis,
            "saving": self.saving,
            "overhead": self.overhead,
            "peak_bytes": self.plan.peak_bytes,
            "baseline_bytes": self.baseline_bytes,
            "seconds": self.seconds,
            "is_lower_bound": self.is_lower_bound,
            "compute_seconds": self.compute_seconds,
            "layers": self.layers,
            "compiled_layers": self.compiled_layers,
            "recomputed_layers": self.recomputed_layers,
            "recomputing_seconds": self.recomputing_seconds,
            "fetched_bytes": self.fetched_bytes,
            "stored_bytes": self.stored_bytes,
            "host_bytes": self.host_bytes,
            "weight_bytes": self.weight_bytes,
            "fits": self.fits,
            "baseline_fits": self.capacity.holds(self.baseline_bytes),
            **self.capacity.as_json(),
        }

    def to_xarray(self) -> "Results":
        from memorywall.answers.results import one_answer, simulated

        return one_answer(
            device=self.device,
            saving=(self.saving, simulated("1", "Share of memory saved")),
            overhead=(self.overhead, simulated("1", "Share of time added")),
            peak_bytes=(self.plan.peak_bytes, simulated("B", "Peak memory under the plan")),
            seconds=(self.seconds, simulated("s", "Time under the plan")),
            is_lower_bound=(
                self.is_lower_bound,
                simulated("1", "Whether unknown work makes the times lower bounds"),
            ),
            recomputing_seconds=(
                self.recomputing_seconds,
                simulated("s", "Time spent computing values again"),
            ),
            fetched_bytes=(self.fetched_bytes, simulated("B", "Copied to the device")),
            stored_bytes=(self.stored_bytes, simulated("B", "Copied to the host")),
            host_bytes=(self.host_bytes, simulated("B", "Memory needed on the host")),
            fits=(self.fits, simulated("1", "Whether the plan fits in the device's memory")),
        ).assign_attrs(
            basis=self.basis,
            is_lower_bound=int(self.is_lower_bound),
            memory_is_estimate=int(self.capacity.is_estimate),
        )

    def to_text(self) -> str:
        bound = "; both are lower bounds, since some work is unknown" if self.is_lower_bound else ""
        again = quantity(self.recomputing_seconds, "time")
        recomputed = f"{self.recomputed_layers} of {self.layers} layers, in {again}"
        moved = (
            f"{size(self.fetched_bytes)} to the device and {size(self.stored_bytes)} to the host, "
            f"which needs at most {size(self.host_bytes)}"
        )
        return facts(
            {
                "Fits": self._verdict(),
                "Saving": f"{self.saving:.1%}: {size(self.plan.peak_bytes)} in place of "
                f"{size(self.baseline_bytes)}",
                "Overhead": f"{self.overhead:z.1%}: {quantity(self.seconds, 'time')} in place of "
                f"{quantity(self.compute_seconds, 'time')} (simulated{bound})",
                "Compiled": f"{self.compiled_layers} of {self.layers} layers"
                if self.compiled_layers
                else "nothing",
                "Recomputed": recomputed if self.recomputed_layers else "nothing",
                "Moved": moved if self.host_bytes else "nothing",
                "Basis": self.basis,
            }
        )

    def _verdict(self) -> str:
        memory = f"{shown(self.device)} has {self.capacity}"
        if self.fits:
            verdict = "yes" if self.capacity.holds(self.baseline_bytes) else "yes, but only under a plan"
            return f"{verdict}: {memory}"
        if not self.capacity.holds(self.weight_bytes):
            advice = f"The weights take {size(self.weight_bytes)}, and must fit before a plan can move them"
        elif self.is_capped:
            advice = "Leave out the caps, for the fastest plan that fits"
        else:
            advice = "No smaller plan was found"
        return f"no: {memory}. {advice}"


def plan_program(
    program: TorchProgram,
    device: str | Path | Device,
    *,
    max_overhead: float | None = None,
    max_memory: int | None = None,
    exact: bool = False,
    move: bool = True,
    recompute: bool = True,
) -> "Results":
    """Predicts what a plan does for a captured step, as `memorywall plan` does.

    `exact` forbids compiling and splitting the loss, `move=False` offloading, and `recompute=False`
    recomputation.
    """
    expect(program, TorchProgram, "Give what capture or load_program returns.")
    card = load_device(device)
    return plan_on(
        program, card, max_overhead, max_memory, exact=exact, move=move, recompute=recompute
    ).to_xarray()


@lru_cache(maxsize=2)  # A sweep over caps asks for the same profile each time.
def profile_on(program: TorchProgram, device: Device, exact: bool) -> Profile:
    if isinstance(program, TracedProgram):
        raise InputError(
            "a profiler's trace does not show which tensors an operator makes, so it cannot be planned. "
            "Save the step with `memorywall.capture(function, *arguments).save(path)`."
        )
    return predicted_profile(program, machine_for(device), is_exact=exact, may_move=True)


def plan_on(
    program: TorchProgram,
    device: Device,
    max_overhead: float | None,
    max_memory: int | None,
    *,
    exact: bool = False,
    move: bool = True,
    recompute: bool = True,
) -> ProgramPlan:
    caps, whole = checked_limits(max_overhead, max_memory, may_gain=True), profile_on(program, device, exact)
    profile = replace(whole if recompute else whole.only(KEEP), link_rate=whole.link_rate if move else None)
    capacity, is_capped = capacity_of(device), max_overhead is not None or max_memory is not None
    try:
        is_too_large = not (is_capped or capacity.holds(profile.plain_bytes))
        best = StepPlanner(profile).plan(*((None, int(capacity.usable)) if is_too_large else caps))
    except UnreachableError as error:
        if is_capped:
            raise
        best = error.nearest
    # A profile covers a whole period of calls, and the answer is for one call.
    plain_seconds = predict_on(program.as_eager(), machine_for(device)).seconds
    share, stages = plain_seconds / profile.plain_seconds, profile.call.stages
    modes = [best.modes.get(block, PLAIN) for block in dict.fromkeys(stage.block for stage in stages)]
    state, saved = (
        best.state_share * profile.update.state_bytes,
        sum(each.bytes for each in best.moves.values()),
    )
    moved = round(share * (profile.update.per_call * state + saved))
    events = [] if best.is_plain else sorted(_events(profile, best), key=lambda event: event.start)
    return ProgramPlan(
        plan=Plan(best.peak_bytes, best.seconds, (), tuple(events)),
        device=device.name,
        basis=describe_basis(machine_for(device)),
        capacity=capacity,
        is_capped=is_capped,
        overhead=best.seconds / profile.plain_seconds - 1,
        baseline_bytes=profile.plain_bytes,
        seconds=share * best.seconds,
        compute_seconds=plain_seconds,
        layers=len(modes),
        compiled_layers=sum(mode.is_compiled for mode in modes),
        recomputed_layers=sum(mode.recomputation != KEEP for mode in modes),
        recomputing_seconds=share
        * sum(event.end - event.start for event in events if event.kind == "recompute"),
        fetched_bytes=moved,
        stored_bytes=moved,
        host_bytes=round(_PINNED_ROUNDING * (state + saved)),
        weight_bytes=sum(
            storage.bytes for storage in program.recording.storages if storage.kind == "weights"
        ),
        is_lower_bound=bool(program.unknown_work),
    )


def _events(profile: Profile, plan: StepPlan) -> Iterator[Event]:
    """Yields the plan's timeline. Any waits for the link are spread evenly over it."""
    call, seconds = profile.call, segment_seconds(profile, plan)
    starts = [0.0, *(end * plan.seconds / sum(seconds) for end in accumulate(seconds))]
    names = [f"saved by {stage.block} [{number}]" for number, stage in enumerate(call.stages)]
    stored, fetched, rate = 0.0, 0.0, profile.link_rate or math.inf
    for place, (role, stage, *_) in enumerate(call.segments):
        start, end = starts[place : place + 2]
        for number, move in reversed(list(plan.moves.items())):
            if move.release == place:
                yield Event("free", names[number], start, start)
            if move.prefetch == place:
                begin = max(start, fetched)
                yield Event("fetch", names[number], begin, fetched := begin + move.bytes / rate)
        if role == UPDATE and plan.state_share:
            yield from (Event(kind, "optimiser state", start, end) for kind in ("fetch", "store"))
        if stage is None:
            yield Event("run", f"{role} [{place}]", start, end)
            continue
        block, kind, *_ = call.stages[stage]
        if role == BACKWARD and (mode := plan.modes[block]).recomputation != KEEP:
            again = profile.costs[kind][mode].recomputing_seconds
            yield Event("recompute", names[stage], start, start := start + again)
        yield Event("run", f"{role} of {block} [{stage}]", start, end)
        if role != BACKWARD and stage in plan.moves:
            begin = max(end, stored)
            yield Event("store", names[stage], begin, stored := begin + plan.moves[stage].bytes / rate)
