"""Encodes a table before anyone knows what it will be trained for, and writes its card.

For a table that others may use, identifiers and rare values are withheld, and figures are rounded. What a card
withholds is also missing from the matrix, so no job can release it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...learning.privacy.disclosure import MIN_GROUP_ROWS
from ...schemas.jobs import MAX_CELLS, MAX_COLUMNS, ROW_NUMBER
from ..columns import Category, Constant, Number, Texts
from ..encoding import Summary, describe, nothing_to_learn, summary_of
from ..reading.identifiers import why_withheld
from ..reading.inference import LeftOut, are_codes, in_declared_order, label_type
from ..reading.numbers import known
from ..reading.sheet import present
from ..reading.sources import Source
from ..road import IGNORED, Choices, TypedTable, type_table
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
class CardedTable:
    """A table's matrix, the card that describes it, and a summary for its owner."""

    card: Card
    matrix: np.ndarray
    summary: Summary


def card_table(source: Source, choices: Choices, seal_rows: SealRows, discreet: bool) -> CardedTable:
    """Read and encode a table. `discreet` is for one that others may use.

    If a target is named, the rows without one are left out now.
    """
    table = type_table(source, choices, type_target=True, in_pool=not discreet)
    rare_allowed = set(map(table.sheet.find, choices.allow_rare))
    # Others do not even see the name of an ignored column.
    names = [name for name, kind in table.kinds.items() if not (discreet and kind == IGNORED)]
    builder = _CardBuilder(table, seal_rows, discreet)
    offered: dict[str, CardColumn] = {}
    for name in _likely_targets_first(names, table.target):
        min_rows = MIN_GROUP_ROWS if discreet and name not in rare_allowed else 1
        offered[name] = builder.add(name, min_rows)
        table.numbers.free(name)
    if not builder.width:
        raise nothing_to_learn(table.sheet.source, builder.notes)

    card = Card(rows=len(table.sheet), columns=tuple(offered[name] for name in names))
    notes = {name: builder.notes.get(name, f"left out: {IGNORED.reason}") for name in table.kinds}
    return CardedTable(card, builder.take_matrix(), summary_of(table, notes))


def _likely_targets_first(names: list[str], target: str | None) -> list[str]:
    """Put the target and the last column first. Room for codes and gaps is limited, and a target needs it most."""
    named_target = [name for name in names if name == target]
    return list(dict.fromkeys([*named_target, *names[-1:], *names]))


class _CardBuilder:
    """Encodes a sheet's columns one by one, and keeps track of their places in the matrix."""

    def __init__(self, table: TypedTable, seal_rows: SealRows, discreet: bool) -> None:
        sheet = table.sheet
        self.width = 0
        self.notes: dict[str, str] = {}
        """The summary's note on each column so far."""
        self._sheet = sheet
        self._table = table
        self._numbers = table.numbers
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

    def add(self, name: str, min_rows: int) -> CardColumn:
        """Encode a column, and return its entry in the card. What fewer than `min_rows` rows have is withheld."""
        kind = self._table.kinds[name]
        is_target = name == self._table.target
        is_text = isinstance(kind, Category) or (isinstance(kind, Constant) and kind.text)
        is_numeric = not (is_text or name in self._table.categorical or isinstance(kind, LeftOut))
        values = known(self._numbers.read(name)) if is_numeric else None
        if values is not None:
            distinct = len(np.unique(values))
        else:
            distinct = len(kind.categories) if isinstance(kind, Category) else 0

        is_vouched_for = min_rows == 1 or is_target or name in self._table.categorical or self._agreed_levels(name)
        if not isinstance(kind, LeftOut) and not is_vouched_for and (reason := why_withheld(name, values, distinct)):
            # A note is stored and printed as data, so it spells the flag in every front end.
            flag = "--categorical" if is_text else "--allow-rare"
            kind = LeftOut(f"{reason}. {flag} keeps it")
        self.notes[name] = describe(kind, self._table, name)
        if isinstance(kind, LeftOut):
            return CardColumn(name=name, left_out=True, why_left_out=kind.reason)
        filled = present(self._sheet.columns[name]).sum()
        if filled < min_rows:
            if filled:
                self.notes[name] = "too few values, so it counts as empty"
            return CardColumn(name=name)
        if isinstance(kind, Constant):  # in this table. In a pool it may vary.
            self.notes[name] = "constant"
        if values is None:
            return CardColumn(name=name, categories=self._add_categories(name, min_rows, note_rare=True))

        numbers = self._add_numbers(name, min_rows)
        coded = are_codes(values) and not numbers.scaling.unit_name
        categories = None
        if coded and distinct <= self._codes_left:  # a job may want them as classes
            self._codes_left -= distinct
            categories = self._add_categories(name, min_rows, note_rare=is_target)
        return CardColumn(name=name, numbers=numbers, categories=categories, coded=coded)

    def _agreed_levels(self, name: str) -> tuple[str, ...]:
        """Return the levels that a codebook lists. Those of a typed file come from its rows, so they can be rare."""
        declared = self._sheet.declared.get(name)
        return declared.levels if declared and declared.agreed else ()

    def _add_categories(self, name: str, min_rows: int, note_rare: bool) -> Categories:
        """Store a column one-hot, without its rare categories."""
        texts = Texts.of(self._sheet.columns[name])
        counts = np.bincount(texts.codes[texts.codes >= 0], minlength=len(texts.spellings))
        code_of = {spelling: code for code, spelling in enumerate(texts.spellings) if counts[code] >= min_rows}
        spellings = in_declared_order(self._sheet, name, list(code_of))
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
            declared=self._agreed_levels(name),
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
        declared = self._sheet.declared.get(name)
        kind = self._table.kinds[name]
        scaling = scaling.replace(
            flags_missing=bool(missing.sum() >= min_rows),
            unit_name=declared.unit if declared else None,
            percent=kind.percent if isinstance(kind, Number) else None,
        )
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
