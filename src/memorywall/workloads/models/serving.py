"""The memory that a serving engine holds. It takes a prefill a chunk at a time, whatever the batch."""

from bisect import bisect_left
from collections import Counter
from dataclasses import replace
from typing import Any

from memorywall.workloads.models.step import MAX_BATCH, Step, footprint
from memorywall.workloads.models.transformer import DecoderBlock
from memorywall.workloads.program import Footprint

CHUNK_TOKENS = 8192


def serving_footprint(step: Step) -> Footprint:
    """Returns what a serving engine holds on each GPU. It prefills in chunks, whatever the batch size."""
    counts = Counter(step.model.blocks)
    kinds = tuple(counts)

    def with_only(blocks: tuple[DecoderBlock, ...], **changes: Any) -> Footprint:
        return footprint(replace(step, model=replace(step.model, described=blocks), **changes))

    # One block of each kind stands for all that are like it, so that this is quick enough to search with.
    least = with_only(kinds, phase="decode")
    weights, kv_cache = least.weights, least.kv_cache
    for kind, count in counts.items():
        more = with_only((*kinds, kind), phase="decode")
        weights += (count - 1) * (more.weights - least.weights)
        kv_cache += (count - 1) * (more.kv_cache - least.kv_cache)
    length = min(step.context, CHUNK_TOKENS)
    # Twice, since a block starts with what the last one left.
    chunk = with_only(
        2 * kinds, phase="prefill", batch=min(step.batch, CHUNK_TOKENS // length), context=length
    )
    return Footprint(weights, kv_cache, max(chunk.activations, more.activations))


def largest_batch(step: Step, usable_bytes: int) -> int:
    """Returns the largest batch size that fits at the step's context, or 0 if no sequence does."""
    one = serving_footprint(replace(step, batch=1))
    most = min(max((usable_bytes - one.total) // one.kv_cache + 1, 0), MAX_BATCH)
    return bisect_left(
        range(1, most + 1),
        True,
        key=lambda batch: serving_footprint(replace(step, batch=batch)).total > usable_bytes,
    )


def longest_context(step: Step, usable_bytes: int) -> int:
    """Returns the longest context, up to the step's own, that fits at its batch size, or else 0."""
    return bisect_left(
        range(1, step.context + 1),
        True,
        key=lambda context: serving_footprint(replace(step, context=context)).total > usable_bytes,
    )
