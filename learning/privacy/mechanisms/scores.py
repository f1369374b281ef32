"""The metrics of a private model. Each comes from noisy sums, and has the standard error that the noise gives it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ....sharing import ops
from ....sharing.engine import Stored, Values
from ....sharing.ops import Array
from ...columns import Units
from ...training.metrics import event_metrics, regression_metrics
from ..gate import Gate
from .boosting import NoisyBoosting
from .descent import NoisyDescent
from .lloyd import NoisyLloyd
from .rows import PrivateRows, Row, Sums

MAX_NOISE = 0.05
"""A figure is left out if the noise gives it a larger standard error than this part of its range."""

_LOG_ODDS_EDGES = np.linspace(-6, 6, 25)
MAX_SQUARE = 9.0
"""Squared errors are capped here, in variances of the target."""
_MAX_SQUARED_DISTANCE = 4.0
_COUNT_INPUT = 0.25
_REPLICAS = 200
_LIMITS = {"r2": (-math.inf, 1), "rmse": (0, math.inf), "loss": (0, math.inf)}


class Score(ABC):
    """Sums over the rows, and the figures that follow from them."""

    name: str
    reach: float = 1.0
    """The longest that a row's contribution can be."""

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def sums(self, rows: Array, parameters: Array) -> Array:
        """Return the sums over a block of prepared rows."""

    @abstractmethod
    def figures(self, sums: np.ndarray, units: Units) -> dict[str, float]:
        """Return the metrics. One that the sums do not determine is left out."""

    def extent(self, name: str, units: Units) -> float:
        """Return how far apart a metric is for the best model and for the worst."""
        return 1.0

    def add_up(self, rows: PrivateRows, parameters: Stored, work_per_row: int) -> Sums:
        """Return the exact sums over all rows. `work_per_row` is that of a step."""
        work = work_per_row + self.size // 2
        return rows.add_up(self.sums, parameters, size=self.size, reach=self.reach, work_per_row=work)


@dataclass(frozen=True)
class _OfPredictions(Score, ABC):
    predictor: NoisyDescent | NoisyBoosting


class Accuracy(_OfPredictions):
    """Counts the rows that are predicted rightly, and the others."""

    name = "hits"

    @property
    def size(self) -> int:
        return 2

    def sums(self, rows: Array, parameters: Array) -> Array:
        row, outputs = self.predictor.row_outputs(rows, parameters)
        if self.predictor.outputs == 1:
            outputs = ops.concatenate([-outputs, outputs])
        is_right = self.predictor.learner.is_right(ops.rounded(outputs), row.y)
        return row.weighted(ops.concatenate([is_right, 1 - is_right])).sum(0)

    def rows(self, sums: np.ndarray) -> float:
        return float(sums.sum())

    def figures(self, sums: np.ndarray, units: Units) -> dict[str, float]:
        return {"accuracy": sums[0] / self.rows(sums)} if self.rows(sums) > 0 else {}


class Ranking(_OfPredictions):
    """Counts each of two classes' rows by their log-odds."""

    name = "histogram"

    @property
    def size(self) -> int:
        return 2 * (len(_LOG_ODDS_EDGES) + 1)

    def sums(self, rows: Array, parameters: Array) -> Array:
        row, log_odds = self.predictor.row_outputs(rows, parameters)
        is_second = ops.negative(0.5 - row.y[:, 1:])
        classes = row.weighted(ops.concatenate([1 - is_second, is_second]))
        below = classes.mT @ ops.negative(ops.rounded(log_odds) - _LOG_ODDS_EDGES)
        cumulative = ops.concatenate([below, classes.sum(0)[:, None]])
        return ops.concatenate([cumulative[:, :1], cumulative[:, 1:] - cumulative[:, :-1]]).reshape(-1)

    def figures(self, sums: np.ndarray, units: Units) -> dict[str, float]:
        by_class = sums.reshape(2, -1)
        sizes = by_class.sum(1)
        if sizes.min() <= 0:
            return {}
        first, second = by_class
        auc = second @ (first.cumsum() - first / 2) / sizes.prod()
        predicted = np.array([half.sum(1) for half in np.split(by_class, 2, axis=1)])[units.event]
        return {"auc": auc} | event_metrics(predicted[units.event], sizes[units.event], predicted.sum())


def _unit_sized(values: Array) -> Array:
    """Return capped values, divided by their cap."""
    limit = math.sqrt(MAX_SQUARE)
    return ops.known_within(ops.clip(values, limit), 1.001 * limit) * np.array(1 / limit)


