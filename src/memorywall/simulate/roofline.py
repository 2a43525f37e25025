"""Rooflines: the FLOP/s that a level of memory can feed, and the matrix sizes that escape it.

Intensity comes in two units, and every name says which. Jones counts FLOPs per *element* loaded; most other
texts count FLOPs per *byte*. They differ by the size of an element.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from memorywall._base.errors import InputError, suggest
from memorywall._base.units import ELEMENT_BYTES
from memorywall.hardware.device import Device, Interconnect, Memory

LEVELS = ("L1", "L2", "L3", "DRAM", "peer link", "host link")


def levels(device: Device) -> dict[str, Memory | Interconnect]:
    """Returns the places that this device's data can come from, nearest first."""
    places = (device.l1, device.l2, device.l3, device.dram, device.peer_link, device.host_link)
    return {name: place for name, place in zip(LEVELS, places, strict=True) if place is not None}


@dataclass(frozen=True)
class Roofline:
    """FLOP/s = min(peak, intensity × bandwidth), for one precision fed from one level."""

    peak_flops: float
    bandwidth: float
    element_bytes: int

    @property
    def ridge_per_byte(self) -> float:
        """Returns the arithmetic intensity, in FLOP/byte, at the ridge point: peak / bandwidth."""
        return self.peak_flops / self.bandwidth

    @property
    def ridge_per_element(self) -> float:
        """Returns the ridge point in FLOPs per element, which Jones calls the compute intensity."""
        return self.ridge_per_byte * self.element_bytes

    def attainable_flops(self, *, flops_per_byte: ArrayLike) -> NDArray[np.float64]:
        return np.minimum(self.peak_flops, np.asarray(flops_per_byte, dtype=float) * self.bandwidth)

    def smallest_compute_bound_square(self, *, count_store: bool = False) -> int:
        """Returns the least N at which an N × N × N matmul, moving each matrix once, reaches the ridge."""
        size = self.ridge_per_element / float(square_flops_per_element(1, count_store=count_store))
        return math.ceil(round(size, 9))  # so that rounding noise does not turn an exact 156 into 157


def roofline(device: Device, dtype: str, level: str = "DRAM") -> Roofline:
    places = levels(device)
    if level not in places:
        raise InputError(f"{device.name} has no level {level!r}. {suggest(level.upper(), places)}")
    return Roofline(device.peak_flops(dtype), places[level].bandwidth, ELEMENT_BYTES[dtype])


def square_flops_per_element(n: ArrayLike, *, count_store: bool = False) -> NDArray[np.float64]:
    """Returns 2N³ FLOPs over the 2N² elements loaded, which is N; or over 3N² with the store."""
    return 2 * np.asarray(n, dtype=float) / (3 if count_store else 2)
