"""Encodes a table before anyone knows what it will be trained for, and writes its card.

For a table that others may use, identifiers and rare values are withheld, and figures are rounded. What a card
withholds is also missing from the matrix, so no job can release it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...learning.privacy.disclosure import MIN_GROUP_ROWS
from ...schemas.errors import InputError
from ...schemas.jobs import MAX_CELLS, MAX_COLUMNS, ROW_NUMBER
from ..columns import Category, Constant, Number, Texts
from ..encoding import Summary, describe, drop_rows_without, expected_names
from ..reading.identifiers import why_withheld
from ..reading.inference import LeftOut, are_codes, in_order, infer_input, label_type
from ..reading.numbers import NumberReader
from ..reading.options import Reading
from ..reading.sheet import Sheet, loose, present
from ..reading.sources import Source
from ..road import read_table
from .cards import Card, CardColumn, Categories, Gaps, Numbers

SealRows = Callable[[bytes], dict[str, bytes]]
"""Seals packed row numbers to each worker."""

_MAX_CODE_COLUMNS = 256
"""The matrix columns that may go to storing codes a second time, as categories."""
_MAX_LISTED_GAPS = 200_000
_COUNT_BITS = 2
"""A category's count keeps this many leading bits."""
_SPREAD_BITS = 6
"""A spread keeps this many leading bits, and a mean is rounded to the same step."""
_RANGE_STEP = 0.25
"""A column's range is rounded outwards to this many spreads."""


@dataclass(frozen=True)
class Choices:
    """What a user says about a table's columns."""

    target: str | None = None
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    allow_rare: Sequence[str] = ()
    """Columns of which nothing is withheld."""
    reading: Reading = field(default_factory=Reading)


@dataclass(frozen=True)
class CardedTable:
    """A table's matrix, the card that describes it, and a summary for its owner."""

    card: Card
    matrix: np.ndarray
    summary: Summary


def card_table(source: Source, choices: Choices, seal_rows: SealRows, discreet: bool) -> CardedTable:
    """Read and encode a table. `discreet` is for one that others may use.

    If a target is named, the rows without one are left out now.
    """
    expected = expected_names(choices.target, choices.ignore, choices.categorical)
    sheet = read_table(source, choices.reading, expected)
    # In a pool, a column to ignore need not be in every file.
    in_file = set(map(loose, sheet.columns))
    ignored = {sheet.find(name) for name in choices.ignore if discreet or loose(name) in in_file}
    target = sheet.find(choices.target) if choices.target else None
    as_text = set(map(sheet.find, choices.categorical))
    without_target = drop_rows_without(sheet, target) if target else 0
    numbers = NumberReader(sheet, choices.reading.decimal)
    rare_allowed = set(map(sheet.find, choices.allow_rare))

    # Others do not even see the name of an ignored column.
    names = [name for name in sheet.columns if not (discreet and name in ignored)]
    builder = _CardBuilder(sheet, numbers, seal_rows, discreet)
    offered: dict[str, CardColumn] = {}
    for name in _likely_targets_first(names, target):
        if name in ignored:
            offered[name] = CardColumn(name=name, left_out=True)
            continue
        min_rows = MIN_GROUP_ROWS if discreet and name not in rare_allowed else 1
        offered[name] = builder.add(name, min_rows, categorical=name in as_text, is_target=name == target)
        numbers.free(name)
    if not builder.width:
        raise InputError(f"{sheet.source} has no column to learn from: each is empty, ignored or an identifier.")

    card = Card(rows=len(sheet), columns=tuple(offered[name] for name in names))
    notes = {name: builder.notes.get(name, "left out: ignored") for name in sheet.columns}
    summary = Summary(rows=len(sheet), rows_without_target=without_target, columns=notes)
    return CardedTable(card, builder.take_matrix(), summary)


