"""What a program knows of a table's columns on the submitter's side: their number, their names and their units.

Programs compute on encoded numbers, and the servers see no more than `TableShape`. The rest lets a program choose its
columns and their scaling, and give its results in the user's own units.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..schemas.jobs import Task

if TYPE_CHECKING:
    from .statistics.plans import Plan

DAYS = "days since 1970"
"""The unit of a date that is used as a number."""


@dataclass(frozen=True)
class Selection:
    """Which columns of the user's tables a job reads."""

    target: str | None = None
    task: Task | None = None
    """How to read the target. None leaves that to its values."""
    only: tuple[str, ...] | None = None
    """The columns to use beside the target, or None for all."""
    leave_out: tuple[str, ...] = ()
    where: str = ""
    """The filter that the rows of a training job must pass."""


@dataclass(frozen=True)
class TableShape:
    """The size of a job's encoded table. Each row has its features, and then its outputs."""

    task: Task
    rows: int
    features: int
    outputs: int
    numeric: bool = True
    """Whether every feature is a number, with no category and no missing cell."""
    columns: int | None = None
    """How many of the user's columns the features come from. None if each is its own."""
    people: int | None = None
    """How many people the rows belong to. None if each is its own."""
    levels: tuple[tuple[int, int], ...] = ()
    """For each column of categories, its first feature and the one after its last."""
    numbers: tuple[int, ...] | None = None
    """The features that are no indicators. None if that is all of them."""


class Extent(NamedTuple):
    """How far a standardised column of numbers reaches."""

    low: float
    high: float
    widest: float
    """The standard deviation of the table's widest column, in those of this one."""
    sample: np.ndarray | None = None
    """Some of its values, in a random order. Only a single file of one's own has them."""
    ordinary: tuple[float, float] = (0.0, 0.0)
    """With a sample, the range of all its values but the few outermost."""
    bound: float = 1.0
    """With a sample, where the rescaled values will be clipped."""


class Rescaling(NamedTuple):
    """A change to a standardised column, whose values become (value - shift) / stretch, or 0 if that is 0."""

    shift: float = 0.0
    stretch: float = 1.0


@dataclass(frozen=True)
class Feature:
    """One encoded column. In the user's units it is `origin` + `unit` * its encoded value."""

    name: str
    origin: float = 0.0
    unit: float = 1.0
    is_number: bool = False
    """False for the indicator of a category or of a missing cell."""
    varies: bool = True
    flags_missing: bool = False
    """Whether the next feature says that this one's cell is missing."""
    column: str = ""
    """The name of the user's column that it comes from."""
    unit_name: str | None = None
    has_blanks: bool = False
    """Of a category, whether some rows have none of its column's."""
    low: float = -4.0
    """With `high`, about how far its encoded values reach. Only the cards of a pool say."""
    high: float = 4.0

    def decode(self, value: float) -> float:
        """Return an encoded value in the user's units."""
        return float(self.origin + self.unit * value)


@dataclass(frozen=True)
class Units:
    """The names and units of an encoded table's columns."""

    features: tuple[Feature, ...]
    outputs: tuple[str, ...]
    """The classes, or the target's name."""
    target: Feature | None
    """The target, if it is a number."""
    positive: str | None = None
    """Of two classes, the event. None stands for the later one."""
    plan: "Plan | None" = None
    """The filters and formulas of a job that has any, with the columns that they name."""
    rounds: int = 0
    """How many the job took, once it has ended."""

    @property
    def event(self) -> int:
        """The event's place among two classes."""
        return 1 if self.positive is None else self.outputs.index(self.positive)
