"""Atomic writes: a file or folder appears whole or not at all."""

import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_write(target: Path, *, sole_writer: bool = False) -> Iterator[Path]:
    """Yields a hidden path for a file or folder, which replaces `target` only if the block finishes.

    Each process gets a path of its own. A `sole_writer` always gets the same one, and so clears away
    what a killed run left there.
    """
    # The target's own name may be too long to add to.
    name = f"{zlib.crc32(os.fsencode(target.name)):08x}"
    draft = target.with_name(f".memorywall-{name}{'' if sole_writer else f'-{os.getpid()}'}.partial")
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove(draft)
    try:
        yield draft
        if draft.is_dir():
            _remove(target)  # a rename replaces only files
        elif target.is_file():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        _remove(draft)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
