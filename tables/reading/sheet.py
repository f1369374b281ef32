"""A user's table as it was read: named columns of cells, and the row that each cell came from."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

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


@dataclass(frozen=True)
class Declared:
    """What a codebook, or a file with types of its own, says that a column is. Typing obeys it without guessing."""

    kind: Literal["number", "category", "date", "left out"]
    """A number's cells should be Arrow numbers, and a category's text. An identifier is "left out"."""
    levels: tuple[str, ...] = ()
    """All of a category's levels in their order, even those that no row has. Without any, the cells give them."""
    unit: str | None = None
    """A number's unit, such as "mmol/L"."""
    note: str = ""
    """For the summary: why the column is left out, or what was done to it."""
    agreed: bool = True
    """Whether a person wrote this down, as in a codebook. A file's own types do not vouch for what its values mean."""


@dataclass
class Sheet:
    """A table whose cells have been read, but not yet typed. Its dicts are keyed by the columns' names."""

    source: str
    """What messages call it, such as a file's path."""
    columns: dict[str, Cells]
    row_numbers: np.ndarray
    """As the user's editor or spreadsheet counts them."""
    semicolons: bool = False
    """Whether semicolons separate the cells, a sign that the file comes from where decimals have a comma."""
    typed: bool = False
    """Whether the source tells numbers from text itself."""
    decimal: str | None = None
    """The decimal mark that the user gave for numbers that are written as text."""
    declared: dict[str, Declared] = field(default_factory=dict)
    """The columns whose type is known. The others are judged by their values."""
    faults: dict[str, InputError] = field(default_factory=dict)
    """The columns that cannot be read, which is an error only once `cells` asks for them."""
    written: dict[str, Cells] = field(default_factory=dict)
    """The columns that were asked for as they are written."""
    notes: list[str] = field(default_factory=list)
    """For the summary: what was done to the table as a whole, such as a row that was left out."""

    def __len__(self) -> int:
        return len(self.row_numbers)

    def find(self, name: str) -> str:
        """Return the sheet's own spelling of a column's name."""
        return find_column(self.source, self.columns, name)

    def cells(self, name: str) -> Cells:
        """Return a column's cells, or refuse a column that could not be read."""
        if name in self.faults:
            raise self.faults[name]
        return self.columns[name]

    def declare(self, name: str, declared: Declared, cells: Cells = None) -> None:
        """Say what a column is, and with `cells` also replace or add its cells."""
        self.declared[name] = declared
        if cells is not None:
            self.columns[name] = cells

    def original_text(self, name: str) -> list[str]:
        """Return the cells, as they were written, of a column that was named in `keep` when the table was read."""
        cells = self.written[find_column(self.source, self.written, name)]
        return [text or "" for text in cells.cast(pa.string()).to_pylist()]

    def keep_rows(self, keep: np.ndarray) -> None:
        """Drop the other rows, in place and a column at a time, so that a large sheet is never held twice."""
        mask = pa.array(keep)
        for columns in (self.columns, self.written):
            for name in columns:
                columns[name] = columns[name].filter(mask)
        self.row_numbers = self.row_numbers[keep]

    def check_encoded_size(self, width: int) -> None:
        """Refuse the sheet if it would be too large as a matrix of this width."""
        check_size(f"{self.source}, once encoded,", len(self), width)

    def describe_first(self, name: str, faulty: np.ndarray) -> str:
        """Return the start of a sentence about the first faulty cell of a column: where it is, and what it holds."""
        index = int(np.argmax(faulty))
        value = quoted(self.columns[name][index].as_py())
        return f"{self.source}, row {self.row_numbers[index]}, column {quoted(name)}: {value}"
