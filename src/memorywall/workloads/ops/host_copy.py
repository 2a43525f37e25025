"""A copy between the host's memory and the GPU's."""

from dataclasses import dataclass

from memorywall.workloads.operand import Operand
from memorywall.workloads.ops.library import LibraryKernel


@dataclass(frozen=True, kw_only=True)
class HostCopy(LibraryKernel):
    """A copy between host and GPU is, on the GPU's side, a sweep over one array."""

    is_pinned: bool

    @staticmethod
    def of(size: int, to_device: bool, is_pinned: bool) -> "HostCopy":
        array = Operand("array", "fp8", (1, size), read=not to_device, written=to_device)
        return HostCopy(
            "sweep", "fp32", 1, size // 4 + 1, family="stream", arrays=(array,), is_pinned=is_pinned
        )
