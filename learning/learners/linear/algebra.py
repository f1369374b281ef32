"""Solves symmetric linear systems in fixed point.

Sixteen fractional bits are too few: the correlation of a year with its square is 1 - 1e-6. So matrices and vectors are
held *fine*, which is multiplied by 2^14.

A matrix A is *whitened* by W = A^(-1/2), after which A^-1 g = W (W.mT g). W needs half the range of the inverse. It
comes from the iteration of Newton and Schulz, scaled, which has only matrix products. With every
eigenvalue of M between `low` and `high`, and starting from M = A and V = I,

    T = I - c M / high          M = T.mT M T          V = V T

shrinks the large eigenvalues and leaves the small ones, until M is a multiple of the identity. The two limits are
public, so the number of iterations does not depend on the data. M and V take the very same rounded T, so rounding it
does no harm. The callers iterate on exact gradients, so W's own error sets their pace and does not move their solution.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ....sharing import ops
from ....sharing.engine import Engine, Stored
from ....sharing.ops import Array, ArrayT, PublicArray
from ....sharing.solving import iteration_plan

FINE = 1 << 14
"""What fine values are multiplied by."""
MAX_MEAN = 8
"""No mean over the rows of a product of two standardised columns is larger, even in a fold."""
MAX_SOLUTION = 4096.0

_MAX_FINE_OPERAND = 16.0
_PIECE = 128
_MIN_RIDGE = 2.0**-24
_MARGIN = 0.9  # keeps values off the limits of their range checks
_GROWTH_UNIT = 32  # in these units every iteration's growth has the same bound, so all share one circuit


def power_of_two_above(value: float) -> float:
    """Return the lowest power of two that is at least `value`."""
    return 2.0 ** math.ceil(math.log2(value))


def sum_gain(rows: int) -> int:
    """Return the power of two by which sums over this many rows can be multiplied, so that storing them loses less."""
    return min(1 << 13, (1 << 24) // int(power_of_two_above(rows)))


def split_fine(fine: Array) -> tuple[Array, Array]:
    """Return a fine value as an ordinary one, and what that leaves over, which is still fine."""
    coarse = ops.within(fine * np.array(1 / FINE), _MAX_FINE_OPERAND)
    return coarse, ops.within(fine - coarse * FINE, 0.5)


def fine_product(matrix: Array, fine: Array) -> Array:
    """Return matrix @ fine. Taken at once, that product would not fit the ring."""
    coarse, rest = split_fine(fine)
    total = ops.within(matrix @ rest, MAX_SOLUTION)
    # The engine would cut a long product up itself, but would round each piece before it is made fine.
    for start in range(0, matrix.shape[-1], _PIECE):
        piece = matrix[..., start : start + _PIECE] @ coarse[..., start : start + _PIECE, :]
        total = total + ops.within(piece, MAX_SOLUTION) * FINE
    return total


def coarse_product(matrix: Array, fine: Array) -> Array:
    """Return matrix @ fine as an ordinary value."""
    coarse, rest = split_fine(fine)
    return ops.within(matrix @ coarse + (matrix @ rest) * np.array(1 / FINE), MAX_SOLUTION)


def fine_multiple(values: Array, factors: np.ndarray) -> Array:
    """Return values * factors as a fine value, for factors of up to 128."""
    return values * 256 * (factors * (FINE / 256))


def exceeds(values: Array, limit: PublicArray) -> Array:
    """Return 1 where a value lies beyond ±limit, and 0 elsewhere."""
    return ops.negative(limit - values) + ops.negative(values + limit)


def is_any(count: Array) -> Array:
    """Return 1 where a count is above zero. Only such flags are released, since a count could describe a few rows."""
    return ops.negative(0.5 - count)


@lru_cache(maxsize=8)
def _triangle_places(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return where a flat matrix has its upper triangle, and where that triangle has each entry of the matrix."""
    rows, columns = np.triu_indices(size)
    in_triangle = np.zeros((size, size), np.int64)
    in_triangle[rows, columns] = in_triangle[columns, rows] = np.arange(len(rows))
    return rows * size + columns, in_triangle


def _triangle(matrix: ArrayT) -> ArrayT:
    """Return the upper triangle of the last two axes, in one axis."""
    in_matrix, _ = _triangle_places(matrix.shape[-1])
    return matrix.reshape(*matrix.shape[:-2], -1)[..., in_matrix]


