"""Fits a linear model across the gateways, to the same coefficients as on their pooled rows.

Local steps cannot do that: each gateway drifts towards its own fit, and the mean of those is not the pooled one. But
the pooled loss is the sum of the gateways' losses, and so is its gradient. So in every merge, every gateway's update is
its gradient at the same version, and the coordinator searches for the point where their sum is zero.

No second derivatives are sent. They would save merges, but their sum is a cross-table of every pair of columns.

No rows are held out, so the scores are those of the training rows. A second fit without some rows would score the
model fairly, but the difference between the two fits' gradients would be the gradient of those few rows.
"""

import numpy as np

from ...schemas.errors import InputError
from ...schemas.federation import ModelLayout
from ...schemas.wording import phrase
from ...sharing import logistic
from ...sharing.protocols.sums import VALUE_BITS
from ..learners.base import Learner
from ..learners.linear import Linear
from .arrays import Arrays, BadUpdateError
from .quasi_newton import QuasiNewton
from .trainers import Lesson, scores_on

_ROUNDING = 2 * 2.0**-VALUE_BITS
"""Twice the standard deviation of a sum's rounding with ten workers, who round the most."""
_SIGNIFICANT_ERRORS = 5
_NEGLIGIBLE_SPREAD = 1e-3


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
    """A gateway's part: one step down the gradient, at a rate of 1."""

    def __init__(self, learner: Learner, rows: np.ndarray, held_out: np.ndarray) -> None:
        if not isinstance(learner, Linear):
            raise InputError(f"Only a linear model is fitted until it converges, not {learner.name}.")
        self._table = np.concatenate([rows, held_out])
        if learner.task == "regression":
            x, y = learner.split_columns(self._table)
            _check_resolution(x, y[:, 0])
        self.rows = len(rows)
        self._learner = learner

    def parameters(self) -> Arrays:
        return {name: np.zeros(shape) for name, shape in self._learner.layout.items()}

    def evaluate(self, arrays: Arrays) -> dict[str, float]:
        """Return the scores on all rows."""
        return scores_on(self._learner, arrays, self._table)

    def fit(self, arrays: Arrays, lesson: Lesson) -> Arrays:
        """Return a model less the gradient of its penalised loss."""
        weights = arrays["weights_0"]
        bias = arrays["bias_0"]
        x, y = self._learner.split_columns(self._table)
        errors = self._expected(x @ weights + bias) - y
        # The merge weighs this update by `rows`, so that every row counts the same wherever it is.
        return {
            "weights_0": weights - x.T @ errors / self.rows - self._learner.decay * weights,
            "bias_0": bias - errors.sum(0) / self.rows,
        }

    def _expected(self, sums: np.ndarray) -> np.ndarray:
        """Return the targets that the model expects: a number, or each class's probability."""
        if self._learner.task == "regression":
            return sums
        return logistic.softmax(sums) if self._learner.multinomial else np.asarray(logistic.probability(sums))


class LinearFit:
    """The coordinator's part: it turns each merge's sum into the next version."""

    def __init__(self, layout: ModelLayout) -> None:
        self._layout = layout
        self._search = QuasiNewton(sum(slot.size for slot in layout), _ROUNDING)

    @property
    def has_converged(self) -> bool:
        return self._search.has_converged

    def next_version(self, version: Arrays, total: np.ndarray) -> Arrays:
        """Return what to try after a version. `total` is the weighted sum of all the gateways' updates to it."""
        place = np.concatenate([version[slot.name].ravel() for slot in self._layout])
        flat = self._search.next_place(place, -total)
        parts = np.split(flat, np.cumsum([slot.size for slot in self._layout])[:-1])
        return {slot.name: part.reshape(slot.shape) for slot, part in zip(self._layout, parts, strict=True)}
