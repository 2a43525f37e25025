"""Whether work fits in a GPU's memory. Every verdict that the project gives comes from here."""

from dataclasses import dataclass

from memorywall._base.units import format_quantity
from memorywall.hardware.device import Device

# The driver's own share, the context and the libraries' workspaces.
_RUNTIME_BYTES = 2**30
# Where the host uses the same DRAM, as on a Jetson.
_OPERATING_SYSTEM_BYTES = 2**30
# Small and old cards run smaller runtimes.
_LARGEST_SHARE_KEPT = 1 / 3
_FITS_ANYWHERE_BYTES = 2**30


@dataclass(frozen=True)
class Capacity:
    """A GPU has `total` bytes of memory, of which work cannot have the `reserved` ones."""

    total: int
    reserved: int
    is_estimate: bool
    shared_with_host: bool

    @property
    def usable(self) -> int:
        return self.total - self.reserved

    def holds(self, footprint_bytes: float) -> bool:
        return footprint_bytes <= self.usable

    def is_doubtful(self, footprint_bytes: float) -> bool:
        """Tells whether work fits only by an estimate, and is too large to be sure of fitting on any card."""
        return self.is_estimate and _FITS_ANYWHERE_BYTES < footprint_bytes <= self.usable

    def as_json(self) -> dict[str, int | bool]:
        """Returns the keys that stand beside `fits` in every command's JSON."""
        return {
            "memory_bytes": self.total,
            "usable_memory_bytes": self.usable,
            "memory_is_estimate": self.is_estimate,
        }

    def __str__(self) -> str:
        usable, total, reserved = (
            format_quantity(size, "size", binary=True) for size in (self.usable, self.total, self.reserved)
        )
        users = "the runtime and the operating system" if self.shared_with_host else "the runtime"
        return f"{usable} usable ({'an estimated ' * self.is_estimate}{total}, less {reserved} for {users})"


def capacity_of(device: Device) -> Capacity:
    shared_with_host = bool(device.host_link and device.host_link.unified)
    wanted = _RUNTIME_BYTES + (_OPERATING_SYSTEM_BYTES if shared_with_host else 0)
    return Capacity(
        total=round(device.dram.capacity),
        reserved=round(min(wanted, _LARGEST_SHARE_KEPT * device.dram.capacity)),
        is_estimate="dram.capacity" in device.estimates,
        shared_with_host=shared_with_host,
    )
