"""The plateaus of a GPU's recorded microbenchmarks: one measured number for each level, launch and link."""

import math
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from memorywall.hardware.device import Device
from memorywall.records.store import read_records
from memorywall.simulate.daxpy import DramTiming

_PERCENTILES = (10, 50, 90, 99)


@dataclass(frozen=True)
class Microbenchmarks:
    """Measured values in seconds, hertz and bytes per second; None where nothing was recorded."""

    clock: float | None  # of the SMs, during the pointer chase
    l1_latency: float | None
    l2_latency: float | None  # at a footprint that fits in one partition
    dram_latency: float | None
    dram_latency_spread: tuple[tuple[float, float], ...] | None  # (fraction of loads, seconds)
    l1_bandwidth: float | None  # these three are for reads
    l2_bandwidth: float | None
    dram_bandwidth: float | None
    copy_bandwidth: float | None  # DRAM to DRAM, reads plus writes
    graph_launch: float | None  # an empty kernel in a CUDA graph
    stream_launch: float | None  # one of many from the host
    synchronized_launch: float | None  # one from the host, and the wait for it
    block_launch: float | None  # what each further empty block adds to a large grid
    link_latency: float | None  # the smallest pinned copy to the device, and the wait for it
    pinned_to_device: float | None
    pinned_to_host: float | None
    pinned_both: float | None  # each way, with both running
    pageable_to_device: float | None
    pageable_to_host: float | None
    pageable_both: float | None

    def shares(self, device: Device) -> dict[str, float]:
        """Returns the model's inputs, relative to the device's figures. Any may be missing."""
        shares = {
            "launch_seconds": self.graph_launch,
            "block_launch_cycles": self.block_launch and self.block_launch * device.clock,
            "l2_share": self.l2_bandwidth and self.l2_bandwidth / device.l2.bandwidth,
            "dram_read_share": self.dram_bandwidth and self.dram_bandwidth / device.dram.bandwidth,
            "dram_copy_share": self.copy_bandwidth and self.copy_bandwidth / device.dram.bandwidth,
        }
        return {name: value for name, value in shares.items() if value and value > 0}

    def dram_timing(self, device: Device) -> DramTiming:
        """Returns the warp simulation's inputs: measured if recorded, else published."""
        published = DramTiming.published(device)
        return DramTiming(
            self.copy_bandwidth or published.bandwidth, self.dram_latency_spread or published.latency
        )


def read_microbenchmarks(folder: Path, device: Device) -> Microbenchmarks:
    """Takes medians over footprints well inside each level. `device` gives only the capacities."""
    latency = read_records(folder, "latency")
    bandwidth = read_records(folder, "bandwidth")
    bandwidth = bandwidth.assign(rate=bandwidth["bytes"] / bandwidth["seconds"])
    reads, copies = (bandwidth[bandwidth["pattern"] == pattern] for pattern in ("read", "copy"))
    launch = read_records(folder, "launch")
    link = read_records(folder, "link")

    l1 = (0.0, device.l1.capacity / 2)
    l2 = (min(4 * device.l1.capacity, device.l2.capacity / 2), device.l2.capacity / 2 / device.l2.partitions)
    dram = (4 * device.l2.capacity, math.inf)
    spread = [(p / 100, _plateau(latency, f"p{p}_seconds", dram)) for p in _PERCENTILES]
    single_blocks = launch[launch["blocks"] == 1]
    smallest = link[
        (link["memory"] == "pinned") & (link["direction"] == "to_device") & (link["bytes"] <= 1024)
    ]
    return Microbenchmarks(
        clock=_median(latency["cycles"] / latency["seconds"]),
        l1_latency=_plateau(latency, "seconds", l1),
        l2_latency=_plateau(latency, "seconds", l2),
        dram_latency=_plateau(latency, "seconds", dram),
        dram_latency_spread=tuple((part, seconds) for part, seconds in spread if seconds) or None,
        l1_bandwidth=_plateau(reads, "rate", l1),
        l2_bandwidth=_plateau(reads, "rate", l2),
        dram_bandwidth=_plateau(reads, "rate", dram),
        copy_bandwidth=_plateau(copies, "rate", dram),
        graph_launch=_launch_seconds(single_blocks, "graph"),
        stream_launch=_launch_seconds(single_blocks, "stream"),
        synchronized_launch=_launch_seconds(single_blocks, "synchronized"),
        block_launch=_seconds_per_block(launch[launch["mode"] == "graph"]),
        link_latency=_median(smallest["seconds"]),
        pinned_to_device=_link_rate(link, "pinned", "to_device"),
        pinned_to_host=_link_rate(link, "pinned", "to_host"),
        pinned_both=_link_rate(link, "pinned", "both"),
        pageable_to_device=_link_rate(link, "pageable", "to_device"),
        pageable_to_host=_link_rate(link, "pageable", "to_host"),
        pageable_both=_link_rate(link, "pageable", "both"),
    )


def _median(values: pd.Series) -> float | None:
    return float(values.median()) if len(values) else None


def _plateau(rows: pd.DataFrame, column: str, footprints: tuple[float, float]) -> float | None:
    return _median(rows.loc[rows["footprint_bytes"].between(*footprints), column])


def _launch_seconds(rows: pd.DataFrame, mode: str) -> float | None:
    return _median(rows.loc[rows["mode"] == mode, "seconds"])


def _seconds_per_block(rows: pd.DataFrame) -> float | None:
    """Returns the slope of the launch time between the two largest grids."""
    seconds = rows.groupby("blocks")["seconds"].median()
    if len(seconds) < 2:
        return None
    return float((seconds.iloc[-1] - seconds.iloc[-2]) / (seconds.index[-1] - seconds.index[-2]))


def _link_rate(link: pd.DataFrame, memory: str, direction: str) -> float | None:
    """Returns the bandwidth of transfers from 16 MiB up, whose fixed cost is a few per cent at most."""
    rows = link[(link["memory"] == memory) & (link["direction"] == direction) & (link["bytes"] >= 2**24)]
    return _median(rows["bytes"] / rows["seconds"])
