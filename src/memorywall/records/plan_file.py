"""A migration plan: when each task runs and each array moves. And its JSON."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from memorywall._base.errors import InputError
from memorywall.records.json_file import fields, listed, read_document, write_document
from memorywall.records.output_file import BLANK_CHECKSUM
from memorywall.workloads.task_graph import MAX_TOTAL_BYTES, checked_number

FORMAT, RECOMPUTING_FORMAT = 1, 2
MAX_FILE_BYTES = 512 * 2**20
KINDS = ("run", "fetch", "store", "free", "recompute")


class Event(NamedTuple):
    kind: str
    name: str  # a task's for "run", otherwise an array's
    start: float
    end: float


@dataclass(frozen=True)
class Plan:
    peak_bytes: int
    seconds: float
    resident_at_start: tuple[str, ...]
    events: tuple[Event, ...]  # sorted by start; ties take effect in this order


def write_plan(path: str | Path, plan: Plan, *, checksum: bool = False) -> None:
    """Writes a plan as JSON. Only recomputation needs format 2, so readers of format 1 can open the rest."""
    document = {
        "format": RECOMPUTING_FORMAT if _recomputes(plan) else FORMAT,
        **({"checksum": BLANK_CHECKSUM} if checksum else {}),
        "peak_bytes": plan.peak_bytes,
        "seconds": plan.seconds,
        "resident_at_start": list(plan.resident_at_start),
        "events": [event._asdict() for event in plan.events],
    }
    write_document(Path(path), document)


def read_plan(path: str | Path) -> Plan:
    """Checks the file's form. Whether the plan suits a graph is for `plan.replay.validate` to say."""
    document = read_document(Path(path), RECOMPUTING_FORMAT, MAX_FILE_BYTES)
    try:
        fields("the plan", document, ("format", "peak_bytes", "seconds", "resident_at_start", "events"))
        checked_number("peak_bytes", document["peak_bytes"], MAX_TOTAL_BYTES)
        plan = Plan(
            int(document["peak_bytes"]),
            checked_number("seconds", document["seconds"], math.inf),
            tuple(map(str, listed(document, "resident_at_start"))),
            tuple(_event(f"event {n}", entry) for n, entry in enumerate(listed(document, "events"), 1)),
        )
        if document["format"] == FORMAT and _recomputes(plan):
            raise InputError(f'format {FORMAT} has no "recompute". Make the format {RECOMPUTING_FORMAT}.')
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return plan


def _recomputes(plan: Plan) -> bool:
    return any(event.kind == "recompute" for event in plan.events)


def _event(where: str, entry: object) -> Event:
    given = fields(where, entry, Event._fields)
    start, end = (checked_number(f"{where}: {key}", given[key], math.inf) for key in ("start", "end"))
    return Event(str(given["kind"]), str(given["name"]), start, end)
