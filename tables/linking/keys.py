"""Turns each row's key into a hash, which is the same however an owner has written the key."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Sequence
from decimal import Context, Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...schemas.errors import InputError
from ...schemas.jobs import KEY_WIDTH
from ...sharing.linking import KEY_BOUND
from ...sharing.ring import PRECISION, WORD
from ..reading.dates import holds_dates, is_named_like_date, read_days
from ..reading.sheet import Sheet, compute, flags, loose, quoted

_HASH_BYTES = KEY_WIDTH * WORD.itemsize
_KEPT_BITS = round(np.log2(2 * KEY_BOUND)) + PRECISION
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)", re.ASCII)
_NUMBER = re.compile(rf"{_PLAIN_NUMBER.pattern}(e[+-]?\d{{1,2}})?", re.ASCII)
_FRACTION = re.compile(r"\d+[.,](0*[1-9]\d*)", re.ASCII)
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", re.ASCII),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?", re.ASCII),
}
"""For each decimal mark, a number whose thousands are set apart."""
_SPACED = re.compile(r"[+-]?\d+([ '\u2019]\d+)+([.,]\d*)?", re.ASCII)
_SHORTENED = r"^\d[.,]\d{1,5}E\+(1[1-9]|[2-9]\d)$"
"""How a spreadsheet saves a number of twelve digits or more that it shows in short."""
_LONG = r"^[1-9]\d{15,}$"
_PADDED = r"^[1-9]\d{14}0+$"
"""A spreadsheet keeps 15 digits of a longer number. A few keys may end in zeros by chance, but not all of many."""
_MIN_PADDED_KEYS = 8
_EVERY_DIGIT = Context(prec=1000)
_EXACT_IN_FLOATS = {pa.float32(): 2.0**24, pa.float64(): 2.0**53}
_MIDNIGHT = re.compile(r"(?<=\d{4}-\d\d-\d\d)[ t]00:00:00(\.0+)?$")
_SECONDS_A_DAY = 86_400


class Keys(NamedTuple):
    """A table's keys."""

    columns: tuple[str, ...]
    """In the order in which they are hashed, which is that of their names."""
    hashes: np.ndarray
    """[rows, KEY_WIDTH]. An empty key has a random one, and so matches nothing."""
    empty_rows: int
    repeat: tuple[int, int] | None
    """The numbers of two rows with the same key, if there are any."""


def read_keys(sheet: Sheet, names: Sequence[str]) -> Keys:
    """Hash a sheet's key. It is empty in a row that lacks any of its columns."""
    columns = tuple(sorted(set(map(sheet.find, names)), key=loose))
    parts = [_tidied(sheet, name) for name in columns]
    digests = [
        hashlib.blake2b("\0".join(key).encode(), digest_size=_HASH_BYTES).digest() if all(key) else b""
        for key in zip(*parts, strict=True)
    ]
    empty_rows = digests.count(b"")
    if empty_rows == len(digests):
        raise InputError(f"No row of {sheet.source} has a value in {' and '.join(map(quoted, columns))}.")
    content = b"".join(digest or os.urandom(_HASH_BYTES) for digest in digests)
    words = np.frombuffer(content, WORD).reshape(-1, KEY_WIDTH) % (1 << _KEPT_BITS)
    by_hash = np.lexsort(words.T)
    is_repeat = (words[by_hash[1:]] == words[by_hash[:-1]]).all(1)
    repeat = None
    if is_repeat.any():
        earlier, later = by_hash[:-1][is_repeat], by_hash[1:][is_repeat]
        repeat = int(sheet.row_numbers[earlier[later.argmin()]]), int(sheet.row_numbers[later.min()])
    return Keys(columns, np.ldexp(words.astype(np.float64), -PRECISION) - KEY_BOUND, empty_rows, repeat)


def _tidied(sheet: Sheet, name: str) -> list[str]:
    """Return each cell in one spelling, or "" where it is missing."""
    cells = sheet.cells(name)
    _check_digits(sheet, name)
    texts = cells.cast(pa.string())
    if _holds_days(name, texts):
        seconds = np.rint(read_days(sheet, name) * _SECONDS_A_DAY).astype("datetime64[s]")
        texts = pa.array(np.datetime_as_string(seconds), mask=np.isnat(seconds))
    elif pa.types.is_integer(cells.type):
        return texts.fill_null("").to_pylist()
    is_text = cells.type == pa.string() and not sheet.spreadsheet
    decimal = (sheet.decimal or ("," if sheet.semicolons else ".")) if is_text else "."
    tidied = [_tidy(text, decimal) for text in texts.fill_null("").to_pylist()]
    # Among codes such as 1f3a, 12e3 is no number.
    is_numeric = all(_NUMBER.fullmatch(text) for text in tidied if text)
    _check_fractions(sheet, name, tidied)
    return [_as_number(text) if (_NUMBER if is_numeric else _PLAIN_NUMBER).fullmatch(text) else text for text in tidied]


def _holds_days(name: str, texts: pa.ChunkedArray) -> bool:
    """Return whether a column is one of dates. Those that could be record numbers need a name that says so."""
    if not holds_dates(name, texts):
        return False
    return is_named_like_date(name) or not re.fullmatch(r"\d+(-\d+)?", texts.drop_null()[0].as_py())


def _tidy(text: str, decimal: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    if _SPACED.fullmatch(text):
        text = re.sub("[ '\u2019]", "", text)
    if _GROUPED[decimal].fullmatch(text):
        text = text.replace("," if decimal == "." else ".", "")
    return _MIDNIGHT.sub("", text)


def _as_number(text: str) -> str:
    return f"{Decimal(text.replace(',', '.')).normalize(_EVERY_DIGIT) or Decimal(0):f}"


def _check_fractions(sheet: Sheet, name: str, texts: Sequence[str]) -> None:
    """Refuse a column such as 1.1, 1.2 and 1.10, in which a last zero may tell two people apart."""
    fractions = [found for found in map(_FRACTION.fullmatch, texts) if found]
    with_zero = next((each[0] for each in fractions if each[0].endswith("0")), None)
    if with_zero and len({len(each[1]) for each in fractions}) > 1:
        raise InputError(
            f"{sheet.source}, column {quoted(name)}: {quoted(with_zero)} may be a code whose last 0 counts.",
            remedy="Give all numbers as many decimals. Or write codes with another mark, as in 1-10.",
        )


def _check_digits(sheet: Sheet, name: str) -> None:
    """Refuse long numbers that have been rounded. Different people's would be the same, and one person's would not."""
    cells = sheet.cells(name)
    if cells.type in _EXACT_IN_FLOATS:
        is_rounded = flags(compute.greater_equal(compute.abs(cells), _EXACT_IN_FLOATS[cells.type]))
    else:
        texts = cells.cast(pa.string())
        is_rounded, is_long, is_padded = (
            flags(compute.match_substring_regex(texts, pattern)) for pattern in (_SHORTENED, _LONG, _PADDED)
        )
        if is_long.sum() == is_padded.sum() >= _MIN_PADDED_KEYS:
            is_rounded = is_padded
    if is_rounded.any():
        raise InputError(
            f"{sheet.describe_first(name, is_rounded)} has lost its last digits, so it cannot serve as a key.",
            remedy="Export the column again as text, with all its digits.",
        )
