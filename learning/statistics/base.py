"""What every analysis of a cohort is. The program `Study` runs one or several of them in a job.

the submitter's client    `plan`, and at the end the `read` that it returned
an owner's client         `plan` again, to verify the job and to put it in words
the coordinator, workers  `check`, and then `compute`
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from ...schemas.wire import Record
from ...sharing.engine import Engine, Stored, Values
from ...sharing.ring import Shape
from ..privacy.gate import Gate
from ..privacy.options import needs_exact
from .options import CohortOptions
from .results import Basis, Result

if TYPE_CHECKING:
    from ..programs.inputs import Inputs
    from .language.columns import Columns


@dataclass(frozen=True)
class Cohort:
    """The rows of an analysis, as a server or the plain engine has them."""

    engine: Engine
    values: Stored
    """[rows, n]: what the analysis asked `Columns` for, by place. All are zero in a row outside the cohort."""
    weights: Stored
    """[rows, 1]: 1 in the cohort, and 0 elsewhere."""
    count: Stored
    """[1]: the sum of the weights. In an exact job it is at least 1, and on other people's rows at least 20."""
    person_weights: Stored | None
    """In a private job where a person may have several rows, [rows, 1]. One person's add up to 1 at most."""
    is_foreign: np.ndarray
    """Which rows are other people's, or have joined columns of theirs. The disclosure limits count only those."""
    inputs: "Inputs"
    _gate: Gate
    _part: Fraction
    _prefix: str

    def __len__(self) -> int:
        """Return the number of all rows, which is public."""
        return len(self.weights)

    @property
    def limited(self) -> bool:
        """Whether the disclosure limits apply."""
        return self._gate.policy.limited

    def noisy(self, sums: Stored, sensitivity: float, part: Fraction) -> Stored:
        """Return sums with noise, as `Gate.noisy` does, for a part of what this analysis may spend."""
        return self._gate.noisy(sums, sensitivity, part * self._part)

    def deviation(self, sensitivity: float, part: Fraction) -> float:
        """Return the standard deviation of what `noisy` adds."""
        return self._gate.deviation(sensitivity, part * self._part)

    def constant(self, name: str, shape: Shape) -> Stored | None:
        """Return a further secret that the submitter gave for this analysis, such as a model's parameters."""
        return self.inputs.constant(self._prefix + name, shape)


Read = Callable[[Mapping[str, np.ndarray], Basis], Result]
"""Turns what `compute` returned into a result, or raises the error that its flags call for."""


class Planned(NamedTuple):
    """An analysis with every default filled in."""

    statistic: "Statistic"
    read: Read
    words: str
    """What an owner reads, such as "a logistic regression, death ~ age + sex"."""
    gives: str
    """What the submitter gets, such as "estimates with their covariance"."""
    caution: str = ""
    """What the limits on an exact result do not stop."""


class Statistic(Record, ABC):
    """One kind of analysis, declared with its tag. The first line of its docstring is its command's help.

    The servers see its fields, so they hold sizes, places and settings, and no name or value.
    """

    command: ClassVar[str]
    options: ClassVar[type[CohortOptions]]
    is_private: ClassVar[bool] = False
    """Whether all that it returns comes from `Cohort.noisy`. No row may then be able to fail a range check."""

    @classmethod
    def private_form(cls) -> type["Statistic"]:
        """Return the analysis that does the same with differential privacy, or refuse if there is none."""
        raise needs_exact(f"A {cls.command} job")

    @classmethod
    @abstractmethod
    def plan(cls, options: Any, columns: "Columns") -> Planned:
        """Ask `columns` for the values that the analysis needs. The same arguments must give the same plan."""

    @property
    def exclusive(self) -> tuple[tuple[int, ...], ...]:
        """The sets of bits of which a row must have one at most, for a private analysis's noise to cover it."""
        return ()

    @abstractmethod
    def check(self, width: int, rows: int) -> None:
        """Refuse an analysis that is too large, or does not fit `Cohort.values` of this size."""

    @abstractmethod
    def compute(self, cohort: Cohort) -> Values:
        """Return the values to release. It may call `engine.for_reuse` and `engine.decide`, but releases nothing."""
