"""What all the papers' experiments have in common: a budget, the form of a result, and rows for many trials at once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .functions import sample

ERROR_SCALE = 1e4
"""The papers print mean squared errors times this."""


@dataclass(frozen=True)
class Budget:
    """How much work an experiment may do."""

    trials: int
    effort: float

    def steps(self, at_effort_1: int, in_paper: int) -> int:
        """Return how many steps or epochs to train for. That grows with the effort, up to the paper's own number."""
        return max(1, min(in_paper, round(at_effort_1 * self.effort)))


class Result(NamedTuple):
    """One cell of a paper's table, before it is averaged."""

    column: int | str
    """An equation's number, or the name of a data set or a scenario."""
    measure: str
    values: np.ndarray
    """One for each trial."""


Results = Iterator[Result]


def results_of(column: int | str, trials: Sequence[Mapping[str, float]]) -> Results:
    """Yield a result for each measure, given each trial's measures by name."""
    for measure in trials[0]:
        yield Result(column, measure, np.array([trial[measure] for trial in trials]))


def error_results(equations: Sequence[int], measure: str, errors: np.ndarray) -> Results:
    """Yield a result for each equation, given mean squared errors in the order of `function_rows`."""
    for equation, values in zip(equations, errors.reshape(len(equations), -1), strict=True):
        yield Result(equation, measure, values * ERROR_SCALE)


class Rows(NamedTuple):
    """Many problems of one size, side by side, as arrays of [rows, columns, problems].

    The papers' party code trains a model for each problem at once. So every trial and fold is a problem.
    """

    inputs: np.ndarray
    targets: np.ndarray

    @classmethod
    def split(cls, table: np.ndarray, targets: int = 1) -> "Rows":
        """Take a table's last columns as the targets."""
        return cls(table[:, :-targets], table[:, -targets:])

    @property
    def length(self) -> int:
        return len(self.inputs)

    @property
    def problems(self) -> int:
        return self.inputs.shape[-1]


def function_rows(equations: Sequence[int], trials: int) -> dict[str, Rows]:
    """Return the "learn" and "test" rows of all trials of the first equation, then of the second, and so on."""
    samples = [sample(equation, trial) for equation in equations for trial in range(trials)]
    learn = np.array([list(each.learn.values()) for each in samples]).T
    test = np.array([list(each.test.values()) for each in samples]).T
    return {"learn": Rows.split(learn), "test": Rows.split(test)}
