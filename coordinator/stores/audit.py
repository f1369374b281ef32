"""The audit log of who did what. Each user's part of it is a hash chain of its own."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from ...party.database import Database
from ...schemas.cluster import ADMIN, COORDINATOR
from ...schemas.log import Event, Head, next_link
from ...schemas.wording import for_command_line, worded

_EVENTS_PER_PAGE = 2000
_END_OF_CHAIN = 2**62


class ChainPage(NamedTuple):
    """Consecutive events of one user's chain."""

    link: bytes
    """The chain up to the first of these events."""
    events: tuple[bytes, ...]
    head: Head
    """The end of the whole chain."""


class AuditLog:
    """Owns the tables `events` and `chains`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def write(
        self,
        actor: str,
        action: str,
        subject: str,
        concerns: Iterable[str],
        refusal: str | None = None,
        witness: str = COORDINATOR,
    ) -> None:
        """Append an event to the chain of each user whom it concerns, and to the admin's."""
        if refusal is not None:
            refusal = worded(refusal, for_command_line)
        event = Event(at=time.time(), actor=actor, action=action, subject=subject, refusal=refusal, witness=witness)
        packed = event.pack()
        with self._database.transaction():
            self._database.insert("events", event=packed)
            (serial,) = self._database.column("SELECT last_insert_rowid()")
            for user in {ADMIN, *concerns}:
                head = self._head(user)
                link = next_link(head.link, packed)
                self._database.insert("chains", user=user, position=head.count + 1, event=serial, link=link)

    def page(self, user: str, after: int) -> ChainPage:
        """Return the next events of a user who has read the first `after` of theirs."""
        statement = (
            "SELECT events.event FROM chains JOIN events ON serial = chains.event "
            "WHERE user = ? AND position > ? ORDER BY position LIMIT ?"
        )
        with self._database.transaction():
            head = self._head(user)
            after = min(after, head.count)
            events = self._database.column(statement, user, after, _EVENTS_PER_PAGE)
            return ChainPage(self._head(user, after).link, tuple(events), head)

    def _head(self, user: str, through: int = _END_OF_CHAIN) -> Head:
        """Return the end that a user's chain had after its first `through` events."""
        statement = "SELECT position, link FROM chains WHERE user = ? AND position <= ? ORDER BY position DESC LIMIT 1"
        last = self._database.first(statement, user, through)
        if last is None:
            return Head(user=user, count=0, link=b"")
        return Head(user=user, count=last["position"], link=last["link"])
