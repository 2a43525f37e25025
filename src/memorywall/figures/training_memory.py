"""The figures of the chapter on training memory. They take the results of the migration study."""

from dataclasses import dataclass

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from memorywall.compendium.dataset import read_table
from memorywall.figures.chart import Axis, Chart
from memorywall.figures.drawing import Drawing
from memorywall.figures.style import GREY, INK, series_colours

# Where each moment of a step is drawn. The backward pass takes twice as long as the forward one.
_MOMENTS = {"start": 0, "forward": 1, "loss": 1.15, "backward": 1.3, "update": 3.3}
_PLANS = {"planned": "planned", "planned, exact": "planned, no compiler", "moving alone": "offloading alone"}
_METHODS = {
    **dict.fromkeys(("planned", "planned_as_rival", "planned_loosely"), _PLANS["planned"]),
    "planned_exactly": _PLANS["planned, exact"],
    "compile": "compile",
    "compile_budget": "compile, memory budget",
    "compile_checkpoint": "compile, checkpoints",
}
# The measured models. A plan for a decoder may add no time, and one for another model 16%.
DECODERS = {
    "llama-3.2-1b": "Llama 3.2 1B",
    "olmo-2-8-layers": "OLMo 2, 8 layers",
    "qwen2.5-12-layers": "Qwen2.5, 12 layers",
    "qwen3-8-layers-lora": "Qwen3, 8 layers, LoRA",
    "gpt2-medium-clipped": "GPT-2 medium",
    "pythia-410m-clipped": "Pythia 410M",
}
OTHER_MODELS = {
    "bert-large-clipped": "BERT large",
    "vit-large-clipped": "ViT large",
    "resnet-50-clipped": "ResNet-50",
}
WITHOUT_RIVALS = {"phi-3-10-layers": "Phi-3, 10 layers", "convnext-small": "ConvNeXt small"}


@dataclass
class MemoryThroughAStep(Drawing):
    """Each recipe has a panel, in which the parts of the memory are stacked over the moments of a step."""

    held: pd.DataFrame
    device: str
    capacity: float

    @property
    def data(self) -> pd.DataFrame:
        rows = self.held.assign(origin="derived")[["recipe", "moment", "part", "origin", "bytes"]]
        return rows.rename(columns={"bytes": "Memory held [B]"})

    def _figure(self) -> Figure:
        figure = Figure((self.width, 6 if self.narrow else 3.6), layout="constrained")
        panels = figure.subplots(*((2, 1) if self.narrow else (1, 2)), sharey=True)
        for axes, (recipe, rows) in zip(panels, self.held.groupby("recipe", sort=False), strict=True):
            parts = rows.pivot_table("bytes", "moment", "part", sort=False).loc[list(_MOMENTS)] / 1e9
            places, colours = list(_MOMENTS.values()), ["#555555", "#b5b5b5", *series_colours(4)[1:]]
            areas = axes.stackplot(places, parts.T, colors=colours, linewidth=0)
            axes.axhline(self.capacity / 1e9, color=INK, linewidth=0.8)
            totals = parts.sum(axis=1)
            for moment, side in (("loss", "center"), ("update", "right")):
                if totals[moment] > 0.9 * totals.max():
                    axes.text(_MOMENTS[moment], totals[moment] + 2, f"{totals[moment]:.0f} GB", ha=side)
            axes.set(title=str(recipe), xlim=(0, places[-1]), ylim=(0, 128), ylabel="Memory held, GB")
            axes.set_xticks([0.4, 1.15, 2.3], ["forward", "loss", "backward"])
            axes.grid(False)
        panels[-1].text(places[-1], self.capacity / 1e9 + 2, f"capacity of the {self.device}", ha="right")
        if not self.narrow:
            panels[-1].set_ylabel("")
        figure.legend(areas, parts, loc="outside lower center", ncols=2 if self.narrow else 5, frameon=False)
        return figure


def memory_through_a_step(results: xr.DataTree, device: str) -> MemoryThroughAStep:
    held = read_table(results, "step_memory").query("recipe in ('Plain', 'Checkpointing')")
    cards = read_table(results, "largest_cholesky")
    return MemoryThroughAStep(held, device, cards[cards["gpu"] == device]["capacity"].iloc[0])


def step_frontier(results: xr.DataTree, device: str) -> Chart:
    """Plots a training step's frontiers in simulation, with the measured runs of every method."""
    chart = Chart(
        Axis("Memory, as a share of the plain step's", "%", log=False, limits=(0, 1.1)),
        Axis("Time added", "%", log=False, limits=(-0.3, 0.42)),
        level=0,
        dot_scale=1.4,
    )
    palette, labels = series_colours(5), dict.fromkeys(_METHODS.values())
    colours = dict(zip(labels, (palette[1], palette[3], INK, palette[4], palette[2]), strict=True))
    frontiers, runs = read_table(results, "step_frontiers"), read_table(results, "steps")
    for means, label in _PLANS.items():
        rows = frontiers[(frontiers["device"] == device) & (frontiers["means"] == means)]
        chart.draw(1 - rows["saving"], rows["overhead"], "simulated", label, colours.get(label, GREY))
    runs = runs.query("program == 'llama-3.2-1b'")
    for label, colour in colours.items():
        rows = runs[runs["method"].map(_METHODS) == label]
        chart.draw(1 - rows["saving"], rows["overhead"], "measured", label, colour, cases=rows[["method"]])
    chart.note("plain step", 1, 0)
    return chart
