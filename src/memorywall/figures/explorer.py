"""Puts the explorer's results on its page. book/_static/explorer.js only filters and draws them."""

import json
import math
from typing import Any

import pandas as pd
import xarray as xr
from IPython.display import HTML

from memorywall.answers.text import BOUNDS
from memorywall.compendium.dataset import read_table
from memorywall.figures.chart import devices_shown
from memorywall.figures.style import device_colour
from memorywall.hardware.catalogue import device_names

# Of the build's own. Each adds about 100 kB to the page.
MOST_GPUS = 32
_TABLES = ("squares", "products", "steps")


def show_explorer(results: xr.DataTree) -> HTML:
    tables = {name: read_table(results, name) for name in _TABLES}
    if "more_steps" in results.children:
        tables["steps"] = pd.concat([tables["steps"], read_table(results, "more_steps")])
    gpus = list(tables["squares"]["device"].unique()[:MOST_GPUS])
    basis = read_table(results, "basis").set_index("device")["basis"]
    drawn = devices_shown(results)
    colours: dict[str, str] = {}
    for name in gpus:
        colours[name] = device_colour(name, [colours[it] for it in drawn if it in colours])
    tables = {name: table[table["device"].isin(gpus)] for name, table in tables.items()}
    for name, key in {"gpus": ["gpu"], "models": ["gpu", "model", "weights", "batch", "context"]}.items():
        table = read_table(results, name).drop_duplicates(key)
        table = table[table["gpu"].isin([*gpus, *device_names()])]
        tables[name] = table.drop(columns="device").rename(columns={"gpu": "device"})
    content = {
        "devices": [
            {"name": gpu, "colour": colours[gpu], "basis": basis[gpu], "drawn": gpu in drawn} for gpu in gpus
        ],
        "bounds": BOUNDS,
        "tables": {name: _columns(table, is_long=name == "models") for name, table in tables.items()},
    }
    # A device's name is the user's text, and must not be able to end the script element.
    text = json.dumps(content, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c")
    return HTML(
        '<div class="explorer"><noscript>The explorer needs JavaScript.</noscript>'
        f'<script type="application/json">{text}</script></div>'
    )


def _columns(table: pd.DataFrame, is_long: bool) -> dict[str, Any]:
    """Returns the columns for JSON. In a long table, each lists its distinct values and every row's index."""
    columns: dict[str, Any] = {}
    for name, column in table.items():
        places, values = pd.factorize(column, use_na_sentinel=False)
        short = [_short(it) for it in values.tolist()]
        columns[str(name)] = (
            {"values": short, "places": places.tolist()} if is_long else [short[it] for it in places]
        )
    return columns


def _short(value: str | float) -> str | float | None:
    """Rounds a value for JSON. Sizes stay exact, and other numbers keep more digits than the page shows."""
    if isinstance(value, str):
        return value
    if not math.isfinite(value):
        return None
    return int(value) if value.is_integer() else float(f"{value:.6g}")
