"""Whether the work that a prediction leaves out could change its answer."""

from collections.abc import Sequence

from memorywall.hardware.device import Device
from memorywall.simulate.model import Cost
from memorywall.workloads.program import UnknownWork

# About the model's own error on whole programs, so less than this changes no conclusion.
_NEGLIGIBLE_SHARE = 0.05
# Factorisations and large matmuls take up to several hundred times as long as a pass over their operands.
_MOST_PASSES = 1000


def could_matter(unknown: Sequence[UnknownWork], costs: Sequence[Cost], device: Device) -> bool:
    """Work counts with its share of a trace's measured time, or else with a generous ceiling on its cost."""
    if not unknown:
        return False
    shares = [it.measured_share for it in unknown if it.measured_share is not None]
    if len(shares) == len(unknown):
        return sum(shares) > _NEGLIGIBLE_SHARE
    launches = sum(cost.seconds for cost in costs if not cost.call.is_known)
    passes = _MOST_PASSES * sum(it.operand_bytes for it in unknown) / device.dram.bandwidth
    pairs = sum(it.all_pairs_flops for it in unknown) / device.peak.fp32
    return launches + max(passes, pairs) > _NEGLIGIBLE_SHARE * sum(cost.seconds for cost in costs)
