"""What the coordinator and a dealer's process say to each other.

For each attempt the coordinator sends `Engage`, and after `Engaged` it sends `Begin`. It may send `Abandon` at any
time. However the attempt goes, the dealer's last word on it is one `Ended`.
"""

from typing import Annotated, Literal, Self

from pydantic import Field

from ....party.channel import AbandonedError
from ....party.handshake import AttemptKeys
from ....schemas.cluster import COORDINATOR, PartySettings
from ....schemas.errors import BadMessageError, InputError, NotPermittedError, RangeError, UnreachableError, WarifuError
from ....schemas.jobs import JobRecord
from ....schemas.refusals import Refusal
from ....schemas.rounds import Checkpoint, Released
from ....schemas.wire import Id, Name, Record
from ....schemas.wording import Phrase

_ERRORS = {
    error.__name__: error
    for error in (AbandonedError, BadMessageError, InputError, NotPermittedError, RangeError, UnreachableError)
}


class Engage(Record):
    """Has the dealer open its line for an attempt."""

    kind: Literal["engage"] = "engage"
    settings: PartySettings = Field(repr=False)
    cluster: Id
    workers: tuple[Name, ...]
    attempt: Id


class Begin(Record):
    """Hands over the job and the keys of this attempt. The coordinator's lasting keys stay with it."""

    kind: Literal["begin"] = "begin"
    job: JobRecord
    transcript: bytes
    secrets: dict[Name, bytes] = Field(repr=False)
    checkpoint: Checkpoint | None

    @classmethod
    def of(cls, job: JobRecord, keys: AttemptKeys) -> Self:
        return cls(job=job, transcript=keys.transcript, secrets=keys.pair_secrets, checkpoint=keys.checkpoint)

    def keys(self) -> AttemptKeys:
        return AttemptKeys(COORDINATOR, self.transcript, self.secrets, self.checkpoint)


class Abandon(Record):
    """Stops the current attempt, if there still is one."""

    kind: Literal["abandon"] = "abandon"


class Engaged(Record):
    """Says that the line is open, so that nothing which a worker sends can be lost."""

    kind: Literal["engaged"] = "engaged"


class Release(Record):
    """Passes on every worker's part of a release."""

    kind: Literal["release"] = "release"
    parts: dict[Name, Released]


class Alive(Record):
    """Says that the process still runs, while an attempt gives it nothing else to say."""

    kind: Literal["alive"] = "alive"


class Logged(Record):
    """A line for the coordinator's log."""

    kind: Literal["logged"] = "logged"
    level: int
    text: str


class Failure(Record):
    """An error with its exact kind, which decides whether the job is tried again."""

    error_kind: str
    refusal: Refusal

    @classmethod
    def of(cls, error: Exception) -> Self:
        known = (name for name, kind in _ERRORS.items() if isinstance(error, kind))
        return cls(error_kind=next(known, WarifuError.__name__), refusal=Refusal.of(error))

    def error(self) -> WarifuError:
        kind = _ERRORS.get(self.error_kind, WarifuError)
        return kind(Phrase(*self.refusal.cause), field=self.refusal.field, remedy=Phrase(*self.refusal.remedy))


class Ended(Record):
    """Says that the line is closed, and the process is free for another attempt."""

    kind: Literal["ended"] = "ended"
    failure: Failure | None = None


ToDealer = Annotated[Engage | Begin | Abandon, Field(discriminator="kind")]
FromDealer = Annotated[Engaged | Release | Alive | Logged | Ended, Field(discriminator="kind")]
