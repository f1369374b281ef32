"""`client.inbox`: questions from other users, notices, and approvals that stand."""

from ..schemas import catalogue
from ..schemas.catalogue import Answer, Answered, Entry, StandingApproval
from ..schemas.control import Done
from ..schemas.wire import checked
from .connection import Connection
from .data import DataCatalogue
from .permissions import JobRequest


class Inbox:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._ask = connection, connection.ask

    def list(self) -> tuple[Entry, ...]:
        return self._ask(catalogue.ListInbox(), catalogue.Inbox).entries

    def entry(self, entry: str) -> Entry:
        return self._ask(catalogue.ListInbox(id=entry), catalogue.Inbox).entries[0]

    def request(self, entry: str) -> JobRequest:
        """The job behind an entry of the kind "consent"."""
        return JobRequest.read(self._connection, entry)

    def approve(self, entry: str) -> str:
        """Returns a sentence on what follows."""
        found = self.entry(entry)
        if found.kind == "columns":
            DataCatalogue(self._connection).share(found.subject, found.sender)
            return f"{found.subject} is shared with {found.sender}, who can now ask to train on it."
        consents = self.request(entry).consents(self._connection) if found.kind == "consent" else ()
        return self._ask(Answer(id=entry, yes=True, consents=consents), Answered).text

    def reject(self, entry: str) -> str:
        return self._ask(Answer(id=entry, yes=False), Answered).text

    def always(self, step: str, space: str = "", on: bool = True) -> None:
        """Approve a routine step from now on, in one space or in all."""
        self._ask(catalogue.SetStanding(standing=checked(StandingApproval, step=step, space=space), on=on), Done)

    def standing(self) -> tuple[StandingApproval, ...]:
        return self._ask(catalogue.ListStanding(), catalogue.StandingList).standing
