"""Reads numbers as people write them: 1,5 and 1.234,5 and 1 234.5 and 12% and $5."""

import re
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa

from ...schemas.errors import InputError
from ...schemas.wording import option, phrase
from .sheet import Cells, Sheet, compute, has_character, matches, present

_UNITS = "%$€£¥₹"
_THOUSANDS_SPACE = "[ '\u2019\u00a0\u202f\u2009]"
_EITHER_WAY = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
"""A number such as 1,234, whose mark could be a decimal mark or a thousands separator."""
_PADDED_CODE = r"^0(\d+|\d\d\.\d+)$"
_WITHOUT_WORDS = r"^[^a-df-zA-DF-Z]*\d[^a-df-zA-DF-Z]*$"
_EVIDENCE_ROWS = 2000
_LONG_COLUMN_ROWS = 50_000
_NUMBER_TEXT = re.compile(rf"[-+\u2212({_UNITS}\s]*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[\s){_UNITS}]*")


def looks_like_number(text: str) -> bool:
    """Return whether one cell is a number in some notation. It takes a whole column to tell which number."""
    return bool(_NUMBER_TEXT.fullmatch(text.strip()))


def unmistakable(number: float) -> str:
    """Write a number so that it is read the same with either decimal mark: 3.125 becomes 3.1250."""
    text = repr(number).removesuffix(".0")
    return text + "0" if text[-4:-3] == "." and re.match(_EITHER_WAY, text) else text


def has_padded_codes(cells: Cells) -> bool:
    """Return whether some cell has a leading zero, as the diagnosis 042 has and no quantity does."""
    padded = cells.filter(compute.and_(compute.greater_equal(cells, "00"), compute.less(cells, "0:")))
    return len(padded) > 0 and bool(matches(padded, _PADDED_CODE).any())


def starts_as_measure(cells: Cells) -> bool:
    """Return whether a column of text starts with many different numbers, of which some prove a decimal point."""
    texts = cells[:_EVIDENCE_ROWS].unique()
    has_clear_point = matches(texts, r"^-?\d+\.\d+$") & ~matches(texts, _EITHER_WAY)
    return len(texts) > _EVIDENCE_ROWS / 10 and bool(has_clear_point.any())


def are_whole(values: np.ndarray) -> bool:
    """Return whether no number has a fraction."""
    return bool((values == np.floor(values)).all())


def known(values: np.ndarray) -> np.ndarray:
    """Return the numbers without the NaNs that stand for missing ones."""
    missing = np.isnan(values)
    return values[~missing] if missing.any() else values


def _pattern(decimal: str) -> str:
    """Return the pattern of a number with this decimal mark, and perhaps the other mark between its thousands."""
    group = "," if decimal == "." else r"\."
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})"
    return rf"^[+-]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?$"


def _bare(cells: Cells) -> Cells:
    """Strip units and the spaces between thousands, and write every minus as "-". Plain cells come back as they are."""
    if not matches(cells, r"[^-+.,\deE]").any():
        return cells
    for pattern, replacement in (
        ("[\u2212\u2013]", "-"),
        (r"^\((.*)\)$", r"-\1"),  # an accountant's minus
        (rf"^([+-]?)[{_UNITS}][\s\pZ]*|[\s\pZ]*[{_UNITS}]$", r"\1"),
    ):
        cells = compute.replace_substring_regex(cells, pattern, replacement)
    spaced = compute.match_substring_regex(cells, rf"^[+-]?\d{{1,3}}({_THOUSANDS_SPACE}\d{{3}})+([.,]\d+)?$")
    return compute.if_else(spaced, compute.replace_substring_regex(cells, _THOUSANDS_SPACE, ""), cells)


def _floats(cells: Cells) -> np.ndarray:
    return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


