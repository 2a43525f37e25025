"""Text generation on one machine: a prefill of the prompts, then a decode step for each token."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from memorywall.answers.comparison import SECONDS_PER_HOUR
from memorywall.answers.lacks import lacks_for
from memorywall.hardware.capacity import capacity_of
from memorywall.simulate.breakdown import per_kernel, per_layer, per_tensor, seconds_by_bound
from memorywall.simulate.machines.machine import Machine
from memorywall.simulate.prediction import predict_on
from memorywall.workloads.models.serving import largest_batch, serving_footprint
from memorywall.workloads.models.step import AUTO, PHASES, Step, active_parameter_count, parameter_count

GROUPINGS = {"kernel": per_kernel, "layer": per_layer, "tensor": per_tensor}
_MILLION = 1e6
_ORDER = (True, None, False)  # of verdicts


def describe_generation(
    prompt: Step,
    machine: Machine,
    groupings: Collection[str] = (),
    price: float | None = None,
    load: str | None = None,
) -> dict[str, Any]:
    """Plain data, in seconds and bytes, for the prefill `prompt` and a decode step at the same context.

    `price` is for an hour of one GPU. Traffic is that of one GPU, and the footprint that of all.
    """
    prompt, capacity = prompt.within(machine.device.product_precisions), capacity_of(machine.device)
    phases: dict[str, dict[str, Any]] = {}
    for phase in PHASES:
        step = replace(prompt, phase=phase)
        prediction = predict_on(step, machine, load=load)
        phases[phase] = {
            "seconds": prediction.seconds,
            "tokens_per_second": step.tokens / prediction.seconds,
            "cost_per_million_tokens": _cost(step, prediction.seconds, price),
            "load": prediction.load,
            "bound_by": prediction.bound_by,
            "seconds_by_bound": seconds_by_bound(prediction.costs),
            "calls": len(prediction.costs),
            "traffic": prediction.traffic._asdict(),
            "expected_error": prediction.expected_error,
            **{f"per_{name}": GROUPINGS[name](prediction.costs) for name in groupings},
        }
    memory = serving_footprint(prompt)
    return {
        "model": prompt.model.name,
        "parameters": parameter_count(prompt.model),
        "tower_parameters": sum(it.matrices + it.others for it in prompt.model.towers),
        "active_parameters": active_parameter_count(prompt.model),
        "device": machine.device.name,
        "dtype": prompt.wide_dtype if prompt.dtype == AUTO else prompt.dtype,
        "precisions": precisions_of(prompt),
        **{field: getattr(prompt, field) for field in ("weight_bits", "batch", "context", "gpus")},
        "fits": prompt.verdict(capacity.holds(memory.total)),
        "fits_caveats": prompt.caveats,
        "footprint_bytes": {
            part: prompt.gpus * size for part, size in (memory._asdict() | {"total": memory.total}).items()
        },
        "footprint_bytes_per_gpu": memory.total,
        **capacity.as_json(),
        "largest_batch": largest_batch(prompt, capacity.usable),
        "time_to_first_token_seconds": phases["prefill"]["seconds"],
        "tokens_per_second": phases["decode"]["tokens_per_second"],
        "tokens_per_second_per_user": 1 / phases["decode"]["seconds"],
        "price_per_hour": price,
        "cost_per_million_tokens": phases["decode"]["cost_per_million_tokens"],
        **phases,
        "unmeasured": prompt.unmeasured,
        "basis": prediction.basis,
        "remarks": list(prompt.model.remarks),
    }


def _cost(step: Step, seconds: float, price: float | None) -> float | None:
    return None if price is None else step.gpus * price * seconds / SECONDS_PER_HOUR / step.tokens * _MILLION


def precisions_of(step: Step) -> dict[str, Any]:
    """`weights` are those of the matrices that are quantised, and `products` those of their arithmetic."""
    formats = step.model.weight_formats if step.as_stored else {step.block_format} - {None}
    stored = sorted({it.alias or it.precision for it in formats if it})
    narrow = {it.precision for it in formats if it and it.narrow_inputs} & set(step.narrow_products)
    return {
        "weights": stored or [step.wide_dtype],
        "products": sorted(narrow) or [step.wide_dtype],
        "activations": step.wide_dtype,
        "kv_cache": step.cache_dtype,
        "from_file": step.as_stored,
    }


def speeds_by_batch(
    step: Step, machine: Machine, largest: int, price: float | None, load: str | None
) -> list[dict[str, Any]]:
    """Decode at powers of two, and at the largest batch that fits."""
    rows = []
    for batch in dict.fromkeys([*(2**power for power in range(largest.bit_length())), max(largest, 1)]):
        decode = replace(step, phase="decode", batch=batch)
        prediction = predict_on(decode, machine, load=load)
        rows.append(
            {
                "batch": batch,
                "tokens_per_second_per_user": 1 / prediction.seconds,
                "tokens_per_second": batch / prediction.seconds,
                "cost_per_million_tokens": _cost(decode, prediction.seconds, price),
                "bound_by": prediction.bound_by,
            }
        )
    return rows


def rank_for_model(
    prompt: Step, machines: Sequence[Machine], prices: Mapping[str, float], load: str | None = None
) -> list[dict[str, Any]]:
    """By tokens a second. Devices that are or may be too small follow the rest, and unable ones come last."""
    standings: list[dict[str, Any]] = []
    for machine in machines:
        name, lacks = machine.device.name, sorted(lacks_for(prompt, machine.device))
        found = {} if lacks else describe_generation(prompt, machine, (), prices.get(name.lower()), load)
        standings.append({"device": name, "lacks": lacks, "fits": None, "tokens_per_second": None} | found)
    standings.sort(
        key=lambda it: (bool(it["lacks"]), _ORDER.index(it["fits"]), -(it["tokens_per_second"] or 0))
    )
    return [{"rank": rank if it["fits"] else None, **it} for rank, it in enumerate(standings, start=1)]
