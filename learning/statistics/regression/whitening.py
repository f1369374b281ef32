"""Turns a model's columns X into uncorrelated ones of variance 1 in the cohort, Z = (X - means) B.

After that, every sum over the rows has a known bound, whatever the columns' units, their outliers and the size of the
cohort. B is the product of three factors:

    a power of two for each column, which brings its sum of squares to between 1 and 4
    the inverse root of the Gram matrix of those scaled columns
    the root of the cohort's size

B need not whiten exactly, since the same B takes the estimates back. A small ridge keeps it bounded. Where that ridge
makes up much of a direction's variance, the columns are collinear, or so nearly that their stored digits are too few.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from ....schemas.errors import InputError
from ....sharing import ops, precise, solving
from ....sharing.engine import Engine, Stored, Values
from ....sharing.ops import Array
from .blocks import MAX_BLOCK_ROWS, ROWS, blocks_of, over_blocks, sums
from .flags import is_any

MAX_ROWS = 1 << 22
MAX_CELLS = 1 << 26
MAX_COLUMNS = 101

BASIS_SHIFT = 10
"""B is stored times 2 to this power."""
MAX_BASIS = 1.01 * 2**12
MAX_INVERSE_ROOT = 1.01 * 2**13

_MAX_VALUE = 2.0**20
_MAX_MEAN = 2.0**14
_MAX_SQUARES = 2.0**28
"""Of a centred column, in one block."""
_RIDGE_BITS = 24
"""The ridge adds 2 to minus this power to the variance of each stored column."""
_RELATIVE_RIDGE = 2.0**-26
_MIN_SQUARES = 2.0**-22
_MAX_RIDGE_SHARE = 1 / 8
_NAMED_RIDGE_SHARE = 2.0**-10
_NAMED_INFLATION = 2.0**10
"""A column whose variance the others inflate this much is named among collinear ones."""


class Constant(Enum):
    """What a model does about a constant."""

    FITTED = auto()
    """It has an intercept, which is its first coefficient."""
    ABSORBED = auto()
    """No constant changes its likelihood, as in Cox's model."""
    ABSENT = auto()


@dataclass(frozen=True)
class Whitened:
    """A model's whitened columns, and how they were made."""

    rows: Stored
    """[rows, coefficients]. In the cohort each column's mean square is 1 at most, and outside it all are zero."""
    parts: Values
    """The "means", the "basis" B, its factors "inverse_root" and "root_of_count", and the "exponents" of the third."""
    flags: Values
    """For each coefficient, whether its column is "collinear" or "oversized", and whether any is: "unusable"."""


def check_size(rows: int, coefficients: int) -> None:
    """Refuse a model that is too large for the fixed point, or for the servers' memory."""
    if not 1 <= coefficients <= MAX_COLUMNS:
        raise InputError(f"A model must have 1 to {MAX_COLUMNS} coefficients.")
    if rows > MAX_ROWS or rows * coefficients > MAX_CELLS:
        raise InputError(
            f"A regression may have {MAX_ROWS:,} rows, and {MAX_CELLS:,} rows times coefficients.",
            remedy="Use fewer tables or fewer terms.",
        )


def diagonal(matrix: Array) -> Array:
    places = np.arange(matrix.shape[0])
    return matrix[places, places]


def column_means(columns: Array, count: Array) -> dict[str, Array]:
    """Return the "means" over a cohort of this size, of columns that are zero outside it."""
    rows = columns.shape[0]
    totals = precise.total(columns, 0, _MAX_MEAN * rows)
    return {"means": precise.quotient(totals, precise.fine(count, 0, rows), 1, rows, _MAX_MEAN, 16)}


def centred(columns: Array, is_in_cohort: Array, means: Array) -> Array:
    """Subtract the means in the rows of the cohort."""
    return columns - precise.product(is_in_cohort, means[None])


