"""Finds the minimum of a convex loss from its gradients alone, by limited-memory BFGS (Nocedal and Wright, chapter 7).

The caller brings the gradient at one point, and is told the next point to try. How the gradient changed over the last
steps shows how the loss curves, so the steps soon become Newton's, though no second derivative is ever asked for.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

_MAX_STEPS_KEPT = 200
_MAX_NUMBERS_KEPT = 2**22
_MAX_OVERSHOOT = 0.5
"""A step is taken back if the loss rises at its end by over this fraction of the slope at which it first fell."""
_MIN_SHORTENING = 0.1


class _Point(NamedTuple):
    place: np.ndarray
    gradient: np.ndarray


class _Step(NamedTuple):
    move: np.ndarray
    change: np.ndarray
    """Of the gradient."""
    curvature: float
    """The product of the two."""


class QuasiNewton:
    """One search for a minimum. It can start anywhere, so a search that was lost only has to learn the curves again."""

    def __init__(self, size: int, rounding: float) -> None:
        """Prepare for `size` parameters. Each entry of a gradient may be off by about `rounding`."""
        self.has_converged = False
        self._rounding = rounding
        self._steps: deque[_Step] = deque(maxlen=min(_MAX_STEPS_KEPT, max(10, _MAX_NUMBERS_KEPT // size)))
        self._best: _Point | None = None

    def next_place(self, place: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Return where to take the next gradient. Once one is zero but for its rounding, the place stays."""
        self.has_converged |= bool(np.sqrt(np.mean(gradient**2)) <= self._rounding)
        if self.has_converged:
            return place
        if self._best:
            move = place - self._best.place
            first_slope = self._best.gradient @ move
            last_slope = gradient @ move
            if last_slope > -_MAX_OVERSHOOT * first_slope:
                level_at = first_slope / (first_slope - last_slope)
                return self._best.place + max(_MIN_SHORTENING, level_at) * move
            self._remember(move, gradient - self._best.gradient)
        self._best = _Point(place, gradient)
        step = self._newton_step(gradient)
        # Where a logistic loss is nearly flat, Newton's step is far too long.
        reach = max(1.0, float(np.linalg.norm(place)))
        return place + step * min(1.0, reach / float(np.linalg.norm(step)))

    def _remember(self, move: np.ndarray, change: np.ndarray) -> None:
        """Keep a step, unless the curvature that it shows could be rounding."""
        curvature = float(move @ change)
        if curvature > self._rounding / 4 * np.linalg.norm(move):
            self._steps.append(_Step(move, change, curvature))

    def _newton_step(self, gradient: np.ndarray) -> np.ndarray:
        """Return minus the gradient times the estimated inverse of the second derivatives, by the two loops."""
        direction = -gradient
        factors = []
        for step in reversed(self._steps):
            factors.append(step.move @ direction / step.curvature)
            direction -= factors[-1] * step.change
        if self._steps:
            last = self._steps[-1]
            direction *= last.curvature / (last.change @ last.change)
        for step, factor in zip(self._steps, reversed(factors), strict=True):
            direction += (factor - step.change @ direction / step.curvature) * step.move
        return direction
