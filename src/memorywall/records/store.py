"""Reads a folder of records, and tells a whole record from one that was cut short or changed.

Each is `<name>.csv`, with its kind and provenance in `<name>.json`."""

import csv
import hashlib
import io
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from memorywall._base.errors import InputError, note
from memorywall.records.kinds import FORMAT, KINDS, TEXT_COLUMNS, usual_mask

# Planning a build reads only sidecars, and should not wait for pandas.
if TYPE_CHECKING:
    import pandas as pd

MEND = "Restore the record as it was written, or delete it and its JSON file and measure again."


def seal(path: Path) -> dict[str, Any]:
    """Returns the row count and the checksum for a finished record's sidecar."""
    text = _text_of(path)
    return {"rows": len(_rows_in(text)) - 1, "sha256": _checksum(text)}


def hash_of_cases(cases: Sequence[Mapping[str, Any]]) -> str:
    return hashlib.sha256(json.dumps(list(map(_as_first_hashed, cases)), sort_keys=True).encode()).hexdigest()


def _as_first_hashed(case: Mapping[str, Any]) -> Mapping[str, Any]:
    """Drops a default attention mask, so that records which have no columns for one keep their hash."""
    if "window" not in case or not (usual := usual_mask(case)).items() <= case.items():
        return case
    return {key: value for key, value in case.items() if key not in usual}


def check_whole(path: Path, sidecar: Mapping[str, Any]) -> None:
    """Refuses a record that was cut short or changed. Its header and numbers must already have been read."""
    text = _text_of(path)
    header, *rows = _rows_in(text)
    for number, row in enumerate(rows, start=2):
        if len(row) != len(header):
            raise InputError(f"{path}, row {number}: it has {len(row)} of {len(header)} cells. {MEND}")
    if "sha256" in sidecar:
        if len(rows) != sidecar.get("rows"):
            raise InputError(f"{path} has {len(rows)} rows, and was written with {sidecar['rows']}. {MEND}")
        if _checksum(text) != sidecar["sha256"]:
            raise InputError(f"{path} has changed since it was written: its checksum differs. {MEND}")
    elif "cases_sha256" in sidecar:
        if not text.endswith("\n"):
            raise InputError(f"{path} ends without a line break, so its last row was cut short. {MEND}")
        if _lacks_cases([dict(zip(header, row, strict=True)) for row in rows], sidecar):
            raise InputError(f"{path} does not hold the cases that were measured: rows are lost. {MEND}")


def _lacks_cases(rows: list[dict[str, str]], sidecar: Mapping[str, Any]) -> bool:
    """Tells whether a record with no checksum lost rows, by the hash of its cases, if none was skipped."""
    if sidecar.get("skipped") or "note" in sidecar:
        return False
    if sidecar["kind"] == "offload":
        # Its sizes are chosen as it runs, and are not among the cases. Each precision has as many.
        counts = Counter(row["dtype"] for row in rows)
        return not counts["fp32"] == counts["fp64"] > 0
    if any(row.get("family", "").startswith("'") for row in rows):
        return False  # a label that was marked as text for spreadsheets
    columns = KINDS[sidecar["kind"]].case
    cases = [
        {column: _as_planned(column, row[column]) for column in columns if column in row} for row in rows
    ]
    return hash_of_cases(cases) != sidecar["cases_sha256"]


def _as_planned(column: str, cell: str) -> str | int | float:
    return cell if column in TEXT_COLUMNS else int(cell) if cell.isdecimal() else float(cell)


def _text_of(path: Path) -> str:
    """Reads the text without what Git or an editor may change: the byte-order mark and the line endings."""
    return path.read_text(encoding="utf-8-sig")


def _rows_in(text: str) -> list[list[str]]:
    return [row for row in csv.reader(io.StringIO(text)) if row]


def _checksum(text: str) -> str:
    return hashlib.sha256(f"{text.rstrip()}\n".encode()).hexdigest()


