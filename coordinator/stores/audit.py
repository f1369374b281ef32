"""Writes the log, and hands each user the part that concerns them."""

import time
from collections.abc import Iterable

from ...party.database import Database
from ...party.keys import Keyring
from ...schemas.cluster import ADMIN, COORDINATOR
from ...schemas.log import Event, Head, LogPage, ReadLog, next_link
from ..handlers.routing import Visit, answers

_EVENTS_A_PAGE = 2000


class Audit:
    def __init__(self, database: Database, keyring: Keyring) -> None:
        self._database, self._keyring = database, keyring

    def write(
        self,
        actor: str,
        action: str,
        subject: str,
        concerns: Iterable[str],
        refusal: str | None = None,
        witness: str = COORDINATOR,
    ) -> None:
        """The admin sees every event, and so do the users whom it concerns."""
        event = Event(at=time.time(), actor=actor, action=action, subject=subject, refusal=refusal, witness=witness)
        with self._database.transaction():
            (serial,) = self._database.column("INSERT INTO events (event) VALUES (?) RETURNING serial", event.pack())
            for user in {ADMIN, *concerns}:
                head = self._head(user)
                link = next_link(head.link, event.pack())
                self._database.insert("chains", user=user, position=head.count + 1, event=serial, link=link)

    def _head(self, user: str, through: int = 2**62) -> Head:
        last = self._database.first(
            "SELECT position, link FROM chains WHERE user = ? AND position <= ? ORDER BY position DESC LIMIT 1",
            user, through,
        )  # fmt: skip
        return Head(user=user, count=last["position"] if last else 0, link=last["link"] if last else b"")

    @answers("read the log")
    def read(self, visit: Visit, message: ReadLog) -> LogPage:
        with self._database.transaction():
            head = self._head(visit.name)
            after = min(message.after, head.count)
            events = self._database.column(
                "SELECT events.event FROM chains JOIN events ON serial = chains.event "
                "WHERE user = ? AND position > ? ORDER BY position LIMIT ?",
                visit.name, after, _EVENTS_A_PAGE,
            )  # fmt: skip
            link = self._head(visit.name, after).link
        return LogPage(link=link, events=tuple(events), head=self._keyring.sign(head))
