"""The least changes that make a language model fit."""

from dataclasses import replace
from itertools import product
from typing import Any

from memorywall._base.units import NARROW_BYTES, PRECISION_BYTES
from memorywall.hardware.capacity import capacity_of
from memorywall.hardware.device import Device
from memorywall.workloads.models.serving import largest_batch, longest_context, serving_footprint
from memorywall.workloads.models.step import AUTO, Step, gpu_counts

Change = dict[str, Any]
_USUAL_MOST_GPUS = 8  # in one machine


def remedies(step: Step, device: Device) -> list[Change]:
    """Finds the least change of each kind that is enough alone, or else the least of several together."""
    usable = capacity_of(device).usable

    def changed(change: Change) -> Step:
        return replace(step, **change).within(device.product_precisions)

    def fits(change: Change) -> bool:
        return serving_footprint(changed(change)).total <= usable

    same = changed({})
    cache = [] if same.cache_dtype in NARROW_BYTES else [{"kv_dtype": "fp8"}]
    counts = gpu_counts(step.model) if device.can_have_peers else []
    gpus = [{"gpus": it} for it in counts if step.gpus < it <= _USUAL_MOST_GPUS]
    weights = _fewer_bits(same)
    sizes = {"batch": largest_batch(same, usable), "context": longest_context(same, usable)}
    changes: list[Change] = [{name: size} for name, size in sizes.items() if size]
    changes += [first for kind in (cache, weights, gpus) if (first := next(filter(fits, kind), None))]
    if changes:
        return changes
    # As few GPUs as will do, then as many bits.
    for more, bits, narrower in product([{}, *gpus], [{}, *weights], [{}, *cache]):
        change = more | bits | narrower
        if batch := min(largest_batch(changed(change), usable), step.batch):
            return [change | ({"batch": batch} if batch < step.batch else {})]
    change = {
        name: value for kind in (gpus, weights, cache) for it in kind[-1:] for name, value in it.items()
    }
    change |= {"batch": 1} if step.batch > 1 else {}
    context = longest_context(changed(change), usable)
    return [change | {"context": context}] if context else []


def _fewer_bits(step: Step) -> list[Change]:
    """Lists the ways to narrow the weights, from the mildest."""
    if step.dtype in NARROW_BYTES:
        return [{"dtype": AUTO, "weight_bits": 4}]
    halved: list[Change] = [{"dtype": "fp16"}] if PRECISION_BYTES[step.wide_dtype] > 2 else []
    rest = halved[0] if halved else {}
    return halved + [rest | {"weight_bits": it} for it in (8, 4) if it < (step.weight_bits or 16)]
