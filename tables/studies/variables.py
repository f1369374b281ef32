"""Finds the columns that a study names in the cards of its tables, and agrees on their scalings and levels."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import PurePath

import numpy as np

from ...learning.statistics.language.variables import (
    MAX_LEVELS,
    MAX_SIZE,
    SITE,
    KnownVariables,
    Link,
    Quantity,
    Variable,
)
from ...schemas.errors import InputError
from ...schemas.wording import phrase
from ..columns import Category
from ..encoding import Summary, describe_kind
from ..linking.sides import by_side
from ..pooling.cards import Card, Numbers, rare_code
from ..pooling.clashes import Compared, refuse_clashes
from ..pooling.matched import IndexedCard, MatchedColumn
from ..pooling.notes import why_left_out
from ..reading.sheet import find_column, loose, quoted

_MAX_COMPARED_COLUMNS = 100
_ADD_AGAIN = "Its owner must add the table again."


def site_names(tables: Collection[str], local: Collection[str]) -> dict[str, str]:
    """Return what the column `site` holds for each table: its space or its file's stem, if those differ."""
    short = {table: PurePath(table).stem if table in local else table.partition("/")[0] for table in tables}
    if len(set(short.values())) < len(short):
        short = {table: PurePath(table).parent.name if table in local else PurePath(table).name for table in tables}
    is_clear = len(set(short.values())) == len(short) and all(short.values())
    return short if is_clear else {table: table for table in tables}


class CardVariables:
    """The `Variables` of some tables. It remembers those that were asked for."""

    def __init__(
        self,
        cards: dict[str, Card],
        local: Collection[str],
        ignore: Sequence[str],
        categorical: Sequence[str],
        links: tuple[Link, ...] = (),
    ) -> None:
        """The `cards` of the `links` have the job's names for their columns."""
        self.links = links
        self._sides = [{table: IndexedCard.of(card) for table, card in each.items()} for each in by_side(cards, links)]
        self._cards = self._sides[0]
        self.sites = site_names(self._cards, local)
        self._flags = {loose(link.flag): link.flag_variable(side) for side, link in enumerate(links, 1)}
        self._side_of = {
            loose(entry.name): side for side, link in enumerate(links, 1) for entry in cards[link.table].columns
        }
        self._in_any: dict[str, str] = {}
        """The first spelling of every column's name, by its loose one."""
        for entry in (entry for card in cards.values() for entry in card.columns):
            self._in_any.setdefault(loose(entry.name), entry.name)
        self._ignored = set(map(loose, ignore))
        self._as_text = set(map(loose, categorical))
        self._found: dict[str, Variable] = {}
        self._usual_names: tuple[str, ...] = ()
        self._left_out: dict[str, str] = {}

    def has(self, name: str) -> bool:
        exists = loose(name) in self._in_any or loose(name) in (SITE, *self._flags)
        if exists:
            self.find(name)
        return exists

    def find(self, name: str) -> Variable:
        if name not in self._found:
            self._found[name] = self._flags.get(loose(name)) or self._look_up(name)
        return self._found[name]

    def _look_up(self, name: str) -> Variable:
        if loose(name) == SITE and SITE not in self._in_any:
            return Variable(name=SITE, levels=tuple(sorted(self.sites.values())), is_site=True)
        if self.links and loose(name) not in self._in_any:
            names = [*self._in_any.values(), *(link.flag for link in self.links)]
            find_column("The joined table", names, name)  # fails, with a hint at what was meant
        side = self._side_of.get(loose(name), 0)
        variable = self._variable(MatchedColumn(self._sides[side], name))
        return variable.replace(side=side, has_gaps=variable.has_gaps or (side > 0 and self.links[side - 1].is_left))

    def names(self) -> tuple[str, ...]:
        usable = []
        keys = {table: set(map(loose, card.entries)) for cards in self._sides for table, card in cards.items()}
        for name in self._in_any.values():
            cards = self._sides[self._side_of.get(loose(name), 0)]
            lacking = [table for table in cards if loose(name) not in keys[table]]
            entries = {} if lacking else MatchedColumn(cards, name).entries
            if lacking:
                self._left_out[name] = f"{lacking[0]} does not have it"
            elif left_out := {table: entry for table, entry in entries.items() if entry.left_out}:
                self._left_out[name] = why_left_out(left_out, len(entries))
            elif loose(name) in self._ignored or not any(each.places for each in entries.values()):
                self._left_out[name] = "ignored" if loose(name) in self._ignored else "empty"
            else:
                usable.append(name)
        usable += [link.flag for link in self.links if link.is_left and loose(link.flag) not in self._ignored]
        self._usual_names = tuple(usable)
        return self._usual_names

    def known(self) -> KnownVariables:
        """Return what has been asked for."""
        return KnownVariables(by_name=self._found, usual_names=self._usual_names, links=self.links)

    def summary(self) -> Summary:
        """Return how the columns that were asked for are read."""
        notes = {name: f"left out: {reason}" for name, reason in self._left_out.items()}
        notes |= {variable.name: _note_on(variable) for variable in self._found.values()}
        return Summary(rows=sum(card.rows for card in self._cards.values()), rows_without_target=0, columns=notes)

    def check_agreement(self, sites_differ: Collection[str]) -> None:
        """Refuse a clash of units, codes or spellings in a column that was asked for."""
        if len(self._cards) == 1:
            return
        used = {each.name: each for each in self._found.values() if not (each.is_site or each.side)}
        # The other columns show whether two tables are otherwise alike.
        others = [name for name in next(iter(self._cards.values())).entries if name not in used]
        compared = []
        for name in [*used, *others[:_MAX_COMPARED_COLUMNS]]:
            with suppress(InputError):
                column = MatchedColumn(self._cards, name)
                is_quantity = used[name].quantity is not None if name in used else column.is_numeric
                compared.append(Compared(name, column.profiles(), column.key, is_quantity=is_quantity))
        refuse_clashes(compared, [*sites_differ, *others])

    def _variable(self, column: MatchedColumn) -> Variable:
        for table, entry in column.entries.items():
            if entry.left_out and not entry.numbers:
                reason = entry.why_left_out or "it identifies rows"
                raise InputError(f"{table} leaves out column {quoted(column.name)}: {reason}.")
        if not column.numbers and not column.categories:
            raise InputError(f"Column {quoted(column.name)} is empty.")
        stored = [entry.numbers or entry.categories for entry in column.entries.values()]
        variable = Variable(
            name=column.name,
            has_gaps=any(each is None or each.gaps.count for each in stored),
            is_case_sensitive=column.is_case_sensitive,
        )
        if column.text_tables or loose(column.name) in self._as_text:
            return _with_levels(variable, column)
        variable = variable.replace(quantity=_quantity(column))
        if not column.categories:
            return variable
        try:
            return _with_levels(variable, column)
        except InputError as error:
            return variable.replace(why_no_levels=str(error.cause))


