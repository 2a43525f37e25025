"""A language model on a device, as labelled numbers."""

from pathlib import Path

from memorywall.answers.results import Results, given, one_answer, simulated
from memorywall.hardware.capacity import capacity_of
from memorywall.hardware.catalogue import load_device
from memorywall.hardware.device import Device
from memorywall.records.foreign.model_config import load_model
from memorywall.simulate.prediction import predict
from memorywall.workloads.models.serving import largest_batch, serving_footprint
from memorywall.workloads.models.step import AUTO, Step, active_parameter_count, parameter_count
from memorywall.workloads.models.transformer import Transformer


def decoding(
    model: str | Path | Transformer,
    device: str | Path | Device,
    *,
    batch: int = 1,
    context: int = 512,
    dtype: str = AUTO,
    weight_bits: int | None = None,
    kv_dtype: str | None = None,
    gpus: int = 1,
) -> Results:
    """Whether it fits, and what one decode step costs. Bytes are totals over the GPUs.

    `fits` is None where that depends on a tower of unknown size.
    """
    shape, card = model if isinstance(model, Transformer) else load_model(model), load_device(device)
    step = Step(shape, dtype, "decode", batch, context, weight_bits, kv_dtype=kv_dtype, gpus=gpus)
    step, capacity = step.within(card.product_precisions), capacity_of(card)
    found, memory = predict(step, card), serving_footprint(step)
    fits = step.verdict(capacity.holds(memory.total))
    caveats = {"fits_caveats": " ".join(step.caveats)} if step.caveats else {}
    return one_answer(
        parameters=(parameter_count(shape), given("1", "Parameters")),
        active_parameters=(active_parameter_count(shape), given("1", "Parameters that one token uses")),
        weight_bytes=(step.gpus * memory.weights, simulated("B", "Weights")),
        kv_cache_bytes=(step.gpus * memory.kv_cache, simulated("B", "KV cache")),
        fits=(fits, simulated("1", "Whether it fits")),
        largest_batch=(largest_batch(step, capacity.usable), simulated("1", "Most sequences that fit")),
        seconds=(found.seconds, simulated("s", "Time of a step")),
        link_seconds=(sum(it.times.link for it in found.costs), simulated("s", "Time of its all-reduces")),
        tokens_per_second=(step.batch / found.seconds, simulated("1/s", "Tokens a second, over the batch")),
        bytes_per_token=(
            step.gpus * found.traffic.dram_read_bytes / step.batch,
            simulated("B", "Read from DRAM for each token"),
        ),
        bound_by=found.bound_by,
        **caveats,
    )
