"""Least squares and logistic regression: networks without a hidden layer.

People read the coefficients, so they must converge also where columns are correlated. Plain descent crawls
there. Each gradient is therefore multiplied by the inverse of the columns' second moments, which makes a
step nearly Newton's. That inverse only sets the pace, so its rounding does not move the solution.
"""

import math
from typing import Any, Generic, TypedDict, TypeVar

import numpy as np

from ...schemas.errors import InputError
from ...schemas.jobs import ReleasePolicy, Task
from ...schemas.wording import phrase
from ...sharing import logistic, ops
from ...sharing.engine import Stored, Values
from ...sharing.ops import Array, PublicArray
from ..columns import TableShape, Units
from ..training.folds import Folds
from .base import Explanation, Fit, Learner, Schedule
from .descent import DescentState, Gradient
from .layers import Layers
from .options import DecayOptions

MAX_FEATURES = 1000

_RIDGE = 2.0**-8
"""Added to the diagonal before inverting, because one-hot columns make the matrix singular."""
_MOMENT_LIMIT = 16.0  # standardised columns have moments near 1


class LinearState(DescentState):
    inverse: Array
    """The inverse of the columns' second moments."""


class LeastSquaresState(LinearState):
    mean_batch: Array
    """The products of the columns, scaled to the size of one batch."""


class LogisticState(LinearState):
    average: Array
    """The running mean of the parameters."""


LinearStateT = TypeVar("LinearStateT", bound=LinearState)


class Coefficients(TypedDict):
    """A linear model of one output, in the user's units."""

    intercept: float
    slopes: dict[str, float]


def _refine(inverse: Array, totals: Array, one_over_rows: PublicArray, ridge: PublicArray) -> dict[str, Array]:
    """Take a step of Newton and Schulz towards the inverse, which squares the residual."""
    inverse = ops.within(inverse, 2 / _RIDGE)
    moments = ops.within(totals * one_over_rows, _MOMENT_LIMIT) + ridge
    return {"inverse": 2 * inverse - inverse @ ops.within(moments @ inverse, _MOMENT_LIMIT)}


def _scaled(totals: Array, factors: PublicArray) -> dict[str, Array]:
    return {"totals": totals * factors}