def _with_levels(variable: Variable, column: MatchedColumn) -> Variable:
    """Add the categories that any table names."""
    levels = column.as_category("codebook", phrase("Map it in a {codebook}."), min_rows=0).categories
    if len(levels) > MAX_LEVELS:
        raise InputError(f"Column {quoted(column.name)} has over {MAX_LEVELS:,} categories.")
    rare_levels: set[int] = set()
    for table, own in column.categories.items():
        if own.gaps.withheld and (own.rare_place is None or variable.is_case_sensitive):
            raise InputError(
                f"{table}, column {quoted(column.name)} withholds rare categories, and their rows would be lost.",
                remedy=phrase("Its owner can add it again with a {codebook} that lists them, or with {allow_rare}."),
            )
        if own.gaps.withheld:
            named = set(map(column.key, own.spellings))
            rare_levels |= {place for place, level in enumerate(levels) if column.key(level) not in named}
    return variable.replace(
        levels=levels,
        has_rare=any(own.gaps.withheld for own in column.categories.values()),
        rare_levels=tuple(sorted(rare_levels)),
        rare_codes=tuple(rare_code(levels[level]) for level in sorted(rare_levels)),
    )


def _on_grid(origin: float, spread: float) -> float:
    """Round an origin to a few binary digits of the spread, so that each table's shift to it is held exactly."""
    if not 0 < spread < 1e100:
        return origin
    return origin - math.remainder(origin, math.ldexp(1, math.frexp(spread)[1] - 8))


def _quantity(column: MatchedColumn) -> Quantity:
    """Return one scaling for all tables' numbers."""
    for table, own in column.numbers.items():
        if own.gaps.withheld or (own.gaps.count and own.flag_place is None):
            cause = f"{table}, column {quoted(column.name)} was stored without its few missing or unusual cells."
            raise InputError(cause, remedy=_ADD_AGAIN)
    pooled = column.as_number(typical=True)
    assert pooled
    stored = list(column.numbers.values())
    origin = _on_grid(pooled.origin, pooled.unit)
    reach = max(max(own.scaling.unit, abs(own.scaling.origin - origin)) for own in stored)
    if not max(reach, abs(origin)) < MAX_SIZE or 0 < min(reach, pooled.unit or reach) < 1 / MAX_SIZE:
        raise InputError(f"Column {quoted(column.name)} has numbers that are too large or too small.")
    unit = 2.0 ** math.ceil(math.log2(reach)) if reach else 1.0
    ends = np.array([_ends(own) for own in stored])
    return Quantity(
        origin=origin,
        unit=unit,
        typical=pooled.unit or unit,
        low=float(ends.min()),
        high=float(ends.max()),
        has_remainders=all(own.remainder_place is not None for own in stored),
        unit_name=pooled.unit_name,
    )


def _ends(numbers: Numbers) -> np.ndarray:
    return numbers.scaling.decode(np.array([numbers.low, numbers.high]))


def _note_on(variable: Variable) -> str:
    if variable.is_flag:
        return "whether a row has a match"
    if variable.quantity:
        return f"number in {variable.quantity.unit_name}" if variable.quantity.unit_name else "number"
    return describe_kind(Category(name=variable.name, categories=variable.levels))
