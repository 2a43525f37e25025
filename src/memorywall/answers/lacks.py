"""What keeps a device from running a piece of work at all."""

from memorywall.hardware.device import Device
from memorywall.simulate.prediction import arithmetic_of
from memorywall.workloads.aten.attention_backends import NoKernelError
from memorywall.workloads.kernel import Kernel
from memorywall.workloads.models.step import Step
from memorywall.workloads.program import Program


def lacks_for(work: Kernel | Step | Program, device: Device) -> set[str]:
    """Each completes "it has no"."""
    if isinstance(work, Program):
        try:
            work = work.on(device) if hasattr(work, "on") else work
        except NoKernelError:
            return {"enabled attention backend for these inputs"}
        return set(work.within(device.product_precisions).precisions) - set(device.product_precisions)
    lacks = {arithmetic_of(work, device)} - set(device.product_precisions)
    return lacks | ({"second GPU"} if work.gpus > 1 and not device.can_have_peers else set())
