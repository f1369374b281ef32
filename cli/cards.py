"""Shows an owner or an operator what others learn of their table: its card, and the jobs that have run on it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ..learning.privacy.accounting import epsilon_of
from ..schemas.showing import cell
from .display import aligned, say, show_records

if TYPE_CHECKING:
    from ..schemas.budgets import Charge
    from ..tables.pooling.cards import Card

CARD_FIELDS = ["name", "mean", "spread", "categories", "gaps"]
_MAX_SHOWN_COLUMNS = 200


def say_card(card: "Card") -> None:
    """Show a card before anyone else can see it."""
    say(f"Users with access will see this card of {card.rows:,} rows. No noise protects it.")
    facts = [column.facts() for column in card.columns[:_MAX_SHOWN_COLUMNS]]
    for line in aligned([CARD_FIELDS, *([cell(name, each[name]) for name in CARD_FIELDS] for each in facts)]):
        say(f"  {line}")
    if len(card.columns) > len(facts):
        say(f"  and {len(card.columns) - len(facts):,} more columns")
    say_key(card)


def say_key(card: "Card") -> None:
    """Say by what a table can be joined, if it can."""
    if card.key:
        say(f"Its key is {' and '.join(card.key.columns)}, which {'repeats' if card.key.repeats else 'is unique'}.")


def show_jobs(charges: Iterable["Charge"], as_json: bool) -> None:
    """Print jobs, each with the epsilon that it spent."""
    records = [charge.model_dump() | {"epsilon": epsilon_of(charge.rho) or None} for charge in charges]
    show_records(records, ["at", "job", "submitter", "kind", "exact", "epsilon", "purpose"], as_json)
