"""A table that a gateway offers for federated training: the card that users see, and its rows in a job's encoding."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...schemas.errors import InputError
from ...schemas.federation import ModelLayout
from ...schemas.wire import Record
from ..columns import Category
from ..encoding import Encoding, Summary, drop_rows_without, encode
from ..reading.numbers import NumberReader
from ..reading.sheet import loose, quoted
from .carding import Choices, card_table
from .cards import Card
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
        sheet, _ = encoding.read(self.path, self.choices.reading)
        drop_rows_without(sheet, encoding.target.name)
        numbers = NumberReader(sheet, self.choices.reading.decimal)
        matrix = encode(encoding.columns, sheet, numbers, warn=lambda _: None)
        if isinstance(encoding.target, Category):
            has_class = matrix[:, len(encoding.features) :].any(axis=1)
            return matrix[has_class]
        return matrix


def agree(offers: dict[str, OfferCard], ignore: Sequence[str]) -> Pool:
    """Pool the tables that gateways offer, or refuse them if their targets differ."""
    targets = {gateway: offer.target or "" for gateway, offer in offers.items()}
    first, target = next(iter(targets.items()))
    for gateway, other in targets.items():
        if loose(other) != loose(target):
            raise InputError(f"{gateway} offers the target {quoted(other)}, and {first} offers {quoted(target)}.")
    cards = {gateway: offer.card for gateway, offer in offers.items() if offer.card}
    return Pool(cards, target, task=None, ignore=ignore, categorical=())
