"""`capture`: a PyTorch function as a `Program`. It runs on tensors that have shapes but no numbers."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from memorywall._base.errors import InputError
from memorywall.records.program_file import TorchProgram


def capture(function: Callable[..., Any], /, *arguments: Any, **named: Any) -> TorchProgram:
    """Returns the calls that `function(*arguments, **named)` would make on a GPU, in the steady state.

    The function is called until its calls repeat: twice, unless it does some work only every Nth call. Its
    tensors may be on `meta`, the CPU or a GPU. Weights, gradients and optimiser state are left as they were.
    """
    if not callable(function):
        raise InputError(
            f"capture needs a function or a module, and got a {type(function).__name__}. "
            "Write capture(model, x), and not capture(model(x))."
        )
    if not find_spec("torch"):
        raise InputError("capture needs PyTorch, and a CPU build will do. Run `pip install torch`.")
    from memorywall.runtime.capturing.session import record

    return TorchProgram.recorded(record(function, arguments, named))
