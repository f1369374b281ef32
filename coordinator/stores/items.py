"""The catalogue of items, which are files and secret tables, and who has been given access to each.

An item starts as a proposal, which nobody can see. It is placed once the other members of its space have agreed.
"""

import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ...party.database import Database, Row
from ...party.keys import new_id
from ...schemas.catalogue import SpaceKind
from ...schemas.wire import Signed, pack, unpack
from ..rights import Access, access_level

_ROWS_PER_QUERY = 2000

# Parameter 1 is the user whose access is wanted. A condition follows.
_SELECT_PLACED = """
SELECT items.*, spaces.kind, (SELECT state FROM users WHERE name = owner) AS owner_state,
    EXISTS (SELECT 1 FROM members WHERE members.space = items.space AND user = ?1) AS member,
    EXISTS (SELECT 1 FROM shares WHERE item = items.id AND user = ?1) AS invited
FROM items JOIN spaces ON spaces.name = items.space WHERE NOT pending AND
"""


class StoredItem(NamedTuple):
    """A placed item, with the access of the user for whom it was looked up."""

    id: str
    path: str
    space: str
    space_kind: SpaceKind
    owner: str
    secret: bool
    content: str
    """The id of its file or its table. Copies have the same file."""
    size: int
    checksum: bytes
    added_at: float
    published: bool
    confirmed: bool
    access: Access


class Proposal(NamedTuple):
    """An item that is not placed yet, with what placing it will take."""

    id: str
    path: str
    space: str
    owner: str
    secret: bool
    replaces: str | None
    """The id of the item that its owner saw at the path."""
    keep_order: Signed | None
    """The owner's order to keep it, if it is a secret table."""
    erase_order: Signed | None
    """The order to erase what it replaces, if that is a secret table."""
    offers_copies: bool
    """Whether the readers of the file that it replaces may keep a copy."""


