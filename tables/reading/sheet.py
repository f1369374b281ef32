"""A user's table as it was read: named columns of cells, and the row that each cell came from."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute

from ...schemas.errors import InputError
from ...schemas.jobs import MAX_CELLS, MAX_COLUMNS, MAX_READ_COLUMNS, MAX_ROWS
from ...schemas.wording import option, phrase

compute: Any = pyarrow.compute  # its functions are made at import, out of a type checker's sight
Cells = Any
"""An Arrow array of text or of numbers, with null where a cell is missing. pyarrow has no types to check against."""

_BLANKS = " \t\r\n\u00a0\u202f\u200b\ufeff\u3000\0\x1a"  # the last ends a file from DOS
_MAX_QUOTED_CHARACTERS = 60
_MAX_LISTED_COLUMNS = 20


def tidy(text: str) -> str:
    """Return a text in one Unicode form, trimmed, and with single spaces."""
    return " ".join(unicodedata.normalize("NFC", text).strip(_BLANKS).split())


@lru_cache(maxsize=2 * MAX_READ_COLUMNS)
def loose(name: str) -> str:
    """Return a key that is equal for spellings of a column's name that a person would take as the same."""
    return re.sub(r"[\s_]+", " ", tidy(name).casefold())


def column_name(written: str, place: int) -> str:
    """Return the name of the column that has this header cell. One without a name gets it from pandas's habit."""
    return tidy(written) or f"Unnamed: {place}"


def quoted(value: object) -> str:
    """Return a user's value in quotes for a message, cut short if it is long."""
    text = str(value)
    if len(text) > _MAX_QUOTED_CHARACTERS:
        text = text[: _MAX_QUOTED_CHARACTERS - len("...")] + "..."
    return repr(text)


def text_bytes(cells: Cells) -> Iterator[np.ndarray]:
    """Yield the bytes behind a column of text, a chunk at a time. They are far quicker to search than its cells."""
    for chunk in cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]:
        _, offsets, data = chunk.buffers()
        if len(chunk) and data:
            start, end = np.frombuffer(offsets, np.int32, chunk.offset + len(chunk) + 1)[[chunk.offset, -1]]
            if start < end:
                yield np.frombuffer(data, np.uint8)[start:end]


def has_character(cells: Cells, character: str) -> bool:
    """Return whether some cell of a column of text has this ASCII character."""
    return any(character.encode() in data.tobytes() for data in text_bytes(cells))


def trimmed(cells: Cells) -> Cells:
    """Trim each text, and turn the empty ones into null."""
    cells = compute.utf8_trim(cells, _BLANKS)
    return without(cells, compute.equal(cells, ""))


def without(cells: Cells, unwanted: Cells) -> Cells:
    """Return the cells with null wherever the Arrow booleans `unwanted` are true."""
    return compute.if_else(unwanted, None, cells) if compute.any(unwanted).as_py() else cells


def matches(cells: Cells, pattern: str) -> np.ndarray:
    """Return whether each cell of a column of text matches a regular expression."""
    return flags(compute.match_substring_regex(cells, pattern))


def present(cells: Cells) -> np.ndarray:
    """Return whether each cell has a value."""
    return flags(compute.is_valid(cells)) if cells.null_count else np.ones(len(cells), bool)


def flags(array: Cells) -> np.ndarray:
    """Return Arrow booleans as numpy's, with False for null."""
    if array.null_count:
        array = compute.fill_null(array, False)
    return array.to_numpy(zero_copy_only=False)


