"""What the servers know about tables and jobs: sizes and settings, but no names and no values.

A job is its inputs, a spec and a release policy. The spec says what to compute. Its fields belong to its program in
`learning/programs/`, so here it is only a tag and bytes.
"""

import math
from collections.abc import Callable
from datetime import timedelta
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from .errors import InputError
from .refusals import Refusal
from .wire import Id, Index, Name, Record, Text
from .wording import Reference, worded

MAX_ROWS = 10_000_000
MAX_READ_COLUMNS = 25_000
"""The columns of a user's table. That is room for every human gene that codes for a protein."""
MAX_COLUMNS = 2 * MAX_READ_COLUMNS
"""The columns of an encoded table, in which a number with gaps takes two."""
MAX_CELLS = 250_000_000
MAX_TABLES = 100
CHUNK_CELLS = 1 << 19
MAX_STEPS = 10_000_000
MAX_TABLE_FILE_BYTES = 2 << 30
ROW_NUMBER = "<u4"
"""The numpy type in which row numbers travel."""
MAX_ROWS_PER_PERSON = 32
"""Of a person with more rows, a private job uses this many."""
MAX_LINKS = 8
"""The tables that one job may join to its stacked ones."""
KEY_WIDTH = 2
"""The stored columns that hold the hash of a table's key."""
_WORD_BYTES = 8

Task = Literal["classification", "regression", "clustering"]

