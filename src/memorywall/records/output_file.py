"""Writes a file whole or not at all, and decides which files a command may replace.

A command's output holds a checksum of its own text. While that matches, nobody has edited the file.
"""

import gzip
import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from memorywall._base.atomic import atomic_write
from memorywall._base.errors import InputError
from memorywall._base.text_file import is_compressed, read_text

BLANK_CHECKSUM = "sha256:" + "0" * 16
_CHECKSUM = re.compile(r"sha256:[0-9a-f]{16}")
_MAX_BYTES = 512 * 2**20


def with_checksum(text: str) -> str:
    """Returns the text with its first checksum set to the hash of all the rest."""
    digest = hashlib.sha256(_CHECKSUM.sub(BLANK_CHECKSUM, text, count=1).encode()).hexdigest()
    return _CHECKSUM.sub(f"sha256:{digest[:16]}", text, count=1)


def is_same_file(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and first.samefile(second)


def check_output(path: Path, inputs: Iterable[Path], force: bool, advice: str = "") -> None:
    """Refuses to replace an input. Without `force`, it also refuses a file that may hold someone's work."""
    _check_destination(path)
    for source in inputs:
        if is_same_file(path, source):
            raise InputError(f"-o {path} would overwrite the input {source}. Name another file.")
    if not force and path.exists() and path.stat().st_size and not _is_as_written(path):
        raise InputError(
            f"-o {path} exists, and may have been edited. Name another file, or add --force to replace it."
            f" {advice}".rstrip()
        )


def _is_as_written(path: Path) -> bool:
    try:
        text = read_text(path, _MAX_BYTES)
    except InputError:
        return False
    return bool(_CHECKSUM.search(text)) and with_checksum(text) == text


def write_whole(path: Path, text: str) -> None:
    """Writes the text atomically. A symbolic link stays, and its target is written."""
    _check_destination(path)
    content = gzip.compress(text.encode(), mtime=0) if is_compressed(path) else text.encode()
    try:
        with atomic_write(path.resolve()) as draft:
            draft.write_bytes(content)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from None


def _check_destination(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write {path}: it is not a plain file. Name a file.")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}. Create it first.")
