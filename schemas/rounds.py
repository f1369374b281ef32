"""The messages of one attempt at a job. They are transient: if one is lost, the attempt is given up."""

from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from .cluster import PublicKey
from .refusals import Refusal
from .wire import Id, Index, Name, Record

LEAD_BYTES = 4 << 20
"""The dealer sends no more corrections while this many are unused."""

Topic = Literal["key-part", "opening", "part", "corrections", "signal", "step"]


class Checkpoint(Record):
    transcript: bytes
    """Of the attempt that made it. Shares from different attempts do not add up."""
    version: str
    """Of warifu. Another may run other circuits."""
    circuits: Index
    decisions: bytes


class Hello(Record, tag="Hello"):
    """A participant's fresh key for one attempt. It is signed, and then discarded with the attempt."""

    job_digest: bytes
    attempt: Id
    exchange_key: PublicKey
    version: str
    checkpoints: tuple[Checkpoint, ...]
    """Those that a worker holds of this job."""


class Frame(NamedTuple):
    """What the broker carries. An opening or corrections are raw words in the order of their circuit.

    There are thousands a second, so it travels as an array. pydantic still validates each one.
    """

    version: int
    sender: Name
    topic: Topic
    position: Annotated[int, Field(ge=0, lt=2**63)]
    sealed: bytes


class Credit(Record):
    """The last worker has used this many bytes of corrections in all."""

    kind: Literal["credit"] = "credit"
    used_bytes: Index


class Decision(Record):
    kind: Literal["decision"] = "decision"
    bit: bool


class Released(Record):
    kind: Literal["released"] = "released"
    step: Index
    final: bool
    seconds: float
    """Since the first round, so without agreeing on keys and reading the table."""
    sealed: bytes


Signal = Annotated[Credit | Decision | Released | Refusal, Field(discriminator="kind")]


class Words(Record):
    shape: tuple[Index, ...]
    data: bytes

    @classmethod
    def of(cls, floats: np.ndarray) -> "Words":
        return cls(shape=floats.shape, data=floats.astype("<f8", copy=False).tobytes())

    def floats(self) -> np.ndarray:
        return np.frombuffer(self.data, "<f8").reshape(self.shape)


class SdcdStep(Record):
    """From Server 0 to a worker, under the papers' own protocol."""

    name: str
    parts: tuple[int | Words, ...] = ()
    figures: dict[str, Words] = Field(default_factory=dict)


class SdcdReply(Record):
    parts: tuple[Words, ...]


class ReleasedShare(Record):
    """One worker's part of a result. All but `arrays` must agree between the workers."""

    transcript: bytes
    position: Index
    step: Index
    final: bool
    rounds: Index
    arrays: dict[str, Words]
    figures: dict[str, Words] = Field(default_factory=dict)
    """What Server 0 reports under the papers' own protocol."""
