"""Finds the tables in Nsight Compute's CSV output, among its own messages and the program's."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from memorywall._base.errors import InputError
from memorywall.records.foreign.ncu.values import metric_named
from memorywall.records.tables.table import MAX_COLUMNS, column_key

_MOST_LINES_IN_A_ROW = 20


def split_line(line: str, delimiter: str) -> list[str]:
    """Splits a CSV line into cells, and leaves out a last cell whose quote never closes."""
    # As ncu writes it: every cell in quotes, and no quote inside one.
    if line.startswith('"') and (bare := line.rstrip("\n")).endswith('"'):
        cells = bare[1:-1].split(f'"{delimiter}"')
        if line.count('"') == 2 * len(cells):
            return cells
    try:
        return next(csv.reader((line,), delimiter=delimiter, skipinitialspace=True, strict=True), [])
    except csv.Error:
        start = line[: csv.field_size_limit()]
        cells = next(csv.reader((start,), delimiter=delimiter, skipinitialspace=True), [])
        return cells[:-1] if start != line or line.count('"') % 2 else cells


class Lines:
    """Numbered lines, with a look ahead for the rest of a row that has a line break in a quoted cell."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._unread = enumerate(lines, start=1)
        self._ahead: deque[tuple[int, str]] = deque()

    def __iter__(self) -> Iterator[tuple[int, str]]:
        while numbered := (self._ahead.popleft() if self._ahead else next(self._unread, None)):
            yield numbered

    def finish_row(self, line: str, delimiter: str, widths: range) -> list[str] | None:
        """Returns the row that `line` starts, if later lines close its quote at one of `widths`, or None.

        Only then are those lines used up.
        """
        self._ahead.extend(islice(self._unread, _MOST_LINES_IN_A_ROW - len(self._ahead)))
        following = (text for _, text in self._ahead)
        reader = csv.reader((line, *following), delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells = next(reader)
        except csv.Error:
            return None
        if len(cells) not in widths:
            return None
        for _ in range(reader.line_num - 1):
            self._ahead.popleft()
        return cells


KERNEL_COLUMNS = ("kernel_name", "demangled_name", "function_name")
CSV_AGAIN = "Save the output of `ncu --csv`, with the details page or the raw page."


@dataclass(eq=False)
class Page:
    """The columns of an ncu table. A details page has a row for each metric, and a raw page a column."""

    delimiter: str
    quoted: bool
    width: int
    launch: int
    process: int
    kernel: int
    name: int | None  # None on a raw page
    unit: int | None
    values: list[int]  # every column that holds a metric's value
    metrics: dict[int, str]  # of a raw page's columns, those that we take
    units: list[str]  # of a raw page's columns

    def __post_init__(self) -> None:
        taken = list(self.metrics) if self.name is None else [self.name, self.unit or 0, *self.values]
        self.needed = 1 + max(self.launch, self.process, self.kernel, *taken)
        self.widths = range(self.needed, self.width + 1)


def name_and_unit(heading: str) -> tuple[str, str]:
    """Splits a heading of the graphical profiler, such as `Duration [us]`, into its name and its unit."""
    name, _, unit = heading.lstrip("\ufeff").strip('"').partition("[")
    return name.strip(), unit.partition("]")[0]


def read_header(line: str) -> Page | None:
    for delimiter in ",;\t|":
        headings = [name_and_unit(cell) for cell in split_line(line, delimiter)]
        keys = [column_key(name) for name, _ in headings]
        kernel = next((keys.index(key) for key in KERNEL_COLUMNS if key in keys), None)
        values = [index for index, key in enumerate(keys) if "__" in key or metric_named(key)]
        details = "metric_name" in keys
        if kernel is None or not (details or values):
            continue
        if "invocations" in keys:
            raise InputError("this is a summary, not a list of launches. Export without --print-summary.")
        for required in ("ID", "Metric Value") if details else ("ID",):
            if column_key(required) not in keys:
                raise InputError(f"the column {required} is missing. {CSV_AGAIN}")
        return Page(
            delimiter,
            quoted=line.startswith('"') and line.rstrip().endswith('"'),
            width=len(keys),
            launch=keys.index("id"),
            process=keys.index("process_id" if "process_id" in keys else "id"),
            kernel=kernel,
            name=keys.index("metric_name") if details else None,
            unit=keys.index("metric_unit") if "metric_unit" in keys else None,
            values=[keys.index("metric_value")] if details else values,
            metrics={index: metric for index in values if (metric := metric_named(keys[index]))},
            units=[unit for _, unit in headings],
        )
    return None


# Such as `ID,0`.
ONE_KERNEL_START = re.compile(r'\s*"?ID"?\s*([,;\t|])\s*"?(\d+)"?[,;|\s]*', re.IGNORECASE)


class _NamedValue(NamedTuple):
    """A line of one kernel's export."""

    line: int
    name: str
    unit: str
    value: str


def one_kernel_rows(
    first_line: int, launch: str, lines: Lines, delimiter: str, source: str
) -> Iterator[tuple[int, Page, list[str]]]:
    """The lines after `ID,0`, as the rows of a details page. Several such exports may follow each other."""
    page = read_header("ID,Process ID,Kernel Name,Metric Name,Metric Unit,Metric Value")
    assert page is not None
    exports = [[_NamedValue(first_line, "ID", "", launch)]]
    for entry in _entries(lines, delimiter, source):
        if column_key(entry.name) == "id":
            exports.append([])
        exports[-1].append(entry)
    for start, *entries in exports:
        values = {column_key(entry.name): entry.value for entry in entries}
        kernel = next((values[key] for key in KERNEL_COLUMNS if key in values), None)
        if kernel is None:
            raise InputError(f"{source}, row {start.line}: no Function Name follows. Export it again.")
        # Each export may count from 0, so its first line stands in for the process.
        identity = [start.value, str(start.line), kernel]
        yield start.line, page, [*identity, "", "", ""]
        for entry in entries:
            if "__" in entry.name or metric_named(entry.name):
                yield entry.line, page, [*identity, entry.name, entry.unit, entry.value]


def _entries(lines: Lines, delimiter: str, source: str) -> Iterator[_NamedValue]:
    for number, line in lines:
        cells = split_line(line, delimiter)
        if line.count('"') % 2:
            cells = lines.finish_row(line, delimiter, range(2, MAX_COLUMNS)) or cells
        name, unit = name_and_unit(cells[0] if cells else "")
        if metric_named(name) and (len(cells) < 2 or "".join(cells[2:]).strip()):
            raise InputError(
                f"{source}, row {number}: {name} needs one value. Put quotes around one that holds "
                f"{delimiter!r}, or export the kernel again."
            )
        if len(cells) >= 2:
            yield _NamedValue(number, name, unit, cells[1])


_MAYBE_HEADER = re.compile(r"(kernel|demangled|function)\W?_?name", re.IGNORECASE)
_NVPROF = re.compile(
    r"==\d+== (NVPROF|Profiling (result|application))"
    r'|"?(Type"?,"?Time\(%\)|Time\(%\)"?,"?Time|Device"?,"?Kernel"?,"?Invocations'
    r'|Start"?,"?Duration"?,"?Grid X|Device"?,"?Context"?,"?Stream"?,"?Kernel)'
)


class NoTableError(InputError):
    """The output holds no table of launches."""


def table_rows(lines: Iterable[str], source: str) -> Iterator[tuple[int, Page, list[str]]]:
    """Yields rows with line numbers. Lines are split singly, as a program's output may open a quote."""
    page, after_header, why_none = None, False, ""
    numbered = Lines(lines)
    for number, line in numbered:
        if page is None and (start := ONE_KERNEL_START.fullmatch(line)):
            yield from one_kernel_rows(number, start[2], numbered, start[1], source)
            return
        try:
            if page is not None and (not page.quoted or '"' in line):
                cells = split_line(line, page.delimiter)
                if len(cells) < page.needed and line.count('"') % 2:
                    cells = numbered.finish_row(line, page.delimiter, page.widths) or cells
                if len(cells) > page.launch and cells[page.launch][:1].isdigit():
                    if _is_whole(page, cells, line):
                        after_header = False
                        yield number, page, cells
                    continue
                if after_header and page.name is None and _take_units(page, cells):
                    after_header = False
                    continue
                if not _MAYBE_HEADER.search(line):
                    _refuse_without_id(page, cells)
            if _MAYBE_HEADER.search(line) and (header := read_header(line)):
                page, after_header = header, True
            elif page is None:
                why_none = why_none or _why_no_table(line)
        except (InputError, csv.Error) as error:
            raise InputError(f"{source}, row {number}: {error}") from None
    if page is None:
        raise NoTableError(f"{source}: {why_none or 'no table found. ' + CSV_AGAIN}")


def _why_no_table(line: str) -> str:
    if _NVPROF.match(line):
        return f"this is nvprof's output, whose counters differ from Nsight Compute's. {CSV_AGAIN}"
    if line.startswith(("==ERROR==", "==WARNING== No kernels")):
        return f"Nsight Compute wrote no table. It said {line.strip()[:200]!r}."
    if re.match(r"\W?ID\W.*(Metric Name|Kernel Name|__)", line, re.IGNORECASE):
        return f"the header needs the column Kernel Name, and metrics under their own names. {CSV_AGAIN}"
    return ""


def _is_whole(page: Page, cells: list[str], line: str) -> bool:
    """Tells a full row from a line of the profiled program's output that happens to start with a digit."""
    if len(cells) < page.needed:
        in_kernels_name = len(cells) == page.kernel and line.count('"') % 2 == 1
        if line.startswith('"') or in_kernels_name or len(cells) > max(page.kernel, 1):
            raise InputError("the row is cut short. Remove it, or export the report again.")
        return False
    if len(cells) > page.width and "".join(cells[page.width :]).strip():
        raise InputError(
            f"{len(cells)} cells under {page.width} headings. "
            f"Put quotes around any cell that holds {page.delimiter!r}."
        )
    return True


def _take_units(page: Page, cells: list[str]) -> bool:
    if len(cells) <= page.kernel or cells[page.kernel].strip() or not "".join(cells).strip():
        return False
    page.units[: len(cells)] = cells
    return True


def _refuse_without_id(page: Page, cells: list[str]) -> None:
    if len(cells) < page.needed:
        return
    if page.name is None:
        is_data = len(cells) == page.width and bool(cells[page.kernel].strip())
    else:
        is_data = metric_named(cells[page.name]) is not None
    if is_data:
        raise InputError("the launch has no ID. Fill it in, or remove the row.")
