"""The time of an all-reduce, and of a copy between the host's memory and the GPU's."""

import numpy as np

from memorywall._base.compiling.formulas import Numbers
from memorywall.hardware.all_reduce import AllReduceConstants
from memorywall.hardware.device import Device
from memorywall.workloads.ops.host_copy import HostCopy


def all_reduce_seconds(size: Numbers, gpus: Numbers, bandwidth: float, link: AllReduceConstants) -> Numbers:
    """Each GPU sums one part of the `size` bytes and shares it, so it sends all the other parts twice."""
    at_full_rate = 2 * (gpus - 1) / gpus * size / bandwidth
    ramp = link.ramp_cost * link.ramp_seconds * -np.expm1(-at_full_rate / link.ramp_seconds)
    sending = at_full_rate / np.minimum(link.efficiency / (gpus / 2) ** link.crowding, 1) + ramp
    return link.start_seconds + link.hop_seconds * (gpus - 2) + sending


# Both are from h100-sxm/link.csv. The driver stages pageable memory through a pinned buffer, on the CPU.
PINNED_SHARE = 0.76  # of the link's rating
_STAGING_BANDWIDTH = 10e9


def host_copy_seconds(copy: HostCopy, device: Device) -> float:
    if (link := device.host_link) is None:
        return 0.0
    staging = 0.0 if copy.is_pinned else copy.footprint_bytes / _STAGING_BANDWIDTH
    return link.latency + copy.footprint_bytes / (PINNED_SHARE * link.bandwidth) + staging
