"""The three kinds of column (number, category and constant), and how each becomes features for a learner."""

import math
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field

from ..schemas.errors import InputError
from ..schemas.wire import Record
from .reading.numbers import NumberReader, known
from .reading.sheet import Cells, Sheet, compute, tidy

Warn = Callable[[str], None]
LabelType = Literal["text", "integer", "float", "boolean"]

FARTHEST = 1e30
"""Standardised values are clipped here, which keeps the squares of absurd rows finite."""

_USUAL_SPREADS = 4
_NO_CODE = -1
_LABEL_PARSERS: dict[LabelType, Callable[[str], object]] = {
    "text": str,
    "integer": int,
    "float": float,
    "boolean": lambda text: text == "True",
}


def category_key(text: str) -> str:
    """Return a key that is equal for texts that are one category. A spreadsheet may write the code 1 as 1.0."""
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", tidy(text)).removesuffix(" 00:00:00")  # and a day with its midnight


def likeness_key(text: str) -> str:
    """Return a key that is equal for categories that are probably one, typed in two ways."""
    return category_key(unicodedata.normalize("NFKC", text)).casefold().rstrip(".")


def category_key_of(spelling: str, is_case_sensitive: bool) -> str:
    """Return a key that is equal for different owners' spellings of one category."""
    key = category_key(spelling) if is_case_sensitive else likeness_key(spelling)
    return re.sub(r"^(-?\d+),(\d{1,2})$", r"\1.\2", key)  # a decimal comma


def _times_power_of_two(values: np.ndarray, exponent: int) -> np.ndarray:
    """Return what `np.ldexp` does. A product is several times faster, where the power is itself a float."""
    return values * 2.0**exponent if abs(exponent) < 1000 else np.ldexp(values, exponent)


def _recoded(codes: np.ndarray, new_codes: list[int]) -> np.ndarray:
    """Look up each code in `new_codes`. A -1 stays -1, by indexing the entry that is added at the end."""
    return np.array([*new_codes, _NO_CODE])[codes]


@dataclass(frozen=True)
class Texts:
    """A column as codes for its distinct texts."""

    spellings: list[str]
    """Each category, as it was first written, but with its accents composed."""
    codes: np.ndarray
    """Each cell's index in `spellings`, or -1 where a cell is missing."""

    @classmethod
    def of(cls, cells: Cells) -> Self:
        """Read any column as text, merging the spellings that have one `category_key`."""
        if pa.types.is_boolean(cells.type):
            cells = compute.if_else(cells, "True", "False")
        cells = cells.cast(pa.string())
        found = compute.drop_null(compute.unique(cells))
        spellings: list[str] = []
        code_by_key: dict[str, int] = {}
        merged_codes = []
        for text in found.to_pylist():
            key = category_key(text)
            if key not in code_by_key:
                code_by_key[key] = len(spellings)
                spellings.append(unicodedata.normalize("NFC", text))
            merged_codes.append(code_by_key[key])
        found_codes = compute.fill_null(compute.index_in(cells, found), _NO_CODE).to_numpy(zero_copy_only=False)
        return cls(spellings, _recoded(found_codes, merged_codes))


