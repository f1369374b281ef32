"""One encoding for several tables, from their cards alone, and the way from each table's matrix into it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...learning.privacy.disclosure import MIN_GROUP_ROWS
from ...schemas.errors import InputError
from ...schemas.jobs import Task
from ..columns import Category, Constant, LabelType, Number, category_key, likeness_key
from ..encoding import Encoding, Summary, describe_kind
from ..reading.inference import MAX_CATEGORIES, MAX_CODED_CLASSES, in_order
from ..reading.sheet import Sheet, loose, quoted
from .cards import Card, Categories, Gaps, Numbers, Offered


@dataclass(frozen=True)
class Mapping:
    """The job's columns are the table's `columns` times a factor, plus a shift, plus a multiple of the next one.

    The last takes the shift off a missing cell, by its flag. It then stands at the pool's mean, as in prediction.
    """

    columns: tuple[int, ...]
    moves: np.ndarray
    """[3, columns]"""


class Pool:
    def __init__(
        self,
        cards: dict[str, Card],
        target: str | None,
        task: Task | None,
        ignore: Sequence[str],
        categorical: Sequence[str],
    ) -> None:
        self._cards, self._as_text = cards, set(map(loose, categorical))
        self._columns: dict[str, dict[str, Offered]] = {}
        """By the pool's name for each column, and then by table."""
        self._strict: dict[str, bool] = {}
        self._sheets = [
            Sheet(table, {each.name: each for each in card.columns}, np.empty(0)) for table, card in cards.items()
        ]
        offered = [(table, column) for table, card in cards.items() for column in card.columns]
        for name in {*ignore, *categorical}:
            if not any(loose(column.name) == loose(name) for _, column in offered):
                self._matched(name)
        goal = self._target(target, task) if target else None
        reasons = {loose(column.name): "it identifies rows" for _, column in offered if column.left_out}
        reasons |= dict.fromkeys(map(loose, ignore), "ignored")
        if goal and reasons.get(loose(goal.name)) == "ignored":
            raise InputError(f"{quoted(goal.name)} is the target, so it cannot be ignored.")
        taken = {(table, each.name) for table, each in self._columns[goal.name].items()} if goal else set()
        left_out, inputs = {}, []
        for table, column in offered:
            if reason := reasons.get(loose(column.name)):
                left_out.setdefault(loose(column.name), (column.name, f"left out: {reason}"))
            elif (table, column.name) not in taken:
                inputs.append(self._input(column.name))
                taken |= {(other, each.name) for other, each in self._columns[inputs[-1].name].items()}
        notes = {kind.name: describe_kind(kind) for kind in inputs} | dict(left_out.values())
        if all(isinstance(column, Constant) for column in inputs):
            raise InputError("The tables have no column to learn from: each is constant, ignored or an identifier.")
        self.encoding = Encoding(inputs=tuple(inputs), target=goal)
        self._notes = notes | ({goal.name: f"target ({self.encoding.task}): {describe_kind(goal)}"} if goal else {})

    def summary(self, dropped: int) -> Summary:
        rows = sum(card.rows for card in self._cards.values())
        return Summary(rows=rows - dropped, rows_without_target=dropped, columns=self._notes)

    # Matching columns by name.

    def _matched(self, name: str, remedy: str = "") -> dict[str, Offered]:
        matched = {}
        for sheet in self._sheets:
            try:
                matched[sheet.source] = sheet.columns[sheet.find(name)]
            except InputError as error:
                raise InputError(f"{error} {remedy}".rstrip()) from None
        self._columns[next(iter(matched.values())).name] = matched
        return matched

    # Uniting them.

    def _input(self, name: str) -> Number | Category | Constant:
        matched = self._matched(name, "Leave it out of all tables with --ignore.")
        name = next(iter(matched.values())).name
        if loose(name) in self._as_text or any(column.categories and not column.numbers for column in matched.values()):
            category = self._category(name, "Leave it out with --ignore.")
            return category if category.categories else Constant(name=name, text=True)
        number = self._number(name)
        return number if number and (number.spread or number.flags_missing) else Constant(name=name)

    def _target(self, name: str, task: Task | None) -> Number | Category:
        matched = self._matched(name)
        name = next(iter(matched.values())).name
        for table, column in matched.items():
            if not (column.numbers or column.categories) or (task == "regression" and not column.numbers):
                what = (
                    "holds text"
                    if column.categories
                    else "is withheld as an identifier"
                    if column.left_out
                    else "is empty"
                )
                raise InputError(f"{table}, column {quoted(name)} {what}. Choose another --target.")
        asked = task == "classification" or loose(name) in self._as_text
        if task != "regression" and (
            asked or any(not c.numbers for c in matched.values()) or all(c.coded for c in matched.values())
        ):
            category = self._category(name, "Choose another --target.")
            numeric = all(column.numbers for column in matched.values())
            if asked or not numeric or len(category.categories) <= MAX_CODED_CLASSES:
                if not 2 <= len(category.categories) <= MAX_CATEGORIES:
                    raise InputError(
                        f"Column {quoted(name)} has {len(category.categories):,} classes that are not rare. "
                        "Choose another --target, or ask the owners for --allow-rare."
                    )
                return category
        if not (number := self._number(name)) or not number.spread:
            raise InputError(f"Column {quoted(name)} has only one value, so there is nothing to learn.")
        return number.replace(flags_missing=False)

    def _number(self, name: str) -> Number | None:
        parts = [
            (self._cards[t].rows - c.numbers.gaps.count, c.numbers.scaling)
            for t, c in self._columns[name].items()
            if c.numbers
        ]
        if not parts:
            return None
        exponent, weights = max(scaling.exponent for _, scaling in parts), np.array([rows for rows, _ in parts])
        centres, spreads = np.array([_at_exponent(scaling, exponent) for _, scaling in parts]).T
        centre = float(np.average(centres, weights=weights)) if np.ptp(centres) else float(centres[0])
        spread = math.sqrt(np.average(spreads**2 + (centres - centre) ** 2, weights=weights))
        flags_missing = len(parts) < len(self._cards) or any(scaling.flags_missing for _, scaling in parts)
        return Number(name=name, exponent=exponent, centre=centre, spread=spread, flags_missing=flags_missing)

    def _category(self, name: str, remedy: str) -> Category:
        matched, first = self._columns[name], {}
        for table, column in matched.items():
            if column.numbers and not column.categories:
                texts = [other for other, each in matched.items() if each.categories and not each.numbers]
                cause = f"holds numbers, but in {texts[0]} it holds text" if texts else "was not stored as categories"
                raise InputError(
                    f"{table}, column {quoted(name)} {cause}. {remedy} Or its owner can add it again with "
                    "--categorical."
                )
            for spelling in column.categories.spellings if column.categories else ():
                first.setdefault(self._key(name, spelling), spelling)
        lists = {table: column.categories.spellings for table, column in matched.items() if column.categories}
        codes = {table for table in lists if matched[table].numbers}
        keys = [
            {self._key(name, text) for table in side for text in lists[table]} for side in (codes, set(lists) - codes)
        ]
        if all(keys) and keys[0].isdisjoint(keys[1]):
            raise InputError(
                f"{min(codes)}, column {quoted(name)} holds numbers, but in {min(set(lists) - codes)} it holds text. "
                f"{remedy}"
            )
        types: set[LabelType] = {column.categories.spelled_as for column in matched.values() if column.categories}
        return Category(
            name=name, categories=in_order(list(first.values())), spelled_as=types.pop() if len(types) == 1 else "text"
        )

    def _key(self, name: str, spelling: str) -> str:
        """Owners' spellings may differ in case, unless one of them tells two categories apart by that."""
        if name not in self._strict:
            lists = [each.categories.spellings for each in self._columns[name].values() if each.categories]
            self._strict[name] = any(len(set(map(likeness_key, each))) < len(each) for each in lists)
        key = category_key(spelling) if self._strict[name] else likeness_key(spelling)
        return re.sub(r"^(-?\d+),(\d{1,2})$", r"\1.\2", key)

    def gaps(self, table: str) -> Gaps:
        """The rows to leave out, as they have no target."""
        if not (target := self.encoding.target):
            return Gaps(count=0)
        column = self._columns[target.name][table]
        if not (part := column.numbers if isinstance(target, Number) else column.categories):
            return Gaps(count=0)
        if part.gaps.withheld and (isinstance(part, Numbers) or self._could_bias(target.name, part)):
            raise InputError(
                f"{table}, column {quoted(target.name)} withholds rare values, and without those rows the model would "
                "be biased. Its owner can add it again with --allow-rare for that column."
            )
        if part.gaps.count and not part.gaps.sealed:
            raise InputError(
                f"{table}, column {quoted(target.name)} is missing in too many rows. "
                "Its owner must add it again with --target."
            )
        return part.gaps

    def _could_bias(self, name: str, own: Categories) -> bool:
        """Whether the rows that tables withhold could be a tenth of a class that this one lacks."""
        parts = [column.categories for column in self._columns[name].values() if column.categories]
        counts = [
            {self._key(name, text): rows for text, rows in zip(each.spellings, each.at_least, strict=True)}
            for each in parts
        ]
        for key in set().union(*counts) - {self._key(name, text) for text in own.spellings}:
            lacking = [
                each.gaps for each, named in zip(parts, counts, strict=True) if key not in named and each.gaps.withheld
            ]
            if 10 * sum(min(gaps.count, MIN_GROUP_ROWS - 1) for gaps in lacking) > sum(
                each.get(key, 0) for each in counts
            ):
                return True
        return False

    # From each table into the pool.

    def extremes(self, column: Number) -> tuple[float, float]:
        """Standardised bounds on the column, over all tables."""
        ends = []
        for numbers in [each.numbers for each in self._columns[column.name].values() if each.numbers]:
            factor, shift = _between(numbers, column)
            ends += [numbers.low * factor + shift, numbers.high * factor + shift]
        return min(ends), max(ends)

    def mapping(self, table: str, encoding: Encoding) -> Mapping:
        """`encoding` is the pool's, perhaps in another scaling."""
        moves: list[tuple[int, float, float]] = []
        flagged = []
        used = [place for kind in encoding.inputs for place in self._columns[kind.name][table].places]
        for kind in (*encoding.inputs, *filter(None, [encoding.target])):
            column = self._columns[kind.name][table]
            # A feature that the table lacks is some column times 0. Its owner is shown which columns a job names.
            spare = (column.places or used or [0])[0]
            if isinstance(kind, Category):
                own = column.categories
                places = (
                    {self._key(kind.name, text): own.place + at for at, text in enumerate(own.spellings)} if own else {}
                )
                keys = [self._key(kind.name, category) for category in kind.categories]
                moves += [(places.get(key, spare), key in places, 0) for key in keys]
            elif isinstance(kind, Number) and (numbers := column.numbers):
                flag = (numbers.place + 1, 1, 0) if numbers.scaling.flags_missing else (spare, 0, 0)
                flagged += [len(moves)] * (numbers.scaling.flags_missing and kind.flags_missing)
                moves += [(numbers.place, *_between(numbers, kind)), flag][: len(kind.features)]
            else:
                moves += [(spare, 0, 0), (spare, 0, 1)][: len(kind.features)]
        columns, factors, shifts = zip(*moves, strict=True)
        undone = [-shift * (place in flagged) for place, shift in enumerate(shifts)]
        return Mapping(columns, np.array([factors, shifts, undone], float))


def _at_exponent(scaling: Number, exponent: int) -> tuple[float, float]:
    return math.ldexp(scaling.centre, scaling.exponent - exponent), math.ldexp(
        scaling.spread, scaling.exponent - exponent
    )


def _between(own: Numbers, pooled: Number) -> tuple[float, float]:
    centre, spread = _at_exponent(own.scaling, pooled.exponent)
    return (spread / pooled.spread, (centre - pooled.centre) / pooled.spread) if pooled.spread else (0.0, 0.0)
