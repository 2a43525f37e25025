"""The words of a formula that serves one number, a NumPy array, and a compiled routine alike.

NumPy's own functions are slow on one number, and Numba cannot run them on eight at once. `lowering` has the
form that each of these takes in a routine.
"""

import math
from typing import Any

import numpy as np

# One number, or an array with one for each of many kernels. The model's formulas take both.
Numbers = Any
_ONE = (float, int)


def where(condition: Numbers, then: Numbers, otherwise: Numbers) -> Numbers:
    if isinstance(condition, _ONE):
        return then if condition else otherwise
    return np.where(condition, then, otherwise)


def maximum(a: Numbers, b: Numbers) -> Numbers:
    if isinstance(a, _ONE) and isinstance(b, _ONE):
        return a if a > b else b
    return np.maximum(a, b)


def minimum(a: Numbers, b: Numbers) -> Numbers:
    if isinstance(a, _ONE) and isinstance(b, _ONE):
        return a if a < b else b
    return np.minimum(a, b)


def clip(value: Numbers, least: Numbers, most: Numbers) -> Numbers:
    return minimum(maximum(value, least), most)


def parts(whole: Numbers, part: Numbers) -> Numbers:
    """Returns how many parts it takes to cover the whole: the quotient, rounded up."""
    quotient = whole / part
    return float(math.ceil(quotient)) if isinstance(quotient, _ONE) else np.ceil(quotient)


def full_parts(whole: Numbers, part: Numbers) -> Numbers:
    """Returns how many full parts fit in the whole: the quotient, rounded down."""
    return whole // part


def power(base: Numbers, exponent: Numbers) -> Numbers:
    """Raises a base that is not negative to a power."""
    return base**exponent


def sqrt(value: Numbers) -> Numbers:
    return math.sqrt(value) if isinstance(value, _ONE) else np.sqrt(value)


def log(value: Numbers) -> Numbers:
    return math.log(value) if isinstance(value, _ONE) else np.log(value)


def exp(value: Numbers) -> Numbers:
    return math.exp(value) if isinstance(value, _ONE) else np.exp(value)
