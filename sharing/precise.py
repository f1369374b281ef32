"""Arithmetic with more than sixteen fractional bits, and functions over a wide range. Each works on floats too.

The operators of a secret round every factor to sixteen bits, and check its range. Here the caller decides where to
round, and vouches for the bound of each product: the bound times 2 to the fractional bits must stay below 2^62. Sums
and comparisons keep all the bits that fit, so the ordinary ones serve.

Between circuits a value has sixteen fractional bits and is within 2^27. To keep more, store it `shifted`, or as limbs.
"""

import math
from typing import NamedTuple, cast

import numpy as np

from ..schemas.errors import RangeError
from .protocols import comparison, exponential, series
from .protocols.magnitudes import Magnitude
from .ring import PRECISION, WORD
from .tracing import secret
from .tracing.forms import Opening
from .tracing.graph import apply
from .tracing.secret import Secret
from .tracing.shares import ROUND_BYTES

Array = np.ndarray | Secret

LIMB_BITS = 32
"""The fractional bits that limbs hold."""
LIMB_LIMIT = 2.0**29
"""No value in limbs, and no sum of such values, may be larger."""
MAX_LIMB = 2.0**26
"""A bound on any sum of limbs."""

_HIGH_LIMB_BITS = 8
_MANTISSA_BITS = 26
_ELEMENTWISE_BYTES = 12  # dealt for each summand of a matrix product that is taken element by element
_TERM_BYTES = 4
_WORD_BITS = 61  # what a value may fill of a word, if it is to be rounded
_LOG_OF_FOUR = 1.3862943611198906
_EXP_TOLERANCE = 1 / 8


def shifted(x: Array, bits: int) -> Array:
    """Return x times 2^bits, exactly and at no cost."""
    return x.shifted(bits) if isinstance(x, Secret) else x * 2.0**bits


def rounded(x: Array, bits: int) -> Array:
    """Return x with at most this many fractional bits. On shares it rounds without bias, in one round."""
    return x.rounded_to(bits) if isinstance(x, Secret) else x


def fine(stored: Array, bits: int, bound: float) -> Array:
    """Return a value that was stored times 2^bits. The caller vouches for its bound."""
    value = shifted(stored, -bits)
    if isinstance(value, Secret):
        value.bound = min(value.bound, bound)
    return value


def whole(stored: Array, bound: float) -> Array:
    """Return a stored bit or count without fractional bits, so that a product with it gains none. It takes a round."""
    if isinstance(stored, np.ndarray):
        return np.rint(stored).astype(np.int64)
    return rounded(fine(stored, 0, bound), 0)


def at_bits(x: Array, bits: int) -> Array:
    """Return x with at least this many fractional bits, so that a public number that is added to it keeps as many."""
    return x.at_scale(max(x.scale, bits)) if isinstance(x, Secret) else x


def bound_of(x: Array) -> float:
    """Return what is publicly known of the size of x."""
    return x.bound if isinstance(x, Secret) else math.inf


def times(x: Array, factor: float, bits: int) -> Array:
    """Multiply by a public factor that is rounded to this many fractional bits, which the result gains."""
    return shifted(x * round(math.ldexp(factor, bits)), -bits) if isinstance(x, Secret) else x * factor


def product(one: Array, other: Array, bound: float = math.inf) -> Array:
    """Multiply element by element, exactly. The result has the fractional bits of both."""
    if not isinstance(one, Secret) or not isinstance(other, Secret):
        return one * other
    size = math.prod(np.broadcast_shapes(one.shape, other.shape))
    for factor in (one, other):
        # The terms of a form are dealt again for each element that it is broadcast to.
        if factor.is_partly_open and (size - math.prod(factor.shape)) * _TERM_BYTES > ROUND_BYTES:
            factor.opening()
    sharing = (one.form() * other.form()).sharing
    return Secret(one.checks, sharing, one.scale + other.scale, min(bound, one.bound * other.bound))


def total(x: Array, axis: int, bound: float) -> Array:
    """Add up along an axis, exactly. Only the sum need fit."""
    if not isinstance(x, Secret):
        return x.sum(axis)
    sharing = x.sharing.summed(lambda node: apply(np.add.reduce, node, axis, WORD))
    return Secret(x.checks, sharing, x.scale, bound)


