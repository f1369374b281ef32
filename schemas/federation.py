"""Federated jobs: the data stays at the gateways, and the workers sum the gateways' updates."""

import math
from typing import Annotated, Literal

from pydantic import Field

from .cluster import MAX_GATEWAYS
from .jobs import Count, Rate, Seed, Training
from .wire import Id, Index, Message, Name, Record, Signed, Text

MIN_SUM_MEMBERS = 3
PIECE_WORDS = 1 << 19
PIECE_BYTES = 4 << 20
MAX_PARAMETERS = 60_000_000
"""At 8 bytes each they fit one Redis string, of 512 MB."""
SUGGEST = "suggest"
"""The task that trains the model behind `data suggest`."""

Strategy = Literal["infemo", "fedavg", "co-op"]
DType = Literal["float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool"]
Gateways = Annotated[int, Field(ge=1, le=MAX_GATEWAYS)]
Merges = Annotated[int, Field(ge=1, le=100_000)]
Epochs = Annotated[int, Field(ge=1, le=1000)]
Age = Annotated[int, Field(ge=0, le=1000)]
Fading = Annotated[float, Field(ge=0)]


class Slot(Record):
    """One of a model's named arrays."""

    name: Text
    shape: Annotated[tuple[Index, ...], Field(max_length=16)]
    dtype: DType
    averaged: bool = False
    """A statistic, such as a running variance. The members' values are averaged, so it stays in their range."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


ModelLayout = Annotated[tuple[Slot, ...], Field(min_length=1, max_length=20_000)]


class FederatedPlan(Record):
    strategy: Strategy
    gateways: Annotated[tuple[Name, ...], Field(min_length=1, max_length=MAX_GATEWAYS)]
    merges: Merges
    per_merge: Gateways
    """The fewest updates in a merge."""
    cohort: Gateways
    """How many gateways work at once."""
    most_rows: Count
    """A gateway with more trains and counts as if it had this many, or a sum would be little but its update."""
    epochs: Epochs
    batch_size: Count
    learning_rate: Rate
    rate_decay: Fading
    least_age: Age
    most_age: Age
    deadline_seconds: Rate | None
    seed: Seed


class Federation(Record, tag="Federation"):
    """Signed by its submitter."""

    id: Id
    submitter: Name
    task: Name
    plan: FederatedPlan
    layout: ModelLayout
    rows: Index
    training: Training | None
    """The model, where the gateways offer tables."""
    encodings: dict[Name, bytes]
    """Then, the common columns and scaling, sealed to each gateway and to the submitter."""


class Ticket(Record):
    id: Id
    version: Index
    eligible_at: Index
    """Before this version its gateway is overactive."""
    stale_after: Index


class News(Record):
    version: Index
    deadline_seconds: float | None
    waived: bool


class Update(Record):
    """All that a server learns of one."""

    id: Id
    gateway: Name
    version: Index
    rows: Count
    steps: Count
    full_steps: Count


class SumTerms(Record):
    """Each gateway tells the workers these itself, so the coordinator cannot weaken them."""

    job: Id
    job_digest: bytes
    submitter: Name
    fewest: Annotated[int, Field(ge=MIN_SUM_MEMBERS)]
    most_age: Age
    corrects_steps: bool
    size: Annotated[int, Field(ge=1, le=MAX_PARAMETERS)]


class Version(Record):
    number: Index
    at: float
    ages: dict[Name, int]
    """Of each update that was merged into it."""


class _Transient(Message):
    transient = True


# Between a user and the coordinator.


class DescribeTask(Message, tag="describe-task"):
    order: Signed


class Offering(Message, tag="offering"):
    sealed: bytes | None = None
    """What the gateway offers, sealed to the user. None if it offers them nothing under that name."""
    trouble: Text | None = None


class Offerings(Message, tag="offerings"):
    offerings: dict[Name, Offering]
    silent: tuple[Name, ...]


class SubmitFederation(Message, tag="submit-federation"):
    job: Signed


class ListVersions(Message, tag="list-versions"):
    job: Id


class VersionList(Message, tag="version-list"):
    versions: tuple[Version, ...]
    ages: dict[Name, int]
    """How many merges each gateway's model lags behind."""
    troubles: dict[Name, str]


class GetModel(_Transient, tag="get-model"):
    """Also from a gateway to the coordinator, and for version 0 the other way."""

    job: Id
    version: Index
    piece: Index


class ModelPiece(Message, tag="model-piece"):
    data: bytes | None
    """None if that version is no longer kept."""


class Used(Message, tag="used"):
    """To a gateway: the user has used an item. Only they can tell which one the tag stands for."""

    tag: Id


# Between the coordinator and a gateway.


class Enlist(Message, tag="enlist"):
    job: Signed


class Bulletin(Message, tag="bulletin"):
    news: News | None
    """None until there is a first version."""
    ticket: Ticket | None


class CheckIn(_Transient, tag="check-in"):
    """A heartbeat. The answer waits a moment for the bulletin to change."""

    job: Id
    seen: Bulletin | None
    evaluates: bool


class Uploaded(_Transient, tag="uploaded"):
    job: Id
    ticket: Id
    update: Update
    seconds: float


class PlainPiece(_Transient, tag="plain-piece"):
    """CO-OP's updates go to the coordinator as they are."""

    job: Id
    update: Id
    piece: Index
    data: bytes


class GaveUp(_Transient, tag="gave-up"):
    job: Id
    ticket: Id | None
    """None if it cannot take part at all."""
    trouble: Text | None


class Evaluated(_Transient, tag="evaluated"):
    job: Id
    version: Index
    score: Id


# To a worker.


class PutShare(_Transient, tag="put-share"):
    terms: SumTerms
    update: Update
    piece: Index
    share: bytes


class PutScore(_Transient, tag="put-score"):
    terms: SumTerms
    id: Id
    version: Index
    has: tuple[bool, bool]
    """Whether it has rows for the accuracy, and for the loss."""
    share: bytes


class SumUpdates(_Transient, tag="sum-updates"):
    job: Id
    version: Index
    updates: dict[Name, Id]
    piece: Index


class SumScores(_Transient, tag="sum-scores"):
    job: Id
    version: Index
    scores: dict[Name, Id]


class Summed(Message, tag="summed"):
    data: bytes


class EndFederation(Message, tag="end-federation"):
    job: Id
