"""Logistic regression, which is multinomial for more than two classes.

Newton's method fits it. A user who sets the size of a batch, a learning rate or a momentum gets descent on batches
instead. That is quicker on a very long table, but nothing checks that it has converged. Each of its gradients is
multiplied by the inverse of the columns' second moments, or it would crawl where columns are correlated.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ....schemas.errors import InputError
from ....schemas.jobs import ReleasePolicy
from ....schemas.wording import option, phrase
from ....sharing import logistic, ops
from ....sharing.engine import Stored, Values
from ....sharing.ops import Array, PublicArray
from ...columns import TableShape, Units
from ...training.folds import Folds
from ...training.resolution import FINEST_GAP
from ...training.stacking import carded_cell_bound
from ..base import Fit, RowScores, Schedule
from ..descent import DescentState, Gradient
from .algebra import FINE, power_of_two_above
from .base import Linear, LinearOptions
from .curvature import affordable_curvature
from .design import moments_whitener, rough_moments
from .findings import Findings, as_released
from .newton import Newton
from .newton_steps import MAX_COEFFICIENT
from .row_space import RowSpace

if TYPE_CHECKING:
    from ...training.stepping import Stepper
    from ...training.stopping import ShouldStop

_DESCENT_OPTIONS = ("batch_size", "learning_rate", "momentum")
_RIDGE = 2.0**-8
"""Added to the moments before inverting, because one-hot columns make them singular."""
_MAX_INVERSE = 1.0625 / _RIDGE
_MAX_COHORT_RIDGE = 4.0
_MAX_UNSHRUNK = 1 << 18
_EXACT_STEPS = 50
_ROUGH_STEPS = 500
_MAX_LOG_ODDS = 1024  # a row with an extreme value can go beyond the range of the metrics
_SIGMOIDS_PER_CLASS = 5  # what a softmax costs
_TIE = 2.0**-15
_MIN_SCORED_ROWS = 16_384
_TRAINED_ROWS_PER_SCORED = 128  # to score a row costs about as much as eight rows of descent


class LogisticState(DescentState):
    inverse: Array
    """The inverse of the columns' second moments."""
    average: Array
    """The running mean of the parameters."""


def _inverse(whitening: Array) -> dict[str, Array]:
    return {"inverse": ops.gram(ops.within(whitening, 2 / math.sqrt(_RIDGE)).mT)}


def _with_ridge(moments: Array, decay: Array, to_fine_ridge: PublicArray) -> dict[str, Array]:
    return {"moments": moments + decay * to_fine_ridge * np.eye(moments.shape[-1], dtype=np.int64)}


def _held_in_range(log_odds: Array) -> Array:
    """Return log-odds brought to about their limit where they are beyond it."""
    log_odds = ops.within(log_odds, logistic.SCORE_LIMIT)
    below = ops.negative(log_odds - np.array([-_MAX_LOG_ODDS, _MAX_LOG_ODDS]), _MAX_LOG_ODDS / 16)
    too_low, not_too_high = below[..., :1], below[..., 1:]
    held = (not_too_high - too_low) * log_odds + (1 - not_too_high - too_low) * _MAX_LOG_ODDS
    return ops.known_within(held, 2 * _MAX_LOG_ODDS)


