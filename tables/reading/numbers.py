"""Numbers as people write them: 1,5 and 1.234,5 and 1 234.5 and 12% and $5."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from ...schemas.errors import InputError
from .sheet import Cells, Sheet, compute, flags, present

_SIGNS = "[%$€£¥₹]"
_SPACED_THOUSANDS = "[ '\u2019\u00a0\u202f\u2009]"
_EITHER_WAY = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_EVIDENCE_ROWS = 2000


def _pattern(decimal: str) -> str:
    group = "," if decimal == "." else r"\."
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})"
    return rf"^[+-]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?$"


def _matches(cells: Cells, pattern: str) -> np.ndarray:
    return flags(compute.match_substring_regex(cells, pattern))


def _bare(cells: Cells) -> Cells:
    """Without what surrounds or spaces out the digits."""
    if not _matches(cells, r"[^-+.,\deE]").any():
        return cells
    for pattern, replacement in (
        ("[\u2212\u2013]", "-"),
        (r"^\((.*)\)$", r"-\1"),
        (rf"^([+-]?){_SIGNS}[\s\pZ]*|[\s\pZ]*{_SIGNS}$", r"\1"),
    ):
        cells = compute.replace_substring_regex(cells, pattern, replacement)
    spaced = compute.match_substring_regex(cells, rf"^[+-]?\d{{1,3}}({_SPACED_THOUSANDS}\d{{3}})+([.,]\d+)?$")
    return compute.if_else(spaced, compute.replace_substring_regex(cells, _SPACED_THOUSANDS, ""), cells)


def _marks_proved(as_point: np.ndarray, as_comma: np.ndarray) -> set[str]:
    return {mark for mark, only in ((".", as_point & ~as_comma), (",", as_comma & ~as_point)) if only.any()}


def _floats(cells: Cells) -> np.ndarray:
    return np.array(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


class NumberReader:
    def __init__(self, sheet: Sheet, decimal: str | None = None) -> None:
        if decimal not in (None, ".", ","):
            raise InputError("--decimal must be . or ,")
        self._sheet, self._decimal = sheet, decimal
        self._last: dict[str, np.ndarray] = {}
        self._sheet_marks = self._marks_near_the_top()

    def _marks_near_the_top(self) -> set[str]:
        """The decimal marks that some cell proves."""
        heads = [cells[:_EVIDENCE_ROWS] for cells in self._sheet.columns.values() if cells.type == pa.string()]
        marks: set[str] = set()
        for cells in map(_bare, heads):
            as_point, as_comma = _matches(cells, _pattern(".")), _matches(cells, _pattern(","))
            if ((as_point | as_comma) == present(cells)).all():
                marks |= _marks_proved(as_point, as_comma)
        return marks

    def read(self, name: str) -> np.ndarray:
        """NaN where a cell is missing or is not a number."""
        if name in self._last:
            return self._last[name]
        cells = self._sheet.columns[name]
        values = self._from_text(name, cells) if cells.type == pa.string() else _floats(cells)
        if np.isinf(values).any():
            raise InputError(f"{self._sheet.first(name, np.isinf(values))} is not finite. Correct or empty the cell.")
        self._last = {name: values}
        return values

    def let_go(self, name: str) -> None:
        """Frees a column's text, which takes up to three times the memory of its numbers."""
        self._sheet.columns[name] = None
        pa.default_memory_pool().release_unused()

    def strictly(self, name: str, remedy: str = "Correct or empty the cell.") -> np.ndarray:
        values = self.read(name)
        if (stray := np.isnan(values) & present(self._sheet.columns[name])).any():
            raise InputError(f"{self._sheet.first(name, stray)} is not a number. {remedy}")
        return values

    def _from_text(self, name: str, cells: Cells) -> np.ndarray:
        if self._decimal == "." or not (self._decimal or self._sheet.semicolons or "," in self._sheet_marks):
            with suppress(pa.ArrowInvalid):
                return _floats(cells)
        bare = _bare(cells)
        as_point, as_comma = _matches(bare, _pattern(".")), _matches(bare, _pattern(","))
        if (unclear := _matches(bare, _EITHER_WAY)).any():
            mark = self._mark(name, unclear, _marks_proved(as_point, as_comma))
            as_point &= ~unclear | (mark == ".")
        with_point = compute.replace_substring(bare, ",", "")
        with_comma = compute.replace_substring(compute.replace_substring(bare, ".", ""), ",", ".")
        values = _floats(compute.if_else(as_point, with_point, compute.if_else(as_comma, with_comma, None)))
        return values if bare is cells else self._in_one_unit(name, cells, values)

    def _mark(self, name: str, unclear: np.ndarray, own_marks: set[str]) -> str:
        """What the mark in a number like 1,234 means."""
        marks = {self._decimal} if self._decimal else own_marks or self._sheet_marks
        if len(marks) == 1:
            return next(iter(marks))
        if not marks and not self._sheet.semicolons and not _matches(self._sheet.columns[name], ",").any():
            return "."
        raise InputError(
            f"{self._sheet.first(name, unclear)} may have a decimal mark or a thousands separator. "
            "Say which mark decimals have, with --decimal . or --decimal ,"
        )

    def _in_one_unit(self, name: str, cells: Cells, values: np.ndarray) -> np.ndarray:
        numeric = ~np.isnan(values) & (values != 0)
        signs = compute.replace_substring_regex(cells, f"[^{_SIGNS[1:]}", "").to_numpy(zero_copy_only=False)
        used = list(dict.fromkeys(signs[numeric]))
        # A bare number among amounts of one currency is clear. Among percentages it is not.
        if len(distinct := used if "%" in used else [sign for sign in used if sign]) > 1:
            odd = numeric & (signs == distinct[1])
            raise InputError(f"{self._sheet.first(name, odd)} is in another unit than the cells above. Use one unit.")
        return values / 100 if used == ["%"] else values
