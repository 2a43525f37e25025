"""The YAML files of this package."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml


@cache
def read_data(name: str) -> dict[str, Any]:
    """An entry also gets all the keys of the earlier one that it is `like`."""
    entries: dict[str, Any] = {}
    text = Path(__file__).with_name(f"{name}.yaml").read_text(encoding="utf-8")
    for key, own in yaml.load(text, yaml.CSafeLoader).items():
        entries[key] = entries[own["like"]] | own if "like" in own else own
    return entries
