"""The moments of a table's features, and which features are collinear.

With C for the features' covariance and a tiny ridge e, the matrix P = e (C + e)^-1 is 1 in each direction in which the
features do not vary, and 0 where they vary much more than e. So it projects on their linear dependencies.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ....sharing import ops
from ....sharing.engine import Engine, Stored, Values
from ....sharing.ops import Array, PublicArray
from ...training.folds import Folds
from .algebra import FINE, MAX_MEAN, Whitener, scaled, split_fine, sum_gain

_MIN_DEPENDENCE = 2.0**-12
"""A feature is collinear if the diagonal of P^4 is above this. For two features, that is a variance below 6 e."""
_MIN_UNEVENNESS = 2.0**-6
_MIN_SAMPLE_ROWS = 1 << 16
_SAMPLE_ROWS_PER_FEATURE = 512
_SAMPLING_NOISE = 1 / 64
_SQUARED_CELLS = 1 << 18
_MAX_STACKED_FEATURES = 64
"""Beyond this a whitening costs bytes more than rounds, so each ridge takes only the iterations that it needs."""


def with_constant(x: Array) -> Array:
    """Return the features, followed by a column of ones for the intercept."""
    return ops.concatenate([x, x[..., :1] * 0 + 1])


def diagonal(matrix: Array) -> Array:
    """Return the diagonal of the last two axes."""
    places = np.arange(matrix.shape[-1])
    return matrix[..., places, places]


@dataclass(frozen=True)
class _Products:
    gain: int

    def add(self, totals: Array, x: Array, is_real: Array) -> dict[str, Array]:
        return {"totals": totals + ops.gram(with_constant(x) * is_real) * self.gain}


def _with_unit_constant(moments: Array) -> dict[str, Array]:
    """Take out the error of `Folds.in_full`, which could give a dependency a negative variance."""
    excess = ops.within(moments[..., -1:, -1:] - FINE, 4)
    return {"moments": moments - ops.within(moments * np.array(1 / FINE), MAX_MEAN) * excess}


def second_moments(data: Folds, features: int) -> Stored:
    """Return each fold's mean of every product of two columns of `with_constant`, as fine values."""
    products = _Products(sum_gain(int(data.sizes.max())))
    totals = data.engine.constant(np.zeros((len(data), 1, features + 1, features + 1)))
    block_rows = min(max(2**26 // math.prod(totals.shape), 128), 8192)
    for rows, is_real in data.blocks(block_rows):
        totals = data.engine.run(products.add, totals, rows[..., :features], is_real)["totals"]
    totals = data.in_full({"totals": totals})["totals"]
    moments = data.engine.run(scaled, totals, FINE / products.gain / data.sizes[..., None, None])["values"]
    return moments if data.weights is None else data.engine.run(_with_unit_constant, moments)["moments"]


def _add_squares(totals: Array, x: Array) -> dict[str, Array]:
    return {"totals": totals + ops.gram(x.mT[..., None])[:, 0, 0]}


def _with_missed_squares(moments: Array, squares: Array, to_fine_mean: PublicArray) -> dict[str, Array]:
    shortfall = squares * to_fine_mean - diagonal(moments)[..., :-1] * np.array(1 + _SAMPLING_NOISE)
    missed = shortfall - ops.negative(shortfall) * shortfall
    on_diagonal = np.eye(moments.shape[-1], dtype=np.int64)
    return {"moments": moments + ops.concatenate([missed, missed[..., :1] * 0])[..., None] * on_diagonal}


def rough_moments(data: Folds, features: int, random: np.random.RandomState) -> Stored:
    """Return nearly the `second_moments`. Those of a long table come from a sample, which saves most of the work.

    The sample may miss a column's few large values, so its mean squares are raised to those of the whole table.
    """
    enough = max(_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_FEATURE * features)
    if data.min_rows <= 2 * enough:
        return second_moments(data, features)
    engine = data.engine
    squares = engine.constant(np.zeros(features))
    block_rows = max(128, _SQUARED_CELLS // features)
    for start in range(0, len(data.table), block_rows):
        squares = engine.run(_add_squares, squares, data.table[start : start + block_rows, :features])["totals"]
    moments = second_moments(data.sample(enough, random), features)
    return engine.run(_with_missed_squares, moments, squares, FINE / len(data.table))["moments"]


def moments_whitener(size: int, ridge: float) -> Whitener:
    """Return the whitener for moments plus a ridge. Its `min_eigenvalue` is that ridge, or the least that works."""
    # No eigenvalue is above the trace, and a fold's rows may spread more than the whole table's.
    whitener = Whitener(size, max_entry=MAX_MEAN + ridge, max_eigenvalue=2 * size + ridge)
    return replace(whitener, min_eigenvalue=max(ridge, whitener.min_ridge))


def _centred(moments: Array) -> dict[str, Array]:
    fine_means = ops.within(moments[..., :-1, -1:], MAX_MEAN * FINE)
    means, rest = split_fine(fine_means)
    covariance = moments[..., :-1, :-1] - means * fine_means.mT - rest * means.mT
    return {"means": means, "covariance": covariance}


def _projection(whitening: Array, root_of_ridge: PublicArray) -> dict[str, Array]:
    return {"projection": ops.gram(ops.within(whitening * root_of_ridge, 2).mT)}


def _flag_dependencies(projection: Array) -> dict[str, Array]:
    # Squaring P drops the directions that are merely weak.
    sharp = ops.within(ops.gram(ops.within(projection, 2)), 2)
    squares = sharp * sharp
    dependence = squares.sum(-1)
    # A column's categories add up to 1. That alone makes each row of P equal to its diagonal, or else zero.
    unevenness = dependence * diagonal(sharp) - (squares * sharp).sum(-1)
    return {
        "collinear": ops.negative(_MIN_DEPENDENCE - dependence),
        "entangled": ops.negative(_MIN_UNEVENNESS - unevenness),
    }


def _whiten(engine: Engine, covariance: Stored, ridges: Sequence[float]) -> tuple[Whitener, Stored]:
    """Whiten a covariance under some rising ridges, all in the same rounds."""
    features = covariance.shape[-1]
    whitener = moments_whitener(features, ridges[-1])
    whitener = replace(whitener, min_eigenvalue=max(ridges[0], whitener.min_ridge))
    diagonals = np.maximum(ridges, whitener.min_eigenvalue)[:, None, None] * np.eye(features)
    return whitener, whitener.whiten(engine, covariance, diagonals)


class Design(NamedTuple):
    """What a linear model needs to know of each fold's features."""

    means: Stored
    """[folds, 1, features, 1]."""
    covariance: Stored
    """As fine values."""
    whitener: Whitener
    whitenings: Stored
    """Those of the covariance plus each ridge, as [folds, ridges, features, features]."""

    @classmethod
    def of(cls, data: Folds, features: int, ridges: Sequence[float] = (0.0,)) -> Self:
        """Read the rows once, and whiten their covariance under each of some rising ridges.

        A direction whose variance is not well above the first ridge counts as a dependency.
        """
        engine = data.engine
        centred = engine.run(_centred, second_moments(data, features))
        groups = [ridges] if features <= _MAX_STACKED_FEATURES else [[ridge] for ridge in ridges]
        whiteners, by_group = zip(*(_whiten(engine, centred["covariance"], group) for group in groups), strict=True)
        whitener, whitenings = whiteners[0], engine.join(by_group, axis=1)
        return cls(centred["means"], centred["covariance"], whitener, whitenings)

    def projection(self, engine: Engine) -> Stored:
        """Return P, which projects on the features' dependencies."""
        return engine.run(_projection, self.whitenings[:, :1], math.sqrt(self.whitener.min_eigenvalue))["projection"]


def dependency_flags(engine: Engine, projection: Stored) -> Values:
    """Return two flags for each feature of the first fold.

    "collinear" says that it is part of a dependency. "entangled" says that this is not just one column's categories,
    which add up to 1.
    """
    return engine.run(_flag_dependencies, projection[0, 0])