def running_total(x: Array, bound: float) -> Array:
    """Add up down the first axis, exactly. Only the sums need fit."""
    if not isinstance(x, Secret):
        return x.cumsum(0)
    return Secret(x.checks, x.sharing.summed(lambda node: apply(np.add.accumulate, node, 0)), x.scale, bound)


def matmul(left: Array, right: Array, bound: float) -> Array:
    """Return the product of two matrices, exactly. Only the result need fit, whatever its summands do."""
    if not isinstance(left, Secret) or not isinstance(right, Secret):
        return left @ right
    summands = math.prod(left.shape) * right.shape[-1]
    if (left.is_partly_open or right.is_partly_open) and summands * _ELEMENTWISE_BYTES <= ROUND_BYTES:
        return total(product(left[..., None], right[..., None, :, :], bound), -2, bound)
    return Secret(left.checks, Opening.matmul(left.opening(), right.opening()), left.scale + right.scale, bound)


def to_limbs(x: Array) -> Array:
    """Return x to 32 fractional bits, as two numbers that can be stored, along a new first axis. It takes one round."""
    if not isinstance(x, Secret):
        return np.stack([x * 2.0**-_HIGH_LIMB_BITS, np.zeros_like(x, np.float64)])
    high = x.rounded_to(_HIGH_LIMB_BITS)
    exact = x.rounded_to(LIMB_BITS).at_scale(LIMB_BITS)
    # The difference is taken on the words, since the sum of the two bounds may not fit.
    low = Secret(x.checks, exact.sharing + (-high.at_scale(LIMB_BITS)).sharing, LIMB_BITS, 2.0 ** (1 - _HIGH_LIMB_BITS))
    return secret.concatenate([high.shifted(-_HIGH_LIMB_BITS)[None], low.shifted(LIMB_BITS - PRECISION)[None]], 0)


def add_limbs(one: Array, other: Array) -> Array:
    """Return the sum of two values in limbs."""
    limbs = one + other
    if isinstance(limbs, Secret):
        limbs.bound = MAX_LIMB
    return limbs


def from_limbs(limbs: Array, bound: float = LIMB_LIMIT) -> Array:
    """Return the value that limbs hold, at no cost. The caller vouches for its bound."""
    if not isinstance(limbs, Secret):
        return limbs[0] * 2.0**_HIGH_LIMB_BITS + limbs[1] * 2.0 ** (PRECISION - LIMB_BITS)
    words = limbs.at_scale(PRECISION)
    sharing = words[0].sharing.times(1 << (LIMB_BITS - _HIGH_LIMB_BITS)) + words[1].sharing
    return Secret(limbs.checks, sharing, LIMB_BITS, bound)


class _FloatMagnitude:
    """What a `Magnitude` is on floats."""

    def __init__(self, x: np.ndarray, low: float, high: float) -> None:
        self._exponent = (np.frexp(_inside(x, low, high))[1] - 1) // 2
        self.mantissa = np.ldexp(x, -2 * self._exponent)

    def multiple(self, factor: float, scale: int) -> np.ndarray:
        return self._exponent * factor

    def power(self, step: int) -> np.ndarray:
        return np.ldexp(1.0, step * self._exponent)


AnyMagnitude = Magnitude | _FloatMagnitude


def magnitude(x: Array, low: float, high: float) -> AnyMagnitude:
    """Return x as a mantissa from about 1 to 4, times a power of four. The job fails unless x is in the range."""
    return Magnitude(x, low, high) if isinstance(x, Secret) else _FloatMagnitude(x, low, high)


