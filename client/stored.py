"""Looks up a secret table in the catalogue, checks its owner's signature, and opens its card."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from ..party import contexts
from ..party.keys import Keyring, digest
from ..schemas import catalogue
from ..schemas.catalogue import ItemView, split_path
from ..schemas.control import Done
from ..schemas.errors import BadMessageError, InputError, NotPermittedError
from ..schemas.jobs import Table
from ..schemas.wording import action, phrase
from ..tables.pooling.cards import Card
from .connection import Connection


def full_path(path: str) -> str:
    """Return an item's address as the catalogue spells it: SPACE/NAME, without the scheme."""
    return "/".join(split_path(path))


@dataclass(frozen=True)
class StoredTable:
    """A secret table, as far as this user can check and open it."""

    path: str
    table: Table
    version: bytes
    """The digest of what its owner signed."""
    card: Card | None
    """None until its owner has given this user access."""

    @classmethod
    def at(cls, connection: Connection, path: str) -> Self:
        """Look up the table at a path."""
        view = connection.ask(catalogue.ShowItem(path=path), ItemView)
        return cls.of(connection, path, view)

    @classmethod
    def of(cls, connection: Connection, path: str, view: ItemView) -> Self:
        """Read the coordinator's view of a table, and refuse it unless its owner signed it under that path."""
        keyring = connection.keyring
        owner = connection.trust(view.owner).name
        path = full_path(path)
        if not view.table:
            raise InputError(
                f"{path} is a repository file, not a secret table.",
                remedy=phrase("Fetch it with {}, and use that.", action("data get")),
            )
        table = keyring.verify(Table, view.table)
        is_the_owners = view.table.signer == table.owner == owner
        if not is_the_owners or table.path != path or table.id != view.item.id:
            raise BadMessageError(f"The coordinator answered with another table than {path}.")
        version = digest(view.table.content)
        card = Card.unpack(keyring.unseal(owner, contexts.card(version), view.card)) if view.card else None
        return cls(path, table, version, card)

    def own_card(self) -> Card:
        """Return the card of a table whose owner has sealed it to this user."""
        if not self.card:
            raise BadMessageError(f"The coordinator has lost the card of {self.path}.", remedy="Add the table again.")
        return self.card

    def card_for(self, keyring: Keyring, user: str) -> bytes:
        """Seal the table's card to a user."""
        return keyring.seal(user, contexts.card(self.version), self.own_card().pack())


def cards_of(tables: Sequence[StoredTable], connection: Connection) -> list[Card]:
    """Return every table's card. If any is lacking, ask its owner for it and fail, since only they can seal it."""
    lacking = [table.path for table in tables if not table.card]
    if lacking:
        for path in lacking:
            connection.ask(catalogue.AskForColumns(path=path), Done)
        raise NotPermittedError(
            f"The columns of {', '.join(lacking)} are sealed, and the owner has now been asked to share them with you.",
            remedy=phrase("Try again when {} says that they have.", action("inbox")),
        )
    return [table.card for table in tables if table.card]
