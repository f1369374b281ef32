"""Encodes a table before anyone knows what it will be trained for, and writes its card.

The card is all that another user needs to pool the table, and all that they see of it. What a card withholds is
also missing from the matrix, so no job can release it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...learning.privacy.disclosure import MIN_GROUP_ROWS
from ...schemas.errors import InputError
from ...schemas.jobs import MAX_CELLS, MAX_COLUMNS, ROW_NUMBER
from ...schemas.wire import Index, Record
from ..columns import Category, Constant, LabelType, Number, Texts
from ..encoding import Reading, Summary, describe, drop_rows_without
from ..reading.identifiers import why_withheld
from ..reading.inference import LeftOut, are_codes, in_order, infer_input, label_type
from ..reading.numbers import NumberReader
from ..reading.sheet import Sheet, check_size, loose, present
from ..reading.sources import Source, read_sheet

_MAX_CODE_COLUMNS = 256
_MAX_LISTED_GAPS = 200_000


class Gaps(Record):
    """The rows in which a column is missing or withheld. A job that predicts the column leaves them out."""

    count: Index
    withheld: bool = False
    sealed: dict[str, bytes] | None = None
    """Their numbers, for each worker. None if there are none, or too many to list."""


class Numbers(Record):
    scaling: Number
    place: Index
    """In the matrix. The flag for missing cells comes next."""
    low: float
    high: float
    """Standardised, without the few outermost values, and rounded outwards."""
    gaps: Gaps


class Categories(Record):
    spellings: tuple[str, ...]
    at_least: tuple[int, ...]
    """The rows of each, rounded down."""
    place: Index
    spelled_as: LabelType
    gaps: Gaps


class Offered(Record):
    """An empty column has neither numbers nor categories. One of codes, such as 0 and 1, can have both."""

    name: str
    numbers: Numbers | None = None
    categories: Categories | None = None
    coded: bool = False
    left_out: bool = False

    @property
    def places(self) -> list[int]:
        parts = [(self.numbers.place, len(self.numbers.scaling.features))] if self.numbers else []
        parts += [(self.categories.place, len(self.categories.spellings))] if self.categories else []
        return [place + offset for place, count in parts for offset in range(count)]

    def facts(self) -> dict[str, Any]:
        scaling, part = self.numbers and self.numbers.scaling, self.numbers or self.categories
        return {
            "name": self.name,
            "mean": scaling and scaling.origin,
            "spread": scaling and scaling.unit,
            "categories": self.categories and self.categories.spellings,
            "gaps": part.gaps.count if part else "withheld" if self.left_out else "empty",
        }


class Card(Record):
    rows: int
    columns: tuple[Offered, ...]


@dataclass(frozen=True)
class CardedTable:
    card: Card
    matrix: np.ndarray
    summary: Summary


SealRows = Callable[[bytes], dict[str, bytes]]


@dataclass(frozen=True)
class Choices:
    """What a user says about a table's columns."""

    target: str | None = None
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    allow_rare: Sequence[str] = ()
    """Columns of which nothing is withheld."""
    reading: Reading = field(default_factory=Reading)


def card_table(source: Source, choices: Choices, seal_rows: SealRows, discreet: bool) -> CardedTable:
    """`discreet` is for a table that others may use. With a target, rows without one are left out now."""
    target, ignore, categorical, reading = choices.target, choices.ignore, choices.categorical, choices.reading
    sheet = read_sheet(source, [*filter(None, [target]), *ignore, *categorical], reading.sheet)
    # In a pool, a column to ignore need not be in every file.
    listed = set(map(loose, sheet.columns))
    ignored = {sheet.find(name) for name in ignore if discreet or loose(name) in listed}
    target, as_text = target and sheet.find(target), set(map(sheet.find, categorical))
    without_target = drop_rows_without(sheet, target) if target else 0
    builder = _Builder(sheet, NumberReader(sheet, reading.decimal), seal_rows, discreet)
    allowed = set(map(sheet.find, choices.allow_rare))
    names = [name for name in sheet.columns if not (discreet and name in ignored)]
    # Room for codes and gaps is limited, and goes first to the columns where a target usually stands.
    by_chance = dict.fromkeys([*(name for name in names if name == target), *names[-1:], *names])
    offered = {
        name: Offered(name=name, left_out=True)
        if name in ignored
        else builder.offer(name, name in as_text, name == target, name in allowed)
        for name in by_chance
    }
    if not builder.width:
        raise InputError(f"{sheet.source} has no column to learn from: each is empty, ignored or an identifier.")
    columns = {name: builder.notes.get(name, "left out: ignored") for name in sheet.columns}
    summary = Summary(rows=len(sheet), rows_without_target=without_target, columns=columns)
    return CardedTable(Card(rows=len(sheet), columns=tuple(map(offered.__getitem__, names))), builder.matrix(), summary)


