"""The lists of operators in `names.yaml`."""

from pathlib import Path
from typing import NamedTuple

import yaml


class Names(NamedTuple):
    functions: frozenset[str]
    comparisons: frozenset[str]
    efforts: dict[str, int]
    one_kernel: dict[str, tuple[str, int]]  # its family, and its units of work for each element
    copies: frozenset[str]
    fills: frozenset[str]
    draws: frozenset[str]
    draws_in_place: frozenset[str]
    reductions: frozenset[str]
    without_kernel: frozenset[str]


_LISTS = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8"))
_EFFORTS = {name: effort for effort, names in _LISTS.pop("efforts").items() for name in names.split()}
_ONE_KERNEL = {
    name: (family, depth)
    for family, by_depth in _LISTS.pop("one_kernel").items()
    for depth, names in by_depth.items()
    for name in names.split()
}
NAMES = Names(
    efforts=_EFFORTS,
    one_kernel=_ONE_KERNEL,
    **{key: frozenset(names.split()) for key, names in _LISTS.items()},
)
