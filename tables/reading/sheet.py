"""A user's table as it was read: named columns of cells, and the row that each cell came from."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute

from ...schemas.errors import InputError
from ...schemas.jobs import MAX_CELLS, MAX_COLUMNS, MAX_ROWS

compute: Any = pyarrow.compute  # its functions are made at import, out of a type checker's sight
Cells = Any
"""An Arrow array of text or of numbers, with null where a cell is missing. pyarrow has no types to check against."""

_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "?"]  # a list, because making an array imports pandas
_BLANKS = " \t\r\n\u00a0\u202f\u200b\ufeff"
_MAX_QUOTED_CHARACTERS = 60
_MAX_LISTED_COLUMNS = 20


def tidy(text: str) -> str:
    """Return a text in one Unicode form, trimmed, and with single spaces."""
    return " ".join(unicodedata.normalize("NFC", text).strip(_BLANKS).split())


def loose(name: str) -> str:
    """Return a key that is equal for spellings of a column's name that a person would take as the same."""
    return re.sub(r"[\s_]+", " ", tidy(name).casefold())


def quoted(value: object) -> str:
    """Return a user's value in quotes for a message, cut short if it is long."""
    text = str(value)
    if len(text) > _MAX_QUOTED_CHARACTERS:
        text = text[: _MAX_QUOTED_CHARACTERS - len("...")] + "..."
    return repr(text)


def text_cells(array: Cells) -> Cells:
    """Trim each text, and turn the usual ways to write "missing" into null."""
    trimmed = compute.utf8_trim(array, _BLANKS)
    is_missing = compute.is_in(compute.ascii_lower(trimmed), pa.array(_MISSING))
    return compute.if_else(is_missing, None, trimmed)


def present(cells: Cells) -> np.ndarray:
    """Return whether each cell has a value."""
    return flags(compute.is_valid(cells))


def flags(array: Cells) -> np.ndarray:
    """Return Arrow booleans as numpy's, with False for null."""
    return compute.fill_null(array, False).to_numpy(zero_copy_only=False)


def check_size(source: str, rows: int, columns: int) -> None:
    """Refuse a table with too many columns, rows or cells."""
    for count, limit, unit in (
        (columns, MAX_COLUMNS, "columns"),
        (rows, MAX_ROWS, "rows"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise InputError(
                f"{source} has more than {limit:,} {unit}, which is the limit.", remedy="Use a part of it."
            )


def named_columns(source: str, names: Sequence[str], columns: Sequence[Cells]) -> dict[str, Cells]:
    """Pair columns with their tidied names. Drop those with neither name nor content, and refuse a repeated name."""
    kept = [
        (tidy(name) or f"Unnamed: {index}", cells)
        for index, (name, cells) in enumerate(zip(names, columns, strict=True))
        if tidy(name) or cells.null_count < len(cells)
    ]
    for name, count in Counter(name for name, _ in kept).items():
        if count > 1:
            raise InputError(f"{source} has {count} columns named {quoted(name)}.", remedy="Rename all but one.")
    return dict(kept)


def find_column(source: str, names: Collection[str], wanted: str) -> str:
    """Return the one of a table's column names that a user means, or refuse with a hint."""
    if tidy(wanted) in names:
        return tidy(wanted)
    matches = [name for name in names if loose(name) == loose(wanted)]
    if len(matches) != 1:
        raise InputError(f"{source} has no column {quoted(wanted)}.", remedy=_hint(list(names), wanted))
    return matches[0]


def _hint(names: list[str], wanted: str) -> str:
    if close := difflib.get_close_matches(wanted, names, 1):
        return f"Did you mean {quoted(close[0])}?"
    numeric_names = [name for name in names if re.fullmatch(r"[-+.,\d]+", name)]
    if len(numeric_names) > len(names) / 2:
        return "Its first row holds numbers. Add a header row that names the columns."
    listed = ", ".join(map(quoted, names[:_MAX_LISTED_COLUMNS]))
    if len(names) > _MAX_LISTED_COLUMNS:
        listed += " and more"
    return f"Its columns are {listed}."


@dataclass
class Sheet:
    """A table whose cells have been read, but not yet typed."""

    source: str
    """What messages call it, such as a file's path."""
    columns: dict[str, Cells]
    row_numbers: np.ndarray
    """As the user's editor or spreadsheet counts them."""
    semicolons: bool = False
    """Whether semicolons separate the cells, a sign that the file comes from where decimals have a comma."""
    typed: bool = False
    """Whether the source tells numbers from text itself."""

    def __len__(self) -> int:
        return len(self.row_numbers)

    def find(self, name: str) -> str:
        """Return the sheet's own spelling of a column's name."""
        return find_column(self.source, self.columns, name)

    def keep_rows(self, keep: np.ndarray) -> None:
        """Drop the other rows, in place and a column at a time, so that a large sheet is never held twice."""
        for name in self.columns:
            self.columns[name] = self.columns[name].filter(pa.array(keep))
        self.row_numbers = self.row_numbers[keep]

    def check_encoded_size(self, width: int) -> None:
        """Refuse the sheet if it would be too large as a matrix of this width."""
        check_size(f"{self.source}, once encoded,", len(self), width)

    def describe_first(self, name: str, faulty: np.ndarray) -> str:
        """Return the start of a sentence about the first faulty cell of a column: where it is, and what it holds."""
        index = int(np.argmax(faulty))
        value = quoted(self.columns[name][index].as_py())
        return f"{self.source}, row {self.row_numbers[index]}, column {quoted(name)}: {value}"
