"""Writes a table of many rows as CSV or JSON, a block of rows at a time.

Arrow spells and joins the cells. The text is that of Python's `csv` and `json` modules, which take five times as long.
"""

import csv
import io
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ..schemas.showing import spreadsheet_text
from ..tables.reading.sheet import Cells, compute, text_bytes
from .display import printable

Column = Sequence[str] | np.ndarray
"""Texts, or an array of numbers."""

_BLOCK_ROWS = 1 << 15
_PLAIN_RANGE = (1e-4, 1e9)
"""Fractions of such a size are spelled without an exponent, and so alike, by Arrow and by Python."""


def csv_blocks(columns: Mapping[str, Column], on_terminal: bool) -> Iterator[str]:
    """Yield the table as CSV, with text that neither a spreadsheet nor a terminal would run."""
    texts = set(columns).union(*(column for column in columns.values() if not isinstance(column, np.ndarray)))
    # A carriage return ends a line for many readers. On a terminal it is escaped.
    quote_all = not on_terminal and any("\r" in text for text in texts)

    def spell(text: str) -> str:
        text = spreadsheet_text(text)
        if on_terminal:
            text = printable(text)
        return _csv_field(text, csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL)

    yield ",".join(map(spell, columns)) + "\n"
    for block in _blocks(columns):
        cells = [_spelled(column, spell, repr) for column in block]
        yield _joined(["", *[","] * (len(cells) - 1)], cells, "\n")


def _csv_field(text: str, quoting: Any) -> str:
    """Return a text as the `csv` module writes it inside a row. Alone in one, an empty text would get quotes."""
    line = io.StringIO()
    csv.writer(line, lineterminator="\n", quoting=quoting).writerow([text, 0])
    return line.getvalue().rpartition(",")[0]


def json_blocks(columns: Mapping[str, Column]) -> Iterator[str]:
    """Yield the table as an indented JSON list, with an object for each row."""
    first, *others = (f"\n    {json.dumps(name)}: " for name in columns)
    leads = [",\n  {" + first, *("," + other for other in others)]
    is_empty = True
    for block in _blocks(columns):
        text = _joined(leads, [_spelled(column, json.dumps, json.dumps) for column in block], "\n  }")
        yield "[" + text.removeprefix(",") if is_empty else text
        is_empty = False
    yield "[]\n" if is_empty else "\n]\n"


def _blocks(columns: Mapping[str, Column]) -> Iterator[list[Column]]:
    rows = len(next(iter(columns.values())))
    for start in range(0, rows, _BLOCK_ROWS):
        yield [column[start : start + _BLOCK_ROWS] for column in columns.values()]


def _spelled(column: Column, spell_text: Callable[[str], str], spell_number: Callable[[Any], str]) -> Cells:
    """Return each cell's text. Python spells each distinct text once, and the numbers that Arrow spells otherwise."""
    if not isinstance(column, np.ndarray):
        return _each_distinct(pa.array(column, pa.string()), spell_text)
    if column.dtype.kind != "f":
        return pa.array(column).cast(pa.string())
    values = column.astype(np.float64, copy=False)
    smallest, largest = _PLAIN_RANGE
    is_plain = (smallest <= np.abs(values)) & (np.abs(values) < largest) & (values != np.rint(values))
    others = _each_distinct(pa.array(values[~is_plain]), spell_number)
    return compute.replace_with_mask(pa.array(values).cast(pa.string()), pa.array(~is_plain), others)


def _each_distinct(cells: Cells, spell: Callable[[Any], str]) -> Cells:
    encoded = cells.dictionary_encode()
    return pa.array([spell(value) for value in encoded.dictionary.to_pylist()], pa.string()).take(encoded.indices)


def _joined(leads: Sequence[str], columns: Sequence[Cells], ending: str) -> str:
    """Return the rows one after another. In each, every cell follows its column's lead."""
    parts = [part for pair in zip(leads, columns, strict=True) for part in pair]
    rows = compute.binary_join_element_wise(*parts, ending, "")
    return "".join(str(data.data, "utf-8") for data in text_bytes(rows))
