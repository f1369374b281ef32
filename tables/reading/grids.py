"""From rows of text, as CSV files and spreadsheets have them, to a sheet."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from ...schemas.errors import InputError
from .sheet import Sheet, check_size, loose, text_cells

Row = tuple[int, Sequence[str]]
"""A row's number and its cells."""

SAMPLE_ROWS = 60
_BLOCK_CELLS = 200_000
_BLOCKS_A_CHUNK = 8  # small arrays of all columns share pages, which could not be freed column by column


def filled(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if any(map(str.strip, row[1])))


def find_header(sample: Sequence[Row], expected: Sequence[str]) -> tuple[int, int]:
    """The header's place in the sample, and how many of the expected names it has.

    Titles and notes above a table fill few cells, so only rows that fill more than half count.
    """
    wanted = set(map(loose, expected))
    counts = [sum(bool(cell.strip()) for cell in cells) for _, cells in sample]
    usual = sorted(counts)[len(counts) * 3 // 4] if counts else 0
    candidates = [index for index, count in enumerate(counts) if count > usual / 2]
    hits = {index: len(wanted.intersection(map(loose, sample[index][1]))) for index in candidates}
    # Without a name to go by, a note of several cells must not win over the fuller row below it.
    best = max(hits, key=lambda index: (hits[index], counts[index] >= usual - 1), default=0)
    return best, hits.get(best, 0)


def sheet_from_rows(source: str, rows: Iterable[Row], expected: Sequence[str], ragged: bool) -> Sheet:
    """`ragged` rows may end early, as a spreadsheet's do."""
    rows = filled(rows)
    sample = list(itertools.islice(rows, SAMPLE_ROWS))
    if not sample:
        raise InputError(f"{source} is empty.")
    start, _ = find_header(sample, expected)
    header = sample[start][1]
    width, named = len(header), max(index for index, name in enumerate(header) if name.strip()) + 1
    check_size(source, 0, width)

    def squared(number: int, cells: Sequence[str]) -> Sequence[str]:
        if (len(cells) < named and not ragged) or any(map(str.strip, cells[width:])):
            raise InputError(
                f"{source}, row {number}: it has {len(cells)} cells and the header has {named}. "
                "Give it one cell for each column, and put quotes around text that holds the separator."
            )
        return [*cells[:width], *[""] * (width - len(cells))]

    body, count = itertools.chain(sample[start + 1 :], rows), 0
    numbers, blocks = [np.empty(0, np.int64)], [[] for _ in header]
    while block := list(itertools.islice(body, _BLOCK_CELLS // width)):
        check_size(source, count := count + len(block), width)
        numbers.append(np.array([number for number, _ in block]))
        grid = [cells if len(cells) == width else squared(number, cells) for number, cells in block]
        for column, cells in zip(blocks, zip(*grid, strict=True), strict=True):
            column.append(text_cells(pa.array(cells, pa.string())))
            if (len(numbers) - 1) % _BLOCKS_A_CHUNK == 0:
                column[-_BLOCKS_A_CHUNK:] = [pa.concat_arrays(column[-_BLOCKS_A_CHUNK:])]
    columns = [pa.chunked_array(column, pa.string()) for column in blocks]
    return Sheet(source, Sheet.named(source, header, columns), np.concatenate(numbers))
