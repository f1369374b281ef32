"""Messages about servers' health, tables in shares, jobs and their attempts.

A request is sent again until it is answered, so handling one twice must change nothing. The reply is `Done` unless
another is named.
"""

from typing import Self

from .cluster import PublicKey
from .jobs import JobStatus
from .wire import Id, Index, Message, Name, Record, Signed


class Done(Message, tag="done"):
    """The request has taken effect, and there is nothing more to say."""


class Later(Message, tag="later"):
    """The request was not handled. Its caller may send it again after this pause."""

    seconds: float


class Relay(Message, tag="relay"):
    """An envelope between a user and the coordinator, which a gateway passes on unread."""

    envelope: bytes
    to: Name
    """The mailbox that it is meant for."""


class Relays(Message, tag="relays"):
    """Several envelopes that travel together between a gateway and the coordinator."""

    relays: tuple[Relay, ...]


class Greeting(Message, tag="greeting"):
    """A server's fresh key, for another to seal its letters to."""

    transient = True

    key: PublicKey
    wants_yours: bool


class Ping(Message, tag="ping"):
    """Ask a server for a `Pong`."""


class Pong(Message, tag="pong"):
    """A server's own account of its health."""

    version: str
    queue_depth: int
    health: str


class GetStatus(Message, tag="get-status"):
    """Ask the coordinator for a `ClusterStatus`."""


class PartyStatus(Record):
    """Whether one server answers, and if so what it says of its health."""

    party: str
    answers: bool
    version: str | None = None
    queue_depth: int | None = None
    health: str = "no answer"

    @classmethod
    def of(cls, party: str, reply: Record | None) -> Self:
        """Return a server's status, given its reply to a `Ping` or None if it gave none."""
        if not isinstance(reply, Pong):
            return cls(party=party, answers=False)
        return cls(party=party, answers=True, version=reply.version, queue_depth=reply.queue_depth, health=reply.health)


class ClusterStatus(Message, tag="cluster-status"):
    """The health of the servers, and warnings about how they are set up."""

    parties: tuple[PartyStatus, ...]
    warnings: tuple[str, ...] = ()


# Tables. The coordinator passes each worker its own part.


class CreateTable(Message, tag="create-table"):
    """Begin the upload of a table, which its owner describes in a signed `Table`."""

    table: Signed


class PutChunk(Message, tag="put-chunk"):
    """Upload one chunk of a table, as a sealed share for each worker."""

    transient = True

    table: Id
    index: Index
    shares: dict[Name, bytes]


class CheckTable(Message, tag="check-table"):
    """End an upload. It is refused unless every worker holds all its chunks."""

    table: Id


class DeleteTable(Message, tag="delete-table"):
    """Delete a table that its owner has not ordered kept."""

    table: Id


class GetChunk(Message, tag="get-chunk"):
    """Ask for a `Chunk` of one's own table."""

    transient = True

    table: Id
    index: Index
    order: Signed
    """The owner's order to hand the table back."""


class Chunk(Message, tag="chunk"):
    """Each worker's share of one chunk, sealed to the table's owner."""

    shares: dict[Name, bytes]


# Jobs, between a user and the coordinator.


class SubmitJob(Message, tag="submit-job"):
    """Submit a signed job."""

    job: Signed


class ListJobs(Message, tag="list-jobs"):
    """Ask for a `JobList`."""

    everyone: bool = False
    """As the admin, ask for all users' unfinished jobs."""
    after: Id | None = None
    """The last job of the page before."""


class JobList(Message, tag="job-list"):
    """A page of jobs, newest first."""

    jobs: tuple[JobStatus, ...]
    more: bool = False


class ShowJob(Message, tag="show-job"):
    """Ask for the `JobReport` of one's own job."""

    job: Id
    with_job: bool = False
    """Send the signed job too."""
    releases_after: Index | None = None
    """Send the releases with higher serials, after waiting a moment for the job to end."""


class CancelJob(Message, tag="cancel-job"):
    """Cancel one's own job, or as the admin any. The reply is a `JobReport`."""

    job: Id


class Release(Record):
    """Figures or a model that a job has given out to its submitter."""

    serial: int
    shares: dict[Name, bytes]
    """Each worker's `ReleasedShare`, sealed to the submitter."""


class JobReport(Message, tag="job-report"):
    """A job's status, and whatever else `ShowJob` asked for."""

    status: JobStatus
    job: Signed | None = None
    releases: tuple[Release, ...] = ()


# Attempts, between the coordinator and a worker.


class PrepareAttempt(Message, tag="prepare-attempt"):
    """Ask a worker to check a job and its consents. The reply is `AttemptPrepared`."""

    job: Signed
    attempt: Id
    consents: tuple[Signed, ...] = ()
    last_order: bytes = b""
    """The id of the latest order. A worker that has not had it yet could miss a revocation."""


class AttemptPrepared(Message, tag="attempt-prepared"):
    """A worker is ready, and this is its part of the attempt's handshake."""

    hello: Signed


class BeginAttempt(Message, tag="begin-attempt"):
    """Give a worker every party's part of the handshake, so that it starts computing."""

    attempt: Id
    hellos: tuple[Signed, ...]


class AbandonAttempt(Message, tag="abandon-attempt"):
    """Tell a worker to drop an attempt."""

    attempt: Id
    ended: bytes | None = None
    """The digest of the job, if that is over too."""


class Started(Message, tag="started"):
    """A server tells the coordinator that it has restarted. It may have missed orders, and lost its attempts."""
