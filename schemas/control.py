"""Control messages: requests and their replies. A request is sent again until it is answered,
so handling one twice must change nothing."""

from .jobs import JobStatus
from .wire import Id, Index, Message, Name, Record, Signed


class Done(Message, tag="done"):
    pass


class Later(Message, tag="later"):
    """The request was not handled. Its caller may send it again after this pause."""

    seconds: float


class Relay(Message, tag="relay"):
    """An envelope between a user and the coordinator, which a gateway passes on unread."""

    envelope: bytes
    to: Name
    """The mailbox that it is meant for."""


class Relays(Message, tag="relays"):
    relays: tuple[Relay, ...]


class Ping(Message, tag="ping"):
    pass


class Pong(Message, tag="pong"):
    version: str
    queue_depth: int
    health: str


class GetStatus(Message, tag="get-status"):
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


class ClusterStatus(Message, tag="cluster-status"):
    parties: tuple[PartyStatus, ...]
    warnings: tuple[str, ...] = ()


# Tables. The coordinator passes each worker its own part.


class CreateTable(Message, tag="create-table"):
    table: Signed


class PutChunk(Message, tag="put-chunk"):
    table: Id
    index: Index
    shares: dict[Name, bytes]


class DeleteTable(Message, tag="delete-table"):
    """Of a table that its owner has not ordered kept."""

    table: Id


class GetChunk(Message, tag="get-chunk"):
    table: Id
    index: Index
    order: Signed
    """The owner's order to hand the table back."""


class Chunk(Message, tag="chunk"):
    shares: dict[Name, bytes]


# Jobs, between a user and the coordinator.


class SubmitJob(Message, tag="submit-job"):
    job: Signed


class ListJobs(Message, tag="list-jobs"):
    pass


class JobList(Message, tag="job-list"):
    jobs: tuple[JobStatus, ...]


class ShowJob(Message, tag="show-job"):
    job: Id
    with_job: bool = False
    releases_after: Index | None = None
    """Send the releases with higher serials, after waiting a moment for the job to end."""


class CancelJob(Message, tag="cancel-job"):
    job: Id


class Release(Record):
    serial: int
    shares: dict[Name, bytes]
    """Each worker's `ReleasedShare`, sealed to the submitter."""


class JobReport(Message, tag="job-report"):
    status: JobStatus
    job: Signed | None = None
    releases: tuple[Release, ...] = ()


# Attempts, between the coordinator and a worker.


class PrepareAttempt(Message, tag="prepare-attempt"):
    job: Signed
    attempt: Id
    consents: tuple[Signed, ...] = ()
    last_order: bytes = b""
    """A worker that has not had this order yet could miss a revocation."""


class AttemptPrepared(Message, tag="attempt-prepared"):
    hello: Signed


class BeginAttempt(Message, tag="begin-attempt"):
    attempt: Id
    hellos: tuple[Signed, ...]


class AbandonAttempt(Message, tag="abandon-attempt"):
    attempt: Id
    ended: bytes | None = None
    """The digest of the job, if that is over too."""


class Started(Message, tag="started"):
    """A server may have missed orders, and a worker has lost its attempts."""