class Number(Record):
    """A numeric column, standardised as (value / 2^exponent - centre) / spread.

    The exponent keeps sums of huge numbers finite.
    """

    kind: Literal["number"] = "number"
    name: str
    exponent: Annotated[int, Field(ge=-1100, le=1100)]
    centre: float
    spread: Annotated[float, Field(ge=0)]
    flags_missing: bool
    """A missing cell counts as the mean. With this, a second feature says that it was missing."""
    unit_name: str | None = None
    """The unit that a codebook declared, such as "mmol/L"."""
    percent: bool | None = None
    """Whether training saw it written like 25%, which is 0.25. None if that is not known."""
    reach: Annotated[float, Field(gt=0)] | None = None
    """A coarse bound on the size of its encoded values in training. None if that is not known."""

    @classmethod
    def fit(cls, name: str, values: np.ndarray) -> Self:
        """Return the scaling that gives these values mean 0 and variance 1. NaN stands for a missing one."""
        numbers = known(values)
        low, high = float(numbers.min()), float(numbers.max())
        _, exponent = math.frexp(max(-low, high))
        scaled = _times_power_of_two(numbers, -exponent)
        centre = float(scaled.mean())
        scaled -= centre
        spread = math.sqrt(np.square(scaled, out=scaled).mean()) if low < high else 0.0
        return cls(name=name, exponent=exponent, centre=centre, spread=spread, flags_missing=len(numbers) < len(values))

    @property
    def features(self) -> list[str]:
        return [self.name, f"{self.name} is missing"] if self.flags_missing else [self.name]

    @property
    def varies(self) -> bool:
        """Whether its features differ between rows."""
        return self.spread > 0 or self.flags_missing

    def encode(self, sheet: Sheet, numbers: NumberReader, warn: Warn) -> np.ndarray:
        """Return the features of a sheet's column. Warn of missing cells if training saw none."""
        values = numbers.strictly(sheet.find(self.name))
        missing = np.isnan(values)
        if missing.any() and not self.flags_missing:
            row = sheet.row_numbers[missing][0]
            warn(f"{self.name!r} is missing in {missing.sum():,} rows, first in row {row}. A middle value was used.")
        return self.standardise(values)

    def check_notation(self, sheet: Sheet, numbers: NumberReader) -> None:
        """Refuse new rows that add or drop training's percent sign, unless their size shows them to be fractions."""
        name = sheet.find(self.name)
        if self.percent is None or self.percent == numbers.has_percentages(name):
            return
        values = numbers.strictly(name)
        if self.percent:
            is_unclear = np.abs(values) > abs(self.origin) + _USUAL_SPREADS * self.unit
            problem = "has no percent sign, and in training this column had one"
            remedy = "Write 25 percent as 25% or as 0.25."
        else:
            is_unclear = (np.abs(values) > 0) & (abs(self.origin) + self.unit > 1.5)
            problem = "has a percent sign, and in training this column had none"
            remedy = "Write it as it was in training."
        if is_unclear.any():
            raise InputError(f"{sheet.describe_first(name, is_unclear)} {problem}.", remedy=remedy)

    def standardise(self, values: np.ndarray) -> np.ndarray:
        """Return the features of values in the user's units, a row for each."""
        missing = np.isnan(values)
        with np.errstate(over="ignore"):
            scaled = _times_power_of_two(values, -self.exponent)
            scaled -= self.centre
            scaled /= self.spread or 1
        scaled.clip(-FARTHEST, FARTHEST, out=scaled)
        scaled[missing | (self.spread == 0)] = 0
        return np.array([scaled, missing]).T if self.flags_missing else scaled[:, None]

    def decode(self, scaled: np.ndarray) -> np.ndarray:
        """Return standardised values in the user's units."""
        return np.ldexp(scaled * self.spread + self.centre, self.exponent)

    @property
    def origin(self) -> float:
        """An encoded 0, in the user's units."""
        return math.ldexp(self.centre, self.exponent)

    @property
    def unit(self) -> float:
        """An encoded step of 1, in the user's units."""
        return math.ldexp(self.spread, self.exponent)


class Category(Record):
    """A column of categories, with one feature for each. A missing or unknown one sets none of them."""

    kind: Literal["category"] = "category"
    name: str
    categories: tuple[str, ...]
    spelled_as: LabelType = "text"
    """What a Python caller gets back as a label."""
    has_blanks: bool = False
    """Whether some training rows had none of the categories."""

    @property
    def features(self) -> list[str]:
        return [f"{self.name} is {category}" for category in self.categories]

    def codes(self, sheet: Sheet, warn: Warn) -> np.ndarray:
        """Return each cell's index in `categories`, or -1. Warn of values that are not among them."""
        name = sheet.find(self.name)
        texts = Texts.of(sheet.cells(name))
        exact = {category_key(category): code for code, category in enumerate(self.categories)}
        alike = {likeness_key(key): code for key, code in exact.items()}
        if len(alike) < len(exact):  # some categories differ only in case, so a near match would be a guess
            alike = {}

        def code_of(spelling: str) -> int:
            key = category_key(spelling)
            return exact.get(key, alike.get(likeness_key(key), _NO_CODE))

        codes = _recoded(texts.codes, [code_of(spelling) for spelling in texts.spellings])
        unknown = (codes == _NO_CODE) & (texts.codes != _NO_CODE)
        if unknown.any():
            cell = sheet.describe_first(name, unknown)
            warn(f"{cell} did not occur in training, or was rare there. {unknown.sum():,} rows have such a value.")
        return codes

    def encode(self, sheet: Sheet, numbers: NumberReader, warn: Warn) -> np.ndarray:
        """Return the one-hot features of a sheet's column."""
        return (self.codes(sheet, warn) == np.arange(len(self.categories))[:, None]).T

    def labels(self) -> np.ndarray:
        """Return the categories in the type that the user's table had them in."""
        parse = _LABEL_PARSERS[self.spelled_as]
        dtype = object if self.spelled_as == "text" else None
        return np.array([parse(category) for category in self.categories], dtype)


class Constant(Record):
    """A column that tells a model nothing. It is still stored, as zeros, so that the servers do not learn that."""

    kind: Literal["constant"] = "constant"
    name: str
    text: bool = False
    """Whether its one value is text."""

    @property
    def features(self) -> list[str]:
        return [self.name]

    def encode(self, sheet: Sheet, numbers: NumberReader, warn: Warn) -> np.ndarray:
        return np.zeros((len(sheet), 1))


Column = Annotated[Number | Category | Constant, Field(discriminator="kind")]