class SquaredError(_OfPredictions):
    """Adds up the capped squares of the errors and of the targets, and counts the rows."""

    name = "squares"
    reach = math.sqrt(2 + _COUNT_INPUT**2)

    @property
    def size(self) -> int:
        return 3

    def sums(self, rows: Array, parameters: Array) -> Array:
        return self._squares(*self.predictor.row_outputs(rows, parameters))

    def _squares(self, row: Row, values: Array) -> Array:
        unit_sized = _unit_sized(ops.concatenate([ops.rounded(values) - row.y, row.y]))
        squares = ops.rounded(unit_sized * unit_sized)
        return row.weighted(ops.concatenate([squares, squares[:, :1] * 0 + _COUNT_INPUT])).sum(0)

    def rows(self, sums: np.ndarray) -> float:
        return float(sums[2] / _COUNT_INPUT)

    def figures(self, sums: np.ndarray, units: Units) -> dict[str, float]:
        rows = self.rows(sums)
        if rows <= 0 or not units.target:
            return {}
        squared_error, variance = MAX_SQUARE * sums[:2] / rows
        return regression_metrics(squared_error, variance, units.target.unit)

    def extent(self, name: str, units: Units) -> float:
        return units.target.unit if name == "rmse" and units.target else 1.0


class CohortSquaredError(SquaredError):
    """Adds up the capped targets too, because a cohort's need not average zero."""

    reach = math.sqrt(3 + _COUNT_INPUT**2)

    @property
    def size(self) -> int:
        return 4

    def sums(self, rows: Array, parameters: Array) -> Array:
        row, values = self.predictor.row_outputs(rows, parameters)
        squares = self._squares(row, values)
        return ops.concatenate([squares, row.weighted(ops.rounded(_unit_sized(row.y))).sum(0)])

    def figures(self, sums: np.ndarray, units: Units) -> dict[str, float]:
        rows = self.rows(sums)
        about_mean = sums[1] - sums[3] ** 2 / rows if rows > 0 else 0
        return super().figures(np.array([sums[0], about_mean, sums[2]]), units)


@dataclass(frozen=True)
class Spread(Score):
    """Counts each cluster's rows, and adds up the capped squared distances from the centres."""

    lloyd: NoisyLloyd

    name = "clusters"
    reach = math.sqrt(2)

    @property
    def size(self) -> int:
        return self.lloyd.learner.clusters + 1

    def sums(self, rows: Array, parameters: Array) -> Array:
        row, nearest, offsets = self.lloyd.nearest(rows, parameters)
        distances = self.lloyd.squared_distances(offsets) * np.array(1 / _MAX_SQUARED_DISTANCE)
        capped = ops.known_within(ops.clip(distances, 1), 1.001)
        return row.weighted(ops.concatenate([nearest, capped])).sum(0)

    def figures(self, sums: np.ndarray, units: Units) -> dict[str, float]:
        rows = sums[:-1].sum()
        return {"loss": _MAX_SQUARED_DISTANCE * sums[-1] / rows / self.lloyd.layout.scale**2} if rows > 0 else {}

    def extent(self, name: str, units: Units) -> float:
        return 1 / self.lloyd.layout.scale**2

    @staticmethod
    def fractions(sums: np.ndarray) -> tuple[float, ...]:
        """Return each cluster's fraction of the rows."""
        counts = sums[:-1].clip(0)
        return tuple((counts / max(counts.sum(), 1)).tolist())


def scores_of(mechanism: NoisyDescent | NoisyBoosting | NoisyLloyd, of_cohort: bool = False) -> list[Score]:
    """Return what is measured of a model."""
    if isinstance(mechanism, NoisyLloyd):
        return [Spread(mechanism)]
    if mechanism.learner.task == "regression":
        return [CohortSquaredError(mechanism) if of_cohort else SquaredError(mechanism)]
    return [Accuracy(mechanism), Ranking(mechanism)] if mechanism.outputs == 1 else [Accuracy(mechanism)]


def noisy_scores(
    scores: Sequence[Score], rows: PrivateRows, gate: Gate, parameters: Stored, part: Fraction, work_per_row: int
) -> Values:
    """Return each score's noisy sums, and the deviation of their noise. Together they spend `part` of the job's rho."""
    values = {}
    for score in scores:
        sums = score.add_up(rows, parameters, work_per_row)
        values[score.name] = gate.noisy(*sums, part / len(scores))
        deviation = gate.deviation(sums.sensitivity, part / len(scores))
        values[f"{score.name}_noise"] = rows.engine.constant(np.array([deviation]))
    return values


def read_scores(scores: Sequence[Score], released: Mapping[str, np.ndarray], units: Units) -> dict[str, float]:
    """Return the metrics that the noise leaves a meaning, each with its standard error.

    That is the spread of the figure when the same noise is added once more.
    """
    random = np.random.default_rng(0)
    metrics = {}
    for score in scores:
        sums = released[score.name]
        noise = random.normal(0, released[f"{score.name}_noise"].item(), (_REPLICAS, len(sums)))
        replicas = [score.figures(each, units) for each in sums + noise]
        for name, value in score.figures(sums, units).items():
            error = float(np.std([each.get(name, math.nan) for each in replicas]))
            if error <= MAX_NOISE * score.extent(name, units):
                metrics[name] = float(np.clip(value, *_LIMITS.get(name, (0, 1))))
                metrics[f"{name}_error"] = error
    return metrics
