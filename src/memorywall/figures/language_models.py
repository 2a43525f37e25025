"""The figures of the study of today's language models."""

import pandas as pd
import xarray as xr

from memorywall.compendium.dataset import read_table
from memorywall.figures.chart import Axis, Chart, devices_shown
from memorywall.figures.style import series_colours


def _lines(chart: Chart, rows: pd.DataFrame, x: str, y: str, by: str, cases: list[str]) -> Chart:
    groups = rows.groupby(by, sort=False)
    for (label, own), colour in zip(groups, series_colours(len(groups)), strict=True):
        chart.draw(own[x], own[y], "simulated", str(label), colour, cases=own[cases])
    return chart


def cache_against_context(results: xr.DataTree) -> Chart:
    chart = Chart(Axis("Context, in tokens"), Axis("KV cache of one text", "B"))
    return _lines(chart, read_table(results, "caches"), "context", "kv_cache_bytes", "model", ["model"])


def bytes_against_batch(results: xr.DataTree) -> Chart:
    chart = Chart(Axis("Batch"), Axis("Read for each token", "B"))
    return _lines(chart, read_table(results, "batches"), "batch", "bytes_per_token", "model", ["model"])


def user_against_total(results: xr.DataTree) -> Chart:
    chart = Chart(
        Axis("Tokens a second, in all"), Axis("Tokens a second, for each user", log=False, limits=(0, None))
    )
    rows = read_table(results, "batches").query("fits == 1")
    return _lines(chart, rows, "tokens_per_second", "per_user", "model", ["model", "batch"])


def gain_against_gpus(results: xr.DataTree) -> Chart:
    chart = Chart(
        Axis("GPUs", ticks=[1, 2, 4, 8]), Axis("Speed, over that of one GPU", log=False), level=1, legend=True
    )
    rows = read_table(results, "gpus")
    rows = rows.assign(series=rows["model"] + " on " + rows["card"])
    return _lines(chart, rows, "gpus", "gain", "series", ["model", "card"])


def steps_against_predictions(results: xr.DataTree) -> Chart:
    ratio = Axis("Measured over simulated", log=False)
    chart, steps = (
        Chart(Axis("Simulated time of a step", "s"), ratio, level=1, legend=True),
        read_table(results, "steps"),
    )
    colours = dict(zip(sorted(set(steps["kind"])), series_colours(steps["kind"].nunique()), strict=True))
    for device in devices_shown(results):
        for kind, rows in steps[steps["device"] == device].groupby("kind"):
            predicted, cases = rows["predicted_seconds"], rows[["model", "dtype", "batch", "context"]]
            chart.draw(
                predicted,
                rows["seconds"] / predicted,
                "measured",
                str(kind),
                colours[kind],
                device,
                cases=cases,
            )
    return chart
