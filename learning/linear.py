"""Linear and logistic regression: a network without a hidden layer. Several classes are one against the rest.

People read the coefficients, so they must converge also where columns are correlated. Plain descent crawls
there. Each gradient is therefore multiplied by the inverse of the columns' second moments, which makes a
step nearly Newton's. That inverse only sets the pace, so its rounding does not move the solution.
"""

import math
from dataclasses import dataclass

import numpy as np

from ..sharing import ops
from ..sharing.engine import Stored, Values
from ..sharing.ops import Array
from .base import Schedule, State
from .data import Data
from .mlp import Network

_RIDGE = 2.0**-8
"""Added to the diagonal before inverting, because one-hot columns make the matrix singular."""
_MOMENT_LIMIT = 16.0  # standardised columns have moments near 1


def _add_moments(total: Array, x: Array, real: Array) -> State:
    x = ops.concatenate([x, x[..., :1] * 0 + 1]) * real[..., None]
    return {"total": total + x.mT @ x}


def _refine(inverse: Array, total: Array, one_over_rows: Array, ridge: Array) -> State:
    """A step of Newton and Schulz, which squares the residual."""
    inverse = ops.within(inverse, 2 / _RIDGE)
    moments = ops.within(total * one_over_rows, _MOMENT_LIMIT) + ridge
    return {"inverse": 2 * inverse - inverse @ ops.within(moments @ inverse, _MOMENT_LIMIT)}


@dataclass(frozen=True)
class Linear(Network):
    def start(self, data: Data, copies: int, random: np.random.RandomState) -> Stored:
        return data.engine.constant(np.zeros((len(data.folds), copies, self.size)))

    def fresh_state(self, data: Data, parameters: Stored) -> Values:
        engine, size = data.engine, self.training.features + 1
        identity = np.tile(np.eye(size), (len(data.folds), 1, 1, 1))
        total = engine.constant(0 * identity)
        for rows, real in data.blocks(min(max(2**26 // (len(data.folds) * size**2), 128), 4096)):
            total = engine.run(_add_moments, total, self.columns(rows)[0], real)["total"]
        # No eigenvalue is above the trace, and a fold's rows may spread more than the whole table's.
        largest = 2 * (size + 4 * self.training.decay)
        inverse, ridge = engine.constant(identity / largest), identity * (_RIDGE + 4 * self.training.decay)
        one_over_rows = 1 / data.sizes[..., None, None]
        for _ in range(math.ceil(math.log2(largest / _RIDGE)) + 2):
            inverse = engine.run(_refine, inverse, total, one_over_rows, ridge)["inverse"]
        return super().fresh_state(data, parameters) | {"inverse": inverse, "average": parameters}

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
        average = state["average"] + (state["parameters"] - state["average"]) * schedule["weight"]
        parameters = news["parameters"] + (average - news["parameters"]) * schedule["last"]
        return news | {"average": average, "parameters": parameters}

    def preconditioned(self, gradient: Array, state: State) -> Array:
        # The bias follows the weights, as the constant column follows the others.
        by_column = gradient.reshape(*gradient.shape[:-1], self.training.features + 1, self.training.outputs)
        return (ops.within(state["inverse"], 2 / _RIDGE) @ by_column).reshape(*gradient.shape)
