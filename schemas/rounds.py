"""The messages of one attempt at a job. They are transient: if one is lost, the attempt is given up."""

import struct
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from .cluster import PublicKey
from .refusals import Refusal
from .wire import WIRE_VERSION, Id, Index, Name, Record, pack

LEAD_BYTES = 4 << 20
"""The dealer sends no more corrections while this many are unused."""

Topic = Literal["key-part", "opening", "part", "corrections", "signal", "step"]


class Checkpoint(Record):
    """Names a point from which a job can resume."""

    transcript: bytes
    """The transcript of the attempt that made it. Shares from different attempts do not add up."""
    version: str
    """The version of warifu that made it. Another may run other circuits."""
    circuits: Index
    """How many circuits had run."""
    decisions: bytes
    """The bits opened until then, one to a byte."""


class Hello(Record, tag="Hello"):
    """A participant's fresh key for one attempt. It is signed, and then discarded with the attempt."""

    job_digest: bytes
    attempt: Id
    exchange_key: PublicKey
    version: str
    checkpoints: tuple[Checkpoint, ...]
    """The checkpoints of this job that a worker holds."""


class Frame(NamedTuple):
    """One sealed message of an attempt, as the broker carries it.

    An opening or corrections are raw words in the order of their circuit. There are thousands of frames a second, so
    each travels as an array. pydantic still validates it.
    """

    version: int
    sender: Name
    topic: Topic
    position: Annotated[int, Field(ge=0, lt=2**63)]
    sealed: bytes


class FrameWriter:
    """Packs the frames of one stream, except for the sealed bytes. Those follow as they are, which spares copies."""

    _ENDING = struct.Struct(">BQBI")
    _UINT_64 = 0xCF
    _BIN_32 = 0xC6

    def __init__(self, sender: str, topic: Topic) -> None:
        whole = pack(Frame(WIRE_VERSION, sender, topic, 0, b""))
        self._beginning = whole.removesuffix(pack(0) + pack(b""))

    def head(self, position: int, sealed_bytes: int) -> bytes:
        """Return the msgpack of a frame, up to its sealed bytes."""
        return self._beginning + self._ENDING.pack(self._UINT_64, position, self._BIN_32, sealed_bytes)


class Credit(Record):
    """Tells the dealer how many bytes of corrections the workers have used in all."""

    kind: Literal["credit"] = "credit"
    used_bytes: Index


class Decision(Record):
    """Tells the dealer a bit that the workers opened, so that it follows the same branch."""

    kind: Literal["decision"] = "decision"
    bit: bool


class Released(Record):
    """Hands the coordinator a `ReleasedShare` that is sealed to the job's submitter."""

    kind: Literal["released"] = "released"
    step: Index
    final: bool
    seconds: float
    """The time since the first round, so without agreeing on keys and reading the table."""
    sealed: bytes
    is_saved: bool = False
    """Whether the worker has just saved a checkpoint, so that the job could pause here."""


Signal = Annotated[Credit | Decision | Released | Refusal, Field(discriminator="kind")]


class Words(Record):
    """An array of 8-byte words: ring elements, or floats under the sdcd protocol."""

    shape: tuple[Index, ...]
    data: bytes

    @classmethod
    def of(cls, floats: np.ndarray) -> "Words":
        """Wrap an array of floats."""
        return cls(shape=floats.shape, data=floats.astype("<f8", copy=False).tobytes())

    def floats(self) -> np.ndarray:
        """Return the words as an array of floats."""
        return np.frombuffer(self.data, "<f8").reshape(self.shape)


class SdcdStep(Record):
    """Asks a worker for one step of the sdcd protocol. Server 0 sends it."""

    name: str
    parts: tuple[int | Words, ...] = ()
    figures: dict[str, Words] = Field(default_factory=dict)


class SdcdReply(Record):
    """A worker's answer to an `SdcdStep`."""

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
    """What Server 0 reports under the sdcd protocol."""
