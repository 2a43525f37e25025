"""What `memorywall plan` foresees with no GPU, against the recorded runs of `planned` under the same caps."""

from pathlib import Path

import pandas as pd

from memorywall import load_program, plan_program
from memorywall.records.store import read_each_record

RECORDS = Path(__file__).parents[2] / "data/measurements/h100-sxm"


def test_a_plan_without_a_gpu_foresees_the_run(report):
    runs = read_each_record(RECORDS, "training_steps")[-1].query("cap > 0")
    errors = []
    for run in runs.itertuples():
        program = load_program(RECORDS / f"training/{run.program}.json.gz")
        found = plan_program(program, "h100-sxm", max_overhead=run.cap)
        errors.append({it: float(found[it]) / getattr(run, it) - 1 for it in ("seconds", "peak_bytes")})
    for name, error in (100 * pd.DataFrame(errors).abs()).items():
        report(
            f"{name} of {len(error)} plans: mean error, with {error.max():.1f}% at worst",
            error.mean(),
            "%",
            at_most=5,
        )
