"""What every kind of job is: a program that checks it, describes it to an owner, runs it and reads its result.

A program's fields are the job's spec. They hold sizes and settings, which the servers see, and never a column's name
or a value. Who calls what:

    the submitter's client    `select`, `plan`, `rescaling` and `constants`, and at the end `read`
    an owner's client         `describe`
    the coordinator, workers  `check`, `check_disclosure`, `is_granted`, and then `run`
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from pydantic.fields import FieldInfo

from ...schemas.consent import Terms
from ...schemas.errors import InputError
from ...schemas.jobs import JobRecord, ReleasePolicy, Spec
from ...schemas.options import Options
from ...schemas.wire import Record
from ...sharing.engine import Engine
from ..columns import Extent, Rescaling, Selection, TableShape, Units
from ..learners.base import Fit
from ..linking.layout import NO_LINKAGE, Linkage
from ..privacy.disclosure import disclosure_error
from ..privacy.gate import Gate
from ..privacy.options import needs_exact
from .inputs import Inputs

if TYPE_CHECKING:
    import pandas as pd

    from ..statistics.language.drafts import Reads
    from ..statistics.plans import Plan
    from ..statistics.results import Section

Released = Mapping[str, np.ndarray]
"""The values that a job released at its end, opened."""


@dataclass(frozen=True)
class Description:
    """What an owner reads about a job before they consent."""

    facts: dict[str, str]
    """What is computed and how, under short headings."""
    result: str
    """What the submitter gets, such as "the model"."""
    departures: tuple[str, ...] = ()
    """The settings that are not the defaults, in words."""
    levels: tuple[tuple[int, int], ...] | None = None
    """The features that the job declares as one column's categories, if its checks rely on that."""
    cautions: tuple[str, ...] = ()
    """What else an owner should weigh before they allow an exact result."""


@dataclass(frozen=True)
class Figures:
    """The result of a job that gives no model: a table, as named columns of equal length."""

    columns: Mapping[str, Sequence[Any] | np.ndarray]

    def records(self) -> list[dict[str, Any]]:
        """Return one dict for each row."""
        columns = [each.tolist() if isinstance(each, np.ndarray) else each for each in self.columns.values()]
        return [dict(zip(self.columns, row, strict=True)) for row in zip(*columns, strict=True)]

    def to_pandas(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.columns)


class Program(Record, ABC):
    """One kind of job, declared with its tag: `class Train(Analysis, tag="train/1")`.

    Finished jobs are stored with their specs. A new field needs a default, and a change of meaning a new tag.
    """

    is_private: ClassVar[bool] = False
    """Whether all that it releases comes from `Gate.noisy`. Only such a program runs under a private policy."""
    gives_way: ClassVar[bool] = True
    """Whether it has checkpoints, however long it runs. Of the jobs that have none, only one runs at a time."""

    def spec(self) -> Spec:
        """Return the program as it goes into a job."""
        return Spec(program=self.tag, content=self.pack())

    @property
    def label(self) -> str:
        """What a list of jobs calls it."""
        return self.tag.partition("/")[0]

    @property
    def purpose(self) -> str:
        """What a request for consent says that the submitter asks to do."""
        return f"run a {self.label} job"

    @property
    def max_steps(self) -> int:
        """The number of steps that its progress is counted against."""
        return 0

    @property
    @abstractmethod
    def column_count(self) -> int:
        """How many columns it reads of each table."""

    @property
    def target_count(self) -> int:
        """How many of its last columns are predicted from the others."""
        return 0

    @property
    def source_count(self) -> int:
        """How many further columns its recipes read of each table."""
        return 0

    @property
    def factor_count(self) -> int:
        """How many secret numbers its recipes need for each table."""
        return 0

    @property
    def joins(self) -> Linkage:
        """How it links its tables."""
        return NO_LINKAGE

    @abstractmethod
    def check(self, job: JobRecord) -> None:
        """Refuse a job that cannot work or is too large. The submitter's client may have been altered."""

    def check_disclosure(self, job: JobRecord) -> None:
        """Refuse a job that would say too much about other people's rows. By default, no job may use them."""
        raise disclosure_error(f"A {self.label} job cannot run")

    def is_granted(self, terms: Terms, policy: ReleasePolicy) -> bool:
        """Return whether a standing grant covers a private job. By default, each job needs its own approval."""
        return False

    @abstractmethod
    def describe(self, job: JobRecord) -> Description:
        """Return what an owner must know of the job, from its signed fields alone."""

    def describe_plan(self, job: JobRecord, plan: "Plan") -> tuple[Description, "Reads"]:
        """Return what an owner must know of a job that has recipes, and what those read. Refuse a plan that differs."""
        raise InputError(f"Job {job.id} has a plan that it does not use.", remedy="Reject it.")

    def check_own_rows(self, matrix: np.ndarray, units: Units) -> None:
        """Refuse the submitter's own encoded rows, before they are uploaded, if shares could not hold them."""

    def check_plain_rows(self, matrix: np.ndarray, units: Units) -> None:
        """Refuse encoded rows that the program could not tell apart in floats either."""

    def rescalings(self, released: Released, units: Units) -> Sequence[Rescaling]:
        """Return what the job itself did to each column, if it scaled any anew. Its result is read in those units."""
        return ()

    def check_rounding(self, released: Released, units: Units) -> None:
        """Refuse a result on shares that lost its meaning to rounding. It is called before `read`."""

    @abstractmethod
    def read(self, released: Released, units: Units) -> "Fit | Figures | list[Section]":
        """Turn the job's last release into a model or a table of figures, in the user's units."""


class SecureProgram(Program):
    """A program that is written once as array code, and runs on floats, as a worker and as the dealer."""

    @abstractmethod
    def run(self, engine: Engine, inputs: Inputs, gate: Gate) -> None:
        """Compute on the inputs, and end with `gate.result`. Every party must make the same calls."""


class Analysis(SecureProgram):
    """A program that users start on their tables, with a command of its own or with `Client.submit`.

    The first line of its docstring is the command's help.
    """

    command: ClassVar[str]
    options: ClassVar[type[Options]]

    @classmethod
    def declared_options(cls) -> Mapping[str, FieldInfo]:
        """Return every option that the front ends should offer."""
        return cls.options.model_fields

    @classmethod
    def parse_options(cls, keywords: dict[str, Any]) -> Any:
        """Validate a user's keywords. The methods below are given the result as `options`."""
        return cls.options.checked(**keywords)

    @classmethod
    @abstractmethod
    def select(cls, options: Any) -> Selection:
        """Return which columns to read."""

    @classmethod
    def policy(cls, options: Any, limited: bool, rho: int) -> ReleasePolicy:
        """Return what the job may release. It is `limited` if it uses other people's tables."""
        return ReleasePolicy(limited=limited, rho=rho)

    @classmethod
    def private_form(cls) -> type["Analysis"]:
        """Return the program that does the same with differential privacy, or refuse if there is none."""
        raise needs_exact(f"A {cls.command} job")

    @classmethod
    @abstractmethod
    def plan(cls, options: Any, shape: TableShape, policy: ReleasePolicy) -> Self:
        """Return the program for a table of this size, with every default filled in."""

    def rescaling(self, options: Any, extent: Extent) -> Rescaling:
        """Return how to scale a column of numbers, where standardising it is not what the program needs."""
        return Rescaling()

    def constants(self, options: Any, units: Units) -> dict[str, np.ndarray]:
        """Return the numbers that `run` needs and the servers must not see. They travel in shares."""
        return {}
