"""What a server has been ordered: who is a user, who no longer is, and which consents are revoked.

The coordinator only carries the orders. Each is checked here against the signature that it needs.
"""

from pathlib import Path

from ..schemas.cluster import ADMIN, Member
from ..schemas.errors import NotPermittedError
from ..schemas.people import Order
from ..schemas.wire import Signed, pack
from .database import Database
from .keys import Keyring, digest

_FORMAT_1 = """
CREATE TABLE users (name TEXT PRIMARY KEY, member BLOB NOT NULL);
CREATE TABLE removed (name TEXT PRIMARY KEY);
CREATE TABLE revoked (consent TEXT, owner TEXT, PRIMARY KEY (consent, owner));
CREATE TABLE taken (id BLOB PRIMARY KEY, signed BLOB)
"""
_MIGRATIONS = [_FORMAT_1]
_ORDERS_PER_PAGE = 200


def order_id(signed: Signed) -> bytes:
    """Return an order's id: a digest of its signer and of the very bytes that were signed."""
    return digest(pack((signed.signer, signed.content)))


def removed_error(name: str) -> NotPermittedError:
    """Return the error with which a removed user is refused."""
    return NotPermittedError(f"{name} was removed from this cluster.", remedy="Ask the admin for a new invitation.")


class Roster:
    """The orders that a server has taken, and their effect. It keeps the keyring's users up to date."""

    def __init__(self, folder: Path, keyring: Keyring) -> None:
        self._keyring = keyring
        self._database = Database(folder / "roster.sqlite", _MIGRATIONS)
        for member in self._database.column("SELECT member FROM users"):
            keyring.admit(Member.unpack(member))
        self._removed = set(self._database.column("SELECT name FROM removed"))

    def close(self) -> None:
        self._database.close()

    def knows(self, name: str) -> bool:
        """Return whether a user of this name was ever enrolled."""
        return bool(self._database.first("SELECT 1 FROM users WHERE name = ?", name))

    def is_removed(self, name: str) -> bool:
        return name in self._removed

    def check(self, user: Member) -> None:
        """Refuse a member who may not act as a user: a server, or a user who was removed."""
        if user.role != "user":
            raise NotPermittedError(f"{user.name} is a server, and cannot act as a user.")
        if self.is_removed(user.name):
            raise removed_error(user.name)

    def is_revoked(self, consent: str, owner: str) -> bool:
        """Return whether this owner has revoked the consent. Anyone else's revocation does not count."""
        return bool(self._database.first("SELECT 1 FROM revoked WHERE consent = ? AND owner = ?", consent, owner))

    def obey(self, order: Order, signer: str) -> None:
        """Record an enrolment, a removal or a revocation. Other orders do not concern the roster."""
        if order.action == "enrol" and order.credential:
            user = self._keyring.credential_holder(order.credential)
            self._keyring.admit(user)
            self._database.insert("users", "IGNORE", name=user.name, member=user.pack())
        elif order.action in ("remove", "purge"):
            if signer != ADMIN:
                raise NotPermittedError("Only the admin can remove a user.")
            self._database.insert("removed", "IGNORE", name=order.subject)
            self._removed.add(order.subject)
        elif order.action == "revoke":
            self._database.insert("revoked", "IGNORE", consent=order.subject, owner=signer)

    def has_taken(self, order: bytes) -> bool:
        """Return whether the order with this id was obeyed. The empty id stands for the start, so it always was."""
        return not order or bool(self._database.first("SELECT 1 FROM taken WHERE id = ?", order))

    def note_taken(self, signed: Signed) -> None:
        """Record that an order has been obeyed."""
        self._database.insert("taken", "IGNORE", id=order_id(signed), signed=signed.pack())

    def count(self) -> int:
        """Return how many orders have been taken."""
        return self._database.column("SELECT count(*) FROM taken")[0]

    def orders(self, skip: int) -> tuple[Signed, ...]:
        """Return a page of the orders taken, oldest first."""
        page = self._database.column("SELECT signed FROM taken ORDER BY rowid LIMIT ? OFFSET ?", _ORDERS_PER_PAGE, skip)
        return tuple(map(Signed.unpack, page))

    def last_taken(self) -> bytes:
        """Return the id of the latest order taken, which is empty if there is none."""
        row = self._database.first("SELECT id FROM taken ORDER BY rowid DESC LIMIT 1")
        return row["id"] if row else b""
