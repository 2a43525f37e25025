"""A user's price list: what an hour on each device costs, in any one currency."""

import re
from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path

from memorywall._base.errors import InputError, note
from memorywall.hardware.catalogue import device_names, names_containing
from memorywall.records.tables.table import Row, read_table
from memorywall.workloads.kernel import FieldError

MAX_PRICE = 1e12
_MOST_NOTES = 20
_HEADINGS = ("device", "price_per_hour")
# Such as `price`, `$/h`, `hourly rate` or `Price per hour (EUR)`, but never `price_per_month`.
_HOURLY = re.compile(
    r"(price|(.*_)?(per_(hour|hr)|hourly(_price|_rate|_cost)?)|.*/_?(hour|hr|h)\)?)(_\((\w{3}|[$€£¥₹])\))?"
)
_CURRENCY = re.compile(r"^[$€£¥₹]|[$€£¥₹]$")


def read_prices(path: Path, compared: Collection[str] = ()) -> dict[str, float]:
    """Returns the price per hour, by device name in lower case. A device with an empty price is left out.

    A name that is neither among those `compared` nor in the catalogue gets a note.
    """
    table = read_table(path, _HEADINGS)
    table.require("device")
    hourly = [column for column in table.columns if _HOURLY.fullmatch(column)]
    if not hourly or "price_per_hour" in hourly:
        table.require("price_per_hour")
        hourly = ["price_per_hour"]
    if len(hourly) > 1:
        raise InputError(
            f"{path}: {hourly[0]!r} and {hourly[1]!r} both hold prices. Name one price_per_hour."
        )
    column = hourly[0]
    prices: dict[str, float] = {}
    currencies: set[str] = set()
    known = {name.lower() for name in (*compared, *device_names())}
    unmatched: dict[str, Row] = {}
    for row in table.rows:
        with row.blame():
            device = row.text("device").lower()
            if (written := row.values.get(column)) is None:
                continue
            currencies.update(_CURRENCY.findall(written))
            if len(currencies) > 1:
                raise FieldError(
                    column, f"the prices mix {' and '.join(sorted(currencies))}. Use one currency."
                )
            price = row.parse_number(column, _CURRENCY.sub("", written).strip())
            if not 0 <= price <= MAX_PRICE:
                raise FieldError(column, f"{written!r} is not a price. Give a number from 0 to 10^12.")
            if prices.setdefault(device, price) != price:
                raise FieldError("device", f"{device!r} already has another price. Keep one row for it.")
            if device not in known:
                unmatched.setdefault(device, row)
    if not prices:
        raise InputError(f"{path} holds no prices. Add a row with a device and its price per hour.")
    _note_unmatched(path, list(unmatched.values()), compared)
    return prices


def _note_unmatched(path: Path, rows: list[Row], compared: Collection[str]) -> None:
    for row in rows[:_MOST_NOTES]:
        given = row.text("device")[:80]
        note(
            f"{path}, row {row.line}: no device is named {given!r}, so its price is not used. "
            f"The nearest is {_nearest_device(given, compared)}."
        )
    if len(rows) > _MOST_NOTES:
        note(f"{path}: {len(rows) - _MOST_NOTES:,} more names match no device.")


def _nearest_device(given: str, compared: Collection[str]) -> str:
    """Prefers the compared devices. In `NVIDIA H100 80GB`, the first word with a digit names the GPU."""
    names = [*compared, *device_names()]
    for part in (given, *re.findall(r"[a-z]*\d[a-z\d]*", given.lower())[:1]):
        if containing := names_containing(part, names):
            return min(containing, key=lambda name: (name not in compared, not name.startswith(part.lower())))
    return get_close_matches(given.lower(), names, n=1, cutoff=0)[0]
