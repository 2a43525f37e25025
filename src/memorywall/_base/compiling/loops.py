"""Compiles a loop with Numba, which then runs it too.

Numba's cache misses an edit to a callee or a constant in another file, so a compiled function calls only
within its own file and takes constants as arguments.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import event
from numba.core.caching import FunctionCache

from memorywall._base.compiling import say_compiling


class _Announcer(event.Listener):
    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith("memorywall."):
            say_compiling()

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())


class _RepairingCache(FunctionCache):
    """A Numba cache that drops files left empty or truncated by a crash, which would fail every run."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # a damaged pickle can raise anything
            self.flush()
            return None


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Works like `numba.njit`, and caches the machine code where there is a folder to write to."""

    def compile_function(function: Callable[..., Any]) -> Any:
        dispatcher: Any = numba.njit(function, **options)
        # In a read-only install with no writable home, each process compiles for itself.
        with suppress(RuntimeError):
            dispatcher._cache = _RepairingCache(function)
        return dispatcher

    return compile_function