class Logistic(Linear[LogisticState]):
    """Logistic regression with a ridge penalty. Of two classes, one mirrors the other, which halves the work."""

    solver: Literal["descent", "newton"] = "descent"

    @classmethod
    def own_settings(cls, options: LinearOptions, shape: TableShape, policy: ReleasePolicy) -> dict[str, Any]:
        of_descent = [name for name in _DESCENT_OPTIONS if name in options.model_fields_set]
        if of_descent and options.class_weight:
            raise InputError(
                phrase("With {class_weight}, logistic regression uses all rows in every step."),
                field=of_descent[0],
                remedy=phrase("Leave out {}.", option(of_descent[0])),
            )
        return {
            "solver": "descent" if of_descent else "newton",
            "multinomial": shape.outputs > 2,
            "momentum": options.momentum,
            # This is scikit-learn's C = 1. Without it, separable classes have no finite coefficients.
            "decay": 1 / shape.rows if options.decay is None else options.decay,
        }

    @property
    def takes_all_rows(self) -> bool:
        return self.solver == "newton"

    @property
    def _newton(self) -> Newton:
        curvature = affordable_curvature(self.features, self.outputs, self.models)
        return Newton(curvature, self.decay, self.steps, self.outputs if self.balanced else 0)

    def default_decay(self, rows: int) -> float:
        return 1 / rows

    def default_batch_size(self) -> int:
        if self.takes_all_rows:
            return super().default_batch_size()
        return max(128, min(4096, 100_000 // self.batch_work_per_row))

    def default_steps(self) -> int:
        if self.takes_all_rows:
            return _EXACT_STEPS if self.outputs == 2 else _ROUGH_STEPS
        return max(300, 4 * self.steps_per_epoch)

    def default_learning_rate(self) -> float:
        if self.takes_all_rows:
            return super().default_learning_rate()
        # A batch is noisy where it has few rows for each feature.
        caution = min(1.0, self.batch_size / min(self.rows, 8 * self.features))
        return 6.0 * max(0.2, self.batch_size / self.rows) * caution

    @property
    def work_per_row(self) -> int:
        return super().work_per_row + ((_SIGMOIDS_PER_CLASS - 1) * self.outputs if self.multinomial else 0)

    @property
    def parameter_limit(self) -> float:
        return 2 * MAX_COEFFICIENT if self.takes_all_rows else super().parameter_limit

    @property
    def finest_gap(self) -> float:
        return FINEST_GAP

    def check(self) -> None:
        super().check()
        fits_newton = self.outputs >= 2 and self.multinomial == (self.outputs > 2)
        if not (fits_newton if self.takes_all_rows else not self.balanced):
            raise InputError("The job's settings do not fit its learner.")

    def optimise(self, stepper: "Stepper", should_stop: "ShouldStop") -> Values:
        if not self.takes_all_rows:
            return super().optimise(stepper, should_stop)
        data = stepper.data.originals()
        if not self.works_in_row_space:
            newton = replace(self._newton, follows_rows=self.has_default_decay)
            parameters, flags = newton.fit(stepper, data, should_stop, diagnose=self.is_returned)
            return {"parameters": parameters} | as_released(data.engine, self.features, flags)
        space = RowSpace.of(data, self.features)
        # Under a penalty, `amend` warns of separation without a search: so many features nearly always achieve it.
        newton = replace(self.in_row_space(space)._newton, follows_rows=self.has_default_decay)
        parameters, flags = newton.fit(
            stepper,
            space.data,
            lambda reduced: should_stop(space.expand(reduced)),
            diagnose=self.is_returned and not self.decay,
        )
        return {"parameters": space.expand(parameters)} | as_released(data.engine, self.features, space.flags(flags))

    def _errors(self, sums: Array, y: Array) -> Array:
        return logistic.softmax(sums) - y if self.multinomial else super()._errors(sums, y)

    def score_rows(self, parameters: Array, x: Array, y: Array) -> RowScores:
        if self.outputs != 2:
            return super().score_rows(parameters, x, y)
        log_odds = self._log_odds_of_rows(parameters, x)
        if self.takes_all_rows:
            log_odds = _held_in_range(log_odds)
        labels = y[..., 1:]
        errors = ops.sigmoid(log_odds) - labels
        return RowScores(
            loss=2 * (errors * errors),
            sums=y,
            squares=y.sum(-1, keepdims=True),
            correct=1 - ops.negative(log_odds * (2 * labels - 1) - _TIE),
            predictions=ops.concatenate([-log_odds, log_odds]),
        )

    def _log_odds_of_rows(self, parameters: Array, x: Array) -> Array:
        weights = self._by_column(parameters)[..., 1:]
        return x @ weights[..., :-1, :] + weights[..., -1:, :]

    def log_odds(self, scores: Array) -> Array:
        return scores[..., 1:]

    @property
    def scored_rows(self) -> int:
        if self.takes_all_rows:
            return super().scored_rows
        affordable = max(_MIN_SCORED_ROWS, self.steps * self.batch_size // _TRAINED_ROWS_PER_SCORED)
        return min(super().scored_rows, affordable)

    def amend(self, fit: Fit, released: Mapping[str, np.ndarray], units: Units) -> Fit:
        findings = Findings(released, units)
        warnings = [
            *findings.collinearity(is_penalised=bool(self.decay)),
            *findings.separation(is_penalised=bool(self.decay)),
            *findings.convergence(was_cut_short=self.steps < self.default_steps()),
        ]
        if self.works_in_row_space and self.decay:
            warnings.append(
                "With more features than rows, the classes can nearly always be separated. The size of the slopes then "
                "comes from the penalty, so do not report them as odds ratios."
            )
        if not self.takes_all_rows:
            warnings.append(
                "Descent on batches does not check that the slopes have converged. Newton's method does, and is used "
                "unless a batch size, a learning rate or a momentum is given."
            )
        return replace(fit, warnings=(*fit.warnings, *warnings))

    # Descent on batches.

    def _by_column(self, flat: Array) -> Array:
        """Return flat parameters as [..., features + 1, outputs], with the bias last."""
        return flat.reshape(*flat.shape[:-1], self.features + 1, self.outputs)

    def preconditioned(self, gradient: Array, state: LogisticState) -> Array:
        inverse = ops.known_within(state["inverse"], _MAX_INVERSE)
        by_column = self._by_column(gradient)
        summands = min(self.features + 1, 256)
        max_sum = power_of_two_above(self.batch_size + carded_cell_bound(self.rows))
        if max_sum * summands <= _MAX_UNSHRUNK:
            return (inverse @ by_column).reshape(*gradient.shape)
        # A larger batch's sum times the inverse would not fit the ring.
        shrink = math.ceil(self.batch_size * summands / 4000)
        return (inverse @ (by_column * np.array(1 / shrink)) * shrink).reshape(*gradient.shape)

    def gradient(self, parameters: Array, x: Array, y: Array) -> Gradient:
        if self.outputs > 2:
            return super().gradient(parameters, x, y)
        errors = ops.within(ops.sigmoid(self._log_odds_of_rows(parameters, x)) - y[..., 1:], 2)
        gradient = ops.concatenate([x.mT @ errors, errors.sum(-2, keepdims=True)], -2)
        return Gradient(self._mirrored(gradient), 2 * ops.gram(errors)[..., 0, 0])

    def _mirrored(self, second_class: Array) -> Array:
        """Return flat parameters for both classes, from the second one's."""
        return ops.concatenate([-second_class, second_class]).reshape(*second_class.shape[:-2], self.size)

    def initial_state(self, data: Folds, parameters: Stored) -> Values:
        size = self.features + 1
        ridge = _RIDGE + 4 * self.decay
        state = super().initial_state(data, parameters)
        moments = rough_moments(data, self.features, np.random.RandomState(self.seed))
        whitener = moments_whitener(size, ridge)
        if "decay" in state:
            moments = data.engine.run(_with_ridge, moments, state["decay"], 4 * FINE / self.batch_size)["moments"]
            whitener = replace(moments_whitener(size, _MAX_COHORT_RIDGE), min_eigenvalue=whitener.min_eigenvalue)
        whitening = whitener.whiten(data.engine, moments, np.eye(size) * ridge)
        inverse = data.engine.run(_inverse, whitening)["inverse"]
        return state | {"inverse": inverse, "average": parameters}

    def schedule(self, step: int, steps: int, batch_size: int) -> Schedule:
        """Return the rate, this step's weight in the running mean, and 1 if that mean is now the result.

        On batches the rate stays, and the result is the mean of the second half's steps. Each row then weighs the
        same, which leaves far less noise than a falling rate.
        """
        if batch_size == self.rows:
            return {**super().schedule(step, steps, batch_size), "weight": 1.0, "last": 0}
        return {
            "rate": self.learning_rate / batch_size,
            "weight": 1 / (1 + max(0, step - steps // 2)),
            "last": int(steps > 1 and step == steps - 1),
        }

    def step(self, state: LogisticState, rows: Array, schedule: Schedule) -> tuple[LogisticState, Array]:
        next_state, loss = super().step(state, rows, schedule)
        average = ops.within(state["average"], self.parameter_limit)
        average = average + (state["parameters"] - average) * schedule["weight"]
        parameters = next_state["parameters"] + (average - next_state["parameters"]) * schedule["last"]
        if self.outputs == 2:  # or the first class's rounding errors would add up unchecked
            parameters = self._mirrored(self._by_column(parameters)[..., 1:])
        next_state["average"] = average
        next_state["parameters"] = parameters
        return next_state, loss
