"""A table that a gateway offers for federated training: the card that users see, and its rows in a job's encoding."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...schemas.budgets import Statement
from ...schemas.errors import InputError
from ...schemas.federation import ModelLayout
from ...schemas.wire import Record
from ..columns import Category, Texts, category_key
from ..encoding import Encoding, encode
from ..reading.numbers import NumberReader
from ..reading.sheet import Sheet, loose, quoted, without
from ..road import Choices, type_table
from .carding import CardedTable, card_table
from .cards import Card, CardColumn
from .people import weights_of
from .pool import Pool, Wishes


class OfferCard(Record):
    """What a user is told of an offer. A table has a card and a target, and an operator's own class has a layout."""

    rows: int
    plain_updates: bool
    """Whether the operator allows CO-OP, whose updates the coordinator sees."""
    card: Card | None = None
    target: str | None = None
    layout: ModelLayout | None = None
    allows_exact: bool = False
    people: int | None = None
    """How many people the table's rows belong to, if a person may have several."""
    budget: Statement | None = None


@dataclass(frozen=True)
class LocalTable:
    """A file at a gateway, and how its operator wants it read."""

    path: Path
    choices: Choices

    def carded(self, earlier: Card | None) -> CardedTable:
        """Read the table, for a card that withholds what a secret table's would."""
        # The rows stay here, so no worker needs the numbers of those with gaps.
        return card_table(self.path, self.choices, seal_rows=lambda _: {}, discreet=True, earlier=earlier)

    def encoded(self, encoding: Encoding, card: Card) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows in a job's encoding, and each one's weight in a private job.

        Refuse an encoding that names a column or a target that the card does not offer.
        """
        offered = {loose(column.name) for column in card.columns if not column.left_out}
        if not encoding.target or loose(encoding.target.name) != loose(self.choices.target or ""):
            raise InputError("The job has another target than the one on offer.")
        if not offered.issuperset(loose(column.name) for column in encoding.inputs):
            raise InputError("The job names a column that is not on offer.")
        # Only the operator says how the file is read. A submitter's marks of missing cells could pick out a row.
        table = type_table(self.path, self.choices, type_target=True)
        table.sheet.check_encoded_size(len(encoding.features) + len(encoding.outputs))
        entries = {entry.name: entry for entry in card.columns}
        numbers = NumberReader(table.sheet)
        numbers.keep_evidence()  # or a job could leave one row to decide whether the file can be read
        for column in encoding.columns:
            _withhold(table.sheet, entries[table.sheet.find(column.name)], as_categories=isinstance(column, Category))
        matrix = encode(encoding.columns, table.sheet, numbers, warn=lambda _: None)
        weights = weights_of(table, card.person)
        return matrix, weights.of_rows if weights else np.ones(len(matrix))


def _withhold(sheet: Sheet, entry: CardColumn, as_categories: bool) -> None:
    """Take from a column the values that its card withholds, so that no job learns from them by guessing."""
    cells = sheet.columns[entry.name]
    if as_categories and entry.categories:
        texts = Texts.of(cells)
        shown = set(map(category_key, entry.categories.spellings))
        rare = [code for code, spelling in enumerate(texts.spellings) if category_key(spelling) not in shown]
        sheet.columns[entry.name] = without(cells, pa.array(np.isin(texts.codes, rare)))
    elif as_categories or not entry.numbers:
        sheet.columns[entry.name] = pa.nulls(len(sheet), pa.string())


def agree(offers: dict[str, OfferCard], ignore: Sequence[str], private: bool) -> Pool:
    """Pool the tables that gateways offer, or refuse them if their targets differ."""
    targets = {gateway: offer.target or "" for gateway, offer in offers.items()}
    first, target = next(iter(targets.items()))
    for gateway, other in targets.items():
        if loose(other) != loose(target):
            raise InputError(f"{gateway} offers the target {quoted(other)}, and {first} offers {quoted(target)}.")
    cards = {gateway: offer.card for gateway, offer in offers.items() if offer.card}
    return Pool(cards, Wishes(target, ignore=ignore, private=private))
