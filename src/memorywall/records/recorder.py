"""Writes one record row by row, so that an interrupted run resumes and no earlier record is touched.

Rows go to `<name>.partial`, which becomes `<name>.csv` when the last case is done.
"""

import csv
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from memorywall._base.atomic import atomic_write
from memorywall._base.errors import InputError
from memorywall.records.kinds import FORMAT, KINDS
from memorywall.records.store import hash_of_cases, read_sidecar, seal
from memorywall.records.tables.table import write_rows

Case = Mapping[str, Any]


class Recorder:
    def __init__(
        self,
        folder: Path,
        name: str,
        suite: str,
        kind: str,
        cases: Sequence[Case],
        machine: Mapping[str, Any],
    ) -> None:
        self._folder, self._name, self._cases = folder, name, cases
        self._columns = KINDS[kind].columns
        self._identity = {
            "format": FORMAT,
            "kind": kind,
            "suite": suite,
            "cases_sha256": hash_of_cases(cases),
            "machine": machine,
        }
        self._sidecar: dict[str, Any] = {**self._identity, "runs": [], "skipped": []}
        self._stem = name
        self._bytes_written = 0

    def _stems(self) -> Iterator[str]:
        yield self._name
        yield from (f"{self._name}-{number}" for number in count(2))

    def _taken(self, stem: str) -> bool:
        return any((self._folder / f"{stem}{suffix}").exists() for suffix in (".json", ".csv", ".partial"))

    def _earlier(self, suffix: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yields the name and sidecar of each record of the same cases on the same machine."""
        for path in sorted(self._folder.glob(f"{self._name}*.json")):
            # Beside a finished record, a `.partial` is a stray copy: resuming it would replace that record.
            state = ".csv" if path.with_suffix(".csv").exists() else ".partial"
            sidecar = read_sidecar(path) if state == suffix and path.with_suffix(suffix).exists() else None
            if sidecar and all(sidecar.get(key) == value for key, value in self._identity.items()):
                yield path.stem, sidecar

    @property
    def interrupted(self) -> bool:
        return any(self._earlier(".partial"))

    @property
    def recorded_before(self) -> bool:
        return any(self._earlier(".csv"))

    @property
    def recorded_whole(self) -> bool:
        """Tells whether an earlier record reached its last case."""
        return any("note" not in sidecar for _, sidecar in self._earlier(".csv"))

    def _path(self, suffix: str) -> Path:
        return self._folder / f"{self._stem}{suffix}"

    def start(self, run: Mapping[str, Any]) -> Sequence[Case]:
        """Opens the record, or reopens an interrupted one. Returns the cases still to do."""
        self._folder.mkdir(parents=True, exist_ok=True)
        if earlier := next(self._earlier(".partial"), None):
            self._stem, self._sidecar = earlier
            # A kill can come between the closing of the sidecar and the renaming of the rows.
            for key in ("note", "rows", "sha256"):
                self._sidecar.pop(key, None)
        else:
            self._stem = next(stem for stem in self._stems() if not self._taken(stem))
            self._path(".partial").touch(exist_ok=False)
        # A kill can leave half a row.
        with self._path(".partial").open("rb+") as file:
            written = file.read()
            written = written[: written.rfind(b"\n") + 1]
            self._bytes_written = file.truncate(len(written))
        rows = sum(1 for _ in csv.reader(io.StringIO(written.decode())))
        if not rows:
            self._append(("format", *self._columns))
        self._sidecar["runs"].append(run)
        self._save_sidecar()
        return self._cases[max(rows - 1, 0) + len(self._sidecar["skipped"]) :]

    def add(self, case: Case, result: Mapping[str, Any]) -> None:
        row = {**case, **result}
        self._append((FORMAT, *(_rounded(row[column]) for column in self._columns)))

    def skip(self, case: Case, reason: str) -> None:
        self._sidecar["skipped"].append({**case, "reason": reason})
        self._save_sidecar()

    def finish(self, note: str | None = None) -> Path:
        """Closes the record. `note` says why it stops short, if it does."""
        if note:
            self._sidecar["note"] = note
        self._sidecar |= seal(self._path(".partial"))
        self._save_sidecar()
        return self._path(".partial").rename(self._path(".csv"))

    def _append(self, cells: Sequence[object]) -> None:
        path = self._path(".partial")
        if not path.exists() or path.stat().st_size != self._bytes_written:
            raise InputError(
                f"{path} was changed by another process. Run one `measure` at a time in a folder."
            )
        with path.open("a", encoding="utf-8", newline="") as file:
            write_rows(file, [cells])
        self._bytes_written = path.stat().st_size

    def _save_sidecar(self) -> None:
        with atomic_write(self._path(".json"), sole_writer=True) as draft:
            draft.write_text(json.dumps(self._sidecar, indent=1) + "\n", encoding="utf-8")


def _rounded(value: object) -> object:
    """Rounds a float to six digits, which is far finer than any timer here repeats."""
    return float(f"{value:.6g}") if isinstance(value, float) else value
