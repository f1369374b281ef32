"""A starting point for Newton's method on two classes, from a few cheap sweeps over the rows.

The loss curves at most a quarter as much as the columns' second moments. So their inverse gives a safe step at any
point, without a Hessian, and Polyak's momentum makes up for most of what it lacks in length. The sweeps take the quick
sigmoid and decide nothing. Their errors move only the starting point, which is often within a standard error.
"""

from dataclasses import dataclass

import numpy as np

from ....sharing import ops
from ....sharing.engine import Stored, Values
from ....sharing.ops import Array, PublicArray
from ...training.folds import Folds
from .algebra import MAX_MEAN
from .design import Design, with_constant

MAX_PENALTY = 0.25
"""Under a heavier penalty the solution is so near zero that Newton's method needs no guess."""

_MIN_RIDGE = 2.0**-10
_MAX_WHITENING = 64
_MAX_COEFFICIENT = 1024
_SWEEPS = 7
# These suit a loss that curves from 0.15 to 1 times as much as it can. The error then halves in every sweep.
_STEP_LENGTH = 2
_MOMENTUM = 0.1875

_MAX_UNCLIPPED_ROWS = 1 << 17
"""A row's score is at most the root of the rows times that of their mean square, which the sweeps keep below 11."""
_SATURATED = 16
_BLOCK_CELLS = 1 << 20
_CELLS_PER_SIGMOID = 16


def guess_ridge(penalty: float) -> float:
    """Return what `first_guess` needs added to the covariance."""
    return max(4 * penalty, _MIN_RIDGE)


def _inverse_moments(whitening: Array, means: Array) -> dict[str, Array]:
    """Return the inverse of the second moments of `with_constant`, given the whitening of the covariance."""
    whitening = ops.within(whitening, _MAX_WHITENING)
    of_constant = -(ops.within(means, MAX_MEAN).mT @ whitening)
    root = ops.concatenate([whitening, ops.within(of_constant, _MAX_WHITENING)], -2)
    corner = np.diag(np.r_[np.zeros(whitening.shape[-1]), 1.0])
    return {"inverse": ops.gram(root.mT) + corner}


@dataclass(frozen=True)
class _Sweep:
    features: int
    penalty: float
    clips_scores: bool

    def add(
        self, totals: dict[str, Array], state: dict[str, Array], rows: Array, is_real: PublicArray
    ) -> dict[str, Array]:
        """Add some rows to the gradient. An empty state stands for coefficients of zero."""
        x = with_constant(rows[..., : self.features])
        errors = rows[..., -1:] - (self._probabilities(x, state["coefficients"]) if state else 0.5)
        return {"gradient": x.mT @ (ops.within(errors, 2) * is_real) + totals.get("gradient", 0)}

    def _probabilities(self, x: Array, coefficients: Array) -> Array:
        scores = x @ ops.within(coefficients, _MAX_COEFFICIENT)
        return ops.sigmoid(ops.clip(scores, _SATURATED) if self.clips_scores else scores)

    def step(self, state: dict[str, Array], gradient: Array, inverse: Array, scale: PublicArray) -> dict[str, Array]:
        """Return the next coefficients. `scale` turns the gradient's sum into four times its mean."""
        gradient = gradient * scale
        if not state:
            velocity = inverse @ ops.within(gradient, MAX_MEAN) * _STEP_LENGTH
            return {"coefficients": velocity, "velocity": velocity}
        coefficients = ops.within(state["coefficients"], _MAX_COEFFICIENT)
        pull = coefficients * np.r_[np.full(self.features, 4 * self.penalty), 0][:, None]
        velocity = inverse @ ops.within(gradient - pull, MAX_MEAN) * _STEP_LENGTH + state["velocity"] * _MOMENTUM
        velocity = ops.within(velocity, _MAX_COEFFICIENT)
        return {"coefficients": coefficients + velocity, "velocity": velocity}


def first_guess(data: Folds, design: Design, penalty: float) -> Stored:
    """Return coefficients as [folds, 1, columns, 1]. The design's last ridge must be `guess_ridge`."""
    engine = data.engine
    features = design.means.shape[-2]
    inverse = engine.run(_inverse_moments, design.whitenings[:, -1:], design.means)["inverse"]
    sweep = _Sweep(features, penalty, clips_scores=int(data.sizes.max()) > _MAX_UNCLIPPED_ROWS)
    block_rows = max(128, _BLOCK_CELLS // (len(data) * (features + _CELLS_PER_SIGMOID)))
    state: Values = {}
    for _ in range(_SWEEPS):
        totals: Values = {}
        for rows, is_real in data.blocks(block_rows):
            totals = engine.run(sweep.add, totals, state, rows, is_real)
        state = engine.run(sweep.step, state, totals["gradient"], inverse, 4 / data.sizes[..., None, None])
    return state["coefficients"]
