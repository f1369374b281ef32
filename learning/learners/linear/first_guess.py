"""A starting point for Newton's method on two classes, from a few cheap sweeps over the rows.

The loss curves at most a quarter as much as the features' covariance. So its inverse gives a safe step at any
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
from .design import Design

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


def _inverse(whitening: Array) -> dict[str, Array]:
    return {"inverse": ops.within(ops.gram(ops.within(whitening, _MAX_WHITENING).mT), 2 / _MIN_RIDGE)}


def _uncentred(centred: Array, means: Array) -> tuple[Array, Array]:
    """Return the slopes and the intercept, given coefficients whose last is the score at the features' means."""
    centred = ops.within(centred, _MAX_COEFFICIENT)
    slopes = centred[..., :-1, :]
    return slopes, centred[..., -1:, :] - ops.within(means, MAX_MEAN).mT @ slopes


def _as_coefficients(centred: Array, means: Array) -> dict[str, Array]:
    return {"coefficients": ops.concatenate(_uncentred(centred, means), -2)}


@dataclass(frozen=True)
class _Sweep:
    """One step on centred features. An empty state stands for coefficients of zero."""

    penalty: float
    clips_scores: bool

    def add(
        self, totals: dict[str, Array], state: dict[str, Array], means: Array, rows: Array, is_real: Array
    ) -> dict[str, Array]:
        """Add some rows to the gradient."""
        x = rows[..., : means.shape[-2]]
        errors = rows[..., -1:] - (self._probabilities(x, state["centred"], means) if state else 0.5)
        errors = ops.within(errors, 2) * is_real
        total = errors.sum(-2, keepdims=True)
        gradient = ops.concatenate([x.mT @ errors - ops.within(means, MAX_MEAN) * total, total], -2)
        return {"gradient": gradient + totals.get("gradient", 0)}

    def _probabilities(self, x: Array, centred: Array, means: Array) -> Array:
        slopes, intercept = _uncentred(centred, means)
        scores = x @ slopes + intercept
        return ops.sigmoid(ops.clip(scores, _SATURATED) if self.clips_scores else scores)

    def step(self, state: dict[str, Array], gradient: Array, inverse: Array, scale: PublicArray) -> dict[str, Array]:
        """Return the next coefficients. `scale` turns the gradient's sum into four times its mean."""
        gradient = gradient * scale
        of_slopes = gradient[..., :-1, :]
        centred = 0
        if state:
            centred = ops.within(state["centred"], _MAX_COEFFICIENT)
            of_slopes = of_slopes - centred[..., :-1, :] * np.array(4 * self.penalty)
        slopes = ops.within(inverse, 2 / _MIN_RIDGE) @ ops.within(of_slopes, MAX_MEAN)
        velocity = ops.concatenate([slopes, gradient[..., -1:, :]], -2) * _STEP_LENGTH
        if state:
            velocity = velocity + ops.within(state["velocity"], _MAX_COEFFICIENT) * _MOMENTUM
        velocity = ops.rounded(ops.within(velocity, _MAX_COEFFICIENT))
        return {"centred": velocity + centred, "velocity": velocity}


def first_guess(data: Folds, design: Design, penalty: float) -> Stored:
    """Return coefficients as [folds, 1, columns, 1]. The design's last ridge must be `guess_ridge`."""
    engine = data.engine
    inverse = engine.run(_inverse, design.whitenings[:, -1:])["inverse"]
    sweep = _Sweep(penalty, clips_scores=int(data.sizes.max()) > _MAX_UNCLIPPED_ROWS)
    block_rows = max(128, _BLOCK_CELLS // (len(data) * (data.table.shape[1] + _CELLS_PER_SIGMOID)))
    state: Values = {}
    for _ in range(_SWEEPS):
        totals: Values = {}
        for rows, is_real in data.blocks(block_rows):
            totals = engine.run(sweep.add, totals, state, design.means, rows, is_real)
        state = engine.run(
            sweep.step, state, data.in_full(totals)["gradient"], inverse, 4 / data.sizes[..., None, None]
        )
    return engine.run(_as_coefficients, state["centred"], design.means)["coefficients"]
