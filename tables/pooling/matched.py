"""One column across the tables of a pool: finding it in each card, and uniting its scalings or its categories."""

import math
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ...learning.privacy.disclosure import MIN_GROUP_ROWS
from ...schemas.errors import InputError
from ...schemas.wording import phrase
from ..columns import Category, LabelType, Number, category_key_of, likeness_key
from ..reading.inference import in_order
from ..reading.sheet import find_column, quoted
from .cards import Card, CardColumn, Categories, Numbers
from .profiles import Profile

_BIASING_ONE_IN = 10
"""Withheld rows bias a model if they could be more than one in this many of a category."""


class IndexedCard(NamedTuple):
    """A card whose columns can be looked up by name."""

    rows: int
    entries: dict[str, CardColumn]

    @classmethod
    def of(cls, card: Card) -> Self:
        return cls(card.rows, {entry.name: entry for entry in card.columns})


class MatchedColumn:
    """The entries that several cards have for one column. Each dict here is keyed by the table's name."""

    def __init__(self, cards: dict[str, IndexedCard], name: str) -> None:
        """Find the column in every card, however each spells it, or refuse."""
        self._cards = cards
        self.entries = {table: card.entries[find_column(table, card.entries, name)] for table, card in cards.items()}
        self.name = next(iter(self.entries.values())).name
        """The pool takes the first table's spelling."""
        self.numbers = {table: entry.numbers for table, entry in self.entries.items() if entry.numbers}
        self.categories = {table: entry.categories for table, entry in self.entries.items() if entry.categories}
        self.text_tables = [table for table, entry in self.entries.items() if entry.holds_text]

    @property
    def is_numeric(self) -> bool:
        """Whether every table has it in numbers."""
        return len(self.numbers) == len(self.entries)

    def profiles(self) -> dict[str, Profile]:
        """Return each table's figures for the column."""
        return {table: Profile.of(table, self._cards[table].rows, entry) for table, entry in self.entries.items()}

    # As a number.

    def as_number(self, typical: bool) -> Number | None:
        """Return the scaling of all tables' values together, or None if no table has numbers.

        With `typical`, it is that of the ordinary values, which suits a job that clips the far ones.
        """
        if not self.numbers:
            return None
        scalings = [numbers.scaling for numbers in self.numbers.values()]
        rows = np.array([self._cards[table].rows - numbers.gaps.count for table, numbers in self.numbers.items()])
        exponent = max(scaling.exponent for scaling in scalings)
        centres, spreads = np.array([_at_exponent(scaling, exponent) for scaling in scalings]).T
        spreads *= [numbers.typical if typical else numbers.may_vary for numbers in self.numbers.values()]
        # An average of equal centres could be off by a rounding error, which would pass for a spread.
        centre = float(np.average(centres, weights=rows)) if np.ptp(centres) else float(centres[0])
        spread = math.sqrt(np.average(spreads**2 + (centres - centre) ** 2, weights=rows))
        if not np.ptp(centres) and not any(numbers.typical for numbers in self.numbers.values()):
            spread = 0.0  # a few rows at most differ from all the others
        flags_missing = not self.is_numeric or any(scaling.flags_missing for scaling in scalings)
        percents = {scaling.percent for scaling in scalings}
        unit_name = next((scaling.unit_name for scaling in scalings if scaling.unit_name), None)
        return Number(
            name=self.name,
            exponent=exponent,
            centre=centre,
            spread=spread,
            flags_missing=flags_missing,
            unit_name=unit_name,
            percent=percents.pop() if len(percents) == 1 else None,
        )

    # As categories.

    def as_category(self, field: str, remedy: str, min_rows: int = 1, min_count: int = 0) -> Category:
        """Return the categories that have `min_rows` in all tables together, or all if those are under `min_count`.

        `field` and `remedy` go into the error if the tables do not fit.
        """
        self._check_all_have_categories(field, remedy)
        self._check_codes_meet_texts(field, remedy)
        first_spellings: dict[str, str] = {}
        for categories in self.categories.values():
            for spelling in categories.spellings:
                first_spellings.setdefault(self.key(spelling), spelling)
        rows = self._known_rows()
        common = {key: spelling for key, spelling in first_spellings.items() if rows[key] >= min_rows}
        label_types: set[LabelType] = {categories.spelled_as for categories in self.categories.values()}
        return Category(
            name=self.name,
            categories=self._in_order(common if len(common) >= min_count else first_spellings),
            spelled_as=label_types.pop() if len(label_types) == 1 else "text",
            has_blanks=len(common) < len(first_spellings)
            or any(own.gaps.count or own.gaps.withheld for own in self.categories.values()),
        )

    def _known_rows(self) -> Counter[str]:
        """Return how many rows each category has at least. One that an owner or a codebook names is not rare."""
        rows: Counter[str] = Counter()
        for categories in self.categories.values():
            may_be_rare = categories.is_exact and not categories.declared
            for spelling, count in categories.counts.items():
                rows[self.key(spelling)] += count if may_be_rare else max(count, MIN_GROUP_ROWS)
        return rows

    def _in_order(self, spellings: dict[str, str]) -> tuple[str, ...]:
        """Return the spellings of these keys in the order of a codebook that lists them all, or else sorted."""
        for categories in self.categories.values():
            declared = dict.fromkeys(map(self.key, categories.declared))
            if spellings.keys() <= declared.keys():
                return tuple(spellings[key] for key in declared if key in spellings)
        return in_order(list(spellings.values()))

    def key(self, spelling: str) -> str:
        """Return a key that is equal for the owners' spellings of one category."""
        return category_key_of(spelling, self.is_case_sensitive)

    def could_be_biased(self, own: Categories) -> bool:
        """Return whether the rows that tables withhold could be a tenth of a category that one table lacks."""
        counts = {
            table: dict(zip(map(self.key, categories.spellings), categories.at_least, strict=True))
            for table, categories in self.categories.items()
        }
        for key in self._known_rows().keys() - set(map(self.key, own.spellings)):
            known_rows = sum(by_key.get(key, 0) for by_key in counts.values())
            hidden_rows = sum(
                MIN_GROUP_ROWS - 1
                for table, categories in self.categories.items()
                if categories.gaps.withheld and key not in counts[table]
            )
            if _BIASING_ONE_IN * hidden_rows > known_rows:
                return True
        return False

    @cached_property
    def is_case_sensitive(self) -> bool:
        """Whether some owner tells two categories apart by case. If none does, their spellings may differ in it."""
        return any(
            len(set(map(likeness_key, categories.spellings))) < len(categories.spellings)
            for categories in self.categories.values()
        )

    def _keys(self, tables: Iterable[str]) -> set[str]:
        return {self.key(spelling) for table in tables for spelling in self.categories[table].counts}

    def _check_all_have_categories(self, field: str, remedy: str) -> None:
        """Refuse if a table has stored the column only as numbers."""
        for table in self.numbers:
            if table in self.categories:
                continue
            if self.text_tables:
                problem = f"holds numbers, but in {self.text_tables[0]} it holds text"
            else:
                problem = "was not stored as categories"
            raise InputError(
                f"{table}, column {quoted(self.name)} {problem}.",
                field=field,
                remedy=phrase("{} Or its owner can add it again with {categorical}.", remedy),
            )

    def _check_codes_meet_texts(self, field: str, remedy: str) -> None:
        """Refuse if some tables hold codes and others text, and no category is common to both."""
        code_tables = [table for table in self.categories if table in self.numbers]
        codes = self._keys(code_tables)
        texts = self._keys(self.text_tables)
        if codes and texts and codes.isdisjoint(texts):
            raise InputError(
                f"{min(code_tables)}, column {quoted(self.name)} holds numbers, but in {min(self.text_tables)} it "
                "holds text.",
                field=field,
                remedy=remedy,
            )


def rescaling(own: Numbers, pooled: Number) -> tuple[float, float]:
    """Return the factor and the shift that take a value from a table's scaling to the pool's."""
    if not pooled.spread:
        return 0.0, 0.0
    centre, spread = _at_exponent(own.scaling, pooled.exponent)
    return spread / pooled.spread, (centre - pooled.centre) / pooled.spread


def _at_exponent(scaling: Number, exponent: int) -> tuple[float, float]:
    """Return a scaling's centre and spread in units of 2^exponent."""
    shift = scaling.exponent - exponent
    return math.ldexp(scaling.centre, shift), math.ldexp(scaling.spread, shift)