def _likely_targets_first(names: list[str], target: str | None) -> list[str]:
    """Put the target and the last column first. Room for codes and gaps is limited, and a target needs it most."""
    named_target = [name for name in names if name == target]
    return list(dict.fromkeys([*named_target, *names[-1:], *names]))


class _CardBuilder:
    """Encodes a sheet's columns one by one, and keeps track of their places in the matrix."""

    def __init__(self, sheet: Sheet, numbers: NumberReader, seal_rows: SealRows, discreet: bool) -> None:
        self.width = 0
        self.notes: dict[str, str] = {}
        """The summary's note on each column so far."""
        self._sheet = sheet
        self._numbers = numbers
        self._seal_rows = seal_rows
        self._discreet = discreet
        self._blocks: list[np.ndarray] = []
        # In a secret order, the numbers of the rows with a gap tell a worker only how many there are.
        self._row_order = np.random.default_rng().permutation(len(sheet)) if discreet else np.arange(len(sheet))
        self._gaps_left = _MAX_LISTED_GAPS if discreet else math.inf
        # Each column may need two places, for its numbers and its flag. Codes get half of what remains.
        spare_width = min(MAX_COLUMNS, MAX_CELLS // len(sheet)) - 2 * len(sheet.columns)
        self._codes_left = min(_MAX_CODE_COLUMNS, spare_width // 2)

    def take_matrix(self) -> np.ndarray:
        """Return the encoded columns as one matrix. Each block is freed as it is copied, so none is held twice."""
        matrix = np.empty((len(self._sheet), self.width), order="F")
        end = self.width
        while self._blocks:
            block = self._blocks.pop()
            start = end - block.shape[1]
            matrix[:, start:end] = block[self._row_order]
            end = start
        return matrix

    def add(self, name: str, min_rows: int, categorical: bool, is_target: bool) -> CardColumn:
        """Encode a column, and return its entry in the card. What fewer than `min_rows` rows have is withheld."""
        kind = infer_input(self._sheet, self._numbers, name, categorical)
        is_text = isinstance(kind, Category) or (isinstance(kind, Constant) and kind.text)
        is_numeric = not (is_text or categorical or isinstance(kind, LeftOut))
        known = self._known_numbers(name) if is_numeric else None
        if known is not None:
            distinct = len(np.unique(known))
        else:
            distinct = len(kind.categories) if isinstance(kind, Category) else 0

        is_vouched_for = min_rows == 1 or categorical or is_target
        reason = None if is_vouched_for else why_withheld(name, known, distinct)
        if reason:
            # A note is stored and printed as data, so it spells the flag in every front end.
            flag = "--categorical" if is_text else "--allow-rare"
            kind = LeftOut(f"{reason}. {flag} keeps it")
        self.notes[name] = "constant" if isinstance(kind, Constant) else describe(kind, self._sheet, name)
        if isinstance(kind, LeftOut):
            return CardColumn(name=name, left_out=True)
        if present(self._sheet.columns[name]).sum() < min_rows:
            self.notes[name] = "too few values, so it counts as empty"
            return CardColumn(name=name)
        if known is None:
            return CardColumn(name=name, categories=self._add_categories(name, min_rows, note_rare=True))

        numbers = self._add_numbers(name, min_rows)
        coded = are_codes(known)
        categories = None
        if coded and distinct <= self._codes_left:  # a job may want them as classes
            self._codes_left -= distinct
            categories = self._add_categories(name, min_rows, note_rare=is_target)
        return CardColumn(name=name, numbers=numbers, categories=categories, coded=coded)

    def _known_numbers(self, name: str) -> np.ndarray:
        values = self._numbers.read(name)
        return values[~np.isnan(values)]

    def _add_categories(self, name: str, min_rows: int, note_rare: bool) -> Categories:
        """Store a column one-hot, without its rare categories."""
        texts = Texts.of(self._sheet.columns[name])
        counts = np.bincount(texts.codes[texts.codes >= 0], minlength=len(texts.spellings))
        code_of = {spelling: code for code, spelling in enumerate(texts.spellings) if counts[code] >= min_rows}
        spellings = in_order(list(code_of))
        rare = len(texts.spellings) - len(spellings)
        if rare and note_rare:
            self.notes[name] += f"; {rare:,} with under {min_rows} rows withheld"
        self._sheet.check_encoded_size(len(spellings))
        codes = np.array([code_of[spelling] for spelling in spellings], int)
        block = texts.codes[:, None] == codes
        return Categories(
            spellings=spellings,
            at_least=tuple(_rounded_down(int(count)) for count in counts[codes]),
            place=self._place(block),
            spelled_as=label_type(self._sheet, name, texts),
            gaps=self._gaps(~block.any(axis=1), withheld=rare > 0),
        )

    def _add_numbers(self, name: str, min_rows: int) -> Numbers:
        """Store a column standardised."""
        values = self._numbers.read(name)
        missing = np.isnan(values)
        distinct, counts = np.unique(values[~missing], return_counts=True)
        # A mean and a spread would give away the few values that differ from all others.
        exceptions = counts.sum() - counts.max()
        withheld = bool(0 < exceptions < min_rows <= counts.max())
        if withheld:
            values = np.where(missing, values, distinct[counts.argmax()])
            self.notes[name] += f"; {exceptions} that differ from all others withheld"
        scaling = Number.fit(name, values)
        if self._discreet:
            scaling = _rounded(scaling)
        scaling = scaling.replace(flags_missing=bool(missing.sum() >= min_rows))
        block = scaling.standardise(values)
        low, high = _blurred_range(block[~missing, 0], min_rows)
        return Numbers(
            scaling=scaling, place=self._place(block), low=low, high=high, gaps=self._gaps(missing, withheld)
        )

    def _place(self, block: np.ndarray) -> int:
        """Append columns to the matrix, and return the place of the first."""
        place = self.width
        self.width += block.shape[1]
        self._sheet.check_encoded_size(self.width)
        self._blocks.append(block)
        return place

    def _gaps(self, lacking: np.ndarray, withheld: bool) -> Gaps:
        """Count the rows that lack a value, and list them for the workers while there is room."""
        rows = np.flatnonzero(lacking[self._row_order]).astype(ROW_NUMBER)
        if not 0 < len(rows) <= self._gaps_left:
            return Gaps(count=len(rows), withheld=withheld)
        self._gaps_left -= len(rows)
        return Gaps(count=len(rows), withheld=withheld, sealed=self._seal_rows(rows.tobytes()))


def _rounded_down(count: int) -> int:
    dropped_bits = max(0, count.bit_length() - _COUNT_BITS)
    return count >> dropped_bits << dropped_bits


def _blurred_range(standardised: np.ndarray, min_rows: int) -> tuple[float, float]:
    """Return bounds that leave out the outermost few values, and lie at least half a step beyond the others."""
    ascending = np.sort(standardised)
    low, high = sorted([ascending[min_rows - 1], ascending[-min_rows]])  # with few rows the two can cross
    return math.floor(low / _RANGE_STEP - 0.5) * _RANGE_STEP, math.ceil(high / _RANGE_STEP + 0.5) * _RANGE_STEP


def _rounded(scaling: Number) -> Number:
    """Round a scaling to a 32nd of its spread or finer.

    Exact figures for two versions of a table would give away the row that differs.
    """
    if not scaling.spread:
        return scaling
    _, spread_exponent = math.frexp(scaling.spread)
    step = 2.0 ** (spread_exponent - _SPREAD_BITS)
    centre = round(scaling.centre / step) * step
    spread = math.ceil(scaling.spread / step) * step
    # The exponent was that of the largest value. Now it follows from the rounded figures alone.
    _, shift = math.frexp(max(abs(centre), spread))
    return scaling.replace(
        exponent=scaling.exponent + shift, centre=math.ldexp(centre, -shift), spread=math.ldexp(spread, -shift)
    )