@dataclass(frozen=True)
class _Whitener:
    rows: int
    size: int
    constant: Constant

    @property
    def _blocks(self) -> int:
        return len(blocks_of(self.rows, self.size))

    @property
    def _halvings(self) -> int:
        """The Gram matrix is held over 4 to this power, so that its sum over the blocks fits."""
        return math.ceil(math.log2(self._blocks) / 2)

    def _columns(self, columns: Array, weights: Array, means: Array) -> Array:
        if self.constant is Constant.ABSENT:
            return columns
        if not columns.shape[1]:
            return weights
        deviations = centred(columns, precise.whole(weights, 1), means)
        return ops.concatenate([weights, deviations]) if self.constant is Constant.FITTED else deviations

    def gram(self, columns: Array, weights: Array, means: Array) -> dict[str, Array]:
        """Return a block's Gram matrix, or zeros if it would not fit. Squares of whole numbers tell that."""
        values = ops.within(self._columns(columns, weights, means), _MAX_VALUE)
        rough = precise.rounded(values, 0)
        squares = precise.total(precise.product(rough, rough), 0, (4 * _MAX_VALUE) ** 2 * MAX_BLOCK_ROWS)
        oversized = ops.negative(0.9 * 2**-8 - precise.shifted(squares, -36), 2.0**-16)
        gram = precise.product(precise.matmul(values.mT, values, _MAX_SQUARES), 1 - is_any(oversized), _MAX_SQUARES)
        return sums(gram=precise.shifted(gram, -2 * self._halvings), oversized=oversized)

    def basis(self, totals: dict[str, Array], count: Array) -> dict[str, Array]:
        identity = np.eye(self.size, dtype=np.int64)
        rounding = 2.0**-31 * math.ceil(math.sqrt(self.size * self._blocks))
        ridge = precise.shifted(precise.whole(count, self.rows), -_RIDGE_BITS - 2 * self._halvings)
        ridge = precise.rounded(precise.at_bits(ridge, precise.LIMB_BITS) + rounding, precise.LIMB_BITS)
        gram = precise.from_limbs(totals["gram"], 0.95 * _MAX_SQUARES) + ridge * identity
        squares = precise.magnitude(diagonal(gram) + _MIN_SQUARES, _MIN_SQUARES, _MAX_SQUARES)
        scales = squares.power(-1)
        scaled = precise.product(gram, precise.product(scales[:, None], scales[None]), 4.2)
        inverse_root = solving.inverse_root(scaled + _RELATIVE_RIDGE * identity, _RELATIVE_RIDGE, 4.2 * self.size)
        inverse_root = precise.fine(inverse_root, 0, MAX_INVERSE_ROOT)

        oversized = ops.negative(0.5 - precise.from_limbs(totals["oversized"], self._blocks), 0.25)
        scaled_ridges = precise.product(ridge, squares.power(-2), 4.2) + _RELATIVE_RIDGE
        collinear = _collinear(inverse_root, scaled_ridges)
        root_of_count = precise.sqrt(precise.fine(count, 0, self.rows), self.rows, 14)
        factors = precise.product(scales, precise.shifted(root_of_count, -self._halvings))
        basis = precise.product(inverse_root, precise.product(factors, 1 - is_any(oversized))[:, None], MAX_BASIS)
        if self.constant is Constant.FITTED:
            # The intercept's column stays exactly 1, since its coefficient may be large and would magnify rounding.
            corner = np.outer(identity[0], identity[0])
            basis = basis * (1 - identity[0]) + corner
            inverse_root = inverse_root * (1 - identity[0] + corner)
        return {
            "basis": precise.shifted(basis, BASIS_SHIFT),
            "inverse_root": inverse_root,
            "root_of_count": root_of_count,
            "exponents": squares.multiple(-1, 0) - self._halvings,
            "collinear": collinear,
            "oversized": oversized,
            "unusable": is_any(collinear, oversized),
        }

    def whitened(self, columns: Array, weights: Array, means: Array, basis: Array) -> dict[str, Array]:
        values = self._columns(columns, weights, means)
        return {ROWS: precise.matmul(values, precise.fine(basis, BASIS_SHIFT, MAX_BASIS), max_entry(self.rows))}


def max_entry(rows: int) -> float:
    """Return a bound on the length of a whitened column."""
    return 1.01 * math.sqrt(rows)


def _collinear(inverse_root: Array, ridges: Array) -> Array:
    """Return which columns take part in a direction that owes much of its variance to the ridge."""
    inverse_diagonal = precise.total(precise.product(inverse_root, inverse_root), 1, MAX_INVERSE_ROOT**2)
    shares = precise.product(precise.rounded(inverse_diagonal, 8), precise.rounded(ridges, 36), 1.1)
    is_much = ops.negative(_MAX_RIDGE_SHARE - shares.sum(0, keepdims=True), 2.0**-8)
    has_share = ops.negative(_NAMED_RIDGE_SHARE - shares, 2.0**-14)
    is_inflated = ops.negative(_NAMED_INFLATION - inverse_diagonal, 16)
    return is_much * (has_share + is_inflated - has_share * is_inflated)


def whiten(engine: Engine, columns: Stored, weights: Stored, count: Stored, constant: Constant) -> Whitened:
    """Whiten [rows, terms], which are zero where the weights, [rows, 1], are. `count` is the sum of those."""
    rows, terms = columns.shape
    whitener = _Whitener(rows, terms + (constant is Constant.FITTED), constant)
    if constant is Constant.ABSENT or not terms:
        means = engine.constant(np.zeros(terms))
    else:
        means = engine.run(column_means, columns, count)["means"]
    weights = engine.join([weights], 0, bound=1)
    totals = over_blocks(engine, whitener.gram, [columns, weights], means, width=whitener.size)
    parts = engine.run(whitener.basis, totals, count)
    flags = {name: parts.pop(name) for name in ("collinear", "oversized", "unusable")}
    whitened = over_blocks(engine, whitener.whitened, [columns, weights], means, parts["basis"], width=whitener.size)
    return Whitened(engine.join([whitened[ROWS]], 0, bound=max_entry(rows)), parts | {"means": means}, flags)
