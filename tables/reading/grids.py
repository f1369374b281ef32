"""Finds the table in a grid of text, as CSV files and spreadsheets have it: its header, its rows and its end.

The header is found in a sample of the first rows. The format's own reader then reads the rest as columns.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...schemas.errors import InputError
from ...schemas.wording import phrase
from .missing import is_missing_mark
from .numbers import looks_like_number
from .options import DEFAULT_READING, Reading
from .sheet import Cells, Sheet, check_read_size, loose, present, quoted

Row = tuple[int, Sequence[str]]
"""A row's number and its cells."""

SAMPLE_ROWS = 60
"""The header is looked for among this many rows."""
MAX_FOOTER_ROWS = 20
_JUDGED_COLUMNS = 200
_MIN_ROWS_TO_JUDGE = 5


@dataclass(frozen=True)
class Request:
    """What a caller wants of a table."""

    reading: Reading = DEFAULT_READING
    expected: Sequence[str] = ()
    """Some of its columns' names, which help to find the header."""
    every_row: bool = False
    """Whether the blank rows within the table are kept, so that results line up with the file."""


class Header(NamedTuple):
    """The row that was taken as a table's header."""

    position: int
    """Its place in the sample."""
    matches: int
    """How many of the expected names it has."""


class Layout(NamedTuple):
    """Where a table starts, and what its columns are called."""

    names: list[str]
    first_row: int
    """The number of the row after the header."""
    notes: list[str]

    @property
    def named_width(self) -> int:
        """How many cells a row needs to reach the last column that has a name."""
        return max(place for place, name in enumerate(self.names) if name.strip()) + 1


def filled(rows: Iterable[Row]) -> list[Row]:
    """Return the first rows that are not blank, as many as a sample has."""
    return [(number, cells) for number, cells in rows if any(map(str.strip, cells))][:SAMPLE_ROWS]


