"""The explorer's tables: matmuls and language models on many GPUs, beside any measured time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from memorywall._base.parallel import in_parallel
from memorywall._base.units import SECTOR_BYTES
from memorywall.calibrate.validation.holdout import held_out_kernels, held_out_steps
from memorywall.hardware.capacity import capacity_of
from memorywall.hardware.device import Device
from memorywall.records.foreign.model_config import load_model
from memorywall.records.kinds import COUNTER_METRICS
from memorywall.simulate.breakdown import seconds_by_bound
from memorywall.simulate.machines.borrowing import describe_basis, machine_for
from memorywall.simulate.prediction import Prediction, predict_on
from memorywall.workloads.kernel import Kernel
from memorywall.workloads.models.serving import serving_footprint
from memorywall.workloads.models.step import Step
from memorywall.workloads.models.transformer import GPT2

# Fields of `Times`.
LIMITS = {
    "arithmetic": "arithmetic at the peak",
    "sm": "the SMs, with their loads and waits",
    "l2": "L2",
    "dram": "DRAM",
    "power": "the power limit",
    "fixed": "starting and draining kernels",
}
# The time of the kernels that each limit bounds. These add up to the whole.
BY_BOUND = {f"{name}_bound": name for name in ("dram", "l2", "l1", "compute", "latency", "power", "launch")}
_ANSWERS = ["bound_by", "seconds", "footprint_bytes", "fits", "expected_error"]


def tabulate_products(
    cases: Sequence[tuple[str, int, int, int]],
    device: Device,
    times: pd.DataFrame,
    counters: pd.DataFrame,
    *,
    by_bound: bool = False,
) -> pd.DataFrame:
    """A case is a precision, m, n and k. Its `rate` is in FLOP/s."""
    keys = pd.DataFrame(cases, columns=["dtype", "m", "n", "k"])
    kernels = [Kernel("gemm", *case) for case in cases]
    plain = [rows.query("op == 'gemm' and layout == 'NN' and batch == 1") for rows in (times, counters)]
    table = _tabulate(keys, kernels, [it.flops for it in kernels], device, *plain, by_bound=by_bound)
    return _with_split(table, held_out_kernels(keys.assign(batch=1)))


def tabulate_steps(
    cases: Sequence[tuple[str, str, str, int]],
    device: Device,
    times: pd.DataFrame,
    counters: pd.DataFrame,
    *,
    by_bound: bool = False,
) -> pd.DataFrame:
    """A case is a precision, a GPT-2, a phase and a context, for one sequence. Its `rate` is in tokens/s."""
    keys = pd.DataFrame(cases, columns=["dtype", "model", "phase", "context"])
    steps = [Step(GPT2[model], dtype, phase, 1, context) for dtype, model, phase, context in cases]
    single = [rows.query("batch == 1") for rows in (times, counters)]
    table = _tabulate(keys, steps, [it.tokens for it in steps], device, *single, by_bound=by_bound)
    return _with_split(table, held_out_steps(keys.assign(batch=1)))


def _tabulate(
    keys: pd.DataFrame,
    works: Sequence[Kernel | Step],
    amounts: Sequence[float],
    device: Device,
    times: pd.DataFrame,
    counters: pd.DataFrame,
    *,
    by_bound: bool,
) -> pd.DataFrame:
    columns = [
        *_ANSWERS,
        *(f"{name}_alone" for name in LIMITS),
        *(BY_BOUND if by_bound else ()),
        *COUNTER_METRICS,
    ]
    predicted = pd.DataFrame([_answer(work, device) for work in works], columns=columns)
    recorded = _recorded(keys, times, ["seconds"]).join(_recorded(keys, counters, list(COUNTER_METRICS)))
    return keys.join(_derived(predicted, amounts)).join(_derived(recorded, amounts).add_prefix("measured_"))


def _answer(work: Kernel | Step, device: Device) -> dict[str, Any]:
    """Time is warm and traffic is cold, because that is how each is recorded and validated."""
    warm, cold = (predict_on(work, machine_for(device), cache) for cache in ("warm", "cold"))
    return {
        **{name: getattr(warm, name) for name in _ANSWERS},
        **{f"{name}_alone": sum(getattr(cost.times, name) for cost in warm.costs) for name in LIMITS},
        **time_by_bound(warm),
        **cold.traffic._asdict(),
    }


def time_by_bound(prediction: Prediction) -> dict[str, float]:
    seconds = seconds_by_bound(prediction.costs)
    return {column: seconds.get(name, 0.0) for column, name in BY_BOUND.items()}


def _recorded(keys: pd.DataFrame, records: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """For each case, the median of its records."""
    medians = records.groupby(list(keys))[columns].median().to_dict("index")
    found = [medians.get(case, {}) for case in keys.itertuples(index=False, name=None)]
    return pd.DataFrame(found, keys.index, columns, dtype=float)


def _derived(table: pd.DataFrame, amounts: Sequence[float]) -> pd.DataFrame:
    return table.assign(
        rate=np.array(amounts, float) / table["seconds"],
        l2_bytes=SECTOR_BYTES * table["l2_sectors"],
        l2_miss_ratio=table["l2_miss_sectors"] / table["l2_sectors"],
    ).drop(columns=["l2_sectors", "l2_miss_sectors"])


def _with_split(table: pd.DataFrame, held_out: pd.Series) -> pd.DataFrame:
    return table.assign(split=np.where(held_out, "held out", "open to fits"))


WEIGHTS = ("16-bit", "fp8", "4-bit")
_COLUMNS = [
    *("model", "weights", "batch", "context", "gpu", "arithmetic", "footprint_bytes", "fits"),
    *("seconds", "rate", "prompt_seconds", "bound_by", "expected_error", *BY_BOUND),
]


def describe_gpus(cards: Sequence[Device]) -> pd.DataFrame:
    rows = [
        (it.name, capacity_of(it).usable, capacity_of(it).is_estimate, describe_basis(machine_for(it)))
        for it in cards
    ]
    return _with_device(pd.DataFrame(rows, columns=["gpu", "usable_bytes", "memory_is_estimate", "basis"]))


def tabulate_models(
    models: Sequence[str], batches: Sequence[int], contexts: Sequence[int], cards: Sequence[Device]
) -> pd.DataFrame:
    """One decode step for each case. A context past a model's limit is left out."""
    found = in_parallel(lambda it: _rows(*it, batches, contexts, cards), product(models, WEIGHTS))
    return _with_device(pd.DataFrame([row for rows in found for row in rows], columns=_COLUMNS))


