"""A table's card: its columns, their scaling and their categories, and where each lies in the table's matrix.

The card is all that another user needs to pool the table, and all that they see of it. `carding.py` writes it.
"""

import hashlib
import math

from ...learning.statistics.language.variables import RARE_CODE_STEP
from ...schemas.wire import Index, Record
from ..columns import LabelType, Number, category_key_of

RARE_COLUMNS = 3


def nominal_spread(value: float) -> float:
    """Return the scale of a column that has this value in all rows, or in all but a few."""
    return 1.0 if value == 0 or abs(value) >= 1 else 2.0 ** math.frexp(value)[1]


def rare_code(category: str) -> float:
    """Return the number from 1/2 to 1 that stands for a withheld category. Two have the same one in 16 million."""
    digest = hashlib.sha256(category_key_of(category, is_case_sensitive=False).encode()).digest()
    return 0.5 + int.from_bytes(digest[:3]) * RARE_CODE_STEP


class Gaps(Record):
    """The rows in which a column is missing. A job that predicts the column leaves them out."""

    count: Index
    withheld: bool = False
    """Whether the matrix does not tell some rare values from missing ones, or from the usual one."""
    sealed: dict[str, bytes] | None = None
    """The rows' numbers, sealed to each worker. None if there are none, or too many to list."""


class Numbers(Record):
    """A column as it is stored in numbers."""

    scaling: Number
    place: Index
    """Its column in the matrix. The flag for missing cells comes next."""
    low: float
    high: float
    """Its range: standardised, without the few outermost values, and rounded outwards."""
    gaps: Gaps
    typical: float = 1.0
    """The spread without the few outermost values, in units of the scaling's. 0 if the others are all equal."""
    remainder_place: Index | None = None
    """The column of what rounding to 16 fractional bits leaves, times 2^16. A very wide table has no room for it."""
    gap_place: Index | None = None
    """The flag for missing cells, where those are too few for the scaling to have one."""

    @property
    def flag_place(self) -> int | None:
        """The column that is 1 where the number is missing, if there is one."""
        return self.place + 1 if self.scaling.flags_missing else self.gap_place

    @property
    def may_vary(self) -> bool:
        """Whether the scaling's spread says something of the values, and is not merely nominal."""
        return self.typical > 0 or self.scaling.unit > nominal_spread(self.scaling.origin)


class Categories(Record):
    """A column as it is stored in categories, one-hot."""

    spellings: tuple[str, ...]
    at_least: tuple[int, ...]
    """How many rows each category has, rounded down. 0 stands for under five, or none."""
    place: Index
    """The first category's column in the matrix."""
    spelled_as: LabelType
    gaps: Gaps
    declared: tuple[str, ...] = ()
    """All the levels that a codebook lists, in its order. A pool then knows that the table merely lacks the others."""
    is_exact: bool = False
    """Whether the counts are exact, as for a table on the submitter's own machine."""
    rare_place: Index | None = None
    """Where categories are withheld, the first of three columns: a flag for those, their code, and its remainder.

    A study so finds a category that is rare in this table and that another names.
    """

    @property
    def counts(self) -> dict[str, int]:
        """The categories that the table is known to have, with their rough counts."""
        return {spelling: count for spelling, count in zip(self.spellings, self.at_least, strict=True) if count}


class CardColumn(Record):
    """One column of a card. An empty one has neither numbers nor categories, and one of codes can have both."""

    name: str
    numbers: Numbers | None = None
    categories: Categories | None = None
    coded: bool = False
    """Whether its numbers look like codes for classes, such as 0 and 1."""
    left_out: bool = False
    """Whether training does without it. A date is left out, and still has numbers for studies."""
    why_left_out: str = ""
    """The reason, for those who pool the table. It must quote no cell."""

    @property
    def holds_text(self) -> bool:
        return self.categories is not None and self.numbers is None

    @property
    def places(self) -> list[int]:
        """Its columns in the matrix."""
        places: list[int] = []
        if self.numbers:
            numbers = self.numbers
            places += [
                each for each in (numbers.place, numbers.flag_place, numbers.remainder_place) if each is not None
            ]
        if self.categories:
            places += range(self.categories.place, self.categories.place + len(self.categories.spellings))
            if (first := self.categories.rare_place) is not None:
                places += range(first, first + RARE_COLUMNS)
        return places

    def facts(self) -> dict[str, object]:
        """Return what a user is shown of the column."""
        stored = self.numbers or self.categories
        why_not_stored = "withheld" if self.left_out else "empty"
        return {
            "name": self.name,
            "mean": self.numbers.scaling.origin if self.numbers else None,
            "spread": self.numbers.scaling.unit * self.numbers.typical if self.numbers else None,
            "categories": self.categories.spellings if self.categories else None,
            "gaps": stored.gaps.count if stored else why_not_stored,
        }


class Key(Record):
    """The columns by which a table can be joined. Only their hash is stored."""

    columns: tuple[str, ...]
    place: Index
    """The hash's first column in the matrix."""
    repeats: bool
    """Whether several rows have one key."""


class Card(Record):
    """What others may know of a table."""

    rows: int
    columns: tuple[CardColumn, ...]
    person: str | None = None
    """The column that says whose each row is. Its values are not stored."""
    key: Key | None = None
