"""Federated jobs: the data stays at the gateways, and the workers sum the gateways' updates."""

import math
from typing import Annotated, Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from .cluster import MAX_GATEWAYS
from .jobs import Count, LearnerSettings, Purpose, Rate, Rho, Seed
from .wire import Id, Index, Message, Name, Record, Signed, Text

MIN_SUM_MEMBERS = 3
PIECE_WORDS = 1 << 19
PIECE_BYTES = 4 << 20
MAX_PARAMETERS = 60_000_000
"""At 8 bytes each they fit one Redis string, of 512 MB."""
SUGGEST = "suggest"
"""The task that trains the model behind `data suggest`."""

Strategy = Literal["infemo", "fedavg", "co-op"]
Ending = Literal["last", "settled", "converged"]
"""Which model a job returns: whatever its last merge gives, one that has been let settle, or the best linear fit."""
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
    """Whether it is a statistic, such as a running variance. Those are averaged, to stay in the members' range."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


ModelLayout = Annotated[tuple[Slot, ...], Field(min_length=1, max_length=20_000)]


class FederatedPlan(Record):
    """A federated job's settings: who trains, for how long, and when updates are merged."""

    strategy: Strategy
    gateways: Annotated[tuple[Name, ...], Field(min_length=1, max_length=MAX_GATEWAYS)]
    merges: Merges
    per_merge: Gateways
    """The fewest updates in a merge."""
    cohort: Gateways
    """How many gateways work at once."""
    most_rows: Count
    """A gateway with more rows trains and counts as if it had this many. Otherwise it would dominate a sum."""
    epochs: Epochs
    batch_size: Count
    learning_rate: Rate
    rate_decay: Fading
    least_age: Age
    most_age: Age
    deadline_seconds: Rate | None
    seed: Seed
    ending: Ending = "last"

    @model_serializer(mode="wrap")
    def _as_signed(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Show a stored plan as it was signed, which for a plan of 0.1.0 is without an ending."""
        fields = serialize(self)
        if self.ending == "last":
            del fields["ending"]
        return fields


class PrivateSteps(Record):
    """How the gateways train in a private job: each update is one step along a clipped gradient with noise."""

    rho: Annotated[Rho, Field(gt=0)]
    """What the job spends of each offer's budget."""
    clip: Annotated[float, Field(gt=0, le=4)]
    input_scale: Annotated[float, Field(gt=0, le=1)]


class Federation(Record, tag="Federation"):
    """A federated job, as its submitter signs it."""

    id: Id
    submitter: Name
    task: Name
    plan: FederatedPlan
    layout: ModelLayout
    rows: Index
    training: LearnerSettings | None
    """The model, where the gateways offer tables."""
    encodings: dict[Name, bytes]
    """For such a model, the common columns and scaling, sealed to each gateway and to the submitter."""
    privacy: PrivateSteps | None = None
    """None for an exact job."""
    purpose: Purpose = ""


class Ticket(Record):
    """Asks one gateway for one update, trained from a given version."""

    id: Id
    version: Index
    eligible_at: Index
    """Before this version its gateway is overactive."""
    stale_after: Index
    """After this version the update is too old to merge."""


class News(Record):
    """The state of a job that all its gateways are told."""

    version: Index
    deadline_seconds: float | None
    waived: bool


class Update(Record):
    """The public facts about one update, which are all that a server learns of it."""

    id: Id
    gateway: Name
    version: Index
    rows: Count
    steps: Count
    full_steps: Count


class SumTerms(Record):
    """The rules for a job's sums. Each gateway tells the workers itself, so the coordinator cannot weaken them."""

    job: Id
    job_digest: bytes
    submitter: Name
    fewest: Annotated[int, Field(ge=MIN_SUM_MEMBERS)]
    most_age: Age
    corrects_steps: bool
    size: Annotated[int, Field(ge=1, le=MAX_PARAMETERS)]


class Version(Record):
    """Describes one version of the global model.

    Redis recognises a repeated commit by these packed bytes, so the fields must not change.
    """

    number: Index
    at: float
    ages: dict[Name, int]
    """The age of each update that was merged into it."""


class _Transient(Message):
    """A message that bypasses the broker's disk."""

    transient = True


# Between a user and the coordinator.


class DescribeTask(Message, tag="describe-task"):
    """Asks what the gateways offer to a user under a task's name."""

    order: Signed


class Offering(Message, tag="offering"):
    """One gateway's answer to `DescribeTask`."""

    sealed: bytes | None = None
    """What the gateway offers, sealed to the user. None if it offers them nothing under that name."""
    trouble: Text | None = None


class Offerings(Message, tag="offerings"):
    """All gateways' answers to `DescribeTask`."""

    offerings: dict[Name, Offering]
    silent: tuple[Name, ...]


class SubmitFederation(Message, tag="submit-federation"):
    """Submits a signed `Federation`."""

    job: Signed


class ListVersions(Message, tag="list-versions"):
    """Asks for the versions of a job's model that are kept."""

    job: Id


class VersionList(Message, tag="version-list"):
    """The reply to `ListVersions`."""

    versions: tuple[Version, ...]
    ages: dict[Name, int]
    """How many merges each gateway's model lags behind."""
    troubles: dict[Name, str]


class GetModel(_Transient, tag="get-model"):
    """Asks the coordinator for a piece of a model. For version 0, the coordinator asks a gateway."""

    job: Id
    version: Index
    piece: Index


class ModelPiece(Message, tag="model-piece"):
    """The reply to `GetModel`."""

    data: bytes | None
    """None if that version is no longer kept."""


class Used(Message, tag="used"):
    """Tells a gateway that the user has used an item."""

    item_tag: Id = Field(alias="tag")
    """A keyed digest of the item's path. Only the user can tell which item it stands for."""


# Between the coordinator and a gateway.


class Enlist(Message, tag="enlist"):
    """Asks a gateway to take part in a job."""

    job: Signed


class Bulletin(Message, tag="bulletin"):
    """Tells a gateway the state of a job, and what to train next."""

    news: News | None
    """None until there is a first version."""
    ticket: Ticket | None


class CheckIn(_Transient, tag="check-in"):
    """A gateway's heartbeat. The reply waits a moment for the bulletin to change."""

    job: Id
    seen: Bulletin | None
    evaluates: bool


class Uploaded(_Transient, tag="uploaded"):
    """Reports that all of an update has been delivered."""

    job: Id
    ticket: Id
    update: Update
    seconds: float


class PlainPiece(_Transient, tag="plain-piece"):
    """A piece of a CO-OP update, which goes to the coordinator as it is."""

    job: Id
    update: Id
    piece: Index
    data: bytes


class GaveUp(_Transient, tag="gave-up"):
    """Reports that a gateway will deliver no update for a ticket."""

    job: Id
    ticket: Id | None
    """None if it cannot take part at all."""
    trouble: Text | None


class Evaluated(_Transient, tag="evaluated"):
    """Reports that the workers hold a gateway's scores for a version."""

    job: Id
    version: Index
    score: Id


# To a worker.


class PutShare(_Transient, tag="put-share"):
    """Gives a worker its share of one piece of an update."""

    terms: SumTerms
    update: Update
    piece: Index
    share: bytes


class PutScore(_Transient, tag="put-score"):
    """Gives a worker its share of a gateway's scores for a version."""

    terms: SumTerms
    id: Id
    version: Index
    has: tuple[bool, bool, bool]
    """Whether it has rows for the accuracy, for the loss and for the log loss."""
    share: bytes


class SumUpdates(_Transient, tag="sum-updates"):
    """Asks a worker for its share of one piece of the weighted sum of these updates."""

    job: Id
    version: Index
    updates: dict[Name, Id]
    piece: Index


class SumScores(_Transient, tag="sum-scores"):
    """Asks a worker for its share of the sum of these scores."""

    job: Id
    version: Index
    scores: dict[Name, Id]


class Summed(Message, tag="summed"):
    """The reply to `SumUpdates` or `SumScores`."""

    data: bytes


class EndFederation(Message, tag="end-federation"):
    """Tells a worker or a gateway to drop all that it holds of a job."""

    job: Id
