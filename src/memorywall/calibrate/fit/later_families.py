"""Fits the families of PyTorch's own kernels, to single calls. No other constant moves."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from memorywall.calibrate.fit.least_squares import ConstantSearch
from memorywall.calibrate.fit.physics import WORTH
from memorywall.calibrate.fit.samples import RecordedCard, TimedCall
from memorywall.hardware.architecture import KernelFamily
from memorywall.hardware.constants import FamilyTiming, bounds_of
from memorywall.hardware.fit import Fit
from memorywall.simulate.kernels.timing import Flow, Work, kernel_times
from memorywall.simulate.prediction import predict_on

# Below this time a call counts for less, as it does in a program.
_FULL_WEIGHT_SECONDS = 10e-6
_FREE_IN_KERNELS = (
    *("start_cycles", "block_cycles", "step_cycles", "store_cycles", "efficiency", "feed_bytes"),
    *("cold_stretch", "crowded_stretch", "block_overlap", "l2_efficiency", "dram_efficiency"),
)
_FREE_IN_ROUTINES = (
    *("start_cycles", "step_cycles", "efficiency", "load_cycles", "feed_bytes", "step_overlap"),
    *("cold_stretch", "l2_efficiency", "dram_efficiency"),
)
# A limit that does not bind has no slope. So a search starts from several guesses of what is slow.
_GUESSES: tuple[dict[str, float], ...] = (
    {},
    {"step_cycles": 2000},
    {"efficiency": 0.3},
    {"block_cycles": 5000},
)
_ROUTINE_GUESSES: tuple[dict[str, float], ...] = tuple(
    {"step_cycles": step, "load_cycles": load, "efficiency": 0.3, "step_overlap": 1.1, "feed_bytes": 256}
    for step in (500, 10_000)
    for load in (0.005, 0.1)
)
_ROUNDS = 3


def fit_later_families(fit: Fit, timed: Sequence[tuple[RecordedCard, Sequence[TimedCall]]]) -> Fit:
    """Fits one family at a time, in rounds, to what the others leave of each call's time."""
    families = [known for known in timed[0][0].machine(fit).architecture.families if known.fitted_later]
    fit = replace(fit, families=fit.families | {known.name: {} for known in families})
    cards = [_Calls(card, calls, fit) for card, calls in timed if calls]
    for _ in range(_ROUNDS):
        for family in families:
            if parts := [_FamilyKernels(card, family, fit) for card in cards if family.name in card.names]:
                fit = _fit_family(fit, family, parts)
    return fit


def _fit_family(fit: Fit, family: KernelFamily, parts: Sequence["_FamilyKernels"]) -> Fit:
    def errors(trial: Fit) -> np.ndarray:
        return np.concatenate([part.errors(trial) for part in parts])

    def fitted_from(own: dict[str, float]) -> Fit:
        trial = search.fitted(search.untied(replace(fit, families=fit.families | {family.name: own})), 12)
        trial = search.pruned(trial, WORTH)
        return search.fitted(trial, 12) if trial.families[family.name] else trial

    def cost(trial: Fit) -> float:
        return np.abs(errors(trial)).sum() + WORTH * len(trial.families[family.name])

    names, guesses = (
        (_FREE_IN_ROUTINES, _ROUTINE_GUESSES) if family.kind == "routine" else (_FREE_IN_KERNELS, _GUESSES)
    )
    free = {name: bounds_of(FamilyTiming)[name] for name in names}
    search = ConstantSearch(errors, [family] * len(errors(fit)), {}, free, moves_usual=False)
    return min(map(fitted_from, (fit.families[family.name], *guesses)), key=cost)


class _Calls:
    """One card's calls, with their kernels as arrays."""

    def __init__(self, card: RecordedCard, calls: Sequence[TimedCall], fit: Fit) -> None:
        self.card, machine = card, card.machine(fit)
        each = [predict_on(call.program, machine, load="burst").costs for call in calls]
        costs = [cost for of_call in each for cost in of_call]
        self.places = np.repeat(np.arange(len(calls)), list(map(len, each)))
        self.names = np.array([cost.family.name for cost in costs])
        self.work = Work(*map(np.array, zip(*(cost.work for cost in costs), strict=True)))
        self.flow = Flow(*map(np.array, zip(*(cost.flow for cost in costs), strict=True)))
        # What the formula leaves out: the switch from another kernel, and a matmul's allowance.
        self.rest = (
            np.array([cost.seconds for cost in costs]) - kernel_times(self.work, self.flow, machine).total
        )
        overlaps = [max(cost.family.side_by_side for cost in of_call) for of_call in each]
        self.measured = np.array([call.seconds for call in calls]) * overlaps


class _FamilyKernels:
    """The kernels of one family among a card's calls."""

    def __init__(self, calls: _Calls, family: KernelFamily, fit: Fit) -> None:
        self.card, is_own = calls.card, calls.names == family.name
        seconds = kernel_times(calls.work, calls.flow, self.card.machine(fit)).total
        having, self.places = np.unique(calls.places[is_own], return_inverse=True)
        self.others = np.bincount(calls.places, np.where(is_own, 0, seconds) + calls.rest)[having]
        self.measured = calls.measured[having]
        self.work = Work(*(column[is_own] for column in calls.work))._replace(
            family=calls.work.family[is_own][0]
        )
        self.flow = Flow(*(column[is_own] for column in calls.flow))

    def errors(self, fit: Fit) -> np.ndarray:
        own = np.bincount(self.places, kernel_times(self.work, self.flow, self.card.machine(fit)).total)
        weights = np.sqrt(np.minimum(self.measured / _FULL_WEIGHT_SECONDS, 1))
        return weights * np.log((own + self.others) / self.measured)
