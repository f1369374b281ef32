"""Finds one encoding for several tables from their cards alone, and the map from each table's matrix into it."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...learning.columns import Feature
from ...learning.privacy.disclosure import MIN_GROUP_ROWS
from ...learning.training.resolution import MAX_STRETCH, rounding_error
from ...schemas.errors import InputError
from ...schemas.jobs import Task
from ...schemas.wording import phrase
from ..columns import Category, Constant, Number
from ..encoding import Encoding, Summary
from ..reading.inference import MAX_CATEGORIES, MAX_CODED_CLASSES
from ..reading.sheet import loose, quoted
from .cards import Card, CardColumn, Categories, Gaps, Numbers
from .clashes import Compared, refuse_clashes
from .matched import IndexedCard, MatchedColumn, rescaling
from .notes import note_on, why_left_out

_ANOTHER_TARGET = phrase("Choose another {target}.")


@dataclass(frozen=True)
class ColumnMap:
    """How the workers turn a table's matrix into a job's.

    Each of the job's columns is one of the table's `columns` times a factor, plus a shift, plus a multiple of the next
    one. That last term takes the shift off a missing cell, by its flag. The cell then stands at the pool's mean, as in
    prediction.
    """

    columns: tuple[int, ...]
    moves: np.ndarray
    """The factors, the shifts and the multiples of the next column, with shape [3, columns]."""


class _Move(NamedTuple):
    """One column of a `ColumnMap`."""

    place: int
    factor: float
    shift: float = 0.0
    flag_follows: bool = False


class Wishes(NamedTuple):
    """What a job asks of a pool's columns."""

    target: str | None
    task: Task | None = None
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    only: Sequence[str] | None = None
    """Limits the inputs."""
    allow_rare: Sequence[str] = ()
    private: bool = False

    @property
    def named(self) -> set[str]:
        """The columns that the user named, beside the target."""
        return {*self.ignore, *self.categorical, *self.allow_rare, *(self.only or ())}


def check_learnable(inputs: Sequence[Number | Category | Constant]) -> None:
    """Refuse inputs of which none varies."""
    if all(isinstance(column, Constant) for column in inputs):
        raise InputError("The tables have no column to learn from: each is constant, ignored or an identifier.")


