"""Finds one encoding for a training job's stacked tables and those that are joined to them."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from ...learning.linking.layout import Origins
from ...learning.statistics.language.variables import Link
from ...schemas.errors import InputError
from ...schemas.wording import phrase
from ..columns import Category, Constant, Number
from ..encoding import Encoding, Summary
from ..pooling.cards import Card, CardColumn, Gaps
from ..pooling.pool import ColumnMap, Pool, Wishes, check_learnable
from ..reading.sheet import find_column, loose, quoted
from .sides import by_side, side_of

_Column = Number | Category | Constant


def with_target_needed(cards: Mapping[str, Card], links: Sequence[Link], target: str | None) -> tuple[Link, ...]:
    """Return the links, of which one that has the target is an inner join. A row without a target is of no use."""

    def has_target(link: Link) -> bool:
        return any(loose(entry.name) == loose(target or "") for entry in cards[link.table].columns)

    return tuple(link.replace(is_left=False) if has_target(link) else link for link in links)


class LinkedPool:
    """Does for a job with joins what `Pool` does. Each side is a pool of its own, and their features follow in turn."""

    def __init__(self, cards: Mapping[str, Card], links: Sequence[Link], wishes: Wishes) -> None:
        self._links = links
        sides = by_side(cards, links)
        names = {entry.name: side for side, of_side in enumerate(sides) for entry in _entries(of_side)}
        names |= {link.flag: side for side, link in enumerate(links, 1)}
        self._sides = {loose(name): side for name, side in names.items()}
        for name in (*filter(None, [wishes.target]), *wishes.named):
            if loose(name) not in self._sides:
                find_column("The joined table", names, name)  # fails, with a hint at what was meant
        self._flags = {loose(link.flag) for link in links}
        self._pools = [Pool(of_side, self._of_side(wishes, side), alone=False) for side, of_side in enumerate(sides)]
        self._notes = {name: note for pool in self._pools for name, note in pool.summary(0).columns.items()}

        inputs: list[_Column] = list(self._pools[0].encoding.inputs)
        target = next(filter(None, (pool.encoding.target for pool in self._pools)), None)
        for side, link in enumerate(links, 1):
            if loose(link.flag) == loose(wishes.target or ""):
                target = self._flag_as_target(link, self._pools[side])
            else:
                inputs += self._inputs_of(link, self._pools[side], wishes)
        check_learnable(inputs)
        self.encoding = Encoding(inputs=tuple(inputs), target=target)

    def _own(self, names: Iterable[str], side: int) -> list[str]:
        return [name for name in names if self._sides.get(loose(name), 0) == side and loose(name) not in self._flags]

    def _of_side(self, wishes: Wishes, side: int) -> Wishes:
        return wishes._replace(
            target=next(iter(self._own(filter(None, [wishes.target]), side)), None),
            ignore=self._own(wishes.ignore, side),
            categorical=self._own(wishes.categorical, side),
            only=None if wishes.only is None else self._own(wishes.only, side),
            allow_rare=self._own(wishes.allow_rare, side),
        )

    def _flag_as_target(self, link: Link, pool: Pool) -> Category:
        if not link.is_left:
            cause = f"{quoted(link.flag)} is 1 in every row that an inner join keeps."
            raise InputError(cause, field="target", remedy=phrase("Use {left_join}."))
        for column in pool.encoding.inputs:
            self._notes[column.name] = "left out: it is missing just where the target is 0"
        self._notes[link.flag] = "target (classification): whether a row has a match"
        return _flag(link)

    def _inputs_of(self, link: Link, pool: Pool, wishes: Wishes) -> list[_Column]:
        """Return a link's inputs. Its flag is one only if it is named, or if no other column would tell."""
        if not link.is_left:
            return list(pool.encoding.inputs)
        inputs = [_with_gaps(column) for column in pool.encoding.inputs]
        is_needed = all(isinstance(column, Constant) for column in inputs)
        is_wanted = is_needed if wishes.only is None else loose(link.flag) in map(loose, wishes.only)
        if is_wanted and loose(link.flag) not in map(loose, wishes.ignore):
            inputs.append(_flag(link))
            self._notes[link.flag] = "whether a row has a match"
        return inputs

    def check_agreement(self, sites_differ: Collection[str]) -> None:
        self._pools[0].check_agreement(self._own(sites_differ, 0))

    def summary(self, dropped: int) -> Summary:
        return self._pools[0].summary(dropped).replace(columns=self._notes)

    def gaps(self, table: str) -> Gaps:
        return self._pools[side_of(table, self._links)].gaps(table)

    def extremes(self, column: Number) -> tuple[float, float]:
        return self._pools[self._sides[loose(column.name)]].extremes(column)

    def mapping(self, table: str, encoding: Encoding) -> ColumnMap:
        """Return the map from a table's matrix into those of the job's columns that it stores."""
        side = side_of(table, self._links)
        own = set(self._own((column.name for column in encoding.columns), side))
        inputs = tuple(column for column in encoding.inputs if column.name in own)
        target = encoding.target if encoding.target and encoding.target.name in own else None
        if not own:
            return ColumnMap((), np.zeros((3, 0)))
        return self._pools[side].mapping(table, encoding.replace(inputs=inputs, target=target))

    def origins(self, encoding: Encoding) -> Origins:
        """Return where each of the job's columns comes from."""
        sides: list[int] = []
        flags: list[int] = []
        fills: list[int] = []
        for column in encoding.columns:
            first, side = len(sides), self._sides[loose(column.name)]
            sides += [side] * len(column.features)
            if loose(column.name) in self._flags:
                flags += [first, first + 1]
                fills.append(first)
            elif side and self._links[side - 1].is_left and isinstance(column, Number) and column.flags_missing:
                fills.append(first + 1)
        return Origins(sides=tuple(sides), flags=tuple(flags), fills=tuple(fills))


def _entries(cards: Mapping[str, Card]) -> list[CardColumn]:
    return [entry for card in cards.values() for entry in card.columns]


def _flag(link: Link) -> Category:
    return Category(name=link.flag, categories=("0", "1"), spelled_as="integer")


def _with_gaps(column: _Column) -> _Column:
    """Return a column's encoding, for rows that may have no match."""
    if isinstance(column, Number):
        return column.replace(flags_missing=True)
    return column.replace(has_blanks=True) if isinstance(column, Category) else column
