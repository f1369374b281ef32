"""A table that a gateway offers for federated training: the card that users see, and its rows in a job's encoding."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...schemas.errors import InputError
from ...schemas.federation import ModelLayout
from ...schemas.wire import Record
from ..columns import Category, Texts
from ..encoding import Encoding, Summary, encode
from ..reading.numbers import NumberReader
from ..reading.sheet import Sheet, loose, present, quoted, without
from ..road import Choices, type_table
from .carding import card_table
from .cards import Card, CardColumn
from .pool import Pool


class OfferCard(Record):
    """What a user is told of an offer. A table has a card and a target, and an operator's own class has a layout."""

    rows: int
    plain_updates: bool
    """Whether the operator allows CO-OP, whose updates the coordinator sees."""
    card: Card | None = None
    target: str | None = None
    layout: ModelLayout | None = None


@dataclass(frozen=True)
class LocalTable:
    """A file at a gateway, and how its operator wants it read."""

    path: Path
    choices: Choices

    def card(self) -> tuple[Card, Summary]:
        """Return the table's card, which withholds what a secret table's would, and a summary for the operator."""
        # The rows stay here, so no worker needs the numbers of those with gaps.
        carded = card_table(self.path, self.choices, seal_rows=lambda _: {}, discreet=True)
        return carded.card, carded.summary

    def encoded(self, encoding: Encoding) -> np.ndarray:
        """Return the rows in a job's encoding, without those of a class that the job lacks.

        Refuse an encoding that names a column or a target that the card does not offer.
        """
        card, _ = self.card()
        offered = {loose(column.name) for column in card.columns if not column.left_out}
        if not encoding.target or loose(encoding.target.name) != loose(self.choices.target or ""):
            raise InputError("The job has another target than the one on offer.")
        if not offered.issuperset(loose(column.name) for column in encoding.inputs):
            raise InputError("The job names a column that is not on offer.")
        # Only the operator says how the file is read. A submitter's marks of missing cells could pick out a row.
        table = type_table(self.path, self.choices, type_target=True)
        table.sheet.check_encoded_size(len(encoding.features) + len(encoding.outputs))
        entries = {entry.name: entry for entry in card.columns}
        for column in encoding.inputs:
            _withhold(table.sheet, entries[table.sheet.find(column.name)], as_categories=isinstance(column, Category))
        matrix = encode(encoding.columns, table.sheet, NumberReader(table.sheet), warn=lambda _: None)
        if isinstance(encoding.target, Category):
            has_class = matrix[:, len(encoding.features) :].any(axis=1)
            return matrix[has_class]
        return matrix


def _withhold(sheet: Sheet, entry: CardColumn, as_categories: bool) -> None:
    """Take from a column the values that its card withholds, so that no job learns from them by guessing."""
    cells = sheet.columns[entry.name]
    if as_categories and entry.categories:
        texts = Texts.of(cells)
        shown = set(entry.categories.spellings)
        rare = [code for code, spelling in enumerate(texts.spellings) if spelling not in shown]
        sheet.columns[entry.name] = without(cells, pa.array(np.isin(texts.codes, rare)))
    elif as_categories or not entry.numbers:
        sheet.columns[entry.name] = pa.nulls(len(sheet), pa.string())
    elif entry.numbers.gaps.withheld:  # all but a few rows have one value
        sheet.columns[entry.name] = pa.array(np.full(len(sheet), entry.numbers.scaling.origin), mask=~present(cells))


def agree(offers: dict[str, OfferCard], ignore: Sequence[str]) -> Pool:
    """Pool the tables that gateways offer, or refuse them if their targets differ."""
    targets = {gateway: offer.target or "" for gateway, offer in offers.items()}
    first, target = next(iter(targets.items()))
    for gateway, other in targets.items():
        if loose(other) != loose(target):
            raise InputError(f"{gateway} offers the target {quoted(other)}, and {first} offers {quoted(target)}.")
    cards = {gateway: offer.card for gateway, offer in offers.items() if offer.card}
    return Pool(cards, target, task=None, ignore=ignore, categorical=())
