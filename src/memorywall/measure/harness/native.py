"""Runs a list of C calls from compiled code, since Python's overhead would rival a small BLAS call."""

import ctypes
import time
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from memorywall._base.compiling.loops import compiled

# A function's address, then its arguments. Each is a pointer or an integer, and so fills one 64-bit slot.
NativeCall = tuple[int, ...]
_SLOTS = 15


def address_of(library: ctypes.CDLL, symbol: str) -> int:
    return ctypes.cast(library[symbol], ctypes.c_void_p).value or 0


def _call_row(_: Any, row: Any) -> Any:
    """Calls row[0] with the other slots. A C function ignores arguments beyond its own."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(row)(context, builder, arguments[0]).data
        address, *values = (builder.load(builder.gep(data, [ir.IntType(32)(i)])) for i in range(_SLOTS))
        function = ir.FunctionType(ir.IntType(32), [value.type for value in values])
        return builder.call(builder.inttoptr(address, function.as_pointer()), values)

    return numba.int32(row), generate


_invoke: Any = intrinsic(_call_row)


@compiled()
def _run(calls: np.ndarray, first: int, last: int, laps: int) -> int:
    status = 0
    for row in range(first):
        status |= _invoke(calls[row])
    for _ in range(laps):
        for row in range(first, last):
            status |= _invoke(calls[row])
    for row in range(last, len(calls)):
        status |= _invoke(calls[row])
    return status


class CallLoop:
    """Calls to make before, in and after a loop. With `checked`, each must return zero."""

    def __init__(
        self,
        loop: Sequence[NativeCall],
        before: Sequence[NativeCall] = (),
        after: Sequence[NativeCall] = (),
        checked: bool = True,
    ) -> None:
        rows = [(*call, *[0] * (_SLOTS - len(call))) for call in (*before, *loop, *after)]
        self._calls = np.array(rows, np.uint64)
        self._first, self._last, self._checked = len(before), len(before) + len(loop), checked

    def seconds(self, laps: int) -> float:
        start = time.perf_counter()
        status = _run(self._calls, self._first, self._last, laps)
        elapsed = time.perf_counter() - start
        if status and self._checked:
            raise RuntimeError(f"a library call failed with status {status}")
        return elapsed