class Linear(Layers[DecayOptions, LinearStateT], Generic[LinearStateT]):
    """What least squares and logistic regression have in common."""

    name = "linear"
    options = DecayOptions

    multinomial: bool = False
    """Whether the classes' scores go through one softmax. Otherwise each is a class's log-odds against the rest."""

    @classmethod
    def for_task(cls, task: Task) -> type[Learner]:
        return LeastSquares if task == "regression" else Logistic

    def default_steps(self) -> int:
        return max(300, 4 * self.steps_per_epoch)

    def check(self) -> None:
        super().check()
        if self.models * self.features**2 > MAX_FEATURES**2:
            raise InputError(
                f"A linear model may have {int(MAX_FEATURES / self.models**0.5):,} features here.",
                field="ignore",
                remedy=self.or_fewer_models(phrase("Leave some out with {ignore}")),
            )

    def describe(self) -> str:
        return self.task

    def initial_parameters(self, data: Folds, copies: int, random: np.random.RandomState) -> Stored:
        return data.engine.constant(np.zeros((len(data), copies, self.size)))

    def _add_products(self, totals: Array, rows: Array, is_real: PublicArray) -> dict[str, Array]:
        x, y = self.split_columns(rows)
        # The bias follows the weights, as the constant column follows the others.
        columns = [x, x[..., :1] * 0 + 1]
        if self.task == "regression":
            columns.append(y)
        return {"totals": totals + ops.gram(ops.concatenate(columns) * is_real)}

    def _products(self, data: Folds) -> Stored:
        """Return each fold's sums of every product of two columns: features, a constant, and a numeric target."""
        width = self.features + 1 + (self.outputs if self.task == "regression" else 0)
        totals = data.engine.constant(np.zeros((len(data), 1, width, width)))
        block_rows = min(max(2**26 // math.prod(totals.shape), 128), 4096)
        for rows, is_real in data.blocks(block_rows):
            totals = data.engine.run(self._add_products, totals, rows, is_real)["totals"]
        return totals

    def _inverse_moments(self, data: Folds, products: Stored) -> Stored:
        size = self.features + 1
        identity = np.tile(np.eye(size), (len(data), 1, 1, 1))
        # No eigenvalue is above the trace, and a fold's rows may spread more than the whole table's.
        max_eigenvalue = 2 * (size + 4 * self.decay)
        inverse = data.engine.constant(identity / max_eigenvalue)
        ridge = identity * (_RIDGE + 4 * self.decay)
        totals = products[..., :size, :size]
        one_over_rows = 1 / data.sizes[..., None, None]
        for _ in range(math.ceil(math.log2(max_eigenvalue / _RIDGE)) + 2):
            inverse = data.engine.run(_refine, inverse, totals, one_over_rows, ridge)["inverse"]
        return inverse

    def _by_column(self, flat: Array) -> Array:
        """Return flat parameters as [..., features + 1, outputs], with the bias last."""
        return flat.reshape(*flat.shape[:-1], self.features + 1, self.outputs)

    def preconditioned(self, gradient: Array, state: LinearStateT) -> Array:
        # A large batch's sum times the inverse would not fit the ring.
        shrink = math.ceil(self.batch_size * min(self.features + 1, 256) / 4000)
        shrunk = self._by_column(gradient) * np.array(1 / shrink)
        inverse = ops.within(state["inverse"], 2 / _RIDGE)
        return (inverse @ shrunk * shrink).reshape(*gradient.shape)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return logistic.softmax(scores) if self.multinomial else super().probabilities(scores)

    def coefficients(self, parameters: np.ndarray, units: Units) -> dict[str, Coefficients]:
        """Return the model of the target, or of each class's log-odds against the rest."""
        arrays = self.unpack_arrays(parameters)
        scales = np.array([feature.unit if feature.varies else math.inf for feature in units.features])
        origins = np.array([feature.origin for feature in units.features])
        slopes = arrays["weights_0"] / scales[:, None]
        intercepts = arrays["bias_0"][0] - origins @ slopes
        if units.target:
            slopes = slopes * units.target.unit
            intercepts = [units.target.decode(intercepts[0])]
        names = [feature.name for feature in units.features]
        return {
            output: Coefficients(intercept=float(intercept), slopes=dict(zip(names, column.tolist(), strict=True)))
            for output, intercept, column in zip(units.outputs, intercepts, slopes.T, strict=True)
        }

    def explain(self, fit: Fit, units: Units) -> Explanation:
        if fit.parameters is None:
            return Explanation()
        coefficients = self.coefficients(fit.parameters, units)
        shown = list(coefficients.items())
        if len(shown) == 2:
            shown = shown[1:]  # the first class is the second negated
        return Explanation(
            facts={"coefficients": coefficients},
            title="log-odds of" if self.task == "classification" else "change in",
            table={output: {"(intercept)": each["intercept"]} | each["slopes"] for output, each in shown},
        )


class LeastSquares(Linear[LeastSquaresState]):
    """Linear regression. The products of the columns hold all that it needs, so it reads the rows once."""

    @classmethod
    def own_settings(cls, options: DecayOptions, shape: TableShape, policy: ReleasePolicy) -> dict[str, Any]:
        if options.batch_size:
            raise InputError(
                "Least squares uses all rows in every step.",
                field="batch_size",
                remedy=phrase("Leave out {batch_size}."),
            )
        return {"momentum": options.momentum, "decay": options.decay or 0.0}

    def default_batch_size(self) -> int:
        return 64  # only the scale of its sums

    @property
    def steps_per_epoch(self) -> int:
        return 1

    def default_learning_rate(self) -> float:
        return 0.5

    def initial_state(self, data: Folds, parameters: Stored) -> Values:
        products = self._products(data)
        batch_fraction = min(self.batch_size, data.min_rows) / data.sizes[..., None, None]
        mean_batch = data.engine.run(_scaled, products, batch_fraction)["totals"]
        inverse = self._inverse_moments(data, products)
        return super().initial_state(data, parameters) | {"inverse": inverse, "mean_batch": mean_batch}

    def batch_gradient(
        self, parameters: Array, rows: Array, state: LeastSquaresState
    ) -> tuple[Gradient, LeastSquaresState]:
        """Return the exact gradient, scaled to a batch. Of `rows` only the number counts."""
        products = ops.within(state["mean_batch"], 2 ** math.ceil(math.log2(_MOMENT_LIMIT * rows.shape[-2])))
        weights = self._by_column(parameters)
        columns_times_errors = products[..., :-1] @ weights - products[..., -1:]
        gradient = columns_times_errors[..., :-1, :]
        loss = (gradient * weights).sum((-2, -1)) - columns_times_errors[..., -1, 0]
        return Gradient(gradient.reshape(*parameters.shape), loss), state


class Logistic(Linear[LogisticState]):
    """Logistic regression of each class against the rest. Of two, one mirrors the other, which halves the work."""

    @classmethod
    def own_settings(cls, options: DecayOptions, shape: TableShape, policy: ReleasePolicy) -> dict[str, Any]:
        # This is scikit-learn's C = 1. Without it, separable classes have no finite coefficients.
        decay = 1 / shape.rows if options.decay is None else options.decay
        return {"momentum": options.momentum, "decay": decay}

    def default_batch_size(self) -> int:
        return max(128, min(4096, 100_000 // self.batch_work_per_row))

    def default_learning_rate(self) -> float:
        # A batch is noisy where it has few rows for each feature.
        caution = min(1.0, self.batch_size / min(self.rows, 8 * self.features))
        return 6.0 * max(0.2, self.batch_size / self.rows) * caution

    def gradient(self, parameters: Array, x: Array, y: Array) -> Gradient:
        if self.outputs > 2:
            return super().gradient(parameters, x, y)
        weights = self._by_column(parameters)[..., 1:]
        log_odds = x @ weights[..., :-1, :] + weights[..., -1:, :]
        errors = ops.within(ops.sigmoid(log_odds) - y[..., 1:], 2)
        gradient = ops.concatenate([x.mT @ errors, errors.sum(-2, keepdims=True)], -2)
        return Gradient(self._mirrored(gradient), 2 * ops.gram(errors)[..., 0, 0])

    def _mirrored(self, second_class: Array) -> Array:
        """Return flat parameters for both classes, from the second one's."""
        return ops.concatenate([-second_class, second_class]).reshape(*second_class.shape[:-2], self.size)

    def initial_state(self, data: Folds, parameters: Stored) -> Values:
        inverse = self._inverse_moments(data, self._products(data))
        return super().initial_state(data, parameters) | {"inverse": inverse, "average": parameters}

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
