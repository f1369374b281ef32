"""`client.inbox`: questions from other users, notices, and standing approvals."""

from ..schemas import catalogue
from ..schemas.catalogue import Answer, Answered, Entry, StandingApproval
from ..schemas.control import Done
from ..schemas.errors import BadMessageError
from ..schemas.wire import checked
from .connection import Connection
from .consent.requests import JobRequest
from .data import DataCatalogue


class Inbox:
    """What others ask of a user, and what the user was told. An entry is named by the start of its id."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._ask = connection.ask

    def list(self) -> tuple[Entry, ...]:
        """Return the entries that have not been answered or dismissed."""
        entries: list[Entry] = []
        while True:
            page = self._ask(catalogue.ListInbox(skip=len(entries)), catalogue.Inbox)
            entries += page.entries
            if not page.more:
                return tuple({entry.id: entry for entry in entries}.values())  # a new one may have moved the pages

    def entry(self, entry: str) -> Entry:
        """Return the entry with this id."""
        (found,) = self._ask(catalogue.ListInbox(id=entry), catalogue.Inbox).entries
        if not found.id.startswith(entry):
            raise BadMessageError(f"The coordinator answered with another entry than {entry}.")
        return found

    def request(self, entry: str) -> JobRequest:
        """Return the job behind an entry of the kind "consent"."""
        return JobRequest.read(self._connection, self.entry(entry).id)

    def approve(self, entry: str, *, exact: bool = False, reveal_rows: bool = False) -> str:
        """Say yes to an entry, and return a sentence on what follows.

        For a job, this signs the consent. A job that asks for an exact result needs `exact`. If it also joins a table
        of its submitter's own, it could show them your rows, and needs `reveal_rows` too.
        """
        found = self.entry(entry)
        if found.kind == "columns":
            DataCatalogue(self._connection).share(found.subject, found.sender)
            return f"{found.subject} is shared with {found.sender}, who can now ask to train on it."
        consents = ()
        if found.kind == "consent":
            consents = JobRequest.read(self._connection, found.id).consents(exact, reveal_rows)
        return self._ask(Answer(id=found.id, yes=True, consents=consents), Answered).text

    def reject(self, entry: str, reason: str = "") -> str:
        """Say no to an entry, and return a sentence on what follows. The asker is told the reason."""
        return self._ask(checked(Answer, id=entry, yes=False, reason=reason), Answered).text

    def always(self, step: str, space: str = "", on: bool = True) -> None:
        """Approve a routine step from now on, in one space or in all."""
        approval = checked(StandingApproval, step=step, space=space)
        self._ask(catalogue.SetStanding(standing=approval, on=on), Done)

    def standing(self) -> tuple[StandingApproval, ...]:
        """Return the approvals that were given with `always`."""
        return self._ask(catalogue.ListStanding(), catalogue.StandingList).standing
