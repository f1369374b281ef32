"""Turns rows of text, as CSV files and spreadsheets have them, into a sheet: finds the header, and makes columns."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...schemas.errors import InputError
from .sheet import Cells, Sheet, check_size, loose, named_columns, text_cells

Row = tuple[int, Sequence[str]]
"""A row's number and its cells."""

SAMPLE_ROWS = 60
"""The header is looked for among this many rows."""
_BLOCK_CELLS = 200_000
_BLOCKS_PER_CHUNK = 8  # small arrays of all columns lie on the same pages, which could not be freed column by column


class Header(NamedTuple):
    """The row that was taken as a table's header."""

    position: int
    """Its place in the sample."""
    matches: int
    """How many of the expected names it has."""


def filled(rows: Iterable[Row]) -> Iterator[Row]:
    """Skip the blank rows."""
    return ((number, cells) for number, cells in rows if any(map(str.strip, cells)))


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
        Header(position, len(wanted.intersection(map(loose, cells))))
        for position, (_, cells) in enumerate(sample)
        if filled_cells[position] > usual / 2
    ]

    def merit(header: Header) -> tuple[int, bool]:
        # Without a name to go by, a note of several cells must not win over the fuller row below it.
        return header.matches, filled_cells[header.position] >= usual - 1

    return max(candidates, key=merit, default=Header(0, 0))


def sheet_from_rows(source: str, rows: Iterable[Row], expected: Sequence[str], ragged: bool) -> Sheet:
    """Return the sheet that starts at the rows' header. `ragged` rows may end early, as a spreadsheet's do."""
    rows = filled(rows)
    sample = list(itertools.islice(rows, SAMPLE_ROWS))
    if not sample:
        raise InputError(f"{source} is empty.")
    position = find_header(sample, expected).position
    _, header = sample[position]
    width = len(header)
    named_width = max(index for index, name in enumerate(header) if name.strip()) + 1
    check_size(source, 0, width)

    def fitted(number: int, cells: Sequence[str]) -> Sequence[str]:
        """Pad or cut a row to the header's width, unless that would hide a missing or a stray cell."""
        is_short = len(cells) < named_width and not ragged
        if is_short or any(map(str.strip, cells[width:])):
            raise InputError(
                f"{source}, row {number}: it has {len(cells)} cells and the header has {named_width}.",
                remedy="Give it one cell for each column, and put quotes around text that holds the separator.",
            )
        padding = [""] * (width - len(cells))
        return [*cells[:width], *padding]

    body = itertools.chain(sample[position + 1 :], rows)
    row_count = 0
    row_numbers = [np.empty(0, np.int64)]
    builders = [_ColumnBuilder() for _ in header]
    while block := list(itertools.islice(body, _BLOCK_CELLS // width)):
        row_count += len(block)
        check_size(source, row_count, width)
        row_numbers.append(np.array([number for number, _ in block]))
        grid = [cells if len(cells) == width else fitted(number, cells) for number, cells in block]
        for builder, cells in zip(builders, zip(*grid, strict=True), strict=True):
            builder.add(cells)
    columns = named_columns(source, header, [builder.finish() for builder in builders])
    return Sheet(source, columns, np.concatenate(row_numbers))


class _ColumnBuilder:
    """Collects one column's cells, a block of rows at a time."""

    def __init__(self) -> None:
        self._chunks: list[Cells] = []
        self._blocks: list[Cells] = []

    def add(self, cells: Sequence[str]) -> None:
        self._blocks.append(text_cells(pa.array(cells, pa.string())))
        if len(self._blocks) == _BLOCKS_PER_CHUNK:
            self._chunks.append(pa.concat_arrays(self._blocks))
            self._blocks = []

    def finish(self) -> Cells:
        return pa.chunked_array(self._chunks + self._blocks, pa.string())
