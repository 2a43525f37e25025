"""A real training step in less memory: the recorded runs, and what each technique saves in simulation."""

from dataclasses import replace
from functools import partial

import pandas as pd

from memorywall.answers.plan_program import plan_program
from memorywall.compendium.study import Study, given, measured, simulated
from memorywall.plan.training.parts import KEEP
from memorywall.plan.training.planner import TIME_MARGIN, StepPlanner
from memorywall.plan.training.prediction import predicted_profile
from memorywall.plan.training.profile import Profile
from memorywall.records.programs import load_program
from memorywall.records.store import read_each_record, read_records
from memorywall.simulate.machines.borrowing import machine_for

_PROGRAM = "llama-3.2-1b"
_STEP = f"data/measurements/h100-sxm/training/{_PROGRAM}.json.gz"
# Each prediction takes a second, so only these programs' plans are predicted.
_PREDICTED = (_PROGRAM, "qwen3-8-layers-lora", "bert-large-clipped", "convnext-small")
_CAPS = [step / 50 for step in range(-16, 21)]
_SAVING, _OVERHEAD = "Share of memory saved", "Share of time added"


def add_training_steps(study: Study) -> None:
    path = study.find_file(_STEP)
    # A program's methods are compared within one run, its newest. Only today's plans record their compiling.
    records = enumerate(read_each_record(path.parents[1], "training_steps"))
    every = pd.concat(rows.assign(run=run) for run, rows in records if rows["compiling_seconds"].any())
    newest = every[every["run"] == every.groupby("program")["run"].transform("max")].reset_index(drop=True)
    _add_runs(study, newest)
    _add_pytorch_methods(study)
    fine_tuned = read_records(path.parents[1], "fine_tuning_times").set_index("program")
    study.add(
        "llama_8b_peak_bytes",
        fine_tuned["peak_bytes"]["llama-3.1-8b-8bit"],
        measured("B", "Peak memory of Llama 3.1 8B on 2,048 tokens, checkpointed and with 8-bit AdamW"),
        shared=True,
    )

    frontiers, techniques, predictions = [], [], []
    if len(study.read("training_steps")):
        program, machine = load_program(path), machine_for(study.device)
        profile = partial(predicted_profile, program, machine, may_move=True)
        whole, exact = profile(is_exact=False), profile(is_exact=True)
        unsplit = replace(profile(is_exact=False, may_split=False), link_rate=None)
        for means, each in {
            "planned": whole,
            "planned, exact": exact,
            "moving alone": exact.only(KEEP),
        }.items():
            frontiers += [(means, *point) for point in _frontier(each)]
        cumulative = {
            "plain": None,
            "fusion": unsplit.only(KEEP),
            "recomputation": unsplit,
            "splitting": replace(whole, link_rate=None),
            "migration": whole,
        }
        for technique, allowed in cumulative.items():
            plan = allowed and StepPlanner(allowed).plan(0.0, None)
            peak, seconds = (
                (plan.peak_bytes, plan.seconds) if plan else (whole.plain_bytes, whole.plain_seconds)
            )
            techniques.append((technique, peak, seconds, *_against(whole, peak, seconds)))
        plans = newest.query("method in ('planned', 'planned_loosely', 'planned_exactly')")
        for name, runs in plans.query("program in @_PREDICTED").groupby("program", sort=False):
            program = load_program(path.with_name(f"{name}.json.gz"))
            for method, cap in zip(runs["method"], runs["cap"], strict=True):
                found = plan_program(
                    program, study.device, max_overhead=cap, exact=method == "planned_exactly"
                )
                predictions.append((name, method, float(found["peak_bytes"]), float(found["seconds"])))
    shares = {"saving": simulated("1", _SAVING), "overhead": simulated("1", _OVERHEAD)}
    study.add_table("step_frontiers", pd.DataFrame(frontiers, columns=["means", *shares]), **shares)
    numbers = {"peak_bytes": simulated("B", "Peak memory"), "seconds": simulated("s", "Time of a step")}
    study.add_table(
        "step_predictions", pd.DataFrame(predictions, columns=["program", "method", *numbers]), **numbers
    )
    numbers |= shares
    study.add_table("step_techniques", pd.DataFrame(techniques, columns=["technique", *numbers]), **numbers)


def _add_runs(study: Study, runs: pd.DataFrame) -> None:
    """Adds the measured steps, in which each method is set against its own program's plain step."""
    plain, rival = (
        runs[runs["method"] == method].set_index("program").reindex(runs["program"]).set_index(runs.index)
        for method in ("plain", "compile_checkpoint")
    )
    caps = runs["cap"].mask(runs["method"] == "planned_as_rival", rival["seconds"] / plain["seconds"] - 1)
    runs = runs.assign(
        cap=caps.where(runs["method"].str.startswith("planned")),
        saving=1 - runs["peak_bytes"] / plain["peak_bytes"],
        overhead=runs["seconds"] / plain["seconds"] - 1,
        spread=runs["slowest_seconds"] / runs["fastest_seconds"] - 1,
    )
    meanings = {
        "parameters": given("1", "Parameters of the model"),
        "cap": given("1", "A plan's cap on the share of time added"),
        "seconds": measured("s", "Median time of a step on an H100"),
        "spread": measured("1", "Share by which the slowest step exceeds the fastest"),
        "peak_bytes": measured("B", "Peak memory that PyTorch has allocated"),
        "saving": measured("1", _SAVING),
        "overhead": measured("1", _OVERHEAD),
        "loss": measured("1", "Loss of the seventh step"),
        "differing_arrays": measured("1", "Weights that differ from the plain run's after seven steps"),
        "compiling_seconds": measured("s", "Time to compile what a plan needs"),
        "planning_seconds": measured("s", "Time of the steps until the plan was final"),
    }
    study.add_table("steps", runs[["program", "method", *meanings]], shared=True, **meanings)


def _add_pytorch_methods(study: Study) -> None:
    """Adds the device's newest run of PyTorch's own checkpointing and offloading, in eager mode."""
    records = read_each_record(study.folder("training_steps"), "training_steps")
    offloading = (runs for runs in reversed(records) if "save_on_cpu" in runs["method"].tolist())
    runs = next(offloading, study.read("training_steps")[:0])
    runs = runs.query("method in ('plain', 'checkpoint', 'save_on_cpu')")
    meanings = {"seconds": measured("s", "Median time of a step"), "peak_bytes": measured("B", "Peak memory")}
    study.add_table("step_methods", runs[["program", "method", *meanings]], **meanings)


def _against(profile: Profile, peak_bytes: float, seconds: float) -> tuple[float, float]:
    return 1 - peak_bytes / profile.plain_bytes, seconds / profile.plain_seconds - 1


def _frontier(profile: Profile) -> list[tuple[float, float]]:
    planner, points = StepPlanner(profile), dict[int, tuple[float, float]]()
    fastest = planner.plan(None, 2 * profile.plain_bytes)
    for cap in (
        cap for cap in _CAPS if cap > fastest.seconds / profile.plain_seconds - 1 + TIME_MARGIN or cap >= 0
    ):
        plan = planner.plan(cap, None)
        points.setdefault(plan.peak_bytes, _against(profile, plan.peak_bytes, plan.seconds))
    return list(points.values())
