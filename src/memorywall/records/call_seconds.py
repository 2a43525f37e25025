"""A prediction's time for each call of a program."""

from memorywall.hardware.device import Device


class CallSeconds(list[float]):
    """Call times with their device, since a captured program launches other kernels on another device."""

    device: Device | None = None
