"""The launches of a Nsight Compute export, set against a device's bandwidths."""

from pathlib import Path

import numpy as np
import pandas as pd

from memorywall._base.units import SECTOR_BYTES
from memorywall.compendium.study import Study, given, measured
from memorywall.hardware.device import Device
from memorywall.records.foreign.ncu.launches import read_launches
from memorywall.records.foreign.ncu.values import DURATION
from memorywall.records.kinds import COUNTER_METRICS

_LEVELS = ("dram", "l2")
_MOST_KERNELS = 50
_MOST_LAUNCHES = 200  # of each kernel
_LONGEST_NAME = 300


def audit(study: Study, export: Path | None, device: Device) -> None:
    """Adds the totals of every launch, the kernels that take longest, and a sample of their launches."""
    study.add("dram_bandwidth", device.dram.bandwidth, given("B/s", "Bandwidth of DRAM"))
    study.add("l2_bandwidth", device.l2.bandwidth, given("B/s", "Bandwidth of L2"))
    source = {"export": printable(export.name) if export else "", "profiled_device": device.name}
    study.add_table("source", pd.DataFrame([source]))

    launches = _read_profile(export)
    kernels = _rank_kernels(launches, device)
    study.add("launch_count", len(launches), measured("1", "Launches in the export"))
    study.add("kernel_count", len(kernels), measured("1", "Distinct kernel names in the export"))

    meanings = {
        "rank": measured("1", "Place of the kernel, by total time"),
        "seconds": measured("s", "Time"),
        "dram_bytes": measured("B", "Read from DRAM and written to it"),
        "l2_bytes": measured("B", "Asked of L2 by the SMs"),
    }
    longest = kernels.head(_MOST_KERNELS)
    study.add_table("launches", sample_launches(launches, longest, _MOST_LAUNCHES), **meanings)
    study.add_table(
        "kernels",
        longest.assign(kernel=longest["kernel"].map(printable)),
        **meanings,
        launches=measured("1", "Launches"),
        time_share=measured("1", "Share of the time of all kernels"),
        dram_share=measured("1", "Bandwidth from DRAM, over the device's"),
        l2_share=measured("1", "Bandwidth from L2, over the device's"),
    )


def _read_profile(export: Path | None) -> pd.DataFrame:
    """Returns each launch's kernel, seconds, dram_bytes and l2_bytes, with NaN for what the export lacks."""
    launches = read_launches(export) if export else []

    def column(metric: str) -> np.ndarray:
        return np.array([launch.metrics.get(metric, np.nan) for launch in launches], float)

    counts = {name: column(metric) for name, metric in COUNTER_METRICS.items()}
    nanoseconds = column(DURATION)
    return pd.DataFrame(
        {
            "kernel": pd.Series([launch.kernel for launch in launches], dtype=object),
            "seconds": np.where(nanoseconds > 0, nanoseconds / 1e9, np.nan),
            "dram_bytes": counts["dram_read_bytes"] + counts["dram_write_bytes"],
            "l2_bytes": counts["l2_sectors"] * SECTOR_BYTES,
        }
    )


def _rank_kernels(launches: pd.DataFrame, device: Device) -> pd.DataFrame:
    """Returns a row for each kernel name, longest total time first.

    A level's share is the bytes over the time, of the launches that have both, over its bandwidth.
    """
    by_kernel = launches.groupby("kernel", sort=False)
    kernels = by_kernel.sum(min_count=1).assign(launches=by_kernel.size())
    kernels["time_share"] = kernels["seconds"] / kernels["seconds"].sum()
    for level in _LEVELS:
        timed = launches.dropna(subset=["seconds", f"{level}_bytes"]).groupby("kernel").sum()
        rates = timed[f"{level}_bytes"] / timed["seconds"]
        kernels[f"{level}_share"] = rates.reindex(kernels.index) / getattr(device, level).bandwidth
    kernels = kernels.sort_values(["seconds", "dram_bytes"], ascending=False, kind="stable").reset_index()
    return kernels.assign(rank=np.arange(1, len(kernels) + 1))


def sample_launches(launches: pd.DataFrame, kernels: pd.DataFrame, most: int) -> pd.DataFrame:
    """Returns up to `most` evenly spaced launches of each kernel, with its rank in place of its name."""
    ranked = launches.merge(kernels[["kernel", "rank"]]).drop(columns="kernel")
    by_rank = ranked.groupby("rank")
    return ranked[by_rank.cumcount() * most % by_rank["rank"].transform("size") < most]


def printable(name: str) -> str:
    """Returns a kernel name that is short and has no control characters.

    Templates make names of many kilobytes, and neither netCDF nor SVG can hold a control character.
    """
    short = name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
    return "".join(letter if letter.isprintable() else "\ufffd" for letter in short)
