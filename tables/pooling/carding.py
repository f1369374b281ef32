"""Encodes a table before anyone knows what it will be trained for, and writes its card.

The card stands outside differential privacy. So for a table that others may use, it leaves out identifiers and the
names of rare categories, and its figures are coarse. When the table is replaced, the card stays as it was, since the
difference between two cards would describe the rows that differ.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ...learning.privacy.disclosure import MIN_GROUP_ROWS
from ...schemas.errors import InputError
from ...schemas.jobs import MAX_CELLS, MAX_COLUMNS, ROW_NUMBER, People, key_places
from ...schemas.wording import phrase
from ...sharing.ring import PRECISION
from ..columns import Category, Constant, Number, Texts, category_key
from ..encoding import Summary, describe, nothing_to_learn, summary_of
from ..linking.keys import Keys, read_keys
from ..reading.dates import convert_to_days
from ..reading.identifiers import is_named_like_personal, why_withheld
from ..reading.inference import DATE, LeftOut, are_codes, in_declared_order, label_type
from ..reading.numbers import known
from ..reading.sheet import loose, present
from ..reading.sources import Source
from ..road import IGNORED, Choices, TypedTable, type_table
from .cards import RARE_COLUMNS, Card, CardColumn, Categories, Gaps, Key, Numbers, rare_code
from .coarse import Figures
from .listing import listed
from .people import weights_of

SealRows = Callable[[bytes], dict[str, bytes]]
"""Seals packed row numbers to each worker."""

_MAX_CODE_COLUMNS = 256
"""The matrix columns that may go to storing codes a second time, as categories."""
_MAX_STUDY_COLUMNS = 512
_MAX_LISTED_GAPS = 200_000
_COUNT_BITS = 2
"""A category's count keeps this many leading bits."""
_OPPOSITES: dict[tuple[str, ...], tuple[str, ...]] = {
    (usual,): (rare,)
    for usual, rare in [("0", "1"), ("False", "True"), ("FALSE", "TRUE"), ("no", "yes"), ("No", "Yes"), ("N", "Y")]
}
"""A column whose only common value is one of these gets the other too, whether or not any row has it."""


@dataclass(frozen=True)
class CardedTable:
    """A table's matrix, the card that describes it, and a summary for its owner."""

    card: Card
    matrix: np.ndarray
    summary: Summary
    people: People | None
    changed: tuple[str, ...]
    """The columns that the earlier card could not go on describing."""

    @property
    def key_column(self) -> int | None:
        """The first column of its key's hash, if it has a key."""
        return self.card.key.place if self.card.key else None

    @property
    def keys(self) -> np.ndarray | None:
        """The hashes of its rows' keys, if it has a key."""
        return self.matrix[:, key_places(self.key_column)] if self.card.key else None

    def check_unchanged(self) -> None:
        """Refuse a replacement whose card differs from the one that others may have seen."""
        if self.changed:
            raise InputError(
                f"The card would change for {listed(self.changed)}. Whoever has seen the old card could learn from "
                "that about the rows that differ.",
                field="new_card",
                remedy=phrase("If many rows differ, or the change comes from a codebook, pass {new_card}."),
            )