def read_sidecar(path: Path) -> dict[str, Any] | None:
    """Returns the description of a record, or None if this JSON file is something else."""
    try:
        sidecar = json.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}. Restore it, or move it away.") from None
    if not isinstance(sidecar, dict) or not {"format", "kind", "suite"} <= sidecar.keys():
        return None
    if sidecar["format"] != FORMAT:
        raise InputError(
            f"{path} has record format {sidecar['format']}, and this version reads {FORMAT}. "
            "Upgrade memorywall."
        )
    return sidecar


def read_provenance(folder: Path) -> list[dict[str, Any]]:
    """Returns the sidecar of each finished record, oldest first, with the record's `name` added."""
    sidecars = []
    for path in sorted(Path(folder).glob("[!.]*.json"), key=lambda path: path.stem):
        sidecar = read_sidecar(path)
        if sidecar is None:
            continue
        if path.with_suffix(".csv").exists():
            sidecars.append({**sidecar, "name": path.stem})
        elif not path.with_suffix(".partial").exists():
            problem = f"{path.with_suffix('.csv')} is missing. Restore it, or delete {path.name} too."
            if "sha256" in sidecar:
                raise InputError(problem)
            note(problem)
    _note_lost_sidecars(Path(folder))
    return sorted(sidecars, key=lambda sidecar: [run["date"] for run in sidecar.get("runs", [])])


def _note_lost_sidecars(folder: Path) -> None:
    headers = {",".join(("format", *kind.columns)).encode() for kind in KINDS.values()}
    for path in sorted(folder.glob("[!.]*.csv")):
        if path.is_file() and not path.with_suffix(".json").exists():
            with path.open("rb") as file:
                if file.readline(4096).strip() in headers:
                    note(f"{path} is not read as a record, since {path.stem}.json is missing. Restore that.")


def read_records(folder: Path, kind: str) -> "pd.DataFrame":
    """Returns every finished record of one kind in the folder, as one table with a `suite` column.

    Where a case was recorded more than once, the newest measurement stands for it.
    """
    import pandas as pd

    tables = read_each_record(folder, kind)
    if not tables:
        return pd.DataFrame(columns=[*KINDS[kind].columns, "suite"])
    return pd.concat(tables).drop_duplicates(list(KINDS[kind].case), keep="last", ignore_index=True)


def read_each_record(folder: Path, kind: str) -> "list[pd.DataFrame]":
    """Returns each non-empty record of a kind, oldest first, for results that must not mix machines."""
    tables = [
        _read_record(Path(folder) / f"{sidecar['name']}.csv", sidecar).assign(suite=sidecar["suite"])
        for sidecar in read_provenance(folder)
        if sidecar["kind"] == kind
    ]
    return [table for table in tables if len(table)]


def _read_record(path: Path, sidecar: dict[str, Any]) -> "pd.DataFrame":
    import pandas as pd

    columns = KINDS[sidecar["kind"]].columns
    try:
        table = pd.read_csv(
            path, dtype=dict.fromkeys(TEXT_COLUMNS, str), keep_default_na=False, index_col=False
        )
    except ValueError as error:
        raise InputError(f"{path} is not a readable record: {str(error).strip()}. {MEND}") from None
    if {"op", "m", "n"} <= set(table) and "window" in columns and "window" not in table:
        table = table.assign(**usual_mask(table))
    table = table.assign(**{column: "" for column in KINDS[sidecar["kind"]].optional if column not in table})
    for column in columns:
        if column not in table:
            raise InputError(f"{path}: the column {column} is missing. {MEND}")
        if column not in TEXT_COLUMNS:
            numbers = pd.to_numeric(table[column], errors="coerce")
            bad = ~numbers.between(0, float("inf"), inclusive="neither" if column == "seconds" else "left")
            if column in KINDS[sidecar["kind"]].optional:
                bad &= table[column] != ""
            if bad.any():
                row = int(bad.idxmax())
                raise InputError(
                    f"{path}, row {row + 2}, column {column}: {str(table[column][row])!r} is not a "
                    f"measurement. {MEND}"
                )
            table[column] = numbers
    check_whole(path, sidecar)
    return table[list(columns)]