def find_header(sample: Sequence[Row], expected: Sequence[str]) -> Header:
    """Find the row with the most of the expected names, and among equals the first full one.

    Titles and notes above a table fill few cells, so only rows that fill more than half of the usual number count.
    """
    if not sample:
        return Header(0, 0)
    wanted = set(map(loose, expected))
    filled_cells = [sum(bool(cell.strip()) for cell in cells) for _, cells in sample]
    usual = sorted(filled_cells)[len(sample) * 3 // 4]  # the upper quartile
    candidates = [
        Header(position, len(wanted.intersection(map(loose, cells))) if wanted else 0)
        for position, (_, cells) in enumerate(sample)
        if filled_cells[position] > usual / 2
    ]

    def merit(header: Header) -> tuple[int, bool]:
        # Without a name to go by, a note of several cells must not win over the fuller row below it.
        return header.matches, filled_cells[header.position] >= usual - 1

    return max(candidates, key=merit, default=Header(0, 0))


def find_layout(source: str, head: Sequence[Row], request: Request) -> Layout:
    """Find the header among a grid's first rows, which include the blank ones."""
    sample = filled(head)
    if not sample:
        raise InputError(f"{source} is empty.")
    check_read_size(source, 0, max(len(cells) for _, cells in sample))
    if request.reading.no_header:
        number, cells = _first_of_data(sample)
        return Layout([f"column{place + 1}" for place in range(len(cells))], number, [])

    (number, names), *body = sample[find_header(sample, request.expected).position :]
    if _is_data(names, body):
        raise InputError(
            f"{source}, row {number} looks like data, not like the columns' names: {quoted(', '.join(names))}.",
            field="no_header",
            remedy=phrase("Pass {no_header}, which calls them column1, column2 and so on. Or add a header row."),
        )
    labels = body[: _count_label_rows(body, request.reading.missing)]
    notes = [f"Row {label_row} is left out: it describes the columns." for label_row, _ in labels]
    last = labels[-1][0] if labels else number
    # A cell can span lines, so the next row's number need not be the next number.
    first_row = next((later for later, _ in head if later > last), last + 1)
    return Layout(list(names), first_row, notes)


def _first_of_data(sample: Sequence[Row]) -> Row:
    """Return the first row of a table without a header. Only a title, which fills a single cell, is skipped."""
    for number, cells in sample:
        texts = [cell for cell in cells if cell.strip()]
        if len(texts) > 1 or looks_like_number(texts[0]):
            return number, cells
    return sample[0]


def _columns_below(cells: Sequence[str], body: Sequence[Row]) -> Iterable[tuple[str, list[str]]]:
    """Yield each of a row's first cells that has a value, with the values below it."""
    others = [row for _, row in body if len(row) >= len(cells) and list(row) != list(cells)]
    for place, cell in enumerate(cells[:_JUDGED_COLUMNS]):
        below = [row[place].strip() for row in others if not is_missing_mark(row[place])]
        if below and not is_missing_mark(cell):
            yield cell.strip(), below


def _are_numbers(texts: Sequence[str]) -> bool:
    return sum(map(looks_like_number, texts)) > 0.8 * len(texts)


def _digits(text: str) -> float:
    """Return a number's rough value, whatever its notation."""
    found = re.search(r"-?\d*[.,]?\d+([eE][-+]?\d+)?", text)
    return float(found[0].replace(",", ".")) if found else 0.0


def _is_data(names: Sequence[str], body: Sequence[Row]) -> bool:
    """Return whether the supposed names of the columns are like the values below them.

    Names may be numbers too. But those rise in even steps, as years do, or lie far from their columns' values.
    """
    steps = np.diff([_digits(name) for name in names[:_JUDGED_COLUMNS] if looks_like_number(name)])
    if list(names) == ["0", "1"] or (len(steps) > 1 and steps[0] > 0 and np.allclose(steps, steps[0])):
        return False
    alike: list[bool] = []
    for name, below in _columns_below(names, body):
        if _are_numbers(below):
            if not looks_like_number(name):
                return False
            values = [_digits(text) for text in below if looks_like_number(text)]
            margin = 2 * (max(values) - min(values))
            alike.append(min(values) - margin <= _digits(name) <= max(values) + margin)
        elif len(set(below)) <= len(below) / 2:
            alike.append(name in below)
    return sum(alike) > len(alike) / 2


def _count_label_rows(body: Sequence[Row], missing: Sequence[str]) -> int:
    """Return how many rows below the header describe the columns, with units or with a survey's questions."""
    for count, (_, cells) in enumerate(body[:2], 1):
        if cells[0].startswith('{"ImportId"'):  # Qualtrics
            return count
    if len(body) <= _MIN_ROWS_TO_JUDGE:
        return 0
    labels: set[str] = set()
    for cell, below in _columns_below(body[0][1], body[1:]):
        is_value = re.match(r"[<>≤≥~]|[-+]?[.,]?\d", cell) or looks_like_number(cell) or cell in missing
        if cell in below or (is_value and _are_numbers(below)):
            return 0
        if _are_numbers(below):
            labels.add(cell)
    return int(len(labels) > 1)


def misfit(source: str, number: int, cells: int, layout: Layout) -> InputError:
    """Return the error for a row that has more or fewer cells than the header."""
    return InputError(
        f"{source}, row {number}: it has {cells} cells and the header has {layout.named_width}.",
        remedy="Give it one cell for each column, and put quotes around text that holds the separator.",
    )


def sheet_from_grid(
    source: str, layout: Layout, columns: list[Cells], numbers: np.ndarray, short: Mapping[int, int], every_row: bool
) -> Sheet:
    """Return the sheet of the trimmed columns below a header, without what follows the table.

    `short` has the rows that ended early, by their numbers, with how many cells each had. `columns` is emptied.
    """
    width = len(layout.names)
    for place, cells in enumerate(columns[width:], width):
        if cells.null_count < len(cells):
            raise misfit(source, numbers[present(cells).argmax()], place + 1, layout)
    sheet = Sheet.of(source, layout.names, columns[:width], numbers)
    counts = np.zeros(len(numbers), np.int32)
    for cells in columns:
        counts += present(cells)
    columns.clear()

    end = _end_of_table(sheet, counts, short)
    for number in numbers[:end][np.isin(numbers[:end], list(short))]:
        raise misfit(source, number, short[number], layout)
    sheet.notes += layout.notes
    sheet.notes += [
        f"Row {number} is left out: it is a note below the table." for number in numbers[end:][counts[end:] > 0]
    ]
    keep = np.arange(len(numbers)) < end
    sheet.keep_rows(keep if every_row else keep & (counts > 0))
    return sheet


def _end_of_table(sheet: Sheet, counts: np.ndarray, short: Mapping[int, int]) -> int:
    """Return how many rows come before the notes and blank rows at the end, given how many cells each row fills."""
    rows = np.flatnonzero(counts)
    if not len(rows):
        return 0
    first_column = next(iter(sheet.columns.values())).cast(pa.string())
    top = first_column[:SAMPLE_ROWS].drop_null().to_pylist()

    def is_note(row: int, is_set_apart: bool) -> bool:
        text = first_column[row].as_py()
        if text is None or looks_like_number(text):
            return False
        if sheet.row_numbers[row] in short:
            return counts[row] == 1 or is_set_apart
        is_remark = counts[row] == 1 and len(sheet.columns) > 1 and " " in text
        return is_remark and (is_set_apart or _are_numbers(top))

    # Everything below a blank row is set apart.
    last_rows = rows[-MAX_FOOTER_ROWS - 1 :]
    after_gaps = last_rows[1:][np.diff(sheet.row_numbers[last_rows]) > 1]
    apart_from = after_gaps[-1] if len(after_gaps) else len(counts)
    for row in last_rows[::-1]:
        if row == last_rows[0] or not is_note(row, row >= apart_from):
            return row + 1
    return 0
