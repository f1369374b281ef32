"""Control messages: requests and their replies. A request is sent again until it is answered,
so handling one twice must change nothing."""

from typing import Literal

from .errors import InputError, NotPermittedError, UnreachableError, WarifuError
from .jobs import JobStatus
from .wire import Id, Index, Message, Name, Record, Signed


class Done(Message):
    pass


_ERRORS = {
    "failed": WarifuError,
    "input": InputError,
    "not-permitted": NotPermittedError,
    "unreachable": UnreachableError,
}


class Refusal(Message):
    kind: Literal["refusal"] = "refusal"
    cause: str
    text: str

    @classmethod
    def of(cls, error: Exception) -> "Refusal":
        if not isinstance(error, WarifuError):
            # Another library's message could quote a share.
            return cls(cause="failed", text=f"A server met an unexpected {type(error).__name__}. See its log.")
        return cls(cause=next((k for k, v in _ERRORS.items() if v is type(error)), "failed"), text=str(error))

    def error(self) -> WarifuError:
        return _ERRORS.get(self.cause, WarifuError)(self.text)


class Later(Message):
    """The request was not handled. Its caller may send it again after this pause."""

    seconds: float


class Relay(Message):
    """An envelope between a user and the coordinator, which a gateway passes on unread."""

    envelope: bytes
    to: Name
    """The mailbox that it is meant for."""


class Relays(Message):
    relays: tuple[Relay, ...]


class Ping(Message):
    pass


class Pong(Message):
    version: str
    queue_depth: int
    health: str


class GetStatus(Message):
    pass


class PartyStatus(Record):
    party: str
    answers: bool
    version: str | None = None
    queue_depth: int | None = None
    health: str = "no answer"

    @classmethod
    def of(cls, party: str, reply: Record | None) -> "PartyStatus":
        return (
            cls(party=party, answers=True, **reply.model_dump())
            if isinstance(reply, Pong)
            else cls(party=party, answers=False)
        )


class ClusterStatus(Message):
    parties: tuple[PartyStatus, ...]
    warnings: tuple[str, ...] = ()


# Tables. The coordinator passes each worker its own part.


class CreateTable(Message):
    table: Signed


class PutChunk(Message):
    table: Id
    index: Index
    shares: dict[Name, bytes]


class DeleteTable(Message):
    """Of a table that its owner has not ordered kept."""

    table: Id


class GetChunk(Message):
    table: Id
    index: Index
    order: Signed
    """The owner's order to hand the table back."""


class Chunk(Message):
    shares: dict[Name, bytes]


# Jobs, between a user and the coordinator.


class SubmitJob(Message):
    job: Signed


class ListJobs(Message):
    pass


class JobList(Message):
    jobs: tuple[JobStatus, ...]


class ShowJob(Message):
    job: Id
    with_job: bool = False
    releases_after: Index | None = None
    """Send the releases with higher serials, after waiting a moment for the job to end."""


class CancelJob(Message):
    job: Id


class Release(Record):
    serial: int
    shares: dict[Name, bytes]
    """Each worker's `ReleasedShare`, sealed to the submitter."""


class JobReport(Message):
    status: JobStatus
    job: Signed | None = None
    releases: tuple[Release, ...] = ()


# Attempts, between the coordinator and a worker.


class PrepareAttempt(Message):
    job: Signed
    attempt: Id
    consents: tuple[Signed, ...] = ()
    last_order: bytes = b""
    """A worker that has not had this order yet could miss a revocation."""


class AttemptPrepared(Message):
    hello: Signed


class BeginAttempt(Message):
    attempt: Id
    hellos: tuple[Signed, ...]


class AbandonAttempt(Message):
    attempt: Id
    ended: bytes | None = None
    """The digest of the job, if that is over too."""


class Started(Message):
    """A server may have missed orders, and a worker has lost its attempts."""
