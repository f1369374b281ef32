"""Control messages: requests and their replies. A request is sent again until it is answered,
so handling one twice must change nothing."""

from typing import Annotated, Literal, Self

from pydantic import Field

from .errors import InputError, NotPermittedError, UnreachableError, WarifuError
from .jobs import JobStatus
from .wire import Id, Name, Record, Signed, unpack

Index = Annotated[int, Field(ge=0)]


class Envelope(Record):
    """What the broker carries. The other fields are bound to `sealed`, which holds a `Letter`."""

    version: int
    sender: Name
    recipient: Name
    id: Id
    sent_at: float
    sealed: bytes

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        return unpack(cls, data, flat=True)


class Done(Record):
    kind: Literal["done"] = "done"


_ERRORS = {
    "failed": WarifuError,
    "input": InputError,
    "not-permitted": NotPermittedError,
    "unreachable": UnreachableError,
}


class Refusal(Record):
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


class Relay(Record):
    """An envelope between a user and the coordinator, which a gateway passes on unread."""

    kind: Literal["relay"] = "relay"
    envelope: bytes
    to: Name
    """The mailbox that it is meant for."""


class Ping(Record):
    kind: Literal["ping"] = "ping"


class Pong(Record):
    kind: Literal["pong"] = "pong"
    version: str


class GetStatus(Record):
    kind: Literal["get-status"] = "get-status"


class PartyStatus(Record):
    party: str
    answers: bool
    version: str | None = None

    @classmethod
    def of(cls, party: str, reply: Record | None) -> "PartyStatus":
        version = reply.version if isinstance(reply, Pong) else None
        return cls(party=party, answers=version is not None, version=version)


class ClusterStatus(Record):
    kind: Literal["cluster-status"] = "cluster-status"
    parties: tuple[PartyStatus, ...]


# Tables. The coordinator passes each worker its own part.


class CreateTable(Record):
    kind: Literal["create-table"] = "create-table"
    table: Signed


class PutChunk(Record):
    kind: Literal["put-chunk"] = "put-chunk"
    table: Id
    index: Index
    shares: dict[Name, bytes]


class DeleteTable(Record):
    kind: Literal["delete-table"] = "delete-table"
    table: Id


# Jobs, between a user and the coordinator.


class SubmitJob(Record):
    kind: Literal["submit-job"] = "submit-job"
    job: Signed


class ListJobs(Record):
    kind: Literal["list-jobs"] = "list-jobs"


class JobList(Record):
    kind: Literal["job-list"] = "job-list"
    jobs: tuple[JobStatus, ...]


class ShowJob(Record):
    kind: Literal["show-job"] = "show-job"
    job: Id
    with_job: bool = False
    releases_after: Index | None = None
    """Send the releases with higher serials, after waiting a moment for the job to end."""


class CancelJob(Record):
    kind: Literal["cancel-job"] = "cancel-job"
    job: Id


class ForgetModel(Record):
    kind: Literal["forget-model"] = "forget-model"
    order: Signed


class Release(Record):
    serial: int
    shares: dict[Name, bytes]
    """Each worker's `ReleasedShare`, sealed to the submitter."""


class JobReport(Record):
    kind: Literal["job-report"] = "job-report"
    status: JobStatus
    job: Signed | None = None
    releases: tuple[Release, ...] = ()


# Attempts, between the coordinator and a worker.


class Prepare(Record):
    kind: Literal["prepare"] = "prepare"
    job: Signed
    attempt: Id


class Prepared(Record):
    kind: Literal["prepared"] = "prepared"
    hello: Signed


class Begin(Record):
    kind: Literal["begin"] = "begin"
    attempt: Id
    hellos: tuple[Signed, ...]


class Abandon(Record):
    kind: Literal["abandon"] = "abandon"
    attempt: Id


Message = Annotated[
    Done
    | Refusal
    | Relay
    | Ping
    | Pong
    | GetStatus
    | ClusterStatus
    | CreateTable
    | PutChunk
    | DeleteTable
    | SubmitJob
    | ListJobs
    | JobList
    | ShowJob
    | CancelJob
    | ForgetModel
    | JobReport
    | Prepare
    | Prepared
    | Begin
    | Abandon,
    Field(discriminator="kind"),
]


class Letter(Record):
    message: Message
    answers: Id | None = None
    """The envelope that this replies to."""
    reply_to: Name | None = None
    """The sender's mailbox. A user has one for each connection."""
