"""Today's language models on many GPUs: whether each case fits, and how fast it is where it does."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any

import pandas as pd

from memorywall.hardware.capacity import capacity_of
from memorywall.hardware.device import Device
from memorywall.parallel import in_parallel
from memorywall.records.foreign.model_config import load_model
from memorywall.simulate.machines.borrowing import describe_basis, machine_for
from memorywall.simulate.prediction import predict_on
from memorywall.studies.cases import BY_BOUND, time_by_bound
from memorywall.workloads.models.serving import serving_footprint
from memorywall.workloads.models.step import Step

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
