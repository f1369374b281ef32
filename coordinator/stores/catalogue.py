"""Looks up users, spaces and items, and what one user may see of them."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...learning.federated.suggestions import MAX_ACCESSES
from ...party.database import Database, Row
from ...schemas.catalogue import ApprovalStep, Item, Space, split_path
from ...schemas.errors import InputError, NotPermittedError
from ...schemas.people import User
from ...schemas.wire import Signed
from ..handlers.routing import Visit
from ..rights import Access, access

_ITEMS = """
SELECT items.*, spaces.kind, (SELECT state FROM users WHERE name = owner) AS owner_state,
    EXISTS (SELECT 1 FROM members WHERE members.space = items.space AND user = ?1) AS member,
    EXISTS (SELECT 1 FROM shares WHERE item = items.id AND user = ?1) AS shared
FROM items JOIN spaces ON spaces.name = items.space WHERE NOT pending AND
"""
_ROWS_A_QUERY = 2000


@dataclass(frozen=True)
class Found:
    """An item, and one user's access to it."""

    row: Row
    access: Access

    @classmethod
    def of(cls, row: Row, user: str) -> "Found":
        if row["secret"] and row["owner_state"] == "removed":  # nobody is left who could consent
            return cls(row, Access.NONE)
        public = row["published"] or row["confirmed"]
        facts = {"secret": row["secret"], "space": row["kind"], "member": row["member"], "shared": row["shared"]}
        return cls(row, access(owns=row["owner"] == user, public=public, **facts))

    def __getitem__(self, column: str) -> Any:
        return self.row[column]


class Catalogue:
    def __init__(self, database: Database) -> None:
        self._database = database

    # Users and spaces.

    def users(self, name: str | None = None) -> tuple[User, ...]:
        where, values = ("", ()) if name is None else ("WHERE name = ?", (name,))
        rows = self._database.query(f"SELECT name, role, state, credential FROM users {where} ORDER BY name", *values)
        return tuple(
            User(**{**row, "credential": row["credential"] and Signed.unpack(row["credential"])}) for row in rows
        )

    def active_user(self, name: str) -> User:
        for user in self.users(name):
            if user.state == "active":
                return user
        raise InputError(
            f"There is no user {name[:64]!r}, or they have not joined. `warifu user list` shows the users."
        )

    def space(self, name: str) -> Space | None:
        row = self._database.first("SELECT * FROM spaces WHERE name = ?", name)
        members = self._database.column("SELECT user FROM members WHERE space = ? ORDER BY user", name)
        return Space(**row, members=tuple(members)) if row else None

    def own_space(self, user: str, name: str) -> Space:
        if not (space := self.space(name)) or user not in space.members:
            raise NotPermittedError(f"{user} belongs to no space {name[:64]!r}. `warifu space list` shows the spaces.")
        return space

    def approves(self, user: str, step: ApprovalStep, space: str) -> bool:
        statement = "SELECT 1 FROM standing WHERE user = ? AND step = ? AND space IN ('', ?)"
        return bool(self._database.first(statement, user, step, space))

    # Items.

    def where(self, user: str, condition: str, *values: Any) -> list[Found]:
        """Also those that the user may not see. The condition's parameters start at ?2."""
        return [Found.of(row, user) for row in self._database.query(_ITEMS + condition, user, *values)]

    def at(self, user: str, path: str) -> Found | None:
        return next(iter(self.where(user, "path = ?2", path)), None)

    def visible(self, user: str, after: str = "", size: int | None = None) -> Iterator[Found]:
        sized, sizes = ("", ()) if size is None else ("AND size = ?3", (size,))
        while found := self.where(user, f"path > ?2 {sized} ORDER BY path LIMIT {_ROWS_A_QUERY}", after, *sizes):
            yield from (each for each in found if each.access)
            after = found[-1]["path"]

    def find(self, visit: Visit, path: str, needs: Access = Access.VIEW) -> Found:
        """To an outsider, an item that exists looks like one that does not."""
        visit.about(path)
        space, name = split_path(path)
        if found := self.at(visit.name, path := f"{space}/{name}"):
            visit.about(path, found["owner"])
        if not found or not found.access:
            inside = self._database.first("SELECT 1 FROM members WHERE space = ? AND user = ?", space, visit.name)
            error = InputError if inside else NotPermittedError
            raise error(f"{visit.name} has access to no item {path}. `warifu data list` shows the items.")
        if found.access < needs:
            raise NotPermittedError(f"{visit.name} may not {visit.action} {path}. Ask its owner, {found['owner']}.")
        return found

    def item(self, found: Found) -> Item:
        own = found.access is Access.OWN
        return Item(
            id=found["id"], path=found["path"], owner=found["owner"], size=found["size"], added_at=found["added_at"],
            secret=bool(found["secret"]), published=bool(found["published"]), confirmed=bool(found["confirmed"]),
            checksum=found["checksum"] if own or not found["secret"] else b"",
            shared_with=tuple(self.shared_with(found["id"])) if own else (),
        )  # fmt: skip

    def shared_with(self, item: str) -> list[str]:
        return self._database.column("SELECT user FROM shares WHERE item = ? ORDER BY user", item)

    def with_access(self, found: Found) -> list[str]:
        """Its owner too."""
        return self._database.column(
            "SELECT name FROM users WHERE state = 'active' AND (? OR name = ? "
            "OR name IN (SELECT user FROM members WHERE space = ?) OR name IN (SELECT user FROM shares WHERE item = "
            "?))",
            found["published"] or found["confirmed"], found["owner"], found["space"], found["id"],
        )  # fmt: skip

    def note_access(self, user: str, path: str) -> None:
        self._database.insert("accesses", user=user, path=path, at=time.time())
        self._database.query(
            "DELETE FROM accesses WHERE user = ?1 AND at < "
            "(SELECT at FROM accesses WHERE user = ?1 ORDER BY at DESC LIMIT 1 OFFSET ?2)",
            user, MAX_ACCESSES,
        )  # fmt: skip
