"""Writes a positive secret as a mantissa from 1 to 4 times a power of four, as floating point does.

One opening of x is compared with every power of four in its range. Any function of the exponent is then linear in the
verdicts, and the mantissa is x times one such function. That factor is a whole number, so no bit of x is lost. A large
array first finds its exponent to within four and then the rest, which takes four more rounds and half the comparisons.

A verdict may be wrong within a sixteenth below its edge, so the mantissa may be as low as 15/16.
"""

import math
from collections.abc import Callable
from functools import cached_property, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from ..ring import WORD, encode
from ..tracing.graph import apply, constant
from ..tracing.secret import Secret
from ..tracing.shares import ROUND_BYTES, Sharing
from .comparison import negative

_MAX_BITS = 60  # of a mantissa's word
_MAX_COMPARED_STEPS = 2.0**59  # the digits of a comparison must fit into a word
_TOLERANCE = 1 / 16
_MAX_MANTISSA = 4.1
_STRIDE = 4
_COMPARISON_BYTES = 24
_ROUNDS_OF_A_STAGE = 4
_COMPARED_BITS = 28  # values are shifted to this size, so that comparing them adds no range check


class _Stage(NamedTuple):
    """Which of some ascending exponents a value has."""

    exponents: range
    below: Secret
    """For each exponent but the first, whether the value is below that power of four."""

    def lookup(self, function: Callable[[int], float], scale: int) -> Secret:
        """Return a public function of the exponent. It takes no round."""
        values = [function(exponent) for exponent in self.exponents]
        words = encode(values, scale)
        held = apply(lambda bits: np.asarray(bits @ (words[:-1] - words[1:]), WORD), self.below.sharing.share)
        return Secret(self.below.checks, Sharing(held).plus(constant(words[-1, ...])), scale, max(map(abs, values)))

    def power(self, step: int) -> Secret:
        """Return 2^(step * exponent), exactly."""
        scale = max(0, -step * self.exponents[0], -step * self.exponents[-1])
        return self.lookup(lambda exponent: 2.0 ** (step * exponent), scale)


class Magnitude:
    """The exponent and the mantissa of x. The job fails unless x lies from `low` to `high`.

    With a `low` of zero, x may be 0, and its mantissa is then 0 too.
    """

    def __init__(self, x: Secret, low: float, high: float) -> None:
        first = _exponent_of(max(low, 2.0**-x.scale))
        last = max(first, -_exponent_of(1 / high) - 1)
        if x.scale + 2 * (last + 1) > _MAX_BITS:
            raise ValueError("this range is too wide for so many fractional bits")
        self._x = x
        spared_comparisons = (last - first) * (1 - 1 / _STRIDE) - (_STRIDE - 1)
        spared_bytes = math.prod(x.shape) * spared_comparisons * _COMPARISON_BYTES
        if spared_bytes <= _ROUNDS_OF_A_STAGE * ROUND_BYTES:
            self._stages = [_stage(x, range(first, last + 1), first, (low, high))]
            return
        coarse_exponents = range(last + 1 - _STRIDE, first - _STRIDE, -_STRIDE)[::-1]
        coarse = _stage(x, coarse_exponents, first, (low, high))
        self._x = _scaled(x, coarse.power(-2), _MAX_MANTISSA * 4 ** (_STRIDE - 1))
        self._stages = [coarse, _stage(self._x, range(_STRIDE), 0)]

    @cached_property
    def mantissa(self) -> Secret:
        """x over 4 to the exponent."""
        return _scaled(self._x, self._stages[-1].power(-2), _MAX_MANTISSA)

    def multiple(self, factor: float, scale: int) -> Secret:
        """Return the exponent times a public factor, with so many fractional bits."""
        return reduce(add, (stage.lookup(lambda exponent: exponent * factor, scale) for stage in self._stages))

    def power(self, step: int) -> Secret:
        """Return 2^(step * exponent), exactly."""
        factors = (stage.power(step) for stage in self._stages)
        return reduce(lambda one, other: _scaled(one, other, one.bound * other.bound), factors)


def _exponent_of(value: float) -> int:
    """Return the highest power of four that is at most the value, as its exponent."""
    return (math.frexp(value)[1] - 1) // 2


def _stage(x: Secret, exponents: range, lowest: int, limits: tuple[float, float] | None = None) -> _Stage:
    """Compare x with the powers of four. x is at least 4^lowest, or 0, and must lie within any `limits`."""
    last_place = 2.0**-x.scale
    tolerance = max(4.0**lowest * _TOLERANCE, last_place)
    edges = [4.0**exponent for exponent in exponents[1:]]
    if limits:
        edges += [math.floor(limits[0] / last_place) * last_place, limits[1] + tolerance]
    # The differences are taken on the words, since an edge may need more fractional bits than a constant has.
    distances = x.shifted(x.scale)[..., None] - encode(edges, x.scale).view(np.int64)
    if distances.bound * last_place > _MAX_COMPARED_STEPS * tolerance:
        raise ValueError("the bound of this value is too far above its range")
    shift = min(0, _COMPARED_BITS - math.frexp(distances.bound)[1])
    below = negative(distances.shifted(shift), math.ldexp(tolerance, x.scale + shift))
    if limits:
        x.checks.require_zero(below[..., -2].sharing)
        x.checks.require_zero((below[..., -1] - 1).sharing)
    return _Stage(exponents, below[..., : len(exponents) - 1])


def _scaled(x: Secret, power: Secret, bound: float) -> Secret:
    return Secret(x.checks, (x.form() * power.form()).sharing, x.scale + power.scale, bound)
