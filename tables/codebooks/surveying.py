"""Finds out what one exported column holds, also where training would stop at it, so that a codebook can say so."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa

from ...schemas.errors import InputError
from ...schemas.wording import Reference, parts_of
from ..columns import Category, Constant, Number, Texts, likeness_key
from ..pooling.profiles import Profile
from ..reading.dates import holds_dates
from ..reading.inference import LeftOut, are_codes, in_declared_order, infer_input
from ..reading.missing import refuse_missing_codes
from ..reading.numbers import NumberReader, known
from ..reading.sheet import Sheet, compute, present, quoted, without

_MAX_WORDS = 20
"""A column of numbers with more different words than this is left to its owner."""
_MAX_LIMITS = 200
_LIMIT = re.compile(r"(?P<sign>[<>≤≥])=?\s*(?P<number>\d+(?:[.,]\d+)?)")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_UNIT_IN_CELL = r"^[+-]?[\d.,]+\s*"
_UNIT_IN_NAME = re.compile(r"[(\[]\s*([^()\[\]=,]{1,15}?)\s*[)\]]$")


@dataclass
class Survey:
    """What one column of one table holds."""

    table: str
    kind: Literal["number", "category", "date", "unknown", "left out"]
    values: np.ndarray = field(default_factory=lambda: np.empty(0))
    """A column's numbers, without its gaps."""
    counts: dict[str, int] = field(default_factory=dict)
    """The rows of each category or code."""
    unit: str | None = None
    missing: list[str] = field(default_factory=list)
    replace: dict[str, float] = field(default_factory=dict)
    note: str = ""
    """Why it is left out or unknown."""

    def profile(self) -> Profile:
        """Return the figures by which tables are compared."""
        if not len(self.values):
            return Profile(self.table, sum(self.counts.values()), counts=self.counts)
        scaling = Number.fit("", self.values)
        straddles_zero = 2 * min(-self.values.min(), self.values.max()) > scaling.unit
        return Profile(
            self.table, len(self.values), scaling.origin, scaling.unit, bool(straddles_zero), self.unit, self.counts
        )


def survey(table: str, sheet: Sheet, numbers: NumberReader, name: str, categorical: bool) -> Survey:
    """Return what a column holds. The sheet's column may be changed."""
    try:
        kind = infer_input(sheet, numbers, name, categorical, named=False)
    except InputError as error:
        if error.field == "missing":
            return _numbers_among_words(table, sheet, name)
        if error.field == "categorical":
            return _numbers_with_unit(table, sheet, name) or _categories(table, sheet, name)
        raise
    match kind:
        case LeftOut() if holds_dates(name, sheet.columns[name]):
            return Survey(table, "date")
        case LeftOut():
            return Survey(table, "left out", note=kind.reason.partition(". ")[0])
        case Category() | Constant(text=True):
            return _categories(table, sheet, name)
        case _ if not present(sheet.columns[name]).any():
            return Survey(table, "unknown", note="it is empty")
        case _:
            return _numbers(table, name, numbers.read(name))


def _numbers(table: str, name: str, values: np.ndarray) -> Survey:
    values = known(values)
    unit = _UNIT_IN_NAME.search(name)
    result = Survey(table, "number", values, unit=unit[1] if unit else None)
    if are_codes(values):
        result.counts = {
            f"{code:.15g}": int(count) for code, count in zip(*np.unique(values, return_counts=True), strict=True)
        }
    return result


def _categories(table: str, sheet: Sheet, name: str) -> Survey:
    """Count a column's categories. Those that differ only in case go under their commonest spelling."""
    texts = Texts.of(sheet.columns[name])
    rows = Counter(dict(zip(texts.spellings, np.bincount(texts.codes[texts.codes >= 0]).tolist(), strict=True)))
    usual: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for spelling, count in rows.most_common():
        counts[usual.setdefault(likeness_key(spelling), spelling)] += count
    return Survey(
        table, "category", counts={text: counts[text] for text in in_declared_order(sheet, name, list(counts))}
    )


def _numbers_with_unit(table: str, sheet: Sheet, name: str) -> Survey | None:
    """Read a column of measurements such as "70 kg". Return None if it holds words."""
    cells = sheet.columns[name]
    if not compute.all(compute.match_substring_regex(cells, r"^[<>~≤≥]?=?\s*[+-]?\d")).as_py():
        return None
    units = [unit for unit in compute.replace_substring_regex(cells, _UNIT_IN_CELL, "").unique().to_pylist() if unit]
    if len(units) != 1:
        return Survey(table, "unknown", note="its cells have several units")
    sheet.columns[name] = compute.replace_substring_regex(cells, rf"\s*{re.escape(units[0])}$", "")
    result = _numbers_among_words(table, sheet, name)
    result.unit = units[0]
    return result


def _numbers_among_words(table: str, sheet: Sheet, name: str) -> Survey:
    """Read a column of numbers that also has limits such as "<5", words such as "unk", or codes such as -999."""
    cells = sheet.columns[name]
    values = NumberReader(sheet).read(name).copy()
    is_word = np.isnan(values) & present(cells)
    words = cells.filter(pa.array(is_word)).unique()[: _MAX_LIMITS + _MAX_WORDS + 1].to_pylist()
    limits = {word: number for word in words if (number := _stand_in(word)) is not None}
    missing = [word for word in words if word not in limits]
    if len(missing) > _MAX_WORDS or len(limits) > _MAX_LIMITS:
        return Survey(table, "unknown", note="it mixes numbers with many different texts")
    if with_digits := [word for word in missing if re.search(r"\d", word)]:
        return Survey(table, "unknown", note=f"it mixes numbers with such cells as {quoted(with_digits[0])}")
    sheet.columns[name] = without(cells, pa.array(is_word))
    while code := _missing_code(sheet, name, values):
        missing.append(code)
        values[values == float(code)] = np.nan
    result = _numbers(table, name, np.concatenate([values, list(limits.values())]))
    result.missing = missing
    result.replace = limits
    return result


def _stand_in(cell: str) -> float | None:
    """Return the customary number for a result beyond a limit of detection: half of a lower one, or the upper one."""
    limit = _LIMIT.fullmatch(cell)
    if not limit or _THOUSANDS.fullmatch(limit["number"]):
        return None
    number = float(limit["number"].replace(",", "."))
    return number / 2 if limit["sign"] in "<≤" else number


def _missing_code(sheet: Sheet, name: str, values: np.ndarray) -> str | None:
    """Return a number that training would ask the user to pass as missing, if there is one."""
    try:
        refuse_missing_codes(sheet, name, values)
    except InputError as error:
        return next(str(part.value) for part in parts_of(error.remedy) if isinstance(part, Reference))
    return None