class _Builder:
    def __init__(self, sheet: Sheet, numbers: NumberReader, seal_rows: SealRows, discreet: bool) -> None:
        self._sheet, self._numbers, self._seal_rows, self._discreet = sheet, numbers, seal_rows, discreet
        # In a secret order, the numbers of the rows with a gap tell a worker only how many there are.
        self._order = np.random.default_rng().permutation(len(sheet)) if discreet else np.arange(len(sheet))
        self._blocks: list[np.ndarray] = []
        self._gaps_left = _MAX_LISTED_GAPS if discreet else math.inf
        spare = min(MAX_COLUMNS, MAX_CELLS // len(sheet)) - 2 * len(sheet.columns)
        self._codes_left = min(_MAX_CODE_COLUMNS, spare // 2)
        self.width, self.notes = 0, dict[str, str]()

    def matrix(self) -> np.ndarray:
        matrix, end = np.empty((len(self._sheet), self.width), order="F"), self.width
        while self._blocks:
            block = self._blocks.pop()
            matrix[:, end - block.shape[1] : end], end = block[self._order], end - block.shape[1]
        return matrix

    def _place(self, block: np.ndarray) -> int:
        self.width += block.shape[1]
        check_size(f"{self._sheet.source}, once encoded,", len(self._sheet), self.width)
        self._blocks.append(block)
        return self.width - block.shape[1]

    def _gaps(self, lacking: np.ndarray, withheld: bool) -> Gaps:
        rows = np.flatnonzero(lacking[self._order]).astype(ROW_NUMBER)
        if not 0 < len(rows) <= self._gaps_left:
            return Gaps(count=len(rows), withheld=withheld)
        self._gaps_left -= len(rows)
        return Gaps(count=len(rows), withheld=withheld, sealed=self._seal_rows(rows.tobytes()))

    def offer(self, name: str, categorical: bool, is_target: bool, allowed: bool) -> Offered:
        offered = self._offer(name, categorical, is_target, allowed)
        self._numbers.let_go(name)
        return offered

    def _offer(self, name: str, categorical: bool, is_target: bool, allowed: bool) -> Offered:
        kind, fewest = infer_input(self._sheet, self._numbers, name, categorical), MIN_GROUP_ROWS
        if allowed or not self._discreet:
            fewest = 1
        is_text = isinstance(kind, Category) or (isinstance(kind, Constant) and kind.text)
        values = None if is_text or isinstance(kind, LeftOut) or categorical else self._numbers.read(name)
        known = None if values is None else values[~np.isnan(values)]
        distinct = len(kind.categories) if isinstance(kind, Category) else 0 if known is None else len(np.unique(known))
        if fewest > 1 and not (categorical or is_target) and (reason := why_withheld(name, known, distinct)):
            kind = LeftOut(f"{reason}. {'--categorical' if is_text else '--allow-rare'} keeps it")
        self.notes[name] = "constant" if isinstance(kind, Constant) else describe(kind, self._sheet, name)
        if isinstance(kind, LeftOut):
            return Offered(name=name, left_out=True)
        if present(self._sheet.columns[name]).sum() < fewest:
            self.notes[name] = "too few values, so it counts as empty"
            return Offered(name=name)
        if values is None or known is None:
            return Offered(name=name, categories=self._categories(name, fewest))
        numbers, coded = self._numbers_of(name, values, fewest), are_codes(known)
        if coded and distinct <= self._codes_left:
            self._codes_left -= distinct
            return Offered(name=name, numbers=numbers, categories=self._categories(name, fewest, is_target), coded=True)
        return Offered(name=name, numbers=numbers, coded=coded)

    def _categories(self, name: str, fewest: int, noted: bool = True) -> Categories:
        texts = Texts.of(self._sheet.columns[name])
        counts = np.bincount(texts.codes + 1, minlength=len(texts.spellings) + 1)[1:]
        code_of = {spelling: code for code, spelling in enumerate(texts.spellings) if counts[code] >= fewest}
        spellings = in_order(list(code_of))
        if (rare := len(texts.spellings) - len(spellings)) and noted:
            self.notes[name] += f"; {rare:,} with under {fewest} rows withheld"
        check_size(f"{self._sheet.source}, once encoded,", len(self._sheet), len(spellings))
        block = texts.codes[:, None] == np.array([code_of[spelling] for spelling in spellings], int)
        return Categories(
            spellings=spellings,
            at_least=tuple(_roughly(int(counts[code_of[spelling]])) for spelling in spellings),
            place=self._place(block),
            spelled_as=label_type(self._sheet, name, texts),
            gaps=self._gaps(~block.any(1), bool(rare)),
        )

    def _numbers_of(self, name: str, values: np.ndarray, fewest: int) -> Numbers:
        missing = np.isnan(values)
        distinct, counts = np.unique(values[~missing], return_counts=True)
        # A mean and a spread would give away the few values that differ from all others.
        if withheld := bool(0 < (odd := counts.sum() - counts.max()) < fewest <= counts.max()):
            values = np.where(missing, values, distinct[counts.argmax()])
            self.notes[name] += f"; {odd} that differ from all others withheld"
        scaling = Number.fit(name, values)
        scaling = (_rounded(scaling) if self._discreet else scaling).replace(
            flags_missing=bool(missing.sum() >= fewest)
        )
        block = scaling.standardise(values)
        ends = sorted(np.sort(block[~missing, 0])[[fewest - 1, -fewest]])
        low, high = math.floor(4 * ends[0] - 0.5) / 4, math.ceil(4 * ends[1] + 0.5) / 4
        return Numbers(
            scaling=scaling, place=self._place(block), low=low, high=high, gaps=self._gaps(missing, withheld)
        )


def _roughly(count: int) -> int:
    dropped_bits = max(0, count.bit_length() - 2)
    return count >> dropped_bits << dropped_bits


def _rounded(scaling: Number) -> Number:
    """To a 32nd of the spread. Exact figures for two versions of a table would give away the row that differs."""
    if not scaling.spread:
        return scaling
    step = 2.0 ** (math.frexp(scaling.spread)[1] - 6)
    centre, spread = round(scaling.centre / step) * step, math.ceil(scaling.spread / step) * step
    power = math.frexp(max(abs(centre), spread))[1]
    return scaling.replace(
        exponent=scaling.exponent + power, centre=math.ldexp(centre, -power), spread=math.ldexp(spread, -power)
    )
