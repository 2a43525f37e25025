"""What a host costs: a BLAS call on its CPU, and driving a GPU."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from memorywall.hardware.device import Interconnect
from memorywall.hardware.system import Cpu
from memorywall.records.offload_times import Route

# The share of its rated bandwidth that a DRAM is assumed to deliver.
_DRAM_SHARE = 0.8


@dataclass(frozen=True)
class CpuBlas:
    """These constants describe one routine of one CPU library, in seconds, bytes and FLOPs."""

    call_seconds: float
    core_flops: float
    core_bandwidth: float
    fork_seconds: float  # to wake the other cores and wait for them
    all_flops: float
    grain: float  # the result, in elements, that keeps half of the cores busy
    l2_bytes: float
    l2_bandwidth: float
    l3_bandwidth: float

    def seconds(
        self, flops: np.ndarray, size: np.ndarray, results: np.ndarray, cpu: Cpu | None
    ) -> np.ndarray:
        """Returns each call's time.

        `size` is the operands' bytes. Each cache level serves what the one before it cannot hold.
        """
        in_l2 = np.minimum(size, self.l2_bytes)
        in_l3 = np.minimum(size - in_l2, cpu.l3 if cpu else np.inf)
        dram_bandwidth = min(_DRAM_SHARE * cpu.dram_bandwidth if cpu else np.inf, self.l3_bandwidth)
        far = in_l3 / self.l3_bandwidth + (size - in_l2 - in_l3) / dram_bandwidth
        alone = flops / self.core_flops + in_l2 / self.core_bandwidth
        shared = flops / self.all_flops * (1 + self.grain / results) + in_l2 / self.l2_bandwidth
        return self.call_seconds + far + np.minimum(alone, self.fork_seconds + shared)

    def scaled(self, measured: Cpu, other: Cpu) -> Self:
        """On another CPU the library is taken to reach the same shares of each rating.

        The measured cores are virtual and scale poorly, so the share of the peak is that of one of them.
        """
        cores, peak = other.cores / measured.cores, other.fp64 / measured.fp64
        return replace(
            self,
            core_flops=self.core_flops * peak / cores,
            core_bandwidth=self.core_bandwidth * peak / cores,
            all_flops=self.core_flops * measured.cores * peak,
            grain=self.grain * cores,
            l2_bytes=self.l2_bytes * other.l2 / measured.l2,
            l2_bandwidth=self.l2_bandwidth * peak,
            l3_bandwidth=self.l3_bandwidth * other.dram_bandwidth / measured.dram_bandwidth,
        )


class RouteCost(NamedTuple):
    """A route to the GPU costs some seconds once, and some for each call."""

    fixed: np.ndarray
    per_call: np.ndarray

    def total(self, iterations: int) -> np.ndarray:
        return self.fixed + iterations * self.per_call


@dataclass(frozen=True)
class Runtime:
    gemm_issue_seconds: float  # the host's own time in one library call
    gemv_issue_seconds: float
    gap_seconds: float  # between queued kernels
    copy_seconds: float
    wait_seconds: float
    pinned_bandwidth: float
    staging_to_device: float  # the three rates of the further work for pageable memory
    staging_to_host: float
    staging_uncached: float
    staging_cache_bytes: float

    def call_seconds(self, kernel_seconds: np.ndarray, is_gemm: np.ndarray) -> np.ndarray:
        """Returns each queued call's time: the slower of the host's work and the GPU's, which overlap."""
        issue = np.where(is_gemm, self.gemm_issue_seconds, self.gemv_issue_seconds)
        return np.maximum(issue, kernel_seconds + self.gap_seconds)

    def cost(
        self, route: Route, call: np.ndarray, operand_bytes: np.ndarray, shared_dram: bool = False
    ) -> RouteCost:
        """Returns a route's cost. `operand_bytes` has a row per call: matrix, other input and result."""
        moved = operand_bytes * (not (shared_dram and route.transfer == "unified"))
        copies = self.copy_seconds + moved / self.pinned_bandwidth
        back = copies[:, 2]
        if route.memory == "pageable" and route.transfer != "unified":
            # The driver first copies through pinned buffers, and more slowly once caches no longer help.
            uncached = np.maximum(moved - self.staging_cache_bytes, 0) / self.staging_uncached
            back = back + moved[:, 2] / self.staging_to_host + uncached[:, 2]
            copies = copies + moved / self.staging_to_device + uncached
        (matrix, other, result), finish = copies.T, back + self.wait_seconds
        if route.transfer == "always":
            return RouteCost(np.zeros_like(call), matrix + other + result + call + finish)
        if route.transfer == "resident":
            return RouteCost(matrix, other + call + finish)
        return RouteCost(matrix + other + result + finish, call)

    def scaled(self, measured: Interconnect, other: Interconnect) -> Self:
        """Returns the constants for another link, at the same share of its rating. Host costs stay."""
        return replace(
            self,
            copy_seconds=max(self.copy_seconds + other.latency - measured.latency, other.latency),
            pinned_bandwidth=self.pinned_bandwidth * other.bandwidth / measured.bandwidth,
        )
