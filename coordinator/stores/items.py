"""The life of an item: proposed, placed and deleted (sections 4.1.2 and 4.1.3 of the InFeMo paper)."""

import time

from ...party.database import Row
from ...party.keys import new_id
from ...schemas.wire import Signed, unpack
from ..office import Desk
from .catalogue import Found
from .inboxes import COPY_DAYS, QUESTION_DAYS


class Items(Desk):
    def settle(self, item: str) -> None:
        """Place a proposed item, once nobody's answer is awaited."""
        row = self.database.first("SELECT * FROM items WHERE id = ? AND pending", item)
        if not row or self.inboxes.asked(item, "addition"):
            return
        old, space = self.catalogue.at(row["owner"], row["path"]), self.catalogue.space(row["space"])
        if (old and old["id"] != row["replaces"]) or not space or row["owner"] not in space.members:
            self.withdraw(row, "The space changed while the others were asked. Add it again.")
            return
        keep, erase, copies = unpack(tuple[Signed | None, Signed | None, bool], row["orders"])
        if old:
            # Whom the owner chose stays. A confirmation was for the old content.
            if (old["owner"], old["secret"]) == (row["owner"], row["secret"]):
                self.database.query("INSERT INTO shares SELECT ?, user FROM shares WHERE item = ?", item, old["id"])
                self.database.query("UPDATE items SET published = ? WHERE id = ?", old["published"], item)
            self.delete(old, row["owner"], erase, copies, verb="replaced")
        self.database.query("UPDATE items SET pending = 0, orders = NULL, added_at = ? WHERE id = ?", time.time(), item)
        if keep:
            self.journal.add(keep)

    def withdraw(self, row: Row, reason: str) -> None:
        """A proposed item."""
        self.database.query("DELETE FROM items WHERE id = ?", row["id"])
        self.inboxes.withdraw(row["id"], "addition")
        self.inboxes.post(row["owner"], "notice", row["owner"], row["path"], f"{row['path']} was not added. {reason}")
        if row["secret"]:
            self.office.shelf.set_temporary(row["id"], True)
            self.office.shelf.doom(row["id"], row["owner"])
        self.database.on_commit(self.office.repository.collect)

    def delete(self, found: Found, actor: str, erase: Signed | None, copies: bool, verb: str = "deleted") -> None:
        """`erase` is the order that a secret table needs."""
        path, told = found["path"], set(self.catalogue.with_access(found)) - {actor}
        self.database.query("DELETE FROM items WHERE id = ?", found["id"])
        self.inboxes.withdraw(found["id"], "columns")
        text = f"{actor} {verb} {path}."
        for user in told:
            if found["secret"] or not copies:
                self.inboxes.notify(user, actor, path, text)
            elif self.catalogue.approves(user, "keep-copies", found["space"]):
                copy = self.keep_copy(user, path, found["content"])
                self.inboxes.notify(user, actor, path, f"{text} Your copy is {copy}.")
            else:
                offer = f"{text} Approve within {COPY_DAYS} days to keep a copy in your own space."
                self.inboxes.post(user, "copy", actor, path, offer, found["content"])
        if found["secret"]:
            for job in self.office.ledger.open_jobs_on(found["id"]):
                self.office.ledger.refuse(job, text)
            self.database.query("DELETE FROM consents WHERE table_id = ?", found["id"])
            self.office.shelf.forget(found["id"])
            if erase:
                self.journal.add(erase)
        self.database.on_commit(self.office.repository.collect)

    def keep_copy(self, user: str, path: str, file: str) -> str:
        """Returns the copy's path. It replaces nothing."""
        name, number = path.partition("/")[2], 1
        while self.catalogue.at(user, copy := f"{user}/{name}"):
            name = f"{(number := number + 1)}-{path.partition('/')[2].encode()[-190:].decode(errors='ignore')}"
        self.database.query(
            "INSERT INTO items (id, path, space, owner, secret, content, size, checksum, added_at, pending) "
            "SELECT ?, ?, ?3, ?3, 0, id, size, checksum, ?, 0 FROM files WHERE id = ?",
            new_id(), copy, user, time.time(), file,
        )  # fmt: skip
        return copy

    def leave(self, user: str, space: str) -> None:
        """A member who goes is asked no longer, and their own proposals lapse."""
        self.database.query("DELETE FROM members WHERE space = ? AND user = ?", space, user)
        for row in self.database.query("SELECT * FROM items WHERE pending AND space = ?", space):
            self.database.query("DELETE FROM inbox WHERE about = ? AND kind = 'addition' AND user = ?", row["id"], user)
            self.withdraw(row, "You left the space.") if row["owner"] == user else self.settle(row["id"])

    def expire(self) -> None:
        with self.database.transaction():
            statement = "SELECT * FROM items WHERE pending AND added_at < ?"
            for row in self.database.query(statement, time.time() - QUESTION_DAYS * 86400):
                self.withdraw(row, f"Not every member answered within {QUESTION_DAYS} days.")
