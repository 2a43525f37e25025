"""Fits what only a long run shows: the cost of sustained load, and of switching between kernels."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.optimize import least_squares, minimize_scalar

from memorywall.calibrate.validation.holdout import held_out_kernels, held_out_steps
from memorywall.hardware.constants import ChipConstants, SustainedPower, bounds_of
from memorywall.hardware.fit import Fit
from memorywall.records.recorded_work import kernels_of, steps_of
from memorywall.simulate.machines.machine import Machine
from memorywall.simulate.model import clock_stretch, joules_of, stretched
from memorywall.simulate.prediction import predict_on

# Where the search starts, and how hard it is pulled back there.
_JOULES_PER_FLOP = {"fp64": 10e-12, "fp32": 10e-12, "tf32": 2e-12, "fp16": 1e-12, "fp8": 0.5e-12}
_JOULES_PER_DRAM_BYTE, _BASE_WATTS, _EXPONENT, _PULL = 80e-12, 250.0, 0.4, 0.01


def fit_sustained(recorded: list[tuple[Machine, pd.DataFrame]]) -> SustainedPower | None:
    """Each card comes with its records of sustained times. The held-out ones are not read."""
    runs = []
    for machine, rows in recorded:
        rows = rows[~held_out_kernels(rows)]
        for kernel, row in zip(kernels_of(rows), rows.itertuples(), strict=True):
            runs.append((machine, predict_on(kernel, machine).costs[0], row))
    if not runs:
        return None
    start = np.array([*_JOULES_PER_FLOP.values(), _JOULES_PER_DRAM_BYTE, _BASE_WATTS, _EXPONENT])

    def power_at(logs: np.ndarray) -> SustainedPower:
        *per_flop, per_byte, base, exponent = (start * np.exp(logs)).tolist()
        joules = dict(zip(_JOULES_PER_FLOP, per_flop, strict=True))
        return SustainedPower(joules | {"bf16": joules["fp16"]}, per_byte, base, exponent)

    def errors(logs: np.ndarray) -> np.ndarray:
        power, found = power_at(logs), []
        for machine, cost, row in runs:
            joules = joules_of([(cost.call.kernel, cost.flow)], power)
            stretch = clock_stretch(joules, row.burst_seconds, machine.device.power_limit, power)
            slower = stretched(cost.times, stretch, machine.chip.level_overlap).total / cost.times.total
            found.append(np.log(slower * row.burst_seconds / row.seconds))
        return np.concatenate([found, _PULL * logs])

    return power_at(least_squares(errors, 0 * start, loss="soft_l1", f_scale=0.02).x)


def fit_switch(machine: Machine, rows: pd.DataFrame) -> Fit:
    """`rows` are records of steps' times. The held-out ones are not read."""
    fit, rows = machine.fit, rows[~held_out_steps(rows)]
    if rows.empty:
        return fit
    machine = replace(machine, fit=replace(fit, chip=replace(fit.chip, switch_cycles=0.0)))
    predictions = [predict_on(step, machine, load="burst") for step in steps_of(rows)]
    without = np.array([prediction.seconds for prediction in predictions])
    per_cycle = (
        np.array([sum(cost.correction for cost in p.costs) for p in predictions]) / machine.device.clock
    )
    switch = bounds_of(ChipConstants)["switch_cycles"]
    best = minimize_scalar(
        lambda cycles: np.abs((without + cycles * per_cycle) / rows["seconds"] - 1).mean(),
        bounds=(switch.least, switch.most),
    )
    return replace(fit, chip=replace(fit.chip, switch_cycles=float(best.x)))
