"""The figures of the study of real programs."""

from dataclasses import dataclass

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from memorywall.compendium.dataset import read_table
from memorywall.figures.chart import Axis, Chart, devices_shown, tick_text
from memorywall.figures.drawing import Drawing
from memorywall.figures.style import device_colour, series_colours

_KINDS = ("products", "norms and sums", "element-wise", "optimiser")
_QUANTITIES = {
    "seconds": Axis("Time", "s"),
    "dram_bytes": Axis("Through DRAM", "B"),
    "peak_bytes": Axis("Memory at the peak", "B"),
}


@dataclass
class TimeShares(Drawing):
    """Each program has a thick bar of measured shares, and under it a thin one of simulated shares."""

    shares: pd.DataFrame

    @property
    def data(self) -> pd.DataFrame:
        names = {f"{origin}_share": origin for origin in ("measured", "simulated")}
        rows = self.shares[["program", "kind", *names]].rename(columns=names)
        return rows.melt(["program", "kind"], var_name="origin", value_name="Share of the time")

    def _figure(self) -> Figure:
        figure = Figure((self.width, 4.2), layout="constrained")
        axes, programs = figure.subplots(), list(self.shares["program"].unique())
        colours = dict(zip(_KINDS, series_colours(len(_KINDS)), strict=True))
        for origin, below, height in (("measured", 0.0, 0.36), ("simulated", 0.3, 0.14)):
            shares = self.shares.pivot(index="program", columns="kind", values=f"{origin}_share")
            shares = shares.reindex(index=programs, columns=_KINDS).fillna(0)
            starts, places = shares.cumsum(axis=1) - shares, [row + below for row in range(len(programs))]
            for kind, colour in colours.items():
                label = kind if origin == "measured" else None
                axes.barh(places, shares[kind], height, starts[kind], color=colour, label=label)
        for place, program in enumerate(programs):
            axes.text(0.005, place - 0.22, program, va="bottom")
        axes.set(xlim=(0, 1), ylim=(len(programs) - 0.5, -0.55), yticks=[])
        axes.set_xlabel("Share of the time: measured (thick), simulated (thin)")
        axes.xaxis.set_major_formatter(lambda value, _: tick_text(value, "%"))
        axes.grid(False)
        figure.legend(loc="outside lower center", ncols=2 if self.narrow else 4, frameon=False)
        return figure


def time_shares(results: xr.DataTree, device: str) -> TimeShares:
    rows = read_table(results, "kinds")
    return TimeShares(rows[rows["device"] == device])


def attention_against_context(results: xr.DataTree, device: str, quantity: str) -> Chart:
    chart = Chart(Axis("Context, in tokens", ticks=[256, 1024, 4096, 16_384]), _QUANTITIES[quantity])
    rows = read_table(results, "attention")
    for form, colour in zip(("plain", "fused"), series_colours(3), strict=False):
        own = rows[(rows["device"] == device) & (rows["form"] == form)]
        chart.draw(own["context"], own[f"predicted_{quantity}"], "simulated", form, colour)
        chart.draw(own["context"], own[quantity], "measured", form, colour)
    return chart


def programs_against_predictions(results: xr.DataTree) -> Chart:
    chart = Chart(
        Axis("Simulated time", "s"), Axis("Measured over simulated", log=False), level=1, legend=True
    )
    rows = read_table(results, "unseen")
    for device in devices_shown(results):
        own = rows[rows["device"] == device]
        ratio = own["seconds"] / own["predicted_seconds"]
        chart.draw(
            own["predicted_seconds"], ratio, "measured", device, device_colour(device), cases=own[["program"]]
        )
    return chart