class Pool:
    """Several tables under one encoding. Columns are matched by name, and each table is named as in `cards`."""

    def __init__(self, cards: dict[str, Card], wishes: Wishes, alone: bool = True) -> None:
        """Agree on an encoding, or refuse tables whose columns do not fit together.

        A pool that is not `alone` is one side of a join, and needs no inputs of its own.
        """
        target, task, ignore, categorical, only, allow_rare, private = wishes
        self._is_private = private
        self._rare_allowed = set(map(loose, allow_rare))
        self._cards = {table: IndexedCard.of(card) for table, card in cards.items()}
        self._entries = [(table, entry) for table, card in cards.items() for entry in card.columns]
        self._as_text = set(map(loose, categorical))
        self._columns: dict[str, MatchedColumn] = {}
        """The columns in use, by the pool's name for each."""

        self._check_known(wishes.named)
        target_column = self._target(target, task) if target else None
        if target_column and loose(target_column.name) in map(loose, ignore):
            raise InputError(f"{quoted(target_column.name)} is the target, so it cannot be ignored.", field="ignore")
        inputs, left_out_notes = self._inputs(ignore, only)
        if alone:
            check_learnable(inputs)
        self.encoding = Encoding(inputs=tuple(inputs), target=target_column)

        self._notes = {kind.name: note_on(kind, self._columns[kind.name], is_target=False) for kind in inputs}
        self._notes |= left_out_notes
        if target_column:
            note = note_on(target_column, self._columns[target_column.name], is_target=True)
            self._notes[target_column.name] = f"target ({self.encoding.task}): {note}"

    def check_agreement(self, sites_differ: Collection[str]) -> None:
        """Refuse a clash of units, codes or spellings, except in the columns where sites are said to differ."""
        self._check_known(set(sites_differ))
        compared = []
        for kind in self.encoding.columns:
            column = self._columns[kind.name]
            is_target = kind is self.encoding.target
            compared.append(Compared(kind.name, column.profiles(), column.key, is_target, isinstance(kind, Number)))
        refuse_clashes(compared, sites_differ)

    def summary(self, dropped: int) -> Summary:
        """Return how the tables were read, given how many rows are dropped for lack of a target."""
        rows = sum(card.rows for card in self._cards.values())
        return Summary(rows=rows - dropped, rows_without_target=dropped, columns=self._notes)

    # Choosing the encoding.

    def _match(self, name: str) -> MatchedColumn:
        column = MatchedColumn(self._cards, name)
        self._columns[column.name] = column
        return column

    def _check_known(self, names: set[str]) -> None:
        """Refuse a column that the user named and that no table has."""
        known = {loose(entry.name) for _, entry in self._entries}
        for name in names:
            if loose(name) not in known:
                MatchedColumn(self._cards, name)  # fails, with a hint at what was meant

    def _reasons_to_leave_out(self, ignore: Sequence[str], only: Sequence[str] | None) -> dict[str, str]:
        """Return why each unused column is unused, by its loose name. What one table leaves out, all do."""
        left_out: dict[str, dict[str, CardColumn]] = defaultdict(dict)
        for table, entry in self._entries:
            if entry.left_out:
                left_out[loose(entry.name)][table] = entry
        reasons = {key: why_left_out(entries, len(self._cards)) for key, entries in left_out.items()}
        if only is not None:
            unnamed = {loose(entry.name) for _, entry in self._entries} - set(map(loose, only))
            reasons |= dict.fromkeys(unnamed, "not among the columns to use")
        return reasons | dict.fromkeys(map(loose, ignore), "ignored")

    def _inputs(
        self, ignore: Sequence[str], only: Sequence[str] | None
    ) -> tuple[list[Number | Category | Constant], dict[str, str]]:
        """Return the encodings of all columns but the target, and a note on each column that is left out."""
        reasons = self._reasons_to_leave_out(ignore, only)
        taken = {(table, entry.name) for column in self._columns.values() for table, entry in column.entries.items()}
        inputs = []
        left_out_names: dict[str, str] = {}
        for table, entry in self._entries:
            if (table, entry.name) in taken:
                continue
            if loose(entry.name) in reasons:
                left_out_names.setdefault(loose(entry.name), entry.name)
            else:
                column = self._match_input(entry.name)
                taken.update((other, each.name) for other, each in column.entries.items())
                inputs.append(self._input(column))
        return inputs, {name: f"left out: {reasons[key]}" for key, name in left_out_names.items()}

    def _match_input(self, name: str) -> MatchedColumn:
        try:
            return self._match(name)
        except InputError as error:
            remedy = phrase("{} Leave it out of all tables with {ignore}, or rename it in a {codebook}.", error.remedy)
            raise InputError(error.cause, field="ignore", remedy=remedy) from None

    def _input(self, column: MatchedColumn) -> Number | Category | Constant:
        if loose(column.name) in self._as_text or column.text_tables:
            min_rows = 1 if loose(column.name) in self._rare_allowed else MIN_GROUP_ROWS
            category = column.as_category(
                "ignore", phrase("Map it in a {codebook}, or leave it out with {ignore}."), min_rows
            )
            for table, own in column.categories.items():
                if own.gaps.withheld and column.could_be_biased(own):
                    raise _withholding_error(table, column.name, "ignore")
            return category if category.categories else Constant(name=column.name, text=True)
        number = column.as_number(self._is_private)
        if number and number.spread:
            _check_whole(column.name, column.numbers, "ignore")
        return number if number and number.varies else Constant(name=column.name)

    def _target(self, name: str, task: Task | None) -> Number | Category:
        column = self._match(name)
        for table, entry in column.entries.items():
            if problem := _why_no_target(entry, task):
                cause = f"{table}, column {quoted(column.name)} {problem}."
                raise InputError(cause, field="target", remedy=_ANOTHER_TARGET)
        classes = None if task == "regression" else self._classes(column, task)
        if classes:
            return classes
        _check_whole(column.name, column.numbers, "target")
        number = column.as_number(self._is_private)
        if not number or not number.spread:
            cause = f"Column {quoted(column.name)} has only one value, so there is nothing to learn."
            raise InputError(cause, field="target")
        return number.replace(flags_missing=False)  # rows without a target are left out

    def _classes(self, column: MatchedColumn, task: Task | None) -> Category | None:
        """Return a target's classes, or None if it is better taken as a quantity."""
        must_be_classes = task == "classification" or loose(column.name) in self._as_text or not column.is_numeric
        if not must_be_classes and not all(entry.coded for entry in column.entries.values()):
            return None
        classes = column.as_category(
            "target", phrase("Map it in a {codebook}, or choose another {target}."), min_count=2
        )
        count = len(classes.categories)
        if not must_be_classes and count > MAX_CODED_CLASSES:
            return None
        _check_whole(column.name, column.categories, "target")
        if not 2 <= count <= MAX_CATEGORIES:
            raise InputError(
                f"Column {quoted(column.name)} has {count:,} classes that are not rare.",
                field="target",
                remedy=phrase("Choose another {target}, or ask the owners for {allow_rare}."),
            )
        return classes

    # From each table into the pool.

    def gaps(self, table: str) -> Gaps:
        """Return a table's rows that have no target. Refuse if they cannot be left out."""
        target = self.encoding.target
        if not target:
            return Gaps(count=0)
        column = self._columns[target.name]
        stored = column.numbers.get(table) if isinstance(target, Number) else column.categories.get(table)
        if not stored:
            return Gaps(count=0)
        if stored.gaps.count and not stored.gaps.sealed:
            raise InputError(
                f"{table}, column {quoted(target.name)} is missing in too many rows.",
                field="target",
                remedy=phrase("Its owner must add it again with {target}."),
            )
        return stored.gaps

    def extremes(self, column: Number) -> tuple[float, float]:
        """Return standardised bounds on a column, over all tables."""
        ends = []
        for numbers in self._columns[column.name].numbers.values():
            factor, shift = rescaling(numbers, column)
            ends += [numbers.low * factor + shift, numbers.high * factor + shift]
        return min(ends), max(ends)

    def mapping(self, table: str, encoding: Encoding) -> ColumnMap:
        """Return the map from a table's matrix into `encoding`, which is the pool's, perhaps in another scaling."""
        input_places = [place for kind in encoding.inputs for place in self._columns[kind.name].entries[table].places]
        moves: list[_Move] = []
        for kind in encoding.columns:
            column = self._columns[kind.name]
            # A feature that the table lacks is some column times 0. Its owner is shown which columns a job names, so
            # that column is one that the job uses anyway.
            used_places = column.entries[table].places or input_places
            zero = _Move(place=used_places[0] if used_places else 0, factor=0)
            if isinstance(kind, Category):
                moves += _category_moves(kind, column, table, zero)
            elif isinstance(kind, Number):
                moves += _number_moves(kind, column.numbers.get(table), zero)
            else:
                moves.append(zero)
        factors = [move.factor for move in moves]
        shifts = [move.shift for move in moves]
        flag_factors = [-move.shift if move.flag_follows else 0 for move in moves]
        return ColumnMap(tuple(move.place for move in moves), np.array([factors, shifts, flag_factors], float))


