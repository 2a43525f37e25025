"""One file that stands for all that a result is made from, and is named after its content.

Snakemake compares dates, and only between neighbouring jobs. So it misses a file that was put back with its
old date, and a result whose own input failed to build. A job's fingerprint is one of its inputs and includes
the fingerprints of the jobs before it, so any change gives each job after it an input that is new.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from memorywall._base.errors import InputError

# Beside Snakemake's own notes: if those are deleted, every fingerprint is new and everything is rebuilt.
_FOLDER = Path(".snakemake/fingerprints")


def fingerprint(files: Iterable[Path] = (), settings: Any = None, after: Iterable[str] = ()) -> str:
    """Writes a fingerprint of the files, settings and fingerprints in `after`, and returns its path."""
    digests = {str(file): _digest_when_planned(file) for file in files}
    text = json.dumps({"files": digests, "settings": settings, "after": list(after)}, indent=1)
    path = _FOLDER / f"{hashlib.sha256(text.encode()).hexdigest()[:20]}.json"
    if not path.exists() or path.read_text(encoding="utf-8") != text:
        _FOLDER.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    return path.as_posix()


@cache
def code_fingerprint(*files: Path) -> str:
    """Fingerprints these source files, and the versions of the libraries that the package requires."""
    required = [line for line in metadata.requires("memorywall") or () if "extra ==" not in line]
    names = [re.split(r"[^\w.-]", line)[0] for line in required]
    return fingerprint(files, {name: _version(name) for name in names})


def check_unchanged(path: str) -> None:
    """Refuses a result whose sources were edited after the build was planned."""
    waiting, seen = [path], {path}
    while waiting:
        content = json.loads(Path(waiting.pop()).read_text(encoding="utf-8"))
        for file, digest in content["files"].items():
            if _digest(Path(file)) != digest:
                raise InputError(f"{file} changed during the build. Run `snakemake` again.")
        waiting += set(content["after"]) - seen
        seen.update(content["after"])


def lock_of(output: Path) -> Path:
    return _FOLDER / f"{hashlib.sha256(bytes(output)).hexdigest()[:20]}.lock"


def _digest(file: Path) -> str | None:
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else None


_digest_when_planned = cache(_digest)
_version = cache(metadata.version)