def _with_device(table: pd.DataFrame) -> pd.DataFrame:
    """Every table of the dataset has a `device`. The page reads `gpu`, which earlier datasets have too."""
    return table.assign(device=table["gpu"])


def _rows(
    name: str, weights: str, batches: Sequence[int], contexts: Sequence[int], cards: Sequence[Device]
) -> list[dict[str, Any]]:
    model, rows = load_model(name), []
    footprint = cache(lambda step: serving_footprint(step).total)
    for context in (it for it in contexts if it <= model.max_context):
        prompts: dict[str, float] = {}
        for batch, card in product(batches, cards):
            has = card.product_precisions
            wide = next((it for it in ("bf16", "fp16") if it in has), "fp32")
            dtype, bits = {"16-bit": (wide, None), "fp8": ("fp8", None), "4-bit": (wide, 4)}[weights]
            if weights == "16-bit" and wide == "fp32":
                continue
            # Cards with the same arithmetic then share one program.
            step = Step(model, dtype, "decode", batch, context, bits).within({wide, "fp8"} & set(has))
            size, machine = footprint(step), machine_for(card)
            row = {"model": name, "weights": weights, "batch": batch, "context": context, "gpu": card.name}
            row |= {"arithmetic": dtype if dtype in has else wide, "footprint_bytes": size, "bound_by": ""}
            rows.append(row | {"fits": capacity_of(card).holds(size)})
            if not rows[-1]["fits"]:
                continue
            if card.name not in prompts:
                prompts[card.name] = predict_on(replace(step, phase="prefill", batch=1), machine).seconds
            found = predict_on(step, machine)
            rows[-1] |= {name: getattr(found, name) for name in ("seconds", "bound_by", "expected_error")}
            rows[-1] |= {"rate": batch / found.seconds, "prompt_seconds": prompts[card.name]}
            rows[-1] |= time_by_bound(found)
    return rows