def card_table(
    source: Source,
    choices: Choices,
    seal_rows: SealRows,
    discreet: bool,
    earlier: Card | None = None,
    in_pool: bool = False,
) -> CardedTable:
    """Read and encode a table. `discreet` is for one that others may use, and `earlier` is the card that it had.

    A table `in_pool` is the submitter's own, and is read for one job. If a target is named, the rows without one are
    left out now.
    """
    if earlier and earlier.person and not choices.person:
        choices = replace(choices, person=earlier.person)
    if earlier and earlier.key and not choices.key:
        choices = replace(choices, key=earlier.key.columns)
    table = type_table(source, choices, type_target=True, in_pool=in_pool)
    keys = read_keys(table.sheet, choices.key) if choices.key else None
    weights = weights_of(table, choices.person, keys) if discreet else None
    entries = {entry.name: entry for entry in earlier.columns} if earlier else {}
    rare_allowed = set(map(loose, choices.allow_rare))
    # Others do not even see the name of an ignored column.
    names = [name for name, kind in table.kinds.items() if in_pool or kind != IGNORED]
    unstored = [*([weights.column] if weights else []), *(keys.columns if keys else [])]
    names = [name for name in names if name not in unstored]
    builder = _CardBuilder(table, seal_rows, discreet, weights.persons if weights else None, choices.for_studies)
    offered: dict[str, CardColumn] = {}
    for name in _likely_targets_first(names, table.target):
        min_rows = MIN_GROUP_ROWS if discreet and loose(name) not in rare_allowed else 1
        offered[name] = builder.add(name, min_rows, entries.get(name))
        table.numbers.free(name)
    if not builder.width and choices.mentioned is None and not keys:
        raise nothing_to_learn(table.sheet.source, builder.notes)

    notes = {name: builder.notes.get(name, f"left out: {IGNORED.reason}") for name in table.kinds}
    people = None
    if weights:
        people = People(count=weights.people, weight_column=builder.place(weights.of_rows[:, None]))
        notes[weights.column] = f"left out: it says whose each row is. Private jobs count {weights.people:,} people"
    key = None
    if keys:
        key = builder.add_key(keys)
        if keys.empty_rows:
            table.sheet.notes.append(f"The key is missing in {keys.empty_rows:,} rows, which match nothing.")
        people_note = f". Private jobs count {weights.people:,} people" if weights else ""
        notes |= dict.fromkeys(keys.columns, f"the key, which only a join can use{people_note}")
    columns = tuple(offered[name] for name in names)
    card = Card(rows=len(table.sheet), columns=columns, person=weights and weights.column, key=key)
    changed = [
        name
        for name in names
        if name in builder.changed or _forms(offered[name]) != _forms(entries.get(name, offered[name]))
    ]
    return CardedTable(card, builder.take_matrix(), summary_of(table, notes), people, tuple(changed))


def _forms(entry: CardColumn) -> tuple[bool, bool]:
    """Return whether a column is stored as numbers, and whether as categories."""
    return entry.numbers is not None and not entry.left_out, entry.categories is not None


def _likely_targets_first(names: list[str], target: str | None) -> list[str]:
    """Put the target and the last column first. Room for codes and gaps is limited, and a target needs it most."""
    named_target = [name for name in names if name == target]
    return list(dict.fromkeys([*named_target, *names[-1:], *names]))


