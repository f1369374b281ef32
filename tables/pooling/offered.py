"""What a gateway tells a user of its offer, and its table in the encoding that the user then chooses."""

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
from .cards import Card, Choices, card_table
from .pool import Pool


class OfferCard(Record):
    """A table has a card and a target. An operator's own class has a layout."""

    rows: int
    plain_updates: bool
    card: Card | None = None
    target: str | None = None
    layout: ModelLayout | None = None


@dataclass(frozen=True)
class LocalTable:
    path: Path
    choices: Choices

    def card(self) -> tuple[Card, Summary]:
        """As discreet as a secret table's. No worker needs its rows' numbers."""
        carded = card_table(self.path, self.choices, lambda _: {}, discreet=True)
        return carded.card, carded.summary

    def encoded(self, encoding: Encoding) -> np.ndarray:
        """Refuses columns that the card does not offer. Rows of a class that the job lacks are left out."""
        offered = {loose(column.name) for column in self.card()[0].columns if not column.left_out}
        if not encoding.target or loose(encoding.target.name) != loose(self.choices.target or ""):
            raise InputError("The job has another target than the one on offer.")
        if not offered.issuperset(loose(column.name) for column in encoding.inputs):
            raise InputError("The job names a column that is not on offer.")
        sheet = encoding.read(self.path, self.choices.reading)[0]
        drop_rows_without(sheet, encoding.target.name)
        matrix = encode(
            [*encoding.inputs, encoding.target],
            sheet,
            NumberReader(sheet, self.choices.reading.decimal),
            lambda _: None,
        )
        return matrix[matrix[:, len(encoding.features) :].any(1)] if isinstance(encoding.target, Category) else matrix


def agree(offers: dict[str, OfferCard], ignore: Sequence[str]) -> Pool:
    (first, target), *others = ((name, offer.target or "") for name, offer in offers.items())
    for name, other in others:
        if loose(other) != loose(target):
            raise InputError(f"{name} offers the target {quoted(other)}, and {first} offers {quoted(target)}.")
    return Pool({name: offer.card for name, offer in offers.items() if offer.card}, target, None, ignore, ())
