"""A calibrated device's factors on the parts of a kernel's time."""

import numpy as np

from memorywall._base.compiling.formulas import Numbers
from memorywall._base.errors import InputError, suggest
from memorywall._base.units import PRECISION_BYTES
from memorywall.hardware.device import Device, Factors
from memorywall.simulate.kernels.timing import Times, total_seconds
from memorywall.simulate.machines.machine import Machine
from memorywall.workloads.kernel import Kernel
from memorywall.workloads.ops import OPS

PARTS = tuple(Factors.model_fields)
# These are traits of a matmul. A library changes kernels as a side gets short.
SIZE_LIMITS = {f"{side}<={most}": (side, most) for side in "mnk" for most in (1, 8, 64, 512, 4096)}
# Device files hold these words, so each keeps its meaning for good.
_OPS = [name for name, op in OPS.items() if not op.like]
_TRAITS = ("all", *_OPS, *PRECISION_BYTES, *OPS["gemm"].layouts, "unaligned", *SIZE_LIMITS)


def traits_of(kernel: Kernel) -> set[str]:
    """Returns a kernel's traits. A group such as "gemm fp16" holds the kernels with all of its traits."""
    traits = {"all", kernel.definition.like or kernel.op, kernel.dtype, kernel.layout}
    if (matmul := kernel.matmul) and "k" in kernel.definition.sizes:
        traits.add("gemm")
        if matmul.alignment < 16:
            traits.add("unaligned")
        traits |= {name for name, (side, most) in SIZE_LIMITS.items() if getattr(kernel, side) <= most}
    return traits


def check_groups(device: Device) -> None:
    for group in device.calibration.factors if device.calibration else ():
        for word in group.split():
            if word not in _TRAITS:
                raise InputError(
                    f"{device.name}: calibration.factors names {word[:40]!r}, which is no kind of kernel. "
                    f"{suggest(word, _TRAITS)}"
                )


def calibrated(times: Times, kernel: Kernel, machine: Machine) -> Times:
    """Returns the times scaled by the calibration factors of every group that holds the kernel."""
    calibration = machine.device.calibration
    if calibration is None or kernel.dtype not in calibration.precisions:
        return times
    traits, combined = traits_of(kernel), np.ones(len(PARTS))
    for group, factors in calibration.factors.items():
        if traits.issuperset(group.split()):
            combined *= [getattr(factors, part) for part in PARTS]
    return scaled(times, combined, machine.chip.level_overlap)


def scaled(times: Times, factors: Numbers, overlap: float) -> Times:
    """Multiplies each part of the time by its factor, in the order of `PARTS`."""
    fixed, sm, l2, dram, power = (getattr(times, part) * by for part, by in zip(PARTS, factors, strict=True))
    sm = np.maximum(sm, times.arithmetic)
    total = total_seconds(fixed, sm, l2, dram, power, overlap)
    return Times(total, fixed, sm, times.arithmetic, times.issue * sm / times.sm, l2, dram, power)
