"""`planned`: a PyTorch function that runs under a plan, in less memory.

A call is first *traced*: its Python runs, but its operators are only written down. They are then run in the
plan's order. While nothing that the Python depends on has changed, the trace is used again.
"""

from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from memorywall._base.errors import InputError

if TYPE_CHECKING:
    from memorywall.runtime.stepping.step import PlannedStep


def planned(
    function: Callable[..., Any],
    /,
    *arguments: Any,
    max_overhead: float | None = None,
    max_memory: int | str | None = None,
    **named: Any,
) -> "PlannedStep":
    """A function with the effects and the results of `function`, for arguments of the same shapes.

    It takes the least memory within `max_overhead` (0.16 is 16% more time), or the least time within
    `max_memory`, in bytes or as "20 GiB". With both, it is the least memory that meets both. With neither,
    `max_overhead` is 0.04. Making it changes no weight.
    """
    if not callable(function):
        raise InputError(
            f"planned needs a function or a module, and got a {type(function).__name__}. "
            "Write planned(step, x), and not planned(step(x))."
        )
    if not find_spec("torch"):
        raise InputError("planned needs PyTorch. Run `pip install torch`.")
    from memorywall.runtime.stepping.step import PlannedStep

    return PlannedStep(function, arguments, named, max_overhead, max_memory)
