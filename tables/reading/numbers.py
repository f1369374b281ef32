"""Reads numbers as people write them: 1,5 and 1.234,5 and 1 234.5 and 12% and $5."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from ...schemas.errors import InputError
from ...schemas.wording import option, phrase
from .sheet import Cells, Sheet, compute, flags, present

_UNITS = "%$€£¥₹"
_THOUSANDS_SPACE = "[ '\u2019\u00a0\u202f\u2009]"
_EITHER_WAY = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
"""A number such as 1,234, whose mark could be a decimal mark or a thousands separator."""
_EVIDENCE_ROWS = 2000


def _pattern(decimal: str) -> str:
    """Return the pattern of a number with this decimal mark, and perhaps the other mark between its thousands."""
    group = "," if decimal == "." else r"\."
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})"
    return rf"^[+-]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?$"


def _matches(cells: Cells, pattern: str) -> np.ndarray:
    return flags(compute.match_substring_regex(cells, pattern))


def _bare(cells: Cells) -> Cells:
    """Strip units and the spaces between thousands, and write every minus as "-". Plain cells come back as they are."""
    if not _matches(cells, r"[^-+.,\deE]").any():
        return cells
    for pattern, replacement in (
        ("[\u2212\u2013]", "-"),
        (r"^\((.*)\)$", r"-\1"),  # an accountant's minus
        (rf"^([+-]?)[{_UNITS}][\s\pZ]*|[\s\pZ]*[{_UNITS}]$", r"\1"),
    ):
        cells = compute.replace_substring_regex(cells, pattern, replacement)
    spaced = compute.match_substring_regex(cells, rf"^[+-]?\d{{1,3}}({_THOUSANDS_SPACE}\d{{3}})+([.,]\d+)?$")
    return compute.if_else(spaced, compute.replace_substring_regex(cells, _THOUSANDS_SPACE, ""), cells)


def _marks_proved(as_point: np.ndarray, as_comma: np.ndarray) -> set[str]:
    """Return each decimal mark that some cell needs, given which cells read as numbers with either."""
    marks = set()
    if (as_point & ~as_comma).any():
        marks.add(".")
    if (as_comma & ~as_point).any():
        marks.add(",")
    return marks


def _floats(cells: Cells) -> np.ndarray:
    return np.array(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


class NumberReader:
    """Reads a sheet's columns as numbers, taking the decimal mark from the user or from evidence in the sheet."""

    def __init__(self, sheet: Sheet, decimal: str | None = None) -> None:
        if decimal not in (None, ".", ","):
            raise InputError(phrase("{decimal} must be . or ,"), field="decimal")
        self._sheet = sheet
        self._decimal = decimal or sheet.decimal
        self._last_read: dict[str, np.ndarray] = {}  # only one column, to save memory
        self._sheet_marks = self._marks_near_the_top()

    def read(self, name: str) -> np.ndarray:
        """Return a column's numbers, with NaN where a cell is missing or is not a number."""
        if name in self._last_read:
            return self._last_read[name]
        cells = self._sheet.columns[name]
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

    def free(self, name: str) -> None:
        """Free a column's text, which takes up to three times the memory of its numbers."""
        self._sheet.columns[name] = None
        pa.default_memory_pool().release_unused()

    def _marks_near_the_top(self) -> set[str]:
        """Return the decimal marks that some cell proves, in the first rows of the columns that hold only numbers."""
        heads = [cells[:_EVIDENCE_ROWS] for cells in self._sheet.columns.values() if cells.type == pa.string()]
        marks: set[str] = set()
        for cells in map(_bare, heads):
            as_point = _matches(cells, _pattern("."))
            as_comma = _matches(cells, _pattern(","))
            if np.array_equal(as_point | as_comma, present(cells)):
                marks |= _marks_proved(as_point, as_comma)
        return marks

    def _expects_points(self) -> bool:
        if self._decimal:
            return self._decimal == "."
        return not self._sheet.semicolons and "," not in self._sheet_marks

    def _from_text(self, name: str, cells: Cells) -> np.ndarray:
        if self._expects_points():
            with suppress(pa.ArrowInvalid):  # the quick way, for a column of plain numbers
                return _floats(cells)
        bare = _bare(cells)
        as_point = _matches(bare, _pattern("."))
        as_comma = _matches(bare, _pattern(","))
        unclear = _matches(bare, _EITHER_WAY)
        if unclear.any() and self._decimal_mark(name, unclear, _marks_proved(as_point, as_comma)) == ",":
            as_point &= ~unclear
        with_point = compute.replace_substring(bare, ",", "")
        with_comma = compute.replace_substring(compute.replace_substring(bare, ".", ""), ",", ".")
        values = _floats(compute.if_else(as_point, with_point, compute.if_else(as_comma, with_comma, None)))
        return values if bare is cells else self._in_one_unit(name, cells, values)

    def _decimal_mark(self, name: str, unclear: np.ndarray, own_marks: set[str]) -> str:
        """Return the decimal mark for a column's numbers such as 1,234, or refuse to guess.

        The user's word counts first, then what the column proves, and then what the sheet does.
        """
        if self._decimal:
            return self._decimal
        marks = own_marks or self._sheet_marks
        if len(marks) == 1:
            return next(iter(marks))
        if not marks and not self._sheet.semicolons and not _matches(self._sheet.columns[name], ",").any():
            return "."
        raise InputError(
            f"{self._sheet.describe_first(name, unclear)} may have a decimal mark or a thousands separator.",
            field="decimal",
            remedy=phrase(
                "Say which mark decimals have, with {} or {}", option("decimal", "."), option("decimal", ",")
            ),
        )

    def _in_one_unit(self, name: str, cells: Cells, values: np.ndarray) -> np.ndarray:
        """Refuse a column that mixes units, and turn percentages into fractions."""
        needs_unit = ~np.isnan(values) & (values != 0)
        units = compute.replace_substring_regex(cells, f"[^{_UNITS}]", "").to_numpy(zero_copy_only=False)
        used = list(dict.fromkeys(units[needs_unit]))
        # A bare number among amounts of one currency is clear. Among percentages it is not.
        rivals = used if "%" in used else [unit for unit in used if unit]
        if len(rivals) > 1:
            odd = needs_unit & (units == rivals[1])
            raise InputError(
                f"{self._sheet.describe_first(name, odd)} is in another unit than the cells above.",
                remedy="Use one unit.",
            )
        return values / 100 if used == ["%"] else values
