"""Fits a table of more features than rows in the space that its rows span.

Neither a ridge penalty nor the shortest solution gives the slopes a part outside that space. With Q for an orthonormal
basis of it, the table X Q has only as many columns as rows, and the same penalty gives it the same fit. Q times its
slopes are the original's. Q is X.mT times the whitening of X X.mT, which is then whitened once more: one whitening
would lose the directions in which the rows hardly differ.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ....sharing import ops, precise
from ....sharing.engine import Engine, Stored, Values
from ....sharing.ops import Array, PublicArray
from ....sharing.tracing.range_checks import SLACK
from ...training.folds import Folds
from ...training.stacking import MAX_CARDED_RMS, carded_cell_bound
from .algebra import FINE, MAX_MEAN, MAX_SOLUTION, Whitener, is_any, power_of_two_above

_ROUGH_EVENNESS = 0.5
_FINE_EVENNESS = 0.9995
_SECOND_RIDGE = 2.0**-16
_MAX_BASIS = 2
_WHITENING_UNIT = 4  # in these units, its product with the rows fits the ring
_MIN_DEPENDENCE = 2.0**-7
_LIFT_BITS = 4
LIFT = 1 << _LIFT_BITS


def _fine_products(vectors: Array, factor: PublicArray) -> dict[str, Array]:
    return {"products": ops.gram(vectors) * factor}


def _fine_overlaps(basis: Array) -> dict[str, Array]:
    return {"products": ops.within(ops.gram(ops.within(basis, _MAX_BASIS)), _MAX_BASIS) * FINE}


@dataclass(frozen=True)
class _Mixer:
    max_cell: float
    max_whitening: float

    def mix(self, vectors: Array, whitening: Array, factor: PublicArray) -> dict[str, Array]:
        whitening = ops.within(whitening * np.array(1 / _WHITENING_UNIT), self.max_whitening / _WHITENING_UNIT)
        return {"basis": (ops.within(vectors, self.max_cell) @ whitening) * factor}


def _whitened(
    engine: Engine, vectors: Stored, max_cell: float, products: Stored, gain: float, whitener: Whitener
) -> Stored:
    """Return columns that are orthonormal and span the same space, given their fine products times `gain`."""
    whitening = whitener.whiten(engine, products, np.eye(whitener.size) * whitener.min_eigenvalue)
    mixer = _Mixer(max_cell, power_of_two_above(1.5 / math.sqrt(whitener.min_eigenvalue)))
    return engine.run(mixer.mix, vectors, whitening, _WHITENING_UNIT * math.sqrt(gain))["basis"]


def _orthonormal_basis(engine: Engine, x: Stored) -> Stored:
    """Return Q, as [features, rows]."""
    rows, features = x.shape
    vectors = x[np.arange(rows), np.arange(features)[:, None]]
    # One row could hold the squares of the whole table.
    gain = MAX_MEAN / (MAX_CARDED_RMS * MAX_CARDED_RMS * rows * features)
    products = engine.run(_fine_products, vectors, gain * FINE)["products"]
    rough = Whitener(rows, max_entry=MAX_MEAN, max_eigenvalue=MAX_MEAN, evenness=_ROUGH_EVENNESS)
    rough = replace(rough, min_eigenvalue=rough.min_ridge)
    basis = _whitened(engine, vectors, carded_cell_bound(rows), products, gain, rough)
    overlaps = engine.run(_fine_overlaps, basis)["products"]
    fine = Whitener(rows, _MAX_BASIS, _MAX_BASIS, _SECOND_RIDGE, _FINE_EVENNESS)
    return _whitened(engine, basis, _MAX_BASIS, overlaps, 1.0, fine)


@dataclass(frozen=True)
class _Reducer:
    max_cell: float

    def reduce(self, table: Array, basis: Array, factor: PublicArray) -> dict[str, Array]:
        features = basis.shape[0]
        coordinates = (table[:, :features] @ ops.within(basis, _MAX_BASIS)) * factor
        lifted = ops.within(ops.concatenate([coordinates, table[:, features:] * LIFT]), self.max_cell * LIFT)
        return {"lifted": lifted, "table": precise.shifted(lifted, -_LIFT_BITS)}


def _expanded(parameters: Array, basis: Array, shrink: PublicArray) -> dict[str, Array]:
    leading_axes = parameters.shape[:-1]
    by_column = ops.within(parameters, MAX_SOLUTION).reshape(*leading_axes, basis.shape[1] + 1, -1)
    slopes = (ops.within(basis, _MAX_BASIS) @ by_column[..., :-1, :]) * shrink
    return {"parameters": ops.concatenate([slopes, by_column[..., -1:, :]], -2).reshape(*leading_axes, -1)}


def _flags_of_features(flags: dict[str, Array], basis: Array) -> dict[str, Array]:
    features, rows = basis.shape
    # The data determine a slope only if its feature's own direction lies in the rows' space.
    inside = ops.squared_length(ops.within(basis, _MAX_BASIS))[:, 0]
    is_collinear = ops.negative(inside - (1 - _MIN_DEPENDENCE))
    found = {"collinear": is_collinear, "entangled": is_collinear}
    for name, values in flags.items():
        of_all = is_any(values[:rows].sum(0, keepdims=True)) * np.ones(features, np.int64)
        found[name] = ops.concatenate([of_all, values[rows:]]) if values.shape[0] > rows else of_all
    return found


@dataclass(frozen=True)
class RowSpace:
    """A table in the coordinates of its rows' space, and the way back."""

    data: Folds
    """The same folds and targets, with X Q times `shrink` for the features."""
    lifted: Folds
    """That table times `LIFT`, with as many more bits. A light penalty magnifies the rounding of its small cells."""
    basis: Stored
    shrink: float
    """It keeps the coordinates within the limits of standardised columns. A penalty takes its square."""

    @classmethod
    def of(cls, data: Folds, features: int) -> Self:
        """Reduce the whole table, whose space holds that of every fold."""
        engine = data.engine
        basis = _orthonormal_basis(engine, data.table[:, :features])
        shrink = math.sqrt(2 / features)
        max_cell = 2 * carded_cell_bound(len(data.table))
        reduced = engine.run(_Reducer(max_cell).reduce, data.table, basis, shrink * LIFT)
        table = engine.join([reduced["table"]], axis=0, bound=max_cell * SLACK)
        lifted = engine.join([reduced["lifted"]], axis=0, bound=max_cell * SLACK * LIFT)
        return cls(replace(data, table=table), replace(data, table=lifted), basis, shrink)

    def expand(self, parameters: Stored) -> Stored:
        """Return the flat parameters of the original features."""
        return self.data.engine.run(_expanded, parameters, self.basis, self.shrink)["parameters"]

    def flags(self, of_coordinates: Values) -> Values:
        """Return which features are collinear. A flag on any coordinate becomes one on every feature."""
        spread = {
            name: of_coordinates[name] for name in ("overrun", "separated", "unsettled") if name in of_coordinates
        }
        return of_coordinates | self.data.engine.run(_flags_of_features, spread, self.basis)