class ItemStore:
    """Owns the tables `items`, `cards` and `shares`. The last lists whom an owner gave access, not secret shares."""

    def __init__(self, database: Database) -> None:
        self._database = database

    # Looking up placed items. Except for `visible`, these also return items to which the user has no access.

    def at_path(self, user: str, path: str) -> StoredItem | None:
        return next(iter(self._select(user, "path = ?2", path)), None)

    def by_id(self, user: str, item_id: str) -> StoredItem | None:
        return next(iter(self._select(user, "id = ?2", item_id)), None)

    def secret_table(self, user: str, table_id: str) -> StoredItem | None:
        """Return the item of this id, if it is a secret table."""
        item = self.by_id(user, table_id)
        return item if item and item.secret else None

    def owned_by(self, owner: str) -> list[StoredItem]:
        return self._select(owner, "owner = ?1")

    def visible(self, user: str, after: str = "", size: int | None = None) -> Iterator[StoredItem]:
        """Yield the items that a user may see, by path. `after` skips to a path, and `size` keeps only that size."""
        order = f"ORDER BY path LIMIT {_ROWS_PER_QUERY}"
        while True:
            if size is None:
                page = self._select(user, f"path > ?2 {order}", after)
            else:
                page = self._select(user, f"path > ?2 AND size = ?3 {order}", after, size)
            if not page:
                return
            yield from (item for item in page if item.access >= Access.VIEW)
            after = page[-1].path

    def _select(self, user: str, condition: str, *values: str | int) -> list[StoredItem]:
        return [_stored_item(row, user) for row in self._database.query(_SELECT_PLACED + condition, user, *values)]

    # Proposals.

    def exists(self, item_id: str) -> bool:
        """Return whether an item or a proposal has this id."""
        return bool(self._database.first("SELECT 1 FROM items WHERE id = ?", item_id))

    def propose(self, proposal: Proposal, size: int, checksum: bytes, cards: Mapping[str, bytes]) -> None:
        """Record a proposal. `cards` has a secret table's columns as its owner sealed them to each user."""
        orders = [order.model_dump() if order else None for order in (proposal.keep_order, proposal.erase_order)]
        self._database.insert(
            "items",
            id=proposal.id,
            path=proposal.path,
            space=proposal.space,
            owner=proposal.owner,
            secret=proposal.secret,
            content=proposal.id,
            size=size,
            checksum=checksum,
            added_at=time.time(),
            pending=True,
            replaces=proposal.replaces,
            orders=pack([*orders, proposal.offers_copies]),
        )
        for user, card in cards.items():
            self.set_card(proposal.id, user, card)

    def proposal(self, item_id: str) -> Proposal | None:
        row = self._database.first("SELECT * FROM items WHERE id = ? AND pending", item_id)
        return _proposal(row) if row else None

    def proposals_in(self, space: str) -> list[Proposal]:
        rows = self._database.query("SELECT * FROM items WHERE pending AND space = ?", space)
        return [_proposal(row) for row in rows]

    def proposals_before(self, moment: float) -> list[Proposal]:
        rows = self._database.query("SELECT * FROM items WHERE pending AND added_at < ?", moment)
        return [_proposal(row) for row in rows]

    def place(self, item_id: str) -> None:
        """Turn a proposal into an item that users can see."""
        statement = "UPDATE items SET pending = 0, orders = NULL, added_at = ? WHERE id = ?"
        self._database.query(statement, time.time(), item_id)

    # Changing items.

    def add_copy(self, owner: str, path: str, file_id: str) -> None:
        """Place a new item in a user's personal space, for a file that is stored already."""
        statement = (
            "INSERT INTO items (id, path, space, owner, secret, content, size, checksum, added_at, pending) "
            "SELECT ?, ?, ?3, ?3, 0, id, size, checksum, ?, 0 FROM files WHERE id = ?"
        )
        self._database.query(statement, new_id(), path, owner, time.time(), file_id)

    def delete(self, item_id: str) -> None:
        """Delete an item or a proposal, with its cards and its list of invited users."""
        self._database.query("DELETE FROM items WHERE id = ?", item_id)

    def set_published(self, item_id: str, published: bool) -> None:
        self._database.query("UPDATE items SET published = ? WHERE id = ?", published, item_id)

    def set_confirmed(self, item_id: str, confirmed: bool) -> None:
        self._database.query("UPDATE items SET confirmed = ? WHERE id = ?", confirmed, item_id)

    # Access.

    def readers(self, item: StoredItem) -> list[str]:
        """Return every active user who may see an item, including its owner."""
        statement = (
            "SELECT name FROM users WHERE state = 'active' AND (? OR name = ? "
            "OR name IN (SELECT user FROM members WHERE space = ?) "
            "OR name IN (SELECT user FROM shares WHERE item = ?))"
        )
        return self._database.column(statement, item.published or item.confirmed, item.owner, item.space, item.id)

    def invited_users(self, item_id: str) -> list[str]:
        """Return the users to whom the owner has given access by name."""
        return self._database.column("SELECT user FROM shares WHERE item = ? ORDER BY user", item_id)

    def give_access(self, item_id: str, user: str) -> bool:
        """Add a user to those invited to an item, and return whether they are new."""
        return self._database.insert("shares", "IGNORE", item=item_id, user=user)

    def take_access(self, item_id: str, user: str) -> bool:
        """Remove a user from those invited to an item, and return whether they were among them."""
        return self._database.change("DELETE FROM shares WHERE item = ? AND user = ?", item_id, user)

    def inherit_access(self, item_id: str, old: StoredItem) -> None:
        """Give an item the readers whom its owner chose for the one that it replaces.

        A confirmation is not passed on, because it was for the old content.
        """
        self._database.query("INSERT INTO shares SELECT ?, user FROM shares WHERE item = ?", item_id, old.id)
        self.set_published(item_id, old.published)

    def card(self, item_id: str, user: str) -> bytes | None:
        """Return a secret table's columns as its owner sealed them to this user, if they did."""
        row = self._database.first("SELECT sealed FROM cards WHERE item = ? AND user = ?", item_id, user)
        return row["sealed"] if row else None

    def set_card(self, item_id: str, user: str, sealed: bytes) -> None:
        self._database.insert("cards", "REPLACE", item=item_id, user=user, sealed=sealed)


def _stored_item(row: Row, user: str) -> StoredItem:
    return StoredItem(
        id=row["id"],
        path=row["path"],
        space=row["space"],
        space_kind=row["kind"],
        owner=row["owner"],
        secret=bool(row["secret"]),
        content=row["content"],
        size=row["size"],
        checksum=row["checksum"],
        added_at=row["added_at"],
        published=bool(row["published"]),
        confirmed=bool(row["confirmed"]),
        access=_access(row, user),
    )


def _access(row: Row, user: str) -> Access:
    if row["secret"] and row["owner_state"] == "removed":
        return Access.NONE  # nobody is left who could consent
    return access_level(
        owns=row["owner"] == user,
        secret=row["secret"],
        space=row["kind"],
        member=row["member"],
        invited=row["invited"],
        public=row["published"] or row["confirmed"],
    )


def _proposal(row: Row) -> Proposal:
    keep_order, erase_order, offers_copies = unpack(tuple[Signed | None, Signed | None, bool], row["orders"])
    return Proposal(
        id=row["id"],
        path=row["path"],
        space=row["space"],
        owner=row["owner"],
        secret=bool(row["secret"]),
        replaces=row["replaces"],
        keep_order=keep_order,
        erase_order=erase_order,
        offers_copies=offers_copies,
    )