def check_size(source: str, rows: int, columns: int, max_columns: int = MAX_COLUMNS) -> None:
    """Refuse a table with too many columns, rows or cells."""
    for count, limit, unit in (
        (columns, max_columns, "columns"),
        (rows, MAX_ROWS, "rows"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise InputError(
                f"{source} has more than {limit:,} {unit}, which is the limit.", remedy="Use a part of it."
            )


def check_read_size(source: str, rows: int, columns: int) -> None:
    """Refuse a table that is too large to read. It may have fewer columns than a matrix, since encoding adds some."""
    check_size(source, rows, columns, MAX_READ_COLUMNS)


def unreadable(cause: str, name: str, remedy: str) -> InputError:
    """Return the error for a column that cannot be read. Leaving the column out always settles that."""
    return InputError(cause, field="ignore", remedy=phrase("{}, or pass {}.", remedy, option("ignore", name)))


def find_column(source: str, names: Collection[str], wanted: str) -> str:
    """Return the one of a table's column names that a user means, or refuse with a hint."""
    if tidy(wanted) in names:
        return tidy(wanted)
    key = loose(wanted)
    alike = [name for name in names if loose(name) == key]
    if len(alike) != 1:
        raise InputError(f"{source} has no column {quoted(wanted)}.", remedy=_hint(list(names), wanted), text=wanted)
    return alike[0]


def _hint(names: list[str], wanted: str) -> str:
    if close := difflib.get_close_matches(wanted, names, 1):
        return f"Did you mean {quoted(close[0])}?"
    numeric_names = [name for name in names if re.fullmatch(r"[-+.,\d]+", name)]
    if len(numeric_names) > len(names) / 2:
        return phrase("Its first row holds numbers. Add a header row that names the columns, or pass {no_header}.")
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
    in_memory: bool = False
    """Whether a program made it, so that a column of floats was meant to be one."""
    decimal: str | None = None
    """The decimal mark that the user gave for numbers that are written as text."""
    proves_point: bool = False
    """Whether text that was turned into numbers while it was read had decimal points."""
    usual_decimal: str | None = None
    """The decimal mark of the table that a model was trained on."""
    spreadsheet: bool = False
    """Whether numeric cells were written out as text here, so that their points say nothing of the author's habits."""
    declared: dict[str, Declared] = field(default_factory=dict)
    """The columns whose type is known. The others are judged by their values."""
    faults: dict[str, InputError] = field(default_factory=dict)
    """The columns that cannot be read, which is an error only once `cells` asks for them."""
    written: dict[str, Cells] = field(default_factory=dict)
    """The columns that were asked for as they are written."""
    notes: list[str] = field(default_factory=list)
    """For the summary: what was done to the table as a whole, such as a row that was left out."""

    @classmethod
    def of(cls, source: str, names: Sequence[str], columns: Sequence[Cells], row_numbers: np.ndarray) -> Self:
        """Pair columns with their tidied names. Drop those with neither name nor content."""
        named = [
            (column_name(name, place), cells)
            for place, (name, cells) in enumerate(zip(names, columns, strict=True))
            if tidy(name) or cells.null_count < len(cells)
        ]
        sheet = cls(source, dict(named), row_numbers)
        for name, count in Counter(name for name, _ in named).items():
            if count > 1:
                cause = f"{source} has {count} columns named {quoted(name)}."
                sheet.faults[name] = unreadable(cause, name, "Rename all but one")
        return sheet

    def __len__(self) -> int:
        return len(self.row_numbers)

    def copy(self) -> Self:
        """Return a sheet that can be changed without changing this one. They share their cells."""
        return replace(
            self, **{name: part.copy() for name, part in vars(self).items() if isinstance(part, dict | list)}
        )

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
        count = int(keep.sum())
        only_the_end_goes = keep[:count].all()
        mask = pa.array(keep)
        for columns in (self.columns, self.written):
            for name in columns:
                columns[name] = columns[name][:count] if only_the_end_goes else columns[name].filter(mask)
        self.row_numbers = self.row_numbers[keep]

    def check_encoded_size(self, width: int) -> None:
        """Refuse the sheet if it would be too large as a matrix of this width."""
        check_size(f"{self.source}, once encoded,", len(self), width)

    def describe_first(self, name: str, faulty: np.ndarray) -> str:
        """Return the start of a sentence about the first faulty cell of a column: where it is, and what it holds."""
        index = int(np.argmax(faulty))
        value = quoted(self.columns[name][index].as_py())
        return f"{self.source}, row {self.row_numbers[index]}, column {quoted(name)}: {value}"

    def describe_text(self, name: str, text: str) -> str:
        """Return what `describe_first` does, for the first cell of a column that has this text."""
        return self.describe_first(name, flags(compute.equal(self.columns[name].cast(pa.string()), text)))
