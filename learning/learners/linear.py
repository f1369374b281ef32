"""Least squares and logistic regression: networks without a hidden layer.

People read the coefficients, so they must converge also where columns are correlated. Plain descent crawls
there. Each gradient is therefore multiplied by the inverse of the columns' second moments, which makes a
step nearly Newton's. That inverse only sets the pace, so its rounding does not move the solution.
"""

import math
from dataclasses import dataclass

import numpy as np

from ...sharing import ops
from ...sharing.engine import Stored, Values
from ...sharing.ops import Array
from ..training.folds import Folds
from .base import Schedule, State
from .mlp import Network

_RIDGE = 2.0**-8
"""Added to the diagonal before inverting, because one-hot columns make the matrix singular."""
_MOMENT_LIMIT = 16.0  # standardised columns have moments near 1


def _refine(inverse: Array, totals: Array, one_over_rows: Array, ridge: Array) -> State:
    """A step of Newton and Schulz, which squares the residual."""
    inverse = ops.within(inverse, 2 / _RIDGE)
    moments = ops.within(totals * one_over_rows, _MOMENT_LIMIT) + ridge
    return {"inverse": 2 * inverse - inverse @ ops.within(moments @ inverse, _MOMENT_LIMIT)}


def _scaled(totals: Array, factors: Array) -> State:
    return {"totals": totals * factors}


@dataclass(frozen=True)
class _Linear(Network):
    def start(self, data: Folds, copies: int, random: np.random.RandomState) -> Stored:
        return data.engine.constant(np.zeros((len(data.folds), copies, self.size)))

    def _add_products(self, totals: Array, rows: Array, real: Array) -> State:
        x, y = self.columns(rows)
        targets = [y] if totals.shape[-1] > x.shape[-1] + 1 else []
        # The bias follows the weights, as the constant column follows the others.
        rows = ops.concatenate([x, x[..., :1] * 0 + 1, *targets]) * real[..., None]
        return {"totals": totals + ops.gram(rows)}

    def _products(self, data: Folds, with_targets: bool) -> Stored:
        """For each fold, the sums over its rows of every product of two columns."""
        width = self.training.features + 1 + self.training.outputs * with_targets
        totals = data.engine.constant(np.zeros((len(data.folds), 1, width, width)))
        for rows, real in data.blocks(min(max(2**26 // math.prod(totals.shape), 128), 4096)):
            totals = data.engine.run(self._add_products, totals, rows, real)["totals"]
        return totals

    def _state_with_inverse(self, data: Folds, parameters: Stored, products: Stored) -> Values:
        engine, size = data.engine, self.training.features + 1
        identity = np.tile(np.eye(size), (len(data.folds), 1, 1, 1))
        # No eigenvalue is above the trace, and a fold's rows may spread more than the whole table's.
        largest = 2 * (size + 4 * self.training.decay)
        inverse, ridge = engine.constant(identity / largest), identity * (_RIDGE + 4 * self.training.decay)
        totals, one_over_rows = products[..., :size, :size], 1 / data.sizes[..., None, None]
        for _ in range(math.ceil(math.log2(largest / _RIDGE)) + 2):
            inverse = engine.run(_refine, inverse, totals, one_over_rows, ridge)["inverse"]
        return super().fresh_state(data, parameters) | {"inverse": inverse}

    def _by_column(self, flat: Array) -> Array:
        return flat.reshape(*flat.shape[:-1], self.training.features + 1, self.training.outputs)

    def preconditioned(self, gradient: Array, state: State) -> Array:
        # A large batch's sum times the inverse would not fit the ring.
        shrink = math.ceil(self.training.batch_size * min(self.training.features + 1, 256) / 4000)
        by_column = self._by_column(gradient) * np.array(1 / shrink)
        return (ops.within(state["inverse"], 2 / _RIDGE) @ by_column * shrink).reshape(*gradient.shape)


@dataclass(frozen=True)
class LeastSquares(_Linear):
    """The products of the columns hold all that it needs. So it reads the rows once, and every step is exact."""

    def fresh_state(self, data: Folds, parameters: Stored) -> Values:
        products, batch_size = self._products(data, with_targets=True), min(self.training.batch_size, data.fewest_rows)
        mean_batch = data.engine.run(_scaled, products, batch_size / data.sizes[..., None, None])["totals"]
        return self._state_with_inverse(data, parameters, products) | {"mean batch": mean_batch}

    def gradient_on(self, rows: Array, parameters: Array, state: State) -> tuple[Array, State]:
        products = ops.within(state["mean batch"], 2 ** math.ceil(math.log2(_MOMENT_LIMIT * rows.shape[-2])))
        weights = self._by_column(parameters)
        with_errors = products[..., :-1] @ weights - products[..., -1:]
        gradient = with_errors[..., :-1, :]
        loss = (gradient * weights).sum((-2, -1)) - with_errors[..., -1, 0]
        return gradient.reshape(*parameters.shape), {"loss": loss}


@dataclass(frozen=True)
class Logistic(_Linear):
    """Several classes are each against the rest. Of two, one mirrors the other, which halves the work."""

    def gradient(self, parameters: Array, x: Array, y: Array) -> tuple[Array, State]:
        if self.training.outputs > 2:
            return super().gradient(parameters, x, y)
        weights = self._by_column(parameters)[..., 1:]
        errors = ops.within(ops.sigmoid(x @ weights[..., :-1, :] + weights[..., -1:, :]) - y[..., 1:], 2)
        gradient = ops.concatenate([x.mT @ errors, errors.sum(-2, keepdims=True)], -2)
        return self._mirrored(gradient), {"loss": 2 * ops.gram(errors)[..., 0, 0]}

    def _mirrored(self, second: Array) -> Array:
        return ops.concatenate([-second, second]).reshape(*second.shape[:-2], self.size)

    def fresh_state(self, data: Folds, parameters: Stored) -> Values:
        products = self._products(data, with_targets=False)
        return self._state_with_inverse(data, parameters, products) | {"average": parameters}

    def schedule(self, step: int, steps: int, batch_size: int) -> Schedule:
        """On batches the rate stays, and the result is the mean of the second half's steps.

        Each row then weighs the same, which leaves far less noise than a falling rate.
        """
        if batch_size == self.training.rows:
            return super().schedule(step, steps, batch_size) | {"weight": 1.0, "last": 0}
        weight, last = 1 / (1 + max(0, step - steps // 2)), int(step == steps - 1 > 0)
        return {"rate": self.training.learning_rate / batch_size, "weight": weight, "last": last}

    def step(self, state: State, rows: Array, schedule: State) -> State:
        news = super().step(state, rows, schedule)
        average = ops.within(state["average"], self.limit)
        average = average + (state["parameters"] - average) * schedule["weight"]
        parameters = news["parameters"] + (average - news["parameters"]) * schedule["last"]
        if self.training.outputs == 2:  # or the first class's rounding errors would add up unchecked
            parameters = self._mirrored(self._by_column(parameters)[..., 1:])
        return news | {"average": average, "parameters": parameters}