def _square(triangle: Array) -> Array:
    """Return the symmetric matrix that has this upper triangle."""
    _, in_triangle = _triangle_places(math.isqrt(2 * triangle.shape[-1]))
    return triangle[..., in_triangle]


@dataclass(frozen=True)
class _Iteration:
    """Carries c M / high as "shrink" beside M, because both then come from one opening.

    Both are symmetric, so only their upper triangles are held and opened.
    """

    max_fine_entry: float
    limit: float

    def begin(self, fine: Array, ridge: PublicArray, gain: PublicArray, slope: PublicArray) -> dict[str, Array]:
        """Return the first M. Of the ridge it takes the upper triangle."""
        matrix = ops.within(_triangle(fine) + ridge, self.max_fine_entry)
        return {"matrix": matrix * gain, "shrink": matrix * slope}

    def run(self, state: dict[str, Array], growth: PublicArray, next_slope: PublicArray) -> dict[str, Array]:
        """Return the next M and V."""
        matrix = _square(ops.within(state["matrix"], self.limit))
        shrink = _square(ops.within(state["shrink"], 1))
        basis = ops.within(state["basis"], self.limit)
        half_done = ops.within(matrix - matrix @ shrink, self.limit)
        done = ops.within(_triangle(half_done) - _triangle(shrink @ half_done), self.limit)
        return {
            "matrix": done * _GROWTH_UNIT * growth,
            "shrink": done * next_slope,
            "basis": ops.within(basis - basis @ shrink, self.limit),
        }


@dataclass(frozen=True)
class Whitener:
    """Whitens matrices of one size, given public limits on them."""

    size: int
    max_entry: float
    max_eigenvalue: float
    min_eigenvalue: float = 1.0
    """A direction below this is whitened only in part, which slows a solver there."""
    evenness: float = 0.995
    """The ratio of the smallest eigenvalue to the largest at which the iteration ends."""

    @property
    def _full_scale(self) -> float:
        """The largest entries that are held. The product of two matrices must fit the ring."""
        return min(2.0**18, power_of_two_above(2**27 / 9 / self.size))

    @property
    def min_ridge(self) -> float:
        """What must be added to the diagonal of a singular matrix, or rounding could make an eigenvalue negative."""
        rounding = 2.0**-17 * self.max_entry / self._full_scale
        return max(_MIN_RIDGE, 6 * math.sqrt(self.size) * rounding)

    def checked(self, whitening: Array) -> Array:
        """Return a stored result of `whiten`, with the bound that it is known to have."""
        return ops.within(whitening, power_of_two_above(1.01 / math.sqrt(self._level)))

    def _plan(self) -> Iterator[tuple[float, float]]:
        """Yield each iteration's c / high, and the limit on the eigenvalues after it."""
        return iteration_plan(self.min_eigenvalue, self.max_eigenvalue, self.evenness)

    @property
    def _level(self) -> float:
        """The multiple of the identity that M ends as."""
        *_, (_, high) = self._plan()
        return high * (1 + self.evenness) / 2

    def _gain(self, high: float) -> float:
        """Return the factor by which M is held once no eigenvalue is above `high`."""
        return _MARGIN * self._full_scale / min(self.max_entry, high)

    def whiten(self, engine: Engine, fine: Stored, ridge: np.ndarray) -> Stored:
        """Return the whitening of each fine matrix plus a public one. An iteration takes four rounds."""
        slopes, highs = zip(*self._plan(), strict=True)
        iteration = _Iteration(power_of_two_above(self.max_entry * FINE), self._full_scale)
        gain = self._gain(self.max_eigenvalue)
        state = engine.run(iteration.begin, fine, _triangle(ridge) * FINE, gain / FINE, slopes[0] / FINE)
        basis_gain = _MARGIN * self._full_scale
        shape = np.broadcast_shapes(fine.shape, ridge.shape)
        state["basis"] = engine.constant(np.broadcast_to(np.eye(self.size) * basis_gain, shape))
        for high, next_slope in zip(highs, (*slopes[1:], 0.0), strict=True):
            next_gain = self._gain(high)
            state = engine.run(iteration.run, state, next_gain / gain / _GROWTH_UNIT, next_slope / gain)
            gain = next_gain
        return engine.run(scaled, state["basis"], 1 / (basis_gain * math.sqrt(self._level)))["values"]


def scaled(values: Array, factors: PublicArray) -> dict[str, Array]:
    """Multiply stored values by public factors."""
    return {"values": values * factors}
