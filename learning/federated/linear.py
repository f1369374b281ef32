"""Fits a linear model across the gateways, to the same coefficients as on their pooled rows.

Local steps cannot do that: each gateway drifts towards its own fit, and the mean of those is not the pooled one. But
the pooled loss is the sum of the gateways' losses, and so is its gradient. So in every merge, every gateway's update is
its gradient at the same version, and the coordinator searches for the point where their sum is zero.

No second derivatives are sent. They would save merges, but their sum is a cross-table of every pair of columns.

Each version holds two fits. The one on all rows is the model. The other leaves out the held-out rows, so that they can
score it.
"""

import numpy as np

from ...schemas.errors import InputError
from ...schemas.federation import FederatedPlan, ModelLayout
from ...schemas.wording import phrase
from ...sharing import logistic
from ...sharing.protocols.sums import VALUE_BITS
from ..learners.base import Learner
from ..learners.linear import Linear
from .arrays import Arrays, BadUpdateError
from .quasi_newton import QuasiNewton
from .trainers import Lesson, held_out_scores

_SCORED = "scored_"
"""Begins the names of the second fit's arrays."""
_ROUNDING = 2 * 2.0**-VALUE_BITS
"""Twice the standard deviation of a sum's rounding with ten workers, who round the most."""
_SIGNIFICANT_ERRORS = 5
_NEGLIGIBLE_SPREAD = 1e-3


def version_layout(plan: FederatedPlan, layout: ModelLayout) -> ModelLayout:
    """Return the arrays that each version of a job holds: its model's, and then any second fit's."""
    if plan.ending != "converged":
        return layout
    return (*layout, *(slot.replace(name=_SCORED + slot.name) for slot in layout))


def _both(model: Arrays, scored: Arrays) -> Arrays:
    return model | {_SCORED + name: array for name, array in scored.items()}


def _scored(version: Arrays) -> Arrays:
    return {name.removeprefix(_SCORED): array for name, array in version.items() if name.startswith(_SCORED)}


def _check_resolution(x: np.ndarray, y: np.ndarray) -> None:
    """Refuse a least-squares problem with a real effect that the rounding of the sums would hide.

    Along a direction in which the columns hardly vary, the gradient is near zero however wrong the slope is. A logistic
    model needs no such check, since its penalty leaves no effect there.
    """
    rows = len(x)
    directions, lengths, _ = np.linalg.svd(np.c_[x, np.ones(rows)], full_matrices=False)
    varies = lengths > lengths[0] * rows * np.finfo(float).eps
    directions = directions[:, varies]
    effects = directions.T @ y
    # An effect is a length over all rows, in which units its standard error is the residuals' standard deviation.
    standard_error = np.linalg.norm(y - directions @ effects) / np.sqrt(max(1, rows - len(effects)))
    hidden = np.minimum(np.abs(effects), _ROUNDING * rows / lengths[varies])

    deviations = np.abs(y - np.median(y))
    if not deviations.any():
        return
    typical_spread = np.median(deviations[deviations > 0]) * np.sqrt(rows)
    if hidden.max() > max(_SIGNIFICANT_ERRORS * standard_error, _NEGLIGIBLE_SPREAD * typical_spread):
        raise BadUpdateError(
            "Rounding would hide an effect: a column has extreme values, or columns nearly repeat each other.",
            field="ignore",
            remedy=phrase("Correct the values, centre a column before taking its powers, or use {ignore}."),
        )


class LinearTrainer:
    """A gateway's part: one step down the gradient, at a rate of 1, for each of the two fits."""

    def __init__(self, learner: Learner, rows: np.ndarray, held_out: np.ndarray) -> None:
        if not isinstance(learner, Linear):
            raise InputError(f"Only a linear model is fitted until it converges, not {learner.name}.")
        if learner.task == "regression":
            x, y = learner.split_columns(np.concatenate([rows, held_out]))
            _check_resolution(x, y[:, 0])
        self.rows = len(rows)
        self._learner = learner
        self._table = rows
        self._held_out = held_out

    def parameters(self) -> Arrays:
        zeros = {name: np.zeros(shape) for name, shape in self._learner.layout.items()}
        return _both(zeros, zeros)

    def fit(self, arrays: Arrays, lesson: Lesson) -> Arrays:
        return _both(self._stepped(arrays, self._table, self._held_out), self._stepped(_scored(arrays), self._table))

    def evaluate(self, arrays: Arrays) -> dict[str, float]:
        """Return the scores of the fit that has not seen the held-out rows."""
        return held_out_scores(self._learner, _scored(arrays), self._held_out)

    def _stepped(self, model: Arrays, *tables: np.ndarray) -> Arrays:
        """Return a model less the gradient of its penalised loss on these tables."""
        weights = model["weights_0"]
        bias = model["bias_0"]
        weights_gradient = np.zeros_like(weights)
        bias_gradient = np.zeros_like(bias)
        for table in tables:
            x, y = self._learner.split_columns(table)
            errors = self._expected(x @ weights + bias) - y
            weights_gradient += x.T @ errors
            bias_gradient += errors.sum(0)
        # The merge weighs this update by `rows`, so that every row counts the same wherever it is.
        return {
            "weights_0": weights - weights_gradient / self.rows - self._learner.decay * weights,
            "bias_0": bias - bias_gradient / self.rows,
        }

    def _expected(self, sums: np.ndarray) -> np.ndarray:
        """Return the targets that the model expects: a number, or each class's probability."""
        if self._learner.task == "regression":
            return sums
        return logistic.softmax(sums) if self._learner.multinomial else np.asarray(logistic.probability(sums))


class LinearFit:
    """The coordinator's part: it turns each merge's sum into the next version."""

    def __init__(self, layout: ModelLayout) -> None:
        """`layout` is that of a version."""
        self._layout = layout
        size = sum(slot.size for slot in layout) // 2
        self._searches = [QuasiNewton(size, _ROUNDING), QuasiNewton(size, _ROUNDING)]

    @property
    def has_converged(self) -> bool:
        return all(search.has_converged for search in self._searches)

    def next_version(self, version: Arrays, total: np.ndarray) -> Arrays:
        """Return what to try after a version. `total` is the weighted sum of all the gateways' updates to it."""
        places = np.split(np.concatenate([version[slot.name].ravel() for slot in self._layout]), 2)
        gradients = np.split(-total, 2)
        flat = np.concatenate(list(map(QuasiNewton.next_place, self._searches, places, gradients)))
        parts = np.split(flat, np.cumsum([slot.size for slot in self._layout])[:-1])
        return {slot.name: part.reshape(slot.shape) for slot, part in zip(self._layout, parts, strict=True)}
