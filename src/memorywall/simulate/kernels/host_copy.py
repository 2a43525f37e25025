"""The time of a copy between the host's memory and the GPU's."""

from memorywall.hardware.device import Device
from memorywall.workloads.ops.host_copy import HostCopy

# Both are from h100-sxm/link.csv. The driver stages pageable memory through a pinned buffer, on the CPU.
PINNED_SHARE = 0.76  # of the link's rating
_STAGING_BANDWIDTH = 10e9


def host_copy_seconds(copy: HostCopy, device: Device) -> float:
    if (link := device.host_link) is None:
        return 0.0
    staging = 0.0 if copy.is_pinned else copy.footprint_bytes / _STAGING_BANDWIDTH
    return link.latency + copy.footprint_bytes / (PINNED_SHARE * link.bandwidth) + staging
