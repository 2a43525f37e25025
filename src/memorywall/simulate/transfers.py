"""The time of an all-reduce, with its fitted constants, and of a copy between host and GPU."""

import json
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from memorywall._base.compiling.formulas import Numbers
from memorywall._base.errors import InputError
from memorywall.hardware.device import Device, Interconnect
from memorywall.hardware.fit import FITS
from memorywall.workloads.ops.library import HostCopy

ALL_REDUCE = FITS / "links/all-reduce.json"


@dataclass(frozen=True)
class AllReduceConstants:
    start_seconds: float = 5e-6  # between two GPUs
    hop_seconds: float = 1e-7  # for each further GPU
    efficiency: float = 0.7  # the share of the link's bandwidth that two GPUs reach
    crowding: float = 0.0  # that share falls as the number of GPUs, to this power
    # A message goes slower, by this share, until it has been on the link for about this long.
    ramp_cost: float = 0.5
    ramp_seconds: float = 5e-5


def route_of(device: Device) -> tuple[str, Interconnect]:
    """Returns the name and the link by which GPUs reach each other: their own, or else the host's."""
    if device.peer_link:
        return "peer_link", device.peer_link
    if not device.host_link or not device.can_have_peers:
        raise InputError(
            f"{device.name} shares its memory with its host, so a machine has only one. Leave gpus out."
        )
    return "host_link", device.host_link


@cache
def all_reduce_fits() -> dict[str, Any]:
    return json.loads(ALL_REDUCE.read_text(encoding="utf-8"))


def all_reduce_constants(device: Device, fitted: dict[str, Any] | None = None) -> AllReduceConstants:
    """Returns the constants of the device's architecture, or else Hopper's for NVLink and Ada's for PCIe."""
    route, _ = route_of(device)
    known = (fitted or all_reduce_fits()["constants"])[route]
    if device.architecture in known:
        return AllReduceConstants(**known[device.architecture])
    if route == "peer_link":
        return AllReduceConstants(**known["hopper"])
    # How GPUs crowd each other on PCIe is a fact of one machine's wiring, so it is not lent.
    return AllReduceConstants(**known["ada"] | {"crowding": 0.0})


def all_reduce_seconds(size: Numbers, gpus: Numbers, bandwidth: float, link: AllReduceConstants) -> Numbers:
    """Returns the time of an all-reduce of `size` bytes.

    Each GPU sums one part and shares it, so it sends all the other parts twice.
    """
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
