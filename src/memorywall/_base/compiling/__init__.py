"""Turns Python into machine code, with Numba: `loops` for most of it, and `routines` for the kernel model."""

import sys
from functools import cache


@cache
def say_compiling() -> None:
    print("Compiling for this computer. That is done once, and takes up to half a minute.", file=sys.stderr)
