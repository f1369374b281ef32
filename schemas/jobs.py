"""What the servers know about tables and jobs: sizes and settings, but no names and no values."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from .errors import InputError
from .refusals import Refusal
from .wire import Id, Index, Name, Record, Text

MAX_ROWS = 10_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 250_000_000
CHUNK_CELLS = 1 << 19
MAX_STEPS = 10_000_000
MAX_TABLE_FILE_BYTES = 2 << 30
ROW_NUMBER = "<u4"

Task = Literal["classification", "regression", "clustering"]
LearnerName = Literal["mlp", "linear", "fuzzy", "kmeans", "neural-gas"]
Search = Literal["pso", "hpso"]

Count = Annotated[int, Field(ge=1)]
Rows = Annotated[int, Field(ge=1, le=MAX_ROWS)]
Hidden = Annotated[tuple[Annotated[int, Field(ge=1, le=4096)], ...], Field(max_length=8)]
Clusters = Annotated[int, Field(ge=1, le=64)]
Rules = Annotated[int, Field(ge=2, le=1024)]
Copies = Annotated[int, Field(ge=1, le=100)]
Folds = Annotated[int, Field(ge=2, le=20)]
Bound = Annotated[float, Field(ge=1, le=4096)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Rate = Annotated[float, Field(gt=0)]
Momentum = Annotated[float, Field(ge=0, lt=1)]
Decay = Annotated[float, Field(ge=0, le=100)]
Steps = Annotated[int, Field(ge=1, le=MAX_STEPS)]


class Training(Record):
    """A job's exact settings. The client fills in every default, so a signature covers them all."""

    learner: LearnerName
    task: Task
    rows: Rows
    features: Annotated[int, Field(ge=1, le=MAX_COLUMNS)]
    outputs: Annotated[int, Field(ge=0, le=MAX_COLUMNS)]
    hidden: Hidden = ()
    clusters: Clusters = 1
    rules: Annotated[tuple[Rules, ...], Field(max_length=16)] = ()
    """A fuzzy system's size, and those that it grows to while its loss stays above the threshold."""
    grid: bool = False
    search: Search | None = None
    copies: Copies = 1
    """Particles, or else restarts."""
    iterations: Steps = 1
    steps: Steps
    """Of one stage, and with a search over all its iterations."""
    batch_size: Count
    learning_rate: Rate
    momentum: Momentum = 0.9
    decay: Decay = 0.0
    patience: Annotated[int, Field(ge=0, le=MAX_STEPS)] = 0
    folds: Folds | None = None
    keep_shared: bool = False
    guarded: bool = False
    """Release no loss on the way, and no centre but the mean of several rows. Other people's tables need this."""
    divided: bool = False
    """Under the papers' own protocol, which hides nothing from the servers."""
    stop_at: Annotated[float, Field(ge=0)] = 0.0
    """That protocol's threshold for E."""
    seed: Seed = 0

    @property
    def is_least_squares(self) -> bool:
        return (self.learner, self.task) == ("linear", "regression")

    @property
    def models(self) -> int:
        """How many are trained at once. A hybrid swarm trains each particle and its best."""
        return self.copies * (2 if self.search == "hpso" else 1) * (1 + (self.folds or 0))

    @property
    def most_steps(self) -> int:
        return self.steps * max(1, len(self.rules))


class Table(Record, tag="Table"):
    """A table held in shares. Its owner signs this, and the digest of the signed bytes is its version."""

    id: Id
    owner: Name
    rows: Rows
    columns: Annotated[int, Field(ge=1, le=MAX_COLUMNS)]
    chunk_rows: Count
    bound: Bound
    """The owner's word that no number is larger. It follows from the size and the purpose, not from the data."""
    divided: bool = False
    """In the real-valued shares of the papers' own protocol."""
    path: Text | None = None
    """Its place in the catalogue. Without one it was uploaded for a single job."""
    file_bytes: Annotated[int, Field(ge=0, le=MAX_TABLE_FILE_BYTES)] = 0
    """The owner's file follows the rows, in chunks that no job can read."""

    @property
    def row_chunks(self) -> int:
        return -(-self.rows // self.chunk_rows)

    @property
    def chunks(self) -> int:
        return self.row_chunks - (-self.file_bytes // (8 * CHUNK_CELLS))

    def chunk_shape(self, index: int) -> tuple[int, ...]:
        if index >= self.row_chunks:
            return (min(CHUNK_CELLS, -(-self.file_bytes // 8) - (index - self.row_chunks) * CHUNK_CELLS),)
        return min(self.chunk_rows, self.rows - index * self.chunk_rows), self.columns


def check_table(table: Table) -> None:
    if table.divided and table.path:
        raise InputError("A table in the papers' shares is not secret, and cannot be stored as one.")
    if table.rows * table.columns > MAX_CELLS or table.chunk_rows * table.columns > CHUNK_CELLS:
        raise InputError(f"A table may hold {MAX_CELLS:,} numbers, in chunks of {CHUNK_CELLS:,}.")


class TableUse(Record):
    """How a job reads one stored table."""

    table: Id
    version: bytes
    rows: Rows
    """Those that the job uses."""
    bound: Bound
    columns: tuple[Index, ...]
    """The stored column behind each of the job's features, and then each of its targets."""
    rescaling: dict[Name, bytes] | None = None
    """Each worker's sealed share of what brings those columns to the job's scaling."""
    without: dict[Name, bytes] | None = None
    """The numbers of the rows that have no target, as the owner sealed them to each worker."""


class KeptModel(Record):
    """Names a model that stays in shares at the workers."""

    job: Id
    transcript: bytes
    """Of the attempt that made it. Shares from different attempts do not add up."""


class JobRecord(Record, tag="Job"):
    """Signed by its submitter, who alone gets the result."""

    id: Id
    submitter: Name
    training: Training
    tables: Annotated[tuple[TableUse, ...], Field(min_length=1, max_length=100)]
    threshold: dict[Name, bytes] | None = None
    """Each worker's sealed share of the loss to stop at. In the clear it would give the target's spread away."""
    model: KeptModel | None = None
    """With this the job does not train, but answers for the rows of its table."""
    description: bytes
    """Column names, labels and scaling, which the submitter seals to themselves."""

    @property
    def rows(self) -> int:
        return sum(use.rows for use in self.tables)


class JobState(StrEnum):
    AWAITING_CONSENT = "awaiting-consent"
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        return not NEXT_STATES[self]


NEXT_STATES: dict[JobState, set[JobState]] = {
    JobState.AWAITING_CONSENT: {JobState.QUEUED, JobState.FAILED, JobState.CANCELLED},
    JobState.QUEUED: {JobState.RUNNING, JobState.FAILED, JobState.CANCELLED},
    JobState.RUNNING: {JobState.QUEUED, JobState.DONE, JobState.FAILED, JobState.CANCELLED},
    JobState.DONE: set(),
    JobState.FAILED: set(),
    JobState.CANCELLED: set(),
}


class JobStatus(Record):
    id: Id
    state: Annotated[JobState, Field(strict=False)]
    learner: str
    rows: int
    step: int
    steps: int
    submitted_at: float
    note: str
    """Why the job failed, or whom it waits for."""
    refused: Annotated[bool, Field(strict=False)]
    """It failed because it was not permitted."""
    troubles: int
    """How many gateways have reported a bad update."""
    train_seconds: float
    refusal: Refusal | None = None
    """Why the job failed, for a front end to word. `note` has the same as plain text."""

    @property
    def is_federated(self) -> bool:
        return self.learner in ("infemo", "fedavg", "co-op")
