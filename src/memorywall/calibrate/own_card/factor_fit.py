"""Fits factors on the parts of the model's time, for all kernels and then for ever narrower groups.

Each factor is pulled towards 1, so a group with few rows stays close to the wider ones that hold it.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from memorywall.records.recorded_work import kernels_of
from memorywall.simulate.kernels.timing import Times, corrected_seconds
from memorywall.simulate.machines.factors import PARTS, SIZE_LIMITS, scaled, traits_of
from memorywall.simulate.machines.machine import Machine
from memorywall.simulate.prediction import predict_on
from memorywall.workloads.kernel import Kernel

# How far a log factor may be expected to stray from 0. Cross-validation among the fitted rows picks one.
_SPREADS = (0.03, 0.1, 0.3, 0.9)
_WIDEST_GROUP_STRETCH = 3.0
_FOLDS = 4
_FEWEST_IN_A_GROUP = 3
# The typical log error, and the size below which an error counts by its square.
_TYPICAL_ERROR, _SMOOTHING = 0.1, 0.02
_MOST_LOG, _NEGLIGIBLE_LOG, _STEP = 4.0, 0.025, 1e-5

GroupFactors = dict[str, dict[str, float]]


@dataclass(frozen=True)
class TimedKernels:
    """The model's account of some timed kernels, one array entry for each."""

    times: Times
    correction: np.ndarray
    rated_dram_seconds: np.ndarray
    overlap: float
    measured: np.ndarray
    groups: list[str]
    member: np.ndarray  # [kernel, group]
    shape: np.ndarray  # the same number for kernels of the same sizes

    @classmethod
    def of(cls, rows: pd.DataFrame, machine: Machine) -> "TimedKernels":
        kernels = kernels_of(rows)
        costs = [predict_on(kernel, machine).costs[0] for kernel in kernels]
        groups, member = _groups(kernels)
        return cls(
            Times(*np.array([cost.times for cost in costs]).T),
            np.array([cost.correction for cost in costs]),
            np.array([cost.flow.dram_read + cost.flow.dram_write for cost in costs])
            / machine.device.dram.bandwidth,
            machine.chip.level_overlap,
            rows["seconds"].to_numpy(float),
            groups,
            member,
            rows.groupby(["m", "n", "k", "batch"]).ngroup().to_numpy(),
        )

    def errors(self, logs: np.ndarray | float = 0.0) -> np.ndarray:
        """Returns the logs of predicted over measured time, given log factors as [kernel, part]."""
        times = scaled(self.times, np.exp(np.zeros(len(PARTS)) + logs).T, self.overlap)
        return np.log(corrected_seconds(times, self.correction, self.rated_dram_seconds) / self.measured)


def _groups(kernels: list[Kernel]) -> tuple[list[str], np.ndarray]:
    """Returns the groups with enough rows, widest first. Of two with the same rows, the wider is kept."""
    names = Counter(name for kernel in kernels for name in _group_names(kernel))
    traits = [traits_of(kernel) for kernel in kernels]
    # Timings of one op say nothing of the others.
    widest = next((name for name in names if " " not in name and names[name] == len(kernels)), "all")
    enough = [name for name in names if names[name] >= _FEWEST_IN_A_GROUP]
    columns: dict[tuple[bool, ...], str] = {}
    for name in (widest, *sorted(enough, key=lambda name: (name.count(" "), name))):
        columns.setdefault(tuple(own.issuperset(name.split()) for own in traits), name)
    return list(columns.values()), np.array(list(columns), float).T


def _group_names(kernel: Kernel) -> set[str]:
    traits = traits_of(kernel)
    op = "gemm" if "gemm" in traits else kernel.definition.like or kernel.op
    names = {op}
    if op in ("gemm", "gemv", "attention"):
        names.add(f"{op} {kernel.dtype}")
    if op == "gemv":
        names.add(f"gemv {kernel.layout}")
    if op == "gemm":
        names |= {f"gemm {limit}" for limit in traits & SIZE_LIMITS.keys()}
        for trait in traits & {"unaligned", "NT", "TN", "TT"}:
            names |= {f"gemm {trait}", f"gemm {kernel.dtype} {trait}"}
    return names


def solve(
    timed: TimedKernels, spread: float, fitted: np.ndarray | float = 1.0, free: np.ndarray | float = 1.0
) -> tuple[np.ndarray, float]:
    """Returns the log factors as [group, part], and their loss. Masks pick the rows and factors to fit."""
    spreads = np.full((len(timed.groups), len(PARTS)), spread)
    spreads[0] *= _WIDEST_GROUP_STRETCH

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        units = flat.reshape(-1, len(PARTS))
        logs = timed.member @ (units * spreads)
        errors = timed.errors(logs)
        slopes = np.array([timed.errors(logs + nudge) - errors for nudge in _STEP * np.eye(len(PARTS))]).T
        distance = np.hypot(errors, _SMOOTHING)
        pull = (fitted * errors / distance / _TYPICAL_ERROR / _STEP)[:, None]
        value = (fitted * distance).sum() / _TYPICAL_ERROR + flat @ flat / 2
        return value, (timed.member.T @ (pull * slopes) * spreads + units).ravel()

    most = (free * _MOST_LOG / spreads).ravel()
    best = minimize(
        loss, 0 * most, jac=True, method="L-BFGS-B", bounds=np.c_[-most, most], options={"maxiter": 150}
    )
    return best.x.reshape(-1, len(PARTS)) * spreads, float(best.fun)


def fit_factors(timed: TimedKernels) -> tuple[GroupFactors, np.ndarray]:
    """Returns the factors that matter, and each kernel's remaining log error."""
    folds = timed.shape % _FOLDS

    def unseen_error(spread: float) -> float:
        total = 0.0
        for fold in np.unique(folds):
            logs, _ = solve(timed, spread, folds != fold)
            total += np.abs(timed.errors(timed.member @ logs))[folds == fold].sum()
        return total

    spread = min(_SPREADS, key=unseen_error)
    kept = np.abs(solve(timed, spread)[0]) >= _NEGLIGIBLE_LOG
    logs = solve(timed, spread, free=kept)[0] if kept.any() else np.zeros(kept.shape)
    factors: GroupFactors = {}
    for (group, part), log in zip(product(timed.groups, PARTS), logs.ravel(), strict=True):
        if (factor := float(f"{np.exp(log):.3g}")) != 1:
            factors.setdefault(group, {})[part] = factor
    return dict(sorted(factors.items())), timed.errors(timed.member @ logs)
