"""How one column of a user's table becomes numbers that a learner can use."""

import math
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from ..schemas.wire import Record
from .reading.numbers import NumberReader
from .reading.sheet import Cells, Sheet, compute, tidy

Warn = Callable[[str], None]
LabelType = Literal["text", "integer", "float", "boolean"]

FARTHEST = 1e30  # keeps the squares of absurd rows finite


def category_key(text: str) -> str:
    """A spreadsheet may write the code 1 as 1.0."""
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", tidy(text))


def likeness_key(text: str) -> str:
    """Equal for categories that are probably one, typed in two ways."""
    return category_key(unicodedata.normalize("NFKC", text)).casefold().rstrip(".")


@dataclass(frozen=True)
class Texts:
    """A column as codes for its distinct texts."""

    spellings: list[str]
    codes: np.ndarray
    """-1 where a cell is missing."""

    @classmethod
    def of(cls, cells: Cells) -> "Texts":
        if pa.types.is_boolean(cells.type):
            cells = compute.if_else(cells, "True", "False")
        cells = cells.cast(pa.string())
        found = compute.drop_null(compute.unique(cells))
        first: dict[str, tuple[int, str]] = {}
        merged = [first.setdefault(category_key(text), (len(first), text))[0] for text in found.to_pylist()]
        places = compute.fill_null(compute.index_in(cells, found), -1).to_numpy(zero_copy_only=False)
        return cls([text for _, text in first.values()], np.array([*merged, -1])[places])


class Number(Record):
    """(value / 2^exponent - centre) / spread. The exponent keeps sums of huge numbers finite."""

    kind: Literal["number"] = "number"
    name: str
    exponent: Annotated[int, Field(ge=-1100, le=1100)]
    centre: float
    spread: Annotated[float, Field(ge=0)]
    flags_missing: bool
    """A missing cell counts as the mean. With this, a second feature says that it was missing."""

    @classmethod
    def fit(cls, name: str, values: np.ndarray) -> "Number":
        known = values[~np.isnan(values)]
        exponent = math.frexp(np.abs(known).max())[1]
        scaled = np.ldexp(known, -exponent)
        centre = float(scaled.mean())
        spread = math.sqrt(np.square(scaled - centre).mean()) if np.ptp(scaled) else 0.0
        return cls(name=name, exponent=exponent, centre=centre, spread=spread, flags_missing=len(known) < len(values))

    @property
    def features(self) -> list[str]:
        return [self.name, f"{self.name} is missing"] if self.flags_missing else [self.name]

    def encode(self, sheet: Sheet, numbers: NumberReader, warn: Warn) -> np.ndarray:
        values = numbers.strictly(sheet.find(self.name))
        missing = np.isnan(values)
        if missing.any() and not self.flags_missing:
            row = sheet.row_numbers[missing][0]
            warn(f"{self.name!r} is missing in {missing.sum():,} rows, first in row {row}. A middle value was used.")
        return self.standardise(values)

    def standardise(self, values: np.ndarray) -> np.ndarray:
        missing = np.isnan(values)
        with np.errstate(over="ignore"):
            scaled = (np.ldexp(values, -self.exponent) - self.centre) / (self.spread or 1)
        scaled = np.where(missing | (not self.spread), 0, scaled.clip(-FARTHEST, FARTHEST))
        return np.column_stack([scaled, missing][: len(self.features)])

    def decode(self, scaled: np.ndarray) -> np.ndarray:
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
    """One feature for each category. A missing or unknown one sets none of them."""

    kind: Literal["category"] = "category"
    name: str
    categories: tuple[str, ...]
    spelled_as: LabelType = "text"
    """What a Python caller gets back as a label."""

    @property
    def features(self) -> list[str]:
        return [f"{self.name} is {category}" for category in self.categories]

    def codes(self, sheet: Sheet, warn: Warn) -> np.ndarray:
        name = sheet.find(self.name)
        texts = Texts.of(sheet.columns[name])
        exact = {category_key(category): code for code, category in enumerate(self.categories)}
        folded = {likeness_key(key): code for key, code in exact.items()}
        keys = map(category_key, texts.spellings)
        known = [exact.get(key, folded.get(likeness_key(key), -1) if len(folded) == len(exact) else -1) for key in keys]
        codes = np.array([*known, -1])[texts.codes]
        if (unknown := (codes < 0) & (texts.codes >= 0)).any():
            warn(f"{sheet.first(name, unknown)} did not occur in training. {unknown.sum():,} rows have such a value.")
        return codes

    def encode(self, sheet: Sheet, numbers: NumberReader, warn: Warn) -> np.ndarray:
        return self.codes(sheet, warn)[:, None] == np.arange(len(self.categories))

    def labels(self) -> np.ndarray:
        read = {"text": str, "integer": int, "float": float, "boolean": lambda text: text == "True"}[self.spelled_as]
        return np.array([read(category) for category in self.categories], object if read is str else None)


class Constant(Record):
    """It tells a model nothing, and is stored as zeros so that the servers do not learn that."""

    kind: Literal["constant"] = "constant"
    name: str
    text: bool = False

    @property
    def features(self) -> list[str]:
        return [self.name]

    def encode(self, sheet: Sheet, numbers: NumberReader, warn: Warn) -> np.ndarray:
        return np.zeros((len(sheet), 1))


Column = Annotated[Number | Category | Constant, Field(discriminator="kind")]
