"""The diagram of a measured GPU's memory hierarchy."""

import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from memorywall._base.units import format_quantity
from memorywall.compendium.dataset import read_table
from memorywall.figures.drawing import Drawing
from memorywall.figures.style import GREY, INK, device_colour

# Across the drawing x runs from 0 to 1, and down it y counts levels.
_LEFT, _RIGHT, _BOX_HEIGHT, _WIDEST_PIPE = 0.035, 0.96, 0.46, 0.46
_TITLES = {
    "L1": "L1 caches: {size} in each SM",
    "L2": "L2 cache: {size}, shared by all SMs",
    "DRAM": "DRAM, the GPU's main memory: {size}",
    "host": "The host's memory, across the host link",
}


class Hierarchy(Drawing):
    """A diagram of the memory hierarchy, from the latency study's results for a device that has records."""

    def __init__(self, results: xr.DataTree, device: str) -> None:
        levels, own = read_table(results, "hierarchy"), results.dataset.sel(device=device)
        self._levels = levels[levels["device"] == device]
        self._sms, self._colour = int(own["sms"]), device_colour(device)
        self._registers = float(own["register_bytes"]) / self._sms

    @property
    def data(self) -> pd.DataFrame:
        headings = {
            "capacity": "capacity, given [B]",
            "bandwidth": "bandwidth, measured [B/s]",
            "latency": "latency, measured [s]",
        }
        registers = pd.DataFrame({"level": ["registers"], "capacity": [self._registers]})
        return pd.concat([registers, self._levels])[["level", *headings]].rename(columns=headings)

    def _figure(self) -> Figure:
        figure = Figure((self.width, 4.3))
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 1), ylim=(4.55, -0.36))
        axes.set_axis_off()
        axes.add_patch(
            Rectangle((0.01, -0.3), 0.98, 2.81, facecolor="#f4f4f4", edgecolor=GREY, linewidth=0.6)
        )
        axes.text(_LEFT, -0.17, "On the GPU's chip", va="center", style="italic")
        axes.text(_RIGHT, -0.17, "Rates and times: measured", ha="right", va="center", fontsize="small")
        _box(axes, 0, f"{self._sms} SMs, each with {_size(self._registers)} of registers", many=True)
        fastest = self._levels["bandwidth"].max()
        for place, row in enumerate(self._levels.to_dict("records"), 1):
            width, top = _WIDEST_PIPE * row["bandwidth"] / fastest, place - 1 + _BOX_HEIGHT
            left = _LEFT + (_WIDEST_PIPE - width) / 2
            axes.add_patch(Rectangle((left, top), width, place - top, color=self._colour, linewidth=0.4))
            rate = format_quantity(row["bandwidth"], "bandwidth", digits=2)
            wait = format_quantity(row["latency"], "time", digits=2)
            unit = "for the smallest copy" if row["level"] == "host" else "for a load"
            nudge = {"L1": -0.03, "DRAM": 0.02}.get(row["level"], 0)
            label = (f"{rate}\n" if self.narrow else f"{rate}, and ") + f"{wait} {unit}"
            axes.text(left + width + 0.025, (top + place) / 2 + nudge, label, va="center")
            size = _size(row["capacity"]) if pd.notna(row["capacity"]) else ""
            _box(
                axes,
                place,
                _TITLES[row["level"]].format(size=size),
                many=row["level"] == "L1",
            )
        return figure


def _size(value: float) -> str:
    return format_quantity(value, "size", binary=True)


def _box(axes: Axes, top: float, title: str, many: bool) -> None:
    """Draws one box, or a stack of boxes for a level that each SM has to itself."""
    for depth in (2, 1, 0) if many else (0,):
        corner = (_LEFT + 0.008 * depth, top - 0.035 * depth)
        axes.add_patch(Rectangle(corner, _RIGHT - _LEFT, _BOX_HEIGHT, facecolor="w", edgecolor=INK))
    axes.text(0.5, top + _BOX_HEIGHT / 2, title, ha="center", va="center", weight="bold")
