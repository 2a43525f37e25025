"""A table of work: either kernels or transformer steps, each with its number of calls."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from memorywall._base.errors import InputError, note
from memorywall.records.foreign.model_config import load_model
from memorywall.records.tables.headings import KERNEL_ALIASES, STEP_ALIASES
from memorywall.records.tables.table import Row, read_table
from memorywall.workloads.kernel import RECORDED_FIELDS, FieldError, Kernel, op_named, whole_size
from memorywall.workloads.models.step import Step
from memorywall.workloads.models.transformer import Transformer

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
    """Returns the query heads per key-value head. A `group` column may hold labels, so only numbers count."""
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


STEP_HEADINGS = ("model", "dtype", "phase", "batch", "context")
_STEP_OPTIONS = ("weight_bits", "kv_dtype", "gpus")
MAX_CALLS = 10**15
_KNOWN = tuple(dict.fromkeys((*KERNEL_HEADINGS, *STEP_HEADINGS, *_STEP_OPTIONS, "calls")))


class WorkTable:
    """Iterating gives each row with its work, and raises at the first bad row."""

    def __init__(self, path: Path, *, reads_calls: bool = True) -> None:
        self.table = read_table(path, _KNOWN)
        columns = set(self.table.columns)
        if not columns & {"op", "model", "dtype"}:
            raise InputError(
                f"{path} is not a table of work. Head it op,dtype,m,n,k or {','.join(STEP_HEADINGS)}."
            )
        # A table of kernels may well be labelled with the model and phase that they come from.
        self._has_kernels = {"op", "n"} <= columns or len(columns & {"op", "m", "n", "k"}) >= len(
            columns & {"model", "phase", "context"}
        )
        aliases = KERNEL_ALIASES if self._has_kernels else STEP_ALIASES
        self.table.refuse_other_names(
            [alias for alias in aliases if reads_calls or alias.column != "calls"], _KNOWN
        )
        self.table.require(*(("op", "dtype") if self._has_kernels else STEP_HEADINGS))
        if not self.table.rows:
            raise InputError(f"{path} has no rows under its header. Add a kernel or a step.")
        self._model = lru_cache(maxsize=1024)(self._find_model)

    def __len__(self) -> int:
        return len(self.table.rows)

    def __iter__(self) -> Iterator[tuple[Row, Kernel | Step]]:
        work_in = kernel_in if self._has_kernels else self._step_in
        return ((row, work_in(row)) for row in self.table.rows)

    def _step_in(self, row: Row) -> Step:
        with row.blame():
            return Step(
                self._model(row.text("model")),
                row.text("dtype"),
                row.text("phase"),
                size_in(row, "batch"),
                size_in(row, "context"),
                size_in(row, "weight_bits") if "weight_bits" in row.values else None,
                kv_dtype=row.values.get("kv_dtype"),
                gpus=size_in(row, "gpus", 1),
            )

    def _find_model(self, given: str) -> Transformer:
        """A relative path starts at the working folder, or else at the table's."""
        here = os.path.exists(given)  # noqa: PTH110 (pathlib raises on a name that is too long)
        try:
            return load_model(given, None if here else self.table.path.parent)
        except InputError as error:
            raise FieldError("model", str(error)) from None


def calls_in(row: Row) -> int:
    with row.blame():
        calls = row.number("calls", default=1, whole=True)
        if not 0 <= calls <= MAX_CALLS or calls % 1:
            raise FieldError(
                "calls", f"{row.text('calls')!r} is not a count. Give a whole number from 0 to 10^15."
            )
        return int(calls)
