"""What the servers know about tables and jobs: sizes and settings, but no names and no values."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from .errors import InputError
from .wire import Id, Name, Record

MOST_ROWS = 10_000_000
MOST_COLUMNS = 5_000
MOST_CELLS = 250_000_000
CHUNK_CELLS = 1 << 19
MOST_STEPS = 10_000_000

Task = Literal["classification", "regression"]
Learner = Literal["mlp"]

Count = Annotated[int, Field(ge=1)]
Hidden = Annotated[tuple[Annotated[int, Field(ge=1, le=4096)], ...], Field(max_length=8)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Rate = Annotated[float, Field(gt=0)]
Steps = Annotated[int, Field(ge=1, le=MOST_STEPS)]


class Training(Record):
    """A job's exact settings. The client fills in every default, so a signature covers them all."""

    learner: Learner
    task: Task
    features: Annotated[int, Field(ge=1, le=MOST_COLUMNS)]
    outputs: Annotated[int, Field(ge=0, le=MOST_COLUMNS)]
    hidden: Hidden = ()
    steps: Steps
    batch_size: Count
    learning_rate: Rate
    decay: Annotated[float, Field(ge=0)] = 0.0
    seed: Seed = 0


class Table(Record):
    """A table held in shares. Its owner signs this, and the digest of the signed bytes is its version."""

    id: Id
    owner: Name
    rows: Annotated[int, Field(ge=1, le=MOST_ROWS)]
    columns: Annotated[int, Field(ge=1, le=MOST_COLUMNS)]
    chunk_rows: Count
    temporary: bool
    """Uploaded for one job, so the coordinator may have it deleted."""

    @property
    def chunks(self) -> int:
        return -(-self.rows // self.chunk_rows)

    def chunk_shape(self, index: int) -> tuple[int, int]:
        return min(self.chunk_rows, self.rows - index * self.chunk_rows), self.columns


def check_table(table: Table) -> None:
    if table.rows * table.columns > MOST_CELLS or table.chunk_rows * table.columns > CHUNK_CELLS:
        raise InputError(f"A table may hold {MOST_CELLS:,} numbers, in chunks of {CHUNK_CELLS:,}.")


class TableUse(Record):
    """How a job reads one stored table."""

    table: Id
    version: bytes
    rows: Annotated[int, Field(ge=1, le=MOST_ROWS)]
    columns: tuple[Annotated[int, Field(ge=0)], ...]
    """The stored column behind each of the job's features, and then each of its targets."""
    rescaling: dict[Name, bytes] | None = None
    """Each worker's sealed share of a factor and a shift for each of those columns."""


class Job(Record):
    """Signed by its submitter, who alone gets the result."""

    id: Id
    submitter: Name
    training: Training
    tables: Annotated[tuple[TableUse, ...], Field(min_length=1, max_length=100)]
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
    JobState.AWAITING_CONSENT: {JobState.QUEUED, JobState.CANCELLED},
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
    train_seconds: float
