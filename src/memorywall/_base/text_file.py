"""Users' files as text, whichever program or operating system saved them."""

import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path

from charset_normalizer import from_bytes

from memorywall._base.errors import InputError

# What editors, Excel and PowerShell write.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SAVE_AGAIN = "Save it as UTF-8 (CSV UTF-8 in a spreadsheet)."
_BLOCK_BYTES = 2**20


def read_text(path: Path, max_bytes: int) -> str:
    """Returns the file's text without a byte-order mark, and with every line ending in `\\n`."""
    # With no chunk to sample, an encoding is judged only by whether it decodes. The library's measure of
    # "mess" is made for prose: it takes some short UTF-8 tables for Windows-1252, and refuses others.
    match = from_bytes(
        _read_bytes(path, max_bytes),
        steps=1,
        chunk_size=0,
        cp_isolation=_ENCODINGS,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. {_SAVE_AGAIN}")
    if "\0" in str(match)[:100]:
        raise InputError(
            f"{path} is not text: it has zero bytes, as a workbook has, or UTF-16 that lacks its byte-order "
            f"mark. {_SAVE_AGAIN}"
        )
    text = str(match)
    # Looking for one character is far quicker than replacing none.
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _read_bytes(path: Path, max_bytes: int) -> bytes:
    """Reads in blocks, since a pipe does not tell its size."""
    content = io.BytesIO()
    try:
        with gzip.open(path) if is_compressed(path) else path.open("rb") as file:
            while content.tell() <= max_bytes and (block := file.read(_BLOCK_BYTES)):
                content.write(block)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(
            f"{path} is no whole gzip file. Copy it again, or if it is plain, drop its .gz."
        ) from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    if content.tell() > max_bytes:
        limit = f"{max_bytes // 2**20:,} MiB" if max_bytes >= 2**20 else f"{max_bytes // 2**10} KiB"
        raise InputError(f"{path} is past the limit of {limit} for such a file. Give a smaller one.")
    return content.getvalue()


def lines_of(text: str) -> Iterator[str]:
    """Yields lines with their endings. Unlike `io.StringIO` and `splitlines`, it never copies the text."""
    start = 0
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        yield text[start:end]
        start = end
