"""Rows of a table as kernels."""

import re
from typing import Any

from memorywall.errors import note
from memorywall.records.tables.headings import KERNEL_ALIASES
from memorywall.records.tables.table import Row
from memorywall.workloads.kernel import RECORDED_FIELDS, FieldError, Kernel, op_named, whole_size

KERNEL_HEADINGS = (*RECORDED_FIELDS, "gpus")
# For a table that has each kernel once, and so no `calls`.
SINGLE_CALL_ALIASES = tuple(alias for alias in KERNEL_ALIASES if alias.column in KERNEL_HEADINGS)
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def kernel_in(row: Row) -> Kernel:
    with row.blame():
        op = op_named(row.text("op"))
        m, n, k, batch = (
            size_in(row, column, None if column in op.sizes else 1) for column in ("m", "n", "k", "batch")
        )
        options: dict[str, Any] = {}
        if "group" in op.options:
            options["group"] = _group_in(row)
        if "gpus" in op.options:
            options["gpus"] = size_in(row, "gpus")
        if "causal" in op.options and "causal" in row.values:
            options["causal"] = _truth_in(row, "causal")
        if "window" in op.options and row.values.get("window", "0") not in ("0", "0.0"):
            options["window"] = size_in(row, "window")
        return Kernel(op.name, row.text("dtype"), m, n, k, row.values.get("layout", "NN"), batch, **options)


def size_in(row: Row, column: str, default: int | None = None) -> int:
    number = row.number(column, default, whole=True)
    return whole_size(column, int(number) if abs(number) < 2**63 and number % 1 == 0 else number)


def _group_in(row: Row) -> int:
    """A column called `group` may well hold labels, so only a number counts."""
    if re.search(r"[^\W\d]", re.sub(r"(?<=\d)[eE](?=[+-]?\d)", "", row.values.get("group", ""))):
        note(f"{row.path}: text in the column group is taken for a label, and not for a number of heads.")
        return 1
    if (group := size_in(row, "group", 1)) > 1:
        note(f"{row.path}: the column group is read as the query heads that share a key-value head.")
    return group


def _truth_in(row: Row, column: str) -> bool:
    if (word := row.text(column).lower().removesuffix(".0")) not in _TRUTH:
        raise FieldError(column, f"{row.text(column)!r} is neither true nor false. Write true or false.")
    return _TRUTH[word]
