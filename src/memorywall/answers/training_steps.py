"""Real training steps in less memory: the recorded runs, and what each means can do by itself."""

import pandas as pd

from memorywall._base.parallel import in_parallel
from memorywall.answers.step_plan import rates_of, step_on
from memorywall.hardware.device import Device
from memorywall.plan.steady.planner import StepPlanner
from memorywall.records.program_file import TorchProgram

_CAPS = {
    "both": (0.0, 0.04, 0.1, 0.16, 0.25, 0.4),
    "recomputing": (0.0, 0.02, 0.04, 0.1, 0.16, 0.25, 0.4),
    "moving": (0.0, 0.02, 0.16, 0.4),
}


def against_plain(runs: pd.DataFrame) -> pd.DataFrame:
    """Savings and overheads are against the faster of each program's two plain runs."""
    plain = runs[runs["method"].str.startswith("plain")].groupby("program")[["seconds", "peak_bytes"]].min()
    runs = runs.join(plain.add_suffix("_plain"), on="program")
    return runs.assign(
        saving=1 - runs["peak_bytes"] / runs["peak_bytes_plain"],
        overhead=runs["seconds"] / runs["seconds_plain"] - 1,
    )


def step_frontiers(program: TorchProgram, device: Device) -> list[tuple[str, float, float, float]]:
    """For each means and each of some caps on time: those two, and the plan's saving and overhead."""
    step, rates = step_on(program, device), rates_of(device)

    def curve(means: str) -> list[tuple[str, float, float, float]]:
        planner = StepPlanner(step, None if means == "recomputing" else rates, recompute=means != "moving")
        # From the loosest cap, whose search serves the others.
        plans = {cap: planner.plan(cap) for cap in reversed(_CAPS[means])}
        return [(means, cap, 1 - it.peak_bytes / step.plain_bytes, it.overhead) for cap, it in plans.items()]

    return [point for points in in_parallel(curve, _CAPS) for point in points]
