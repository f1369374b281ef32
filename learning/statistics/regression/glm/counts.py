"""Reads a Poisson regression's response as whole numbers, and takes the sums that its deviance and AIC need."""

import numpy as np

from .....sharing import ops, precise
from .....sharing.engine import Engine, Stored, Values
from .....sharing.ops import Array
from .....sharing.tracing.circuits import STORED_BOUND
from ..blocks import MAX_BLOCK_ROWS, ROWS, over_blocks, sums

MAX_TOTAL = 2.0**27
COUNT_SHIFT = 8
"""Large counts come over 2 to this power, since a recipe's factors are limited."""
SUM_SHIFT = 7
"""Sums of counts times logarithms are held over 2 to this power."""
SQUARES_SHIFT = 30

_TOTAL_SHIFT = 22
_NEARLY = 1 / 16
_HALF_LOG_OF_TWO_PI = 0.9189385332046727
# With these for 1/y, 1/y^3 and 1/y^5, Stirling's series for log y! is exact at 1 and 2, and within 1e-6 from there on.
_STIRLING = (1 / 12, -0.00271977, 0.00044790)


def _nearest_whole(values: Array) -> tuple[Array, Array]:
    """Return the whole numbers that values are near, and a bit for each that is near none."""
    rounded = np.rint(values) if isinstance(values, np.ndarray) else precise.rounded(values, 0)
    rest = precise.fine(values - rounded, 0, 1)
    below = ops.negative(rest[:, None] - np.array([_NEARLY - 1, -_NEARLY, _NEARLY, 1 - _NEARLY]), _NEARLY / 2)
    return rounded + (1 - below[:, 3]) - below[:, 0], (below[:, 1] - below[:, 0]) + (below[:, 3] - below[:, 2])


def _block_of_large_counts(response: Array) -> dict[str, Array]:
    return _block(precise.shifted(ops.within(response, MAX_TOTAL / 2**COUNT_SHIFT), COUNT_SHIFT))


def _block(response: Array) -> dict[str, Array]:
    counts, is_fractional = _nearest_whole(response[:, 0])
    counts = precise.fine(counts, 0, STORED_BOUND)
    is_zero = ops.negative(counts - 0.5, 0.25)
    logs = precise.log(counts + is_zero, 1, STORED_BOUND, 24)
    inverse = precise.rounded(precise.exp(-logs, 0.25, 16) - is_zero, 16)
    square = inverse * inverse
    cube = ops.rounded(square * inverse)
    powers = [inverse, cube, ops.rounded(cube * square)]
    stirling = precise.shifted(logs, -1) + precise.times(1 - is_zero, _HALF_LOG_OF_TWO_PI, 24)
    for power, factor in zip(powers, _STIRLING, strict=True):
        stirling = stirling + precise.times(power, factor, 24)
    # Where the counts are excessive the last three may wrap, and are then not used.
    totals = sums(
        fractional=is_fractional.sum(0, keepdims=True),
        total=precise.shifted(precise.total(counts[None], 1, STORED_BOUND * MAX_BLOCK_ROWS), -_TOTAL_SHIFT),
        saturated=-precise.total(stirling[None], 1, 16 * MAX_BLOCK_ROWS),
        squares=precise.shifted(precise.matmul(counts[None], counts[:, None], MAX_TOTAL**2)[0], -SQUARES_SHIFT),
        entropy=precise.shifted(precise.matmul(counts[None], logs[:, None], 32 * MAX_TOTAL)[0], -SUM_SHIFT),
    )
    return totals | {ROWS: ops.concatenate([counts[:, None], (1 - is_zero)[:, None]])}


def _judged(total: Array, fractional: Array) -> dict[str, Array]:
    shifted_total = precise.from_limbs(total)
    is_excessive = ops.negative(0.99 * MAX_TOTAL * 2.0**-_TOTAL_SHIFT - shifted_total, 2.0**-8)
    usable_total = precise.product(shifted_total, 1 - is_excessive, MAX_TOTAL * 2.0**-_TOTAL_SHIFT)
    return {
        "total": precise.shifted(usable_total, _TOTAL_SHIFT),
        "excessive": is_excessive,
        "fractional": ops.negative(0.5 - precise.from_limbs(fractional), 0.25),
    }


def read_counts(engine: Engine, response: Stored, are_large: bool) -> Values:
    """Return `ROWS` with each count and whether it is above zero, two flags, and these sums.

    total        of the counts
    squares      of their squares, in limbs as are the next two
    entropy      of y log y
    saturated    the log-likelihood of a model that fits every count
    """
    tally = over_blocks(engine, _block_of_large_counts if are_large else _block, [response])
    return tally | engine.run(_judged, tally["total"], tally["fractional"])
