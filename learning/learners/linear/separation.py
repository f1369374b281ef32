"""The search for separation in a logistic regression.

A penalty gives separated classes a finite solution, which says more about the penalty than about the data. To find
them, a few more steps are taken with the penalty all but gone, and then thrown away. Where an unpenalised solution
exists, those steps soon vanish. Under separation each adds about 1 to the log-odds of the separated rows, for ever.

Most tables need no search. The fit's last step, with the penalty's pull taken out, is nearly such a step, and costs no
further gradient or Hessian. If it shifts every row by far less than 1, none is separated.
"""

from collections.abc import Iterator

import numpy as np

from ....sharing import ops
from ....sharing.engine import Stored, Values
from ....sharing.ops import Array
from ...training.folds import Folds
from .algebra import FINE, MAX_MEAN, MAX_SOLUTION, fine_product, is_any
from .design import diagonal, with_constant
from .newton_steps import Solver, at_rest

SEARCH_STEPS = 4
SEARCH_PENALTY = 1 / 64
MAX_SEARCHED_PENALTY = 2.0
"""In rows. Who asks for a heavier penalty wants no unpenalised slopes, and is too far from them for a few steps."""

_MIN_SQUARED_SHIFT = 0.2
"""Summed over the rows. One separated row is shifted by 1 in each step."""
_MAX_STEP = 16
_HARMLESS_SHIFT = 1 / 16
"""The penalty's own curvature damps a step, but to this only along columns that count as collinear."""
_BLOCK_CELLS = 1 << 20


def _add_shifted(count: Array, change: Array, rows: Array, is_real: Array) -> dict[str, Array]:
    shifts = with_constant(rows[..., : change.shape[-2] - 1]) @ ops.within(change, MAX_SOLUTION)
    below = ops.negative(shifts[..., None] - np.array([-_HARMLESS_SHIFT, _HARMLESS_SHIFT]), _HARMLESS_SHIFT / 8)
    is_shifted = below[..., 0] + 1 - below[..., 1]
    return {"count": count + (is_shifted * is_real).sum((0, 1, 2, 3))}


def may_be_separated(data: Folds, change: Stored) -> bool:
    """Tell the servers whether a step without the penalty shifts any row of one fold enough to call for a search."""
    count = data.engine.constant(np.zeros(1))
    for rows, is_real in data.blocks(max(1, _BLOCK_CELLS // (data.table.shape[1] + 16 * change.shape[-1]))):
        count = data.engine.run(_add_shifted, count, change, rows, is_real)["count"]
    return data.engine.decide(count)


def _shifting(change: Array, covariance: Array, min_part: Array | float) -> dict[str, Array]:
    """Flag the features through which a step still shifts the rows' scores.

    With d for the slopes' step and C for the covariance, the mean squared shift is d.mT C d. A feature's part of that
    is d_j (C d)_j. So a step along a dependency, which shifts no score, flags nothing.
    """
    steps = ops.within(change[:-1].mT, MAX_SOLUTION)
    pulls = fine_product(ops.within(steps * np.array(1 / _MAX_STEP), MAX_SOLUTION / _MAX_STEP), covariance)
    pulls = ops.within(ops.clip(pulls, FINE), FINE * 2)
    steps = ops.within(ops.clip(steps, _MAX_STEP), _MAX_STEP * 2)
    is_shifting = ops.negative(min_part - steps * pulls)
    # When one category's slope grows, its column's others give way, since they add up to zero. They shift little.
    own_pulls = steps * ops.within(diagonal(covariance), MAX_MEAN * FINE) * np.array(1 / _MAX_STEP)
    is_leading = ops.negative((1 - 2 * ops.negative(steps)) * (own_pulls - 2 * pulls))
    shifting, leading = is_any(is_shifting.sum(0)), is_any((is_shifting * is_leading).sum(0))
    separated = ops.where(is_any(leading.sum(0, keepdims=True)), leading, shifting)
    return {"separated": separated, "goes_on": shifting.sum(0, keepdims=True)}


def search(
    data: Folds, solver: Solver, solution: Stored, covariance: Stored, refreshes: list[bool]
) -> Iterator[Values]:
    """Take steps on one fold until no slope grows, and yield after each its flags of those that still do."""
    # In a long table, rounding alone shifts every row a little.
    min_squared_shift = max(_MIN_SQUARED_SHIFT / data.min_rows, 2.0**-18)
    min_part = min_squared_shift * FINE / _MAX_STEP
    if data.weights is not None:
        min_part = data.in_full({"part": data.engine.constant(np.array([min_part]))})["part"]
    state = at_rest(data.engine, solution[:1])
    for refresh in refreshes:
        state = solver.step(state, refresh)
        flags = data.engine.run(_shifting, state["change"][0, 0], covariance[0, 0], min_part)
        yield {"separated": flags["separated"]}
        if not data.engine.decide(flags["goes_on"]):
            return
