"""Compute capabilities: a device's own, and the catalogue card that stands in for each."""

from memorywall.hardware.catalogue import load_device
from memorywall.hardware.device import Device

# From each compute capability on: the architecture, and the catalogue's card with the most similar SM.
_RELATIVES = {
    0: ("tesla", "p100-sxm"),
    20: ("fermi", "p100-sxm"),
    30: ("kepler", "p100-sxm"),
    50: ("maxwell", "p100-sxm"),
    60: ("pascal", "p100-sxm"),
    70: ("volta", "v100-pcie-32gb"),
    75: ("turing", "t4"),
    80: ("ampere", "a100-sxm-40gb"),
    86: ("ampere", "rtx-3090"),
    87: ("ampere", "jetson-agx-orin-64gb"),
    89: ("ada", "rtx-4090"),
    90: ("hopper", "h100-sxm"),
    100: ("blackwell", "b200"),
    120: ("blackwell-rtx", "rtx-5090"),
}


def relative_of(capability: int) -> tuple[str, Device]:
    """Returns the architecture and the stand-in for a compute capability, with 8.6 written 86."""
    architecture, name = _RELATIVES[max(since for since in _RELATIVES if since <= capability)]
    return architecture, load_device(name)


def platform_of(device: Device) -> tuple[str, int]:
    """Returns PyTorch's runtime on the device, and its capability. An unknown GPU counts as an H100."""
    if device.kind == "cpu":
        return "cpu", 0
    if device.architecture.startswith(("cdna", "rdna")):
        return "rocm", {"cdna3": 94, "cdna4": 95}.get(device.architecture, 90)
    known = [since for since, (architecture, _) in _RELATIVES.items() if architecture == device.architecture]

    def distance(capability: int) -> tuple[float, bool]:
        """Ampere's chips differ in their shared memory, and in whether they share DRAM with the host."""
        relative = relative_of(capability)[1]
        gap = abs(relative.shared_memory_per_sm - device.shared_memory_per_sm)
        return gap, relative.can_have_peers != device.can_have_peers

    return "cuda", min(known, key=distance, default=90)