def log(x: Array, low: float, high: float, bits: int) -> Array:
    """Return the natural logarithm within 2e-7, rounded to `bits`. The job fails unless x is in the range."""
    if not low > 0:
        raise ValueError("the range of a logarithm must begin above zero")
    if not isinstance(x, Secret):
        return np.log(_inside(x, low, high))
    parts = Magnitude(x, low, high)
    fraction = series.Waves(parts.mantissa, len(series.LOG) // 2).sum(series.LOG)
    return (fraction + parts.multiple(_LOG_OF_FOUR, fraction.scale)).rounded_to(bits)


def sqrt(x: Array, high: float, bits: int) -> Array:
    """Return the square root within 3e-7 relatively, rounded to `bits`. The job fails unless x is from 0 to `high`."""
    if not isinstance(x, Secret):
        return np.sqrt(_inside(x, 0, high))
    parts = Magnitude(x, 0, high)
    return rounded(product(_of_mantissa(series.ROOT, parts), parts.power(1), 1.01 * math.sqrt(high)), bits)


def reciprocal(x: Array, low: float, high: float, bits: int) -> Array:
    """Return 1 / x within 1e-6 relatively, rounded to `bits`. The job fails unless x is in the range.

    `high` may be up to 2^32 times `low`.
    """
    if not isinstance(x, Secret):
        return 1 / _inside(x, low, high)
    parts = Magnitude(x, low, high)
    return rounded(product(_of_mantissa(series.RECIPROCAL, parts), parts.power(-2), 1.1 / low), bits)


def quotient(x: Array, divisor: Array, low: float, high: float, limit: float, bits: int) -> Array:
    """Return x / divisor within 1e-6 relatively and 2^-32 of `limit`, rounded to `bits`.

    The job fails unless the divisor is in the range. The caller vouches that the result is within ±limit. The limit
    times `high` times 2 to the fractional bits of x must be below 2^60.
    """
    if not isinstance(x, Secret) or not isinstance(divisor, Secret):
        return x / _inside(cast(np.ndarray, divisor), low, high)
    parts = Magnitude(divisor, low, high)
    spare_bits = _WORD_BITS - _MANTISSA_BITS - math.ceil(math.log2(limit))
    scaled = rounded(product(x, parts.power(-2), 4.1 * limit), spare_bits)
    return rounded(product(scaled, _of_mantissa(series.RECIPROCAL, parts), 1.01 * limit), bits)


class Exponential(NamedTuple):
    """An exponential, and where its argument lies."""

    value: Array
    """It is 0 outside the window."""
    inside: Array
    above: Array


def windowed_exp(x: Array, high: float, bits: int) -> Exponential:
    """Return exp(x) where x is from `high` - 27 to `high`, as `exp` does, and say where it is not.

    Each edge of that window may lie up to 1/2 further out.
    """
    top = math.ceil(4 * high) / 4 + 2 * _EXP_TOLERANCE
    edges = np.array([top - exponential.WINDOW + 2 * _EXP_TOLERANCE, top - _EXP_TOLERANCE])
    if not isinstance(x, Secret):
        inside = (edges[0] <= x) & (x < edges[1])
        return Exponential(np.exp(np.minimum(x, top)) * inside, inside.astype(np.int64), (x >= edges[1]).astype(int))
    x = x.at_scale(max(x.scale, PRECISION)).rounded_to(exponential.MAX_SCALE)
    below = comparison.negative(x[..., None] - edges, _EXP_TOLERANCE)
    inside = below[..., 1] - below[..., 0]
    inside.bound = 1
    return Exponential(product(exponential.exp_below(x, top).rounded_to(bits), inside), inside, 1 - below[..., 1])


def exp(x: Array, high: float, bits: int) -> Array:
    """Return exp(x) within 2e-7 relatively and 2^-30 of exp(high), rounded to `bits`. Small results have no bias.

    The job fails if x is more than 1/2 above `high`, and may if it is above it at all. 27 below it the result turns 0.
    """
    result = windowed_exp(x, high, bits)
    if isinstance(result.above, Secret):
        result.above.checks.require_zero(result.above.sharing)
    elif result.above.any():
        raise RangeError("A value left its range.")
    return result.value


def _of_mantissa(function: series.Series, parts: Magnitude) -> Secret:
    return series.Waves(parts.mantissa, len(function) // 2).sum(function).rounded_to(_MANTISSA_BITS)


def _inside(x: np.ndarray, low: float, high: float) -> np.ndarray:
    if not ((low <= x) & (x <= high)).all():
        raise RangeError("A value left its range.")
    return x
