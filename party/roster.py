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

_SCHEMA = """
CREATE TABLE users (name TEXT PRIMARY KEY, member BLOB NOT NULL);
CREATE TABLE removed (name TEXT PRIMARY KEY);
CREATE TABLE revoked (consent TEXT, owner TEXT, PRIMARY KEY (consent, owner));
CREATE TABLE taken (id BLOB PRIMARY KEY, signed BLOB)
"""


def order_id(signed: Signed) -> bytes:
    return digest(pack((signed.signer, signed.content)))


def removed_error(name: str) -> NotPermittedError:
    return NotPermittedError(f"{name} was removed from this cluster. Ask the admin for a new invitation.")


class Roster:
    def __init__(self, folder: Path, keyring: Keyring) -> None:
        self._keyring, self._database = keyring, Database(folder / "roster.sqlite", [_SCHEMA])
        for member in self._database.column("SELECT member FROM users"):
            keyring.admit(Member.unpack(member))
        self._removed = set(self._database.column("SELECT name FROM removed"))

    def close(self) -> None:
        self._database.close()

    def knows(self, name: str) -> bool:
        return bool(self._database.first("SELECT 1 FROM users WHERE name = ?", name))

    def is_removed(self, name: str) -> bool:
        return name in self._removed

    def check(self, user: Member) -> None:
        """Refuses a server and a removed user."""
        if user.role != "user":
            raise NotPermittedError(f"{user.name} is a server, and cannot act as a user.")
        if self.is_removed(user.name):
            raise removed_error(user.name)

    def is_revoked(self, consent: str, owner: str) -> bool:
        return bool(self._database.first("SELECT 1 FROM revoked WHERE consent = ? AND owner = ?", consent, owner))

    def obey(self, order: Order, signer: str) -> None:
        if order.action == "enrol" and order.credential:
            self._keyring.admit(user := self._keyring.holder(order.credential))
            self._database.insert("users", "IGNORE", name=user.name, member=user.pack())
        elif order.action in ("remove", "purge"):
            if signer != ADMIN:
                raise NotPermittedError("Only the admin can remove a user.")
            self._database.insert("removed", "IGNORE", name=order.subject)
            self._removed.add(order.subject)
        elif order.action == "revoke":
            self._database.insert("revoked", "IGNORE", consent=order.subject, owner=signer)

    def has_taken(self, order: bytes) -> bool:
        return not order or bool(self._database.first("SELECT 1 FROM taken WHERE id = ?", order))

    def note_taken(self, signed: Signed) -> None:
        self._database.insert("taken", "IGNORE", id=order_id(signed), signed=signed.pack())

    def count(self) -> int:
        return self._database.column("SELECT count(*) FROM taken")[0]

    def orders(self, skip: int) -> tuple[Signed, ...]:
        statement = "SELECT signed FROM taken ORDER BY rowid LIMIT 200 OFFSET ?"
        return tuple(map(Signed.unpack, self._database.column(statement, skip)))

    def last_taken(self) -> bytes:
        return b"".join(self._database.column("SELECT id FROM taken ORDER BY rowid DESC LIMIT 1"))
