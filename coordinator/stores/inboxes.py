"""Each user's inbox, which holds questions for them to answer and notices."""

import time
from typing import NamedTuple

from ...party.database import Database
from ...party.keys import new_id
from ...schemas.catalogue import Entry, EntryKind, Inbox
from ...schemas.errors import InputError
from ...schemas.wire import full_id
from ...schemas.wording import action, for_command_line, phrase, worded
from . import retention

_MAX_LISTED = 2000
_ID_DIGITS = 16
_ENTRY_COLUMNS = "id, kind, sender, subject, text, created_at"


class StoredEntry(NamedTuple):
    """An entry, with what the coordinator keeps to itself."""

    entry: Entry
    about: str
    """The id of the job, the item or the file that an answer acts on."""


class InboxStore:
    """Owns the table `inbox`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def post(
        self,
        user: str,
        kind: EntryKind,
        *,
        sender: str,
        subject: str,
        text: str,
        about: str = "",
        entry_id: str | None = None,
    ) -> None:
        """Put an entry in a user's inbox. With an `entry_id` that is there already, nothing changes."""
        self._database.insert(
            "inbox",
            "IGNORE",
            id=entry_id or new_id()[:_ID_DIGITS],
            user=user,
            kind=kind,
            sender=sender,
            subject=subject,
            text=worded(text, for_command_line),
            created_at=time.time(),
            about=about,
        )

    def notify(self, user: str, sender: str, subject: str, text: str) -> None:
        """Tell a user what the sender did, unless they are the sender."""
        if user != sender:
            self.post(user, "notice", sender=sender, subject=subject, text=text)

    def page(self, user: str, skip: int) -> Inbox:
        """Return a page of a user's entries. Requests for consent come first, and notices last."""
        statement = (
            f"SELECT {_ENTRY_COLUMNS} FROM inbox WHERE user = ? "
            "ORDER BY kind != 'consent', kind = 'notice', created_at, id LIMIT ? OFFSET ?"
        )
        rows = self._database.query(statement, user, _MAX_LISTED + 1, skip)
        return Inbox(entries=tuple(Entry(**row) for row in rows[:_MAX_LISTED]), more=len(rows) > _MAX_LISTED)

    def get(self, user: str, entry_id: str) -> StoredEntry:
        """Return the entry whose id is this or starts so, or refuse unless this user's inbox has exactly one."""
        statement = f"SELECT {_ENTRY_COLUMNS}, about FROM inbox WHERE user = ?1 AND substr(id, 1, length(?2)) = ?2"
        rows = {row["id"]: row for row in self._database.query(statement, user, entry_id)}
        row = rows.get(full_id(entry_id, rows))
        if row is None:
            raise InputError(
                f"{user}'s inbox has no entry {entry_id[:40]!r}. It may have been settled.",
                remedy=phrase("See {}.", action("inbox")),
            )
        fields = dict(row)
        about = fields.pop("about")
        return StoredEntry(Entry(**fields), about)

    def awaited_users(self, about: str, kind: EntryKind) -> list[str]:
        """Return the users who have yet to answer a question, by name."""
        return self._database.column("SELECT user FROM inbox WHERE about = ? AND kind = ? ORDER BY user", about, kind)

    def has_asked(self, sender: str, about: str) -> bool:
        """Return whether a question of the sender's about this item is still open."""
        return bool(self._database.first("SELECT 1 FROM inbox WHERE about = ? AND sender = ?", about, sender))

    def remove(self, entry_id: str) -> None:
        self._database.query("DELETE FROM inbox WHERE id = ?", entry_id)

    def withdraw(self, about: str, kind: EntryKind) -> None:
        """Remove a question from the inbox of everyone who was asked."""
        self._database.query("DELETE FROM inbox WHERE about = ? AND kind = ?", about, kind)

    def withdraw_from(self, user: str, about: str, kind: EntryKind) -> None:
        """Remove a question from one user's inbox."""
        self._database.query("DELETE FROM inbox WHERE about = ? AND kind = ? AND user = ?", about, kind, user)

    def withdraw_sent_by(self, sender: str, about: str, kind: EntryKind) -> None:
        """Remove the question that one user asked."""
        self._database.query("DELETE FROM inbox WHERE about = ? AND kind = ? AND sender = ?", about, kind, sender)

    def forget_user(self, user: str) -> None:
        """Empty a user's inbox, and withdraw their requests to see columns."""
        self._database.query("DELETE FROM inbox WHERE user = ?1 OR (sender = ?1 AND kind = 'columns')", user)

    def expire(self) -> None:
        """Delete old entries. A question about a job or an addition is deleted only with that job or addition."""
        kept_days = {"copy": retention.COPY_DAYS, "columns": retention.QUESTION_DAYS, "notice": retention.QUESTION_DAYS}
        for kind, days in kept_days.items():
            self._database.query("DELETE FROM inbox WHERE kind = ? AND created_at < ?", kind, retention.days_ago(days))
