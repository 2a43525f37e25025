"""The precisions, and the arrays that a kernel reads or writes, each with its own precision and layout."""

import re
from typing import Literal, NamedTuple

from memorywall._base.errors import InputError, suggest
from memorywall._base.units import ELEMENT_BYTES, NARROW_BYTES, PRECISION_BYTES

_SYNONYMS = {
    "float64": "fp64",
    "f64": "fp64",
    "double": "fp64",
    "float32": "fp32",
    "f32": "fp32",
    "single": "fp32",
    "float": "fp32",
    "tfloat32": "tf32",
    "bfloat16": "bf16",
    "float16": "fp16",
    "f16": "fp16",
    "half": "fp16",
    "float8": "fp8",
    "float8_e4m3fn": "fp8",
    "e4m3": "fp8",
    "nvfp4": "fp4",
}


def precision_named(text: str, narrow: bool = False) -> str:
    """Returns a precision's own name: `fp16` for `FP16` or `torch.half`. `narrow` allows fp8 and fp4."""
    name = str(text).strip().lower().removeprefix("torch.")
    name = _SYNONYMS.get(name, name)
    if name in NARROW_BYTES and not narrow:
        raise InputError(f"only a gemm or a linear can be in {name}. Choose from {', '.join(ELEMENT_BYTES)}.")
    if name not in (known := [*ELEMENT_BYTES, *(NARROW_BYTES if narrow else ())]):
        raise InputError(f"unknown precision {text!r}. {suggest(name, known)}")
    return name


# `transposed` is stored with the formula's rows and columns swapped. `strided` has gaps between its elements.
# `scattered` is the part of a table that indices select.
Layout = Literal["plain", "transposed", "strided", "scattered"]

# Precisions that are only stored, and are widened for arithmetic. An integer carries a 16-bit scale for each
# group of a row's elements: of 128, or of as many as follow a slash, as in int4/32 or int8/row.
_INTEGER = re.compile(r"int([2-8])(?:/([1-9][0-9]*|row))?")
_USUAL_GROUP, _SCALE_BYTES = 128, 2
_FP4_GROUPS = {"fp4": 16, "mxfp4": 32}  # each with a scale of one byte
STORED_PRECISIONS = (*PRECISION_BYTES, "mxfp4", "int8", "int4")


def is_storable(precision: str) -> bool:
    return precision in STORED_PRECISIONS or bool(_INTEGER.fullmatch(precision))


def stored_bytes(precision: str, rows: int, columns: int) -> int:
    if precision in _FP4_GROUPS:
        return rows * (-(-columns // 2) + -(-columns // _FP4_GROUPS[precision]))
    if precision not in PRECISION_BYTES and (integer := _INTEGER.fullmatch(precision)):
        scales = 1 if integer[2] == "row" else -(-columns // int(integer[2] or _USUAL_GROUP))
        return rows * (-(-columns * int(integer[1]) // 8) + scales * _SCALE_BYTES)
    return rows * columns * int(PRECISION_BYTES[precision])


class Operand(NamedTuple):
    """`shape` is the rows and columns that lie in memory. A broadcast row counts once."""

    name: str
    precision: str
    shape: tuple[int, int]
    layout: Layout = "plain"
    read: bool = True
    written: bool = False

    @property
    def elements(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def bytes(self) -> int:
        return stored_bytes(self.precision, *self.shape)

    @property
    def element_bytes(self) -> float:
        """Returns the bytes of one element, with its share of any quantisation scales."""
        return self.bytes / self.elements


def result(precision: str, rows: int, columns: int) -> Operand:
    return Operand("result", precision, (rows, columns), read=False, written=True)


class Stored(NamedTuple):
    """These fields say how the operand `name` differs from its op's usual one. None means no change."""

    name: str
    precision: str | None = None
    shape: tuple[int, int] | None = None
    layout: Layout | None = None

    def applied_to(self, usual: Operand) -> Operand:
        return usual._replace(
            precision=self.precision or usual.precision,
            shape=self.shape or usual.shape,
            layout=self.layout or usual.layout,
        )
