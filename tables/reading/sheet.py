"""A user's table as it was read: named columns, and where each row came from."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute

from ...schemas.errors import InputError
from ...schemas.jobs import MAX_CELLS, MAX_COLUMNS, MAX_ROWS

compute: Any = pyarrow.compute  # its functions are made at import, out of a type checker's sight
Cells = Any
"""An Arrow array of text or of numbers, with null where a cell is missing."""

_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "?"]  # a list, because making an array imports pandas
_BLANKS = " \t\r\n\u00a0\u202f\u200b\ufeff"


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).strip(_BLANKS).split())


def loose(name: str) -> str:
    """Equal for spellings of a column's name that a person would take as the same."""
    return re.sub(r"[\s_]+", " ", tidy(name).casefold())


def quoted(text: object) -> str:
    return repr(text if len(text := str(text)) <= 60 else text[:57] + "...")


def text_cells(array: Cells) -> Cells:
    trimmed = compute.utf8_trim(array, _BLANKS)
    return compute.if_else(compute.is_in(compute.ascii_lower(trimmed), pa.array(_MISSING)), None, trimmed)


def check_size(source: str, rows: int, columns: int) -> None:
    for count, limit, unit in (
        (columns, MAX_COLUMNS, "columns"),
        (rows, MAX_ROWS, "rows"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise InputError(f"{source} has more than {limit:,} {unit}, which is the limit. Use a part of it.")


@dataclass
class Sheet:
    source: str
    columns: dict[str, Cells]
    row_numbers: np.ndarray
    """As the user's editor or spreadsheet counts them."""
    semicolons: bool = False
    """A sign that the file comes from where decimals have a comma."""
    typed: bool = False
    """The source tells numbers from text itself."""

    @staticmethod
    def named(source: str, names: Sequence[str], columns: Sequence[Cells]) -> dict[str, Cells]:
        kept = [
            (tidy(name) or f"Unnamed: {index}", cells)
            for index, (name, cells) in enumerate(zip(names, columns, strict=True))
            if tidy(name) or cells.null_count < len(cells)
        ]
        for name, count in Counter(name for name, _ in kept).items():
            if count > 1:
                raise InputError(f"{source} has {count} columns named {quoted(name)}. Rename all but one.")
        return dict(kept)

    def __len__(self) -> int:
        return len(self.row_numbers)

    def find(self, name: str) -> str:
        """The sheet's own spelling of a column's name."""
        if tidy(name) in self.columns:
            return tidy(name)
        if len(matches := [own for own in self.columns if loose(own) == loose(name)]) == 1:
            return matches[0]
        names = list(self.columns)
        if close := difflib.get_close_matches(name, names, 1):
            hint = f"Did you mean {quoted(close[0])}?"
        elif sum(bool(re.fullmatch(r"[-+.,\d]+", own)) for own in names) > len(names) / 2:
            hint = "Its first row holds numbers. Add a header row that names the columns."
        else:
            hint = f"Its columns are {', '.join(map(quoted, names[:20]))}{' and more' * (len(names) > 20)}."
        raise InputError(f"{self.source} has no column {quoted(name)}. {hint}")

    def keep_rows(self, keep: np.ndarray) -> None:
        """In place and a column at a time, so that a large sheet is never held twice."""
        for name in self.columns:
            self.columns[name] = self.columns[name].filter(pa.array(keep))
        self.row_numbers = self.row_numbers[keep]

    def first(self, name: str, faulty: np.ndarray) -> str:
        """The start of a sentence about the first faulty cell of a column."""
        index = int(np.argmax(faulty))
        value = quoted(self.columns[name][index].as_py())
        return f"{self.source}, row {self.row_numbers[index]}, column {quoted(name)}: {value}"


def present(cells: Cells) -> np.ndarray:
    return flags(compute.is_valid(cells))


def flags(array: Cells) -> np.ndarray:
    return compute.fill_null(array, False).to_numpy(zero_copy_only=False)
