"""Keeps the later calls of a function from changing files, as by saving a checkpoint that has no numbers."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

_CHANGES = ("os.remove", "os.rename", "os.truncate", "shutil.rmtree", "torch.save")
_GUARD = ContextVar[tuple[set[str], bool, str] | None]("guard", default=None)


@contextmanager
def guarding_files(written: set[str], only_those: bool) -> Iterator[None]:
    """Adds changed paths to `written`. With `only_those`, it refuses any other, but for temporary files."""
    _install_hook()
    open_archive = torch.serialization._open_zipfile_writer

    def audited(file: Any) -> Any:
        """`torch.save` opens its file in C++, where Python's audit hooks do not see it."""
        if isinstance(file, str | os.PathLike):
            _audit("torch.save", (file,))
        return open_archive(file)

    token = _GUARD.set((written, only_those, tempfile.gettempdir()))
    try:
        with patch.object(torch.serialization, "_open_zipfile_writer", audited):
            yield
    finally:
        _GUARD.reset(token)


@cache
def _install_hook() -> None:
    sys.addaudithook(_audit)  # a hook cannot be removed


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if (is_write or event in _CHANGES) and (guard := _GUARD.get()) and not isinstance(arguments[0], int):
        (written, only_those, scratch), path = guard, os.fsdecode(arguments[0])
        is_appended = is_write and arguments[2] & os.O_APPEND
        is_scratch = path.startswith(scratch) and not Path(path).is_file() and is_write
        if only_those and path not in written and not (is_appended or is_scratch):
            raise PermissionError(f"capturing does not let it change {path}")
        written.add(path)