def _check_whole(name: str, stored: Mapping[str, Numbers | Categories], field: str) -> None:
    """Refuse a column of which a table has withheld values."""
    for table, own in stored.items():
        if own.gaps.withheld:
            raise _withholding_error(table, name, field)


def _withholding_error(table: str, name: str, field: str) -> InputError:
    return InputError(
        f"{table}, column {quoted(name)} withholds rare values, and without them the model would be biased.",
        field=field,
        remedy=phrase("Its owner can give it again with a {codebook} that lists them, or with {allow_rare}."),
    )


def _why_no_target(entry: CardColumn, task: Task | None) -> str | None:
    """Return why a table's column cannot be predicted, or None if it can."""
    if entry.numbers:
        return None
    if entry.categories:
        return "holds text" if task == "regression" else None
    return "is withheld as an identifier" if entry.left_out else "is empty"


def _category_moves(pooled: Category, column: MatchedColumn, table: str, zero: _Move) -> list[_Move]:
    """Return a move for each of the pool's categories, from the table's own where it has that one."""
    own_moves = {}
    if own := column.categories.get(table):
        own_moves = {column.key(text): _Move(place, factor=1) for place, text in enumerate(own.spellings, own.place)}
    return [own_moves.get(column.key(category), zero) for category in pooled.categories]


def _number_moves(pooled: Number, own: Numbers | None, zero: _Move) -> list[_Move]:
    """Return the move for a number, and then the one for its flag if the pool has a flag."""
    if own is None:  # the column is empty in this table, so every cell is missing
        value = zero
        flag = zero._replace(shift=1)
    else:
        has_flag = own.scaling.flags_missing
        factor, shift = rescaling(own, pooled)
        if own.typical and factor > MAX_STRETCH:
            raise rounding_error([Feature(pooled.name)])
        value = _Move(own.place, factor, shift, flag_follows=has_flag and pooled.flags_missing)
        flag = _Move(own.place + 1, factor=1) if has_flag else zero
    return [value, flag] if pooled.flags_missing else [value]
