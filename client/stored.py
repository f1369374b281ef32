"""A secret table in the catalogue, as far as this user can check and open it."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..party import contexts
from ..party.keys import Keyring, digest
from ..schemas import catalogue
from ..schemas.catalogue import ItemView, split_path
from ..schemas.control import Done
from ..schemas.errors import BadMessageError, InputError, NotPermittedError
from ..schemas.jobs import Table
from ..tables.pooling.cards import Card
from .connection import Connection


@dataclass(frozen=True)
class StoredTable:
    path: str
    table: Table
    version: bytes
    card: Card | None
    """None until its owner has shared it with this user."""

    @classmethod
    def at(cls, connection: Connection, path: str) -> "StoredTable":
        return cls.of(connection, path, connection.ask(catalogue.ShowItem(path=path), ItemView))

    @classmethod
    def of(cls, connection: Connection, path: str, view: ItemView) -> "StoredTable":
        keyring, owner, path = connection.keyring, connection.trust(view.owner).name, "/".join(split_path(path))
        if not view.table:
            raise InputError(
                f"{path} is a repository file, not a secret table. Fetch it with `warifu data get`, and use that."
            )
        table, version = keyring.verify(Table, view.table), digest(view.table.content)
        if (view.table.signer, table.owner, table.path, table.id) != (owner, owner, path, view.item.id):
            raise BadMessageError(f"The coordinator answered with another table than {path}.")
        card = view.card and Card.unpack(keyring.unseal(owner, contexts.card(version), view.card))
        return cls(path, table, version, card or None)

    def card_for(self, keyring: Keyring, user: str) -> bytes:
        if not self.card:
            raise BadMessageError(f"The coordinator has lost the card of {self.path}. Add the table again.")
        return keyring.seal(user, contexts.card(self.version), self.card.pack())


def cards_of(tables: Sequence[StoredTable], connection: Connection) -> list[Card]:
    """Only an owner can seal a card to a user, so where one is lacking they are asked."""
    if unseen := [each.path for each in tables if not each.card]:
        for path in unseen:
            connection.ask(catalogue.AskForColumns(path=path), Done)
        raise NotPermittedError(
            f"The columns of {', '.join(unseen)} are sealed, and the owner has now been asked to share them with you. "
            "Try again when `warifu inbox` says that they have."
        )
    return [each.card for each in tables if each.card]
