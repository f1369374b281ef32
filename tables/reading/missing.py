"""Missing cells: the marks that stand for them, and the numbers that probably do."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from ...schemas.errors import InputError
from ...schemas.wording import option, phrase
from .numbers import known
from .sheet import Cells, Sheet, compute, text_bytes, without

_WORDS = ("na", "n/a", "<na>", "nan", "null", "?", "\\n")
_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!", "#nv", "#wert!")
_MARKS = (".", *_WORDS, *_ERRORS)
"""In small letters. SAS and Stata write a dot, MySQL \\N, and SPSS #NULL!."""

_NINES = [float("9" * digits) for digits in range(1, 10)]
_POSITIVE_CODES = [
    *_NINES,
    *(nines - less for nines in _NINES[1:] for less in (1, 2)),
    *(float(digit * digits) for digit in "78" for digits in range(2, 7)),
    *(99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99),
]
_CODES = frozenset([*_POSITIVE_CODES, *(-code for code in _POSITIVE_CODES), -7.0, -8.0])
"""The numbers that people write for "unknown", "refused" and "does not apply"."""
_FAR_RANGES = 3
_MIN_ORDINARY_VALUES = 8


def is_missing_mark(text: str) -> bool:
    """Return whether one cell is empty, or has one of the usual marks."""
    return text.strip().lower() in ("", *_MARKS)


def blank_missing(cells: Cells, further: Sequence[str], spared: Collection[str] = ()) -> Cells:
    """Turn the usual marks and the `further` ones into null, but for those that are `spared`.

    Case does not count, and a number matches however it is written.
    """
    numbers = [mark.strip().replace(",", ".") for mark in further if re.fullmatch(r"-?\d+([.,]\d+)?", mark.strip())]
    if cells.type != pa.string():
        if not numbers or pa.types.is_boolean(cells.type):
            return cells
        values = cells.cast(pa.float64(), safe=False)
        return without(cells, compute.is_in(values, pa.array([float(number) for number in numbers])))

    marks = {*_MARKS, *(mark.strip().lower() for mark in further)} - {text.lower() for text in spared}
    if not further and all(data.max() <= ord("9") for data in text_bytes(cells)):  # no letters, so at most a dot
        return without(cells, compute.equal(cells, ".")) if "." in marks else cells
    lowered = compute.utf8_lower(cells) if further else compute.ascii_lower(cells)
    cells = without(cells, compute.is_in(lowered, pa.array(list(marks), pa.string())))
    if numbers:
        cells = without(cells, compute.match_substring_regex(cells, "|".join(map(_any_spelling, numbers))))
    return cells


def _any_spelling(number: str) -> str:
    """Return a pattern for a number with either decimal mark and any zeros at its end. 9.000 could be thousands."""
    whole, _, fraction = number.partition(".")
    if fraction := fraction.rstrip("0"):
        return rf"^{whole}[.,]{fraction}0*$"
    zeros = "0*" if len(whole) > 2 else "(0?0?|0000+)"
    return rf"^{whole}([.,]{zeros})?$"


def refuse_missing_codes(sheet: Sheet, name: str, values: np.ndarray) -> None:
    """Refuse a column with a number such as -999 that lies far from all its others, or is the only negative one."""
    numbers = known(values)
    if numbers.min() not in _CODES and numbers.max() not in _CODES:
        return
    is_code = np.isin(numbers, list(_CODES))
    ordinary = numbers[~is_code]
    if len(ordinary) < _MIN_ORDINARY_VALUES or ordinary.min() == ordinary.max():
        return
    low, high = float(ordinary.min()), float(ordinary.max())
    margin = _FAR_RANGES * (high - low)
    for code, count in zip(*np.unique(numbers[is_code], return_counts=True), strict=True):
        is_apart = code < low - margin or code > high + margin or code < 0 <= low
        if is_apart and (count > 1 or abs(code) > _NINES[0]):  # a single 9 may well be a count
            raise InputError(
                f"{sheet.describe_first(name, values == code)} looks like a code for a missing value. It is in "
                f"{count:,} of the rows, and the other values lie between {low:g} and {high:g}.",
                field="missing",
                remedy=phrase(
                    "Pass {}. If it is a real value here or in another column, declare the column in a {codebook}.",
                    option("missing", f"{code:.10g}"),
                ),
            )
