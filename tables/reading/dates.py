"""Recognises dates however they are written, and reads them as days since 1970."""

import re
from contextlib import suppress
from datetime import date

import numpy as np
import pyarrow as pa

from ...learning.columns import DAYS
from ...schemas.errors import InputError
from ...schemas.wording import phrase
from .sheet import Cells, Declared, Sheet, compute

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAME = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_YEAR = r"(?P<year>(1[6-9]|2[01])\d\d)"
_ANY_YEAR = r"(?P<year>(1[6-9]|2[01])?\d\d)"
_DAY = r"(?P<day>[0-3]?\d)"
_TIME = (
    r"([ T:,]+(?P<hour>\d\d?):(?P<minute>\d\d)(:(?P<second>\d\d)([.,]\d+)?)? ?(?P<half>[ap]m)? ?(z|utc|[-+][\d:]+)?)?"
)
_FORMS = [
    re.compile(form + _TIME, re.IGNORECASE)
    for form in (
        rf"{_YEAR}[-/.年](?P<month>[01]?\d)[-/.月]{_DAY}日?",
        r"(?P<year>(19|20)\d\d)(?P<month>0[1-9]|1[0-2])(?P<day>0[1-9]|[12]\d|3[01])",
        rf"(?P<first>[0-3]?\d)(?P<mark>[-/.])(?P<next>[0-3]?\d)(?P=mark){_ANY_YEAR}",
        rf"{_DAY}\.?[- ]?{_NAME}[- ]?{_ANY_YEAR}",
        rf"{_NAME} {_DAY},? {_YEAR}",
        rf"{_YEAR}-(?P<month>0[1-9]|1[0-2])",
        rf"{_NAME}[- ]{_YEAR}",
    )
]
_NAMED_LIKE_DATE = re.compile(
    r"(?i:(^|[\W_])(date|datum|fecha|dt|dob|born|died|admitted|discharged|enrolled|diagnosed)($|[\W_])|_(on|at)$)"
    r"|[a-z]Date$"
)
_SERIAL = re.compile(r"[2-5]\d{4}")
"""A spreadsheet's count of days, for 1954 to 2064."""
_SERIAL_OF_EPOCH = 25_569
_SAMPLED_CELLS = 100
_DATE_SHARE = 0.9
_EPOCH = date(1970, 1, 1)
_SECONDS_A_DAY = 86_400
_LAST_SHORT_YEAR = 68
"""As in POSIX, 68 is 2068 and 69 is 1969."""


def _parts(text: str) -> dict[str, str] | None:
    return next((found.groupdict() for form in _FORMS if (found := form.fullmatch(text))), None)


def is_named_like_date(name: str) -> bool:
    """Return whether a column's name says that it holds dates."""
    return _NAMED_LIKE_DATE.search(name) is not None


def holds_dates(name: str, cells: Cells) -> bool:
    """Return whether nearly all of a column's first values are dates. A spreadsheet's serial numbers need its name."""
    if cells.type != pa.string() and not pa.types.is_integer(cells.type):
        return False
    head = (cells.drop_null() if cells.null_count else cells)[:_SAMPLED_CELLS]
    may_be_serial = is_named_like_date(name)
    misses = 0
    for cell in head:
        text = str(cell.as_py())
        is_date = _parts(text) if len(text) >= len("1/2/24") else may_be_serial and _SERIAL.fullmatch(text)
        misses += not is_date
        if misses > (1 - _DATE_SHARE) * len(head):
            return False
    return len(head) > 0


def convert_to_days(sheet: Sheet, name: str) -> None:
    """Make a column of dates a column of numbers. Refuse to guess at 1/2/2024."""
    days = read_days(sheet, name)
    sheet.declare(name, Declared("number", unit=DAYS), pa.array(days, mask=np.isnan(days)))


def read_days(sheet: Sheet, name: str) -> np.ndarray:
    """Return a column of dates as days since 1970."""
    cells = sheet.cells(name).cast(pa.string())
    with suppress(pa.ArrowInvalid):  # the quick way, for ISO dates
        microseconds = cells.cast(pa.timestamp("us")).cast(pa.int64()).cast(pa.float64(), safe=False)
        return microseconds.to_numpy(zero_copy_only=False) / (1e6 * _SECONDS_A_DAY)
    texts = cells.drop_null().unique()
    parts = {text: _parts(text) for text in texts.to_pylist()}

    def refusal(text: str, problem: str) -> InputError:
        cell = sheet.describe_text(name, text)
        remedy = phrase("Write it like 2024-01-31, or give the column's format in a {codebook}.")
        return InputError(f"{cell} {problem}.", field="codebook", remedy=remedy)

    either_way = {text: each for text, each in parts.items() if each and "first" in each}
    day_first = any(int(each["first"]) > len(_MONTHS) or each["mark"] == "." for each in either_way.values())
    month_first = any(int(each["next"]) > len(_MONTHS) for each in either_way.values())
    if either_way and day_first == month_first:
        raise refusal(next(iter(either_way)), "may have the day or the month first")
    days = []
    for text, each in parts.items():
        try:
            days.append(int(text) - _SERIAL_OF_EPOCH if _SERIAL.fullmatch(text) else _days(each or {}, day_first))
        except (KeyError, ValueError):
            raise refusal(text, "is not a date") from None
    return pa.array(days, pa.float64()).take(compute.index_in(cells, texts)).to_numpy(zero_copy_only=False)


def _days(parts: dict[str, str], day_first: bool) -> float:
    if "first" in parts:
        day, month = (parts["first"], parts["next"]) if day_first else (parts["next"], parts["first"])
    else:
        day, month = parts.get("day", "1"), parts["month"]
    year = int(parts["year"])
    if year < 100:
        year += 2000 if year <= _LAST_SHORT_YEAR else 1900
    month_number = int(month) if month.isdigit() else _MONTHS.index(month.lower()) + 1
    hour, minute, second = (int(parts[unit] or 0) for unit in ("hour", "minute", "second"))
    if parts["half"]:
        hour = hour % 12 + (12 if parts["half"].lower() == "pm" else 0)
    seconds = (hour * 60 + minute) * 60 + second
    return (date(year, month_number, int(day)) - _EPOCH).days + seconds / _SECONDS_A_DAY