Count = Annotated[int, Field(ge=1)]
Rows = Annotated[int, Field(ge=1, le=MAX_ROWS)]
Hidden = Annotated[tuple[Annotated[int, Field(ge=1, le=4096)], ...], Field(max_length=8)]
Bound = Annotated[float, Field(ge=1, le=4096)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Rate = Annotated[float, Field(gt=0)]
Steps = Annotated[int, Field(ge=1, le=MAX_STEPS)]
Rho = Annotated[int, Field(ge=0, le=10**15)]
"""An amount of privacy loss: the rho of zero-concentrated differential privacy, in billionths."""
Purpose = Annotated[str, Field(max_length=500)]

_Scalar = bool | int | float | str
LearnerSettings = dict[str, _Scalar | tuple[_Scalar, ...] | None]
"""A learner's fields, with its name under "learner". The learner's own class validates them."""

SealedShares = dict[Name, bytes]
"""For each worker, its share of a secret, sealed to it."""


class People(Record):
    """Says of a table that a person may have several rows in it."""

    count: Rows
    weight_column: Index
    """The column of the rows' weights in a private job. Those of one person add up to 1 at most."""


class Table(Record, tag="Table"):
    """A table that the workers hold in shares. Its owner signs this, and the digest of those bytes is its version."""

    id: Id
    owner: Name
    rows: Rows
    columns: Annotated[int, Field(ge=1, le=MAX_COLUMNS)]
    chunk_rows: Count
    bound: Bound
    """The owner's word that no number is larger. It follows from the size and the purpose, not from the data."""
    sdcd: bool = Field(default=False, validation_alias="divided", serialization_alias="divided")
    """Whether it is in the real-valued shares of the papers' protocol."""
    path: Text | None = None
    """Its place in the catalogue. Without one it was uploaded for a single job."""
    file_bytes: Annotated[int, Field(ge=0, le=MAX_TABLE_FILE_BYTES)] = 0
    """The size of the owner's file, which follows the rows in chunks that no job can read."""
    people: People | None = None
    key_column: Index | None = None
    """The first column of its key's hash. That is beyond the `bound`, and only a join may read it."""

    @property
    def row_chunks(self) -> int:
        """How many chunks hold rows."""
        return math.ceil(self.rows / self.chunk_rows)

    @property
    def chunks(self) -> int:
        """How many chunks there are, with those of the file."""
        return self.row_chunks + math.ceil(self._file_words / CHUNK_CELLS)

    @property
    def _file_words(self) -> int:
        return math.ceil(self.file_bytes / _WORD_BYTES)

    def chunk_shape(self, index: int) -> tuple[int, ...]:
        """Return the shape of a chunk's words: rows and columns, or one axis for a part of the file."""
        if index < self.row_chunks:
            rows_left = self.rows - index * self.chunk_rows
            return min(self.chunk_rows, rows_left), self.columns
        words_left = self._file_words - (index - self.row_chunks) * CHUNK_CELLS
        return (min(CHUNK_CELLS, words_left),)


def key_places(first: int | None) -> range:
    """Return the stored columns of a key that begins at this one, or none."""
    return range(0) if first is None else range(first, first + KEY_WIDTH)


def check_table(table: Table) -> None:
    """Refuse a table that no worker should store."""
    if table.sdcd and table.path:
        raise InputError("A table in the papers' shares is not secret, and cannot be stored as one.")
    if table.rows * table.columns > MAX_CELLS or table.chunk_rows * table.columns > CHUNK_CELLS:
        raise InputError(f"A table may hold {MAX_CELLS:,} numbers, in chunks of {CHUNK_CELLS:,}.")


class TableUse(Record):
    """How a job reads one stored table."""

    table: Id
    version: bytes
    rows: Rows
    """How many rows the job uses."""
    bound: Bound
    columns: tuple[Index, ...]
    """The stored column behind each of the job's features, and then each of its targets."""
    rescaling: SealedShares | None = None
    """The factors and shifts that bring those columns to the job's scaling."""
    without: dict[Name, bytes] | None = None
    """The numbers of the rows that have no target, as the owner sealed them to each worker."""
    owner: Name | None = None
    """None for the submitter's own."""
    path: Text | None = None
    people: People | None = None
    """As the table has it, in a private job."""
    rescaling_digests: dict[Name, bytes] = Field(default_factory=dict)
    """The digest of each worker's share of the rescaling. It shows an owner that they see what the workers use."""
    rescaling_salts: SealedShares = Field(default_factory=dict)
    rescaling_shown: dict[Name, bytes] = Field(default_factory=dict)
    """All those shares and salts, sealed to each owner who is to check them."""
    sources: tuple[Index, ...] = ()
    """The further stored columns that the job's filters and formulas read."""
    factors: Index = 0
    """How many secret numbers those need. They follow the rescaling, and travel with it."""
    side: Index = 0
    """0 for a table that is stacked, and from 1 the number of one that is joined to those."""
    key_column: Index | None = None
    """As the table has it, in a job with a join."""

    @property
    def secret_count(self) -> int:
        """How many numbers `rescaling` has shares of."""
        return 3 * len(self.columns) + self.factors

    @property
    def stored_columns(self) -> tuple[int, ...]:
        """The columns that a worker reads: the job's, its sources, any weights, and then any key."""
        weights = [self.people.weight_column] if self.people else []
        return *self.columns, *self.sources, *weights, *key_places(self.key_column)


class JobInputs(Record):
    """The secrets that a job computes on."""

    tables: Annotated[tuple[TableUse, ...], Field(min_length=1, max_length=MAX_TABLES)]
    """Those of side 0 are stacked in this order."""
    constants: dict[Name, SealedShares] = Field(default_factory=dict)
    """The submitter's own secret numbers, by name, such as the loss to stop at."""
    plan: dict[Name, bytes] = Field(default_factory=dict)
    """The job's filters and formulas as they were written, sealed to each other owner."""
    plan_digest: bytes = b""
    """Shows the owners that they all have the same plan."""


class Spec(Record):
    """What a job computes: the tag of a program, and that program's packed fields."""

    program: Text
    content: bytes


class ReleasePolicy(Record):
    """What may leave a job."""

    limited: bool = False
    """Whether the disclosure limits apply, as they must on other people's tables."""
    keep_shared: bool = False
    """Whether the model stays in shares at the workers."""
    rho: Rho = 0
    """What a private job spends of each table's budget. 0 for an exact one."""

    @property
    def is_private(self) -> bool:
        return self.rho > 0


class JobRecord(Record, tag="job/2"):
    """A job, as its submitter signs it. They alone get the result."""

    id: Id
    submitter: Name
    inputs: JobInputs
    spec: Spec
    release: ReleasePolicy
    description: bytes
    """Column names, labels and scaling, which the submitter seals to themselves."""
    purpose: Purpose = ""
    """What the submitter says that the job is for."""

    @property
    def rows(self) -> int:
        """How many rows its stacked tables give in all."""
        return sum(use.rows for use in self.inputs.tables if not use.side)

    @property
    def foreign_tables(self) -> list[TableUse]:
        """Its uses of other people's tables."""
        return [use for use in self.inputs.tables if use.owner]


class KeptModel(Record):
    """The name of a model that stays in shares at the workers."""

    job: Id
    transcript: bytes
    """The transcript of the attempt that made it. Shares from different attempts do not add up."""


class JobState(StrEnum):
    """Where a job is in its life. `NEXT_STATES` has the moves that it may make."""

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


_MAX_SECONDS_LEFT = 1e9


class JobStatus(Record):
    """What the coordinator tells a submitter about their job."""

    id: Id
    state: Annotated[JobState, Field(strict=False)]
    learner: str
    """The learner, the federated strategy, or else the kind of job."""
    rows: int
    step: int
    steps: int
    submitted_at: float
    note: str
    """Why the job failed, or whom it waits for."""
    refused: Annotated[bool, Field(strict=False)]
    """Whether it failed because it was not permitted."""
    troubles: int
    """How many gateways have reported a bad update."""
    train_seconds: float
    refusal: Refusal | None = None
    """Why the job failed, for a front end to word. `note` has the same as plain text."""
    submitter: str = ""
    seconds_left: float | None = None
    """Of a running job, how long its remaining steps would take at its present pace."""

    def news(self, spelling: Callable[[Reference], str]) -> str:
        """Return what the job waits for, why it has failed, or when it is likely to end."""
        if self.seconds_left is not None and not self.note:
            return f"Likely to end in {timedelta(seconds=math.ceil(min(self.seconds_left, _MAX_SECONDS_LEFT)))}."
        return worded(self.refusal.text, spelling) if self.refusal else self.note

    @property
    def is_federated(self) -> bool:
        return self.learner in ("infemo", "fedavg", "co-op")