class NumberReader:
    """Reads a sheet's columns as numbers, taking the decimal mark from the user or from evidence in the sheet."""

    def __init__(self, sheet: Sheet, decimal: str | None = None) -> None:
        if decimal not in (None, ".", ","):
            raise InputError(phrase("{decimal} must be . or ,"), field="decimal")
        self._sheet = sheet
        self._decimal = decimal or sheet.decimal
        self._last_read: dict[str, np.ndarray] = {}  # only one column, to save memory

    def read(self, name: str) -> np.ndarray:
        """Return a column's numbers, with NaN where a cell is missing or is not a number."""
        if name in self._last_read:
            return self._last_read[name]
        cells = self._sheet.cells(name)
        values = self._from_text(name, cells) if cells.type == pa.string() else _floats(cells)
        infinite = np.isinf(values)
        if infinite.any():
            raise InputError(
                f"{self._sheet.describe_first(name, infinite)} is not finite.", remedy="Correct or empty the cell."
            )
        self._last_read = {name: values}
        return values

    def strictly(self, name: str, remedy: str = "Correct or empty the cell.", field: str | None = None) -> np.ndarray:
        """Return a column's numbers, with NaN where a cell is missing. Refuse a cell that is not a number."""
        values = self.read(name)
        stray = np.isnan(values) & present(self._sheet.columns[name])
        if stray.any():
            raise InputError(f"{self._sheet.describe_first(name, stray)} is not a number.", field=field, remedy=remedy)
        return values

    def has_percentages(self, name: str) -> bool:
        """Return whether a column's numbers are written with a percent sign."""
        cells = self._sheet.cells(name)
        return cells.type == pa.string() and has_character(cells, "%")

    @property
    def decimal(self) -> str | None:
        """The sheet's decimal mark, if the user gave it or the cells prove it."""
        return self._decimal or (next(iter(self._sheet_marks)) if len(self._sheet_marks) == 1 else None)

    def keep_evidence(self) -> None:
        """Note what the cells prove of the decimal mark, before any of them are taken from the sheet."""
        _ = self._sheet_marks

    def settle(self, name: str) -> None:
        """Put a long column's numbers in place of its text, which saves memory and a second reading."""
        if len(self._sheet) >= _LONG_COLUMN_ROWS and self._sheet.columns[name].type == pa.string():
            self.keep_evidence()
            values = self.read(name)
            self._sheet.columns[name] = compute.if_else(pa.array(np.isnan(values)), None, pa.array(values))
            pa.default_memory_pool().release_unused()

    def free(self, name: str) -> None:
        """Free a column that has been encoded."""
        self.keep_evidence()
        self._sheet.columns[name] = None
        if len(self._sheet) >= _LONG_COLUMN_ROWS:
            pa.default_memory_pool().release_unused()

    @cached_property
    def _sheet_marks(self) -> set[str]:
        """The decimal marks that some cell proves, in the first rows of the columns that hold only numbers."""
        heads = [cells[:_EVIDENCE_ROWS] for cells in self._sheet.columns.values() if cells.type == pa.string()]

        def proves(cells: Cells, mark: str) -> bool:
            cells = _bare(cells)
            as_point = matches(cells, _pattern("."))
            as_comma = matches(cells, _pattern(","))
            return np.array_equal(as_point | as_comma, present(cells)) and mark in self._proved(as_point, as_comma)

        with_commas = [cells for cells in heads if has_character(cells, ",")]
        marks = {mark for mark in ".," if any(proves(cells, mark) for cells in with_commas)}
        if self._sheet.proves_point or any(has_character(cells, ".") and proves(cells, ".") for cells in heads):
            marks.add(".")
        return marks

    def _proved(self, as_point: np.ndarray, as_comma: np.ndarray) -> set[str]:
        """Return each decimal mark that some cell needs, given which cells read as numbers with either."""
        marks = set()
        if (as_point & ~as_comma).any() and not self._sheet.spreadsheet:
            marks.add(".")
        if (as_comma & ~as_point).any():
            marks.add(",")
        return marks

    def _expects_points(self) -> bool:
        if self._decimal:
            return self._decimal == "."
        return not self._sheet.semicolons and "," not in (self._sheet.usual_decimal, *self._sheet_marks)

    def _from_text(self, name: str, cells: Cells) -> np.ndarray:
        if self._expects_points() or not has_character(cells, "."):
            with suppress(pa.ArrowInvalid):  # the quick way, for a column of plain numbers
                if len(cells) > _EVIDENCE_ROWS:  # a long column of words fails slowly
                    _floats(cells[:_EVIDENCE_ROWS])
                return _floats(cells)
        # The patterns are slow, so they see each different text once, and only those that could be numbers.
        texts = cells.drop_null().unique()
        texts = texts.filter(compute.match_substring_regex(texts, _WITHOUT_WORDS))
        if not len(texts):
            return np.full(len(cells), np.nan)
        values = pa.array(self._from_notation(name, texts))
        return values.take(compute.index_in(cells, texts)).to_numpy(zero_copy_only=False)

    def _from_notation(self, name: str, texts: Cells) -> np.ndarray:
        """Return the number that each of a column's different texts stands for, or NaN."""
        bare = _bare(texts)
        as_point = matches(bare, _pattern("."))
        as_comma = matches(bare, _pattern(","))
        unclear = matches(bare, _EITHER_WAY)
        if unclear.any():
            first_unclear = texts[int(unclear.argmax())].as_py()
            if self._decimal_mark(name, first_unclear, self._proved(as_point, as_comma)) == ",":
                as_point &= ~unclear
        with_point = compute.replace_substring(bare, ",", "")
        with_comma = compute.replace_substring(compute.replace_substring(bare, ".", ""), ",", ".")
        values = _floats(compute.if_else(as_point, with_point, compute.if_else(as_comma, with_comma, None)))
        return values if bare is texts else self._in_one_unit(name, texts, values)

    def _decimal_mark(self, name: str, unclear: str, own_marks: set[str]) -> str:
        """Return the decimal mark for a column's numbers such as 1,234, or refuse to guess.

        The user's word counts first, then what the column proves, and then the sheet and the training table together.
        """
        if self._decimal:
            return self._decimal
        has_commas = has_character(self._sheet.columns[name], ",")
        marks = own_marks or set(self._sheet_marks)
        if not own_marks and self._sheet.usual_decimal:
            marks.add(self._sheet.usual_decimal)
            if has_commas and self._sheet.semicolons and not self._sheet_marks:
                marks.add(",")
        if len(marks) == 1:
            return next(iter(marks))
        if not marks and not self._sheet.semicolons and not has_commas:
            return "."
        raise InputError(
            f"{self._sheet.describe_text(name, unclear)} may have a decimal mark or a thousands separator.",
            field="decimal",
            remedy=phrase(
                "Say which mark decimals have, with {} or {}", option("decimal", "."), option("decimal", ",")
            ),
        )

    def _in_one_unit(self, name: str, texts: Cells, values: np.ndarray) -> np.ndarray:
        """Refuse a column that mixes units, and turn percentages into fractions."""
        needs_unit = ~np.isnan(values) & (values != 0)
        units = compute.replace_substring_regex(texts, f"[^{_UNITS}]", "").to_numpy(zero_copy_only=False)
        used = list(dict.fromkeys(units[needs_unit]))
        # A bare number among amounts of one currency is clear. Among percentages it is not.
        rivals = used if "%" in used else [unit for unit in used if unit]
        if len(rivals) > 1:
            odd = texts[int((needs_unit & (units == rivals[1])).argmax())].as_py()
            raise InputError(
                f"{self._sheet.describe_text(name, odd)} is in another unit than the cells above.",
                remedy="Use one unit.",
            )
        return values / 100 if used == ["%"] else values
