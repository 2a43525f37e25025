"""An IPython extension, which a job's kernel loads before the notebook's first cell."""

import io
import sys
from contextlib import redirect_stderr
from typing import Any

from memorywall._base.compiling import say_compiling
from memorywall._base.parallel import collect_seldom


def load_ipython_extension(shell: Any) -> None:
    collect_seldom()
    shell.events.register("pre_execute", _draw_only_to_show)
    # It is said once in a process. Said by a cell, it would be printed in the book.
    with redirect_stderr(io.StringIO()):
        say_compiling()


def _draw_only_to_show() -> None:
    """Stops pyplot from redrawing each figure after its cell, for a window that a job does not have."""
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.uninstall_repl_displayhook()