class _CardBuilder:
    """Encodes a sheet's columns one by one, and keeps track of their places in the matrix."""

    def __init__(
        self, table: TypedTable, seal_rows: SealRows, discreet: bool, persons: np.ndarray | None, for_studies: bool
    ) -> None:
        sheet = table.sheet
        self.width = 0
        self.notes: dict[str, str] = {}
        """The summary's note on each column so far."""
        self.changed: set[str] = set()
        """The columns whose earlier figures no longer hold."""
        self._sheet = sheet
        self._table = table
        self._numbers = table.numbers
        self._seal_rows = seal_rows
        self._discreet = discreet
        self._persons = persons
        """Whose each row is, if a person may have several. What is rare is then judged by people."""
        self._blocks: list[np.ndarray] = []
        # In a secret order, the numbers of the rows with a gap tell a worker only how many there are.
        self._row_order = np.random.default_rng().permutation(len(sheet)) if discreet else np.arange(len(sheet))
        self._gaps_left = _MAX_LISTED_GAPS if discreet else math.inf
        # Each column may need two places, for its numbers and its flag. Codes get half of what remains.
        spare_width = min(MAX_COLUMNS, MAX_CELLS // len(sheet)) - 2 * len(sheet.columns)
        self._codes_left = min(_MAX_CODE_COLUMNS, spare_width // 2)
        self._for_studies = for_studies
        self._study_columns_left = min(_MAX_STUDY_COLUMNS, spare_width // 2 - 1) if for_studies else 0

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

    def add(self, name: str, min_rows: int, earlier: CardColumn | None) -> CardColumn:
        """Encode a column, and return its entry in the card, which does not show what under `min_rows` rows have."""
        earlier = earlier or CardColumn(name=name)
        kind = self._table.kinds[name]
        if kind == DATE and self._for_studies and (entry := self._add_date(name, min_rows, earlier.numbers)):
            return entry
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
        filled = self._count_people(present(self._sheet.columns[name]))
        if filled < min_rows:
            if filled:
                self.notes[name] = "too few values, so it counts as empty"
            return CardColumn(name=name)
        if isinstance(kind, Constant):  # in this table. In a pool it may vary.
            self.notes[name] = "constant"
        if values is None:
            return CardColumn(
                name=name, categories=self._add_categories(name, min_rows, earlier.categories, note_rare=True)
            )

        numbers = self._add_numbers(name, min_rows, earlier.numbers)
        coded = are_codes(values) and not numbers.scaling.unit_name
        categories = None
        if coded and distinct <= self._codes_left:  # a job may want them as classes
            self._codes_left -= distinct
            categories = self._add_categories(name, min_rows, earlier.categories, note_rare=is_target)
        return CardColumn(name=name, numbers=numbers, categories=categories, coded=coded)

    def _add_date(self, name: str, min_rows: int, earlier: Numbers | None) -> CardColumn | None:
        """Store a date that training leaves out, unless it identifies people or its spelling is ambiguous."""
        filled = self._count_people(present(self._sheet.columns[name]))
        if filled < min_rows or (min_rows > 1 and is_named_like_personal(name)) or not self._has_room(2):
            return None
        try:
            convert_to_days(self._sheet, name)
        except InputError:
            return None
        self.notes[name] = f"left out: {DATE.reason}. Filters and formulas can use it as it is"
        numbers = self._add_numbers(name, min_rows, earlier)
        return CardColumn(name=name, numbers=numbers, left_out=True, why_left_out=DATE.reason)

    def _has_room(self, columns: int) -> bool:
        """Take some of the room for the columns that only studies read, if there is enough."""
        if columns > self._study_columns_left:
            return False
        self._study_columns_left -= columns
        return True

    def _count_people(self, is_chosen: np.ndarray) -> int:
        return int(is_chosen.sum()) if self._persons is None else len(np.unique(self._persons[is_chosen]))

    def _agreed_levels(self, name: str) -> tuple[str, ...]:
        """Return the levels that a codebook lists. Those of a typed file come from its rows, so they can be rare."""
        declared = self._sheet.declared.get(name)
        return declared.levels if declared and declared.agreed else ()

    def _add_categories(self, name: str, min_rows: int, earlier: Categories | None, note_rare: bool) -> Categories:
        """Store a column one-hot. A rare category gets a place only if naming it says nothing about the rows."""
        texts = Texts.of(self._sheet.columns[name])
        found = texts.codes
        if self._persons is not None:
            found = np.unique(np.c_[found, self._persons], axis=0)[:, 0]
        counts = np.bincount(found[found >= 0], minlength=len(texts.spellings))
        code_of = {category_key(spelling): code for code, spelling in enumerate(texts.spellings)}
        common = {
            spelling: int(count) for spelling, count in zip(texts.spellings, counts, strict=True) if count >= min_rows
        }
        named = dict(common)
        if self._discreet:
            expected = [*self._agreed_levels(name), *_OPPOSITES.get(tuple(map(category_key, common)), ())]
            known_keys = set(map(category_key, common))
            named = {spelling: _rounded_down(count) for spelling, count in common.items()}
            named |= {spelling: 0 for spelling in expected if category_key(spelling) not in known_keys}
        named = {spelling: named[spelling] for spelling in in_declared_order(self._sheet, name, list(named))}
        withheld = not code_of.keys() <= set(map(category_key, named))
        if earlier and _can_stay(earlier, named, set(code_of)):
            named = dict(zip(earlier.spellings, earlier.at_least, strict=True))
            withheld = earlier.gaps.withheld
        elif earlier:
            self.changed.add(name)

        unnamed = len(code_of.keys() - set(map(category_key, named)))
        if unnamed and note_rare:
            self.notes[name] += f"; {unnamed:,} with under {min_rows} rows withheld"
        self._sheet.check_encoded_size(len(named))
        codes = np.array([code_of.get(category_key(spelling), len(code_of)) for spelling in named], int)
        rare_codes = [0 if code in codes else rare_code(spelling) for code, spelling in enumerate(texts.spellings)]
        return Categories(
            spellings=tuple(named),
            at_least=tuple(named.values()),
            place=self.place(texts.codes[:, None] == codes),
            spelled_as=label_type(self._sheet, name, texts),
            gaps=self._gaps(texts.codes < 0, withheld),
            declared=self._agreed_levels(name),
            is_exact=not self._discreet,
            rare_place=self._add_rare(np.array([*rare_codes, 0])[texts.codes]) if withheld else None,
        )

    def _add_rare(self, codes: np.ndarray) -> int | None:
        """Store each row's code for a withheld category, which is 0 where it has none."""
        return self.place(np.c_[codes > 0, *_split(codes)]) if self._has_room(RARE_COLUMNS) else None

    def _add_numbers(self, name: str, min_rows: int, earlier: Numbers | None) -> Numbers:
        """Store a column scaled, with every value as it is."""
        values = self._numbers.read(name)
        missing = np.isnan(values)
        given = values[~missing]
        persons = None if self._persons is None else self._persons[~missing]
        if self._discreet or self._for_studies:  # coarse figures have few bits, so a recipe applies them exactly
            outermost = min_rows if self._discreet else min(MIN_GROUP_ROWS, len(given))
            figures = Figures.coarse(name, given, persons, outermost)
        else:
            figures = Figures.exact(name, given)
        declared = self._sheet.declared.get(name)
        kind = self._table.kinds[name]
        scaling = figures.scaling.replace(
            flags_missing=bool(missing.sum() >= min_rows),
            unit_name=declared.unit if declared else None,
            percent=kind.percent if isinstance(kind, Number) else None,
        )
        if earlier:
            old = earlier.scaling
            is_alike = old.unit_name == scaling.unit_name and old.flags_missing >= scaling.flags_missing
            if is_alike and figures.can_stay(earlier, given):
                figures = Figures(old, earlier.typical, earlier.low, earlier.high)
                scaling = old
            else:
                self.changed.add(name)
        block = scaling.standardise(values)
        remainder = None
        if self._has_room(1):
            block[:, 0], remainder = _split(block[:, 0])
        lacks_flag = missing.any() and not scaling.flags_missing
        return Numbers(
            scaling=scaling,
            place=self.place(block),
            remainder_place=None if remainder is None else self.place(remainder[:, None]),
            gap_place=self.place(missing[:, None]) if lacks_flag and self._for_studies else None,
            low=figures.low,
            high=figures.high,
            gaps=self._gaps(missing),
            typical=figures.typical,
        )

    def add_key(self, keys: Keys) -> Key:
        """Store the keys' hashes."""
        if not self.width:  # a job names the first column where it needs none, and may not name the key
            self.place(np.zeros((len(self._sheet), 1)))
        return Key(columns=keys.columns, place=self.place(keys.hashes), repeats=keys.repeat is not None)

    def place(self, block: np.ndarray) -> int:
        """Append columns to the matrix, and return the place of the first."""
        place = self.width
        self.width += block.shape[1]
        self._sheet.check_encoded_size(self.width)
        self._blocks.append(block)
        return place

    def _gaps(self, lacking: np.ndarray, withheld: bool = False) -> Gaps:
        """Count the rows that lack a value, and list them for the workers while there is room."""
        rows = np.flatnonzero(lacking[self._row_order]).astype(ROW_NUMBER)
        if not 0 < len(rows) <= self._gaps_left:
            return Gaps(count=len(rows), withheld=withheld)
        self._gaps_left -= len(rows)
        return Gaps(count=len(rows), withheld=withheld, sealed=self._seal_rows(rows.tobytes()))


def _split(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return numbers as shares can hold them, and what that leaves, times 2^16."""
    scaled = values * 2.0**PRECISION
    rounded = np.rint(scaled)
    return rounded * 2.0**-PRECISION, scaled - rounded


def _rounded_down(count: int) -> int:
    dropped_bits = max(0, count.bit_length() - _COUNT_BITS)
    return count >> dropped_bits << dropped_bits


def _can_stay(earlier: Categories, named: dict[str, int], present: set[str]) -> bool:
    """Return whether an earlier card names every category that is now common, and hides none without saying so."""
    common = {category_key(spelling) for spelling, count in named.items() if count}
    old_named = set(map(category_key, earlier.spellings))
    return common <= set(map(category_key, earlier.counts)) and (earlier.gaps.withheld or present <= old_named)
