"""Each user's questions and notices."""

import time

from ...party.database import Database, Row
from ...party.keys import new_id
from ...schemas.catalogue import Entry
from ...schemas.errors import InputError

COPY_DAYS, QUESTION_DAYS = 7, 30
_MAX_LISTED = 2000


class Inboxes:
    def __init__(self, database: Database) -> None:
        self._database = database

    def post(
        self, user: str, kind: str, sender: str, subject: str, text: str, about: str = "", entry: str | None = None
    ) -> None:
        """`about` is the id of the job, the item or the file that an answer acts on."""
        self._database.insert(
            "inbox", "IGNORE", id=entry or new_id()[:16], user=user, kind=kind, sender=sender, subject=subject,
            text=text, created_at=time.time(), about=about,
        )  # fmt: skip

    def notify(self, user: str, sender: str, subject: str, text: str) -> None:
        if user != sender:
            self.post(user, "notice", sender, subject, text)

    def entries(self, user: str) -> tuple[Entry, ...]:
        """Requests for consent come first and notices last, so that many of those cannot hide one of these."""
        rows = self._database.query(
            f"SELECT {', '.join(Entry.model_fields)} FROM inbox WHERE user = ? "
            "ORDER BY kind != 'consent', kind = 'notice', created_at LIMIT ?",
            user, _MAX_LISTED,
        )  # fmt: skip
        return tuple(Entry(**row) for row in rows)

    def entry(self, user: str, entry: str) -> Row:
        if not (row := self._database.first("SELECT * FROM inbox WHERE id = ? AND user = ?", entry, user)):
            raise InputError(
                f"{user}'s inbox has no entry {entry[:40]!r}. It may have been settled. See `warifu inbox`."
            )
        return row

    def asked(self, about: str, kind: str) -> list[str]:
        return self._database.column("SELECT user FROM inbox WHERE about = ? AND kind = ? ORDER BY user", about, kind)

    def withdraw(self, about: str, *kinds: str) -> None:
        for kind in kinds:
            self._database.query("DELETE FROM inbox WHERE about = ? AND kind = ?", about, kind)

    def remove(self, entry: str) -> None:
        self._database.query("DELETE FROM inbox WHERE id = ?", entry)

    def expire(self) -> None:
        """Questions about jobs and additions go with those."""
        for kind, days in (("copy", COPY_DAYS), ("columns", QUESTION_DAYS), ("notice", QUESTION_DAYS)):
            self._database.query(
                "DELETE FROM inbox WHERE kind = ? AND created_at < ?", kind, time.time() - days * 86400
            )
