"""Grows one tree for each lane, level by level.

A leaf with the sums G of gradients and H of curvatures lowers the loss by G² / (H + λ), and has the value G / (H + λ).
Each level takes the candidate whose leaves gain most together. A *thin* leaf gains nothing and has the value 0.

A leaf is thin if its H is no more than four rows can have. Where rows have weights, or some are the submitter's own,
that says nothing about their number. Then a third channel counts them.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ....sharing import ops, precise
from ....sharing.histograms import MAX_SUM_BITS, Bits, one_group
from ....sharing.ops import Array
from ....sharing.ring import PRECISION
from ....sharing.tracing.circuits import STORED_LIMIT
from ...privacy.disclosure import MIN_GROUP_ROWS
from .binning import Binner
from .learner import Trees

MAX_STEP = 16
"""Of classes, no row's gradient is over this many times its curvature."""

_SQUARE_BITS = 18
_COMPARED_BITS = 23  # these make four digits, which take one round
_MAX_SCORE_LIFT = 6
_LEAST_LOSS = 2.0**-8
_GAIN_BITS = 58
_COMPARABLE_BITS = 26
_SERIES_FACTOR = 16 / 577


class _Curvatures(NamedTuple):
    """What depends on the largest curvature of a row: 1 for a number, and 4/15 for a class."""

    fewest: float
    """More than four rows can have."""
    penalty: float
    """λ. With `fewest` it makes a power of two."""
    tolerance: float
    """The most by which H may be short of `fewest`, and pass for it."""


_OF_NUMBERS = _Curvatures(fewest=4.5, penalty=3.5, tolerance=1 / 4)
_OF_CLASSES = _Curvatures(fewest=1.125, penalty=2.875, tolerance=1 / 32)


class _Divided(NamedTuple):
    quotients: Array
    """Times `Grower._unit`, or 0 where the leaf is thin."""
    cover: Array
    """In proportion to H + λ, but with only its two leading bits. It is 0 where the leaf is thin."""


@dataclass(frozen=True)
class Grower:
    learner: Trees

    @property
    def max_squares(self) -> float:
        """The limit of the range check on a number's summed squared errors. They begin below it, and only fall."""
        return 2.0 ** math.ceil(math.log2(2.5 * self.learner.max_rows))

    @cached_property
    def max_sum(self) -> float:
        """No sum over rows is larger. For a number that follows from `max_squares`."""
        return 2.0 ** math.ceil(math.log2((4 if self.learner.task == "regression" else 1.02) * self.learner.max_rows))

    @property
    def bits(self) -> int:
        """The fractional bits of gradients and curvatures."""
        return min(PRECISION, MAX_SUM_BITS - round(math.log2(self.max_sum)))

    @property
    def _max_gain(self) -> float:
        return 3 * self.max_squares if self.learner.task == "regression" else 2 * MAX_STEP * self.max_sum

    @property
    def _curvatures(self) -> _Curvatures:
        return _OF_NUMBERS if self.learner.task == "regression" else _OF_CLASSES

    @property
    def _first_octave(self) -> int:
        return round(self._curvatures.fewest + self._curvatures.penalty)

    @property
    def _unit(self) -> float:
        """What `_divided` multiplies its quotients by."""
        return self._first_octave / _SERIES_FACTOR

    @property
    def _gain_shift(self) -> int:
        return max(0, math.ceil(math.log2(self._max_gain * self._unit)) - _COMPARABLE_BITS)

    @property
    def _factor_bits(self) -> int:
        """The fractional bits of two factors whose product is a gain."""
        return int(_GAIN_BITS - math.log2(self._max_gain * self._unit)) // 2

    @property
    def _max_curvature(self) -> float:
        return self.learner.max_rows * (1.0 if self.learner.task == "regression" else 0.3)

    def barred(self, table: Bits, counted: Array) -> dict[str, Array]:
        """Return 1 for each candidate that has under five rows on a side. Its threshold could be one row's value."""
        channels = precise.whole(counted, 1).mT[None]
        counts = one_group(table, channels, 0, self.max_sum).histograms()[0, :, 0]
        is_few = ops.negative(counts - (MIN_GROUP_ROWS - 0.5), 0.25)
        is_split = (np.arange(self.learner.splits) > 0).astype(np.int64)
        return {"barred": is_few.sum(0) * is_split}

    def grow(
        self, table: Bits, rows: dict[str, Array], splits: dict[str, Array], losses: dict[str, Array]
    ) -> dict[str, Array]:
        """Return each lane's tree, and the rows' new "scores".

        `rows` has "scores", "gradients" and "curvatures" as [rows, lanes], and may have "counted". The scores are
        times 2^`score_lift`, and the rest in last places. `splits` has the candidates' "thresholds", and which are
        "barred". `losses` has the "first" and the "latest" sum of squared errors.
        """
        if self.learner.task == "regression":
            ops.within(losses["latest"], self.max_squares)
        groups = one_group(table, self._channels(rows), self.bits, self.max_sum)
        handicaps = ops.known_within(splits["barred"], 2) * (math.ceil(self._max_gain * self._unit) >> self._gain_shift)
        choices = []
        for _ in range(self.learner.depth):
            sums = groups.histograms()
            choices.append(_lowest(handicaps - self._gains(sums)))
            groups.split(choices[-1])

        lifted, cover = self._leaves(_chosen(sums, choices[-1]), losses)  # pyright: ignore[reportPossiblyUnboundVariable]
        by_level = ops.concatenate([choice[:, None] for choice in choices], 1)
        thresholds = ops.known_within(splits["thresholds"], self.learner.parameter_limit)
        return {
            "features": ops.known_within((by_level * Binner(self.learner).features()).sum(-1), self.learner.features),
            "thresholds": precise.matmul(by_level, thresholds[:, None], self.learner.parameter_limit)[..., 0],
            "leaves": precise.shifted(lifted, -self.score_lift),
            "cover": cover,
            "scores": ops.known_within(rows["scores"], self.max_score * 2**self.score_lift) + groups.spread(lifted).mT,
        }

    @property
    def max_score(self) -> float:
        return self.learner.parameter_limit + self._max_leaf * self.learner.steps

    @property
    def _max_leaf(self) -> float:
        """No leaf is larger. For a number that follows from `max_squares`, since no leaf has under five rows."""
        return math.sqrt(self.max_squares) if self.learner.task == "regression" else 2.0 * MAX_STEP

    @property
    def score_lift(self) -> int:
        """The further fractional bits of scores. A leaf's rounding moves all its rows alike, and so adds up."""
        room = min(2 ** (MAX_SUM_BITS - 1 - PRECISION) / self._max_leaf, STORED_LIMIT / self.max_score)
        return min(_MAX_SCORE_LIFT, math.floor(math.log2(room / 1.1)))

    def _channels(self, rows: dict[str, Array]) -> Array:
        """Return [lanes, channels, rows]."""
        channels = [
            precise.fine(rows[name], self.bits - PRECISION, self.max_sum) for name in ("gradients", "curvatures")
        ]
        if "counted" in rows:
            channels.append(precise.fine(rows["counted"], self.bits - PRECISION, 1) + channels[0] * 0)
        return ops.concatenate([each.mT[:, None] for each in channels], 1)

    def _gains(self, sums: Array) -> Array:
        """Return each candidate's gain, as [lanes, candidates]."""
        gradients = precise.rounded(sums[:, :, 0], self.bits)
        squares = precise.rounded(precise.product(gradients, gradients), _SQUARE_BITS)
        gains = self._divided(squares, sums, self._max_gain).quotients
        # The shift brings them into the range of a comparison.
        return precise.shifted(precise.total(gains, 1, self._max_gain * self._unit), -self._gain_shift)

    def _leaves(self, sums: Array, losses: dict[str, Array]) -> tuple[Array, Array]:
        """Return the leaves' values times 2^`score_lift`, and their cover."""
        gradients = precise.rounded(sums[:, :, 0], self.bits)
        if self.learner.first_rate:
            gradients = precise.rounded(precise.product(gradients, self._pace(losses)), _SQUARE_BITS)
        quotients, cover = self._divided(gradients, sums, self._max_leaf)
        return quotients * np.array(self.learner.learning_rate / self._unit * 2**self.score_lift), cover

    def _pace(self, losses: dict[str, Array]) -> Array:
        """Return the part of the learning rate to use. It rises as the trees leave less that could be noise."""
        first = losses["first"] + _LEAST_LOSS
        latest = ops.known_within(ops.minimum(losses["latest"], first), STORED_LIMIT)
        unexplained = precise.quotient(latest, first, _LEAST_LOSS / 2, 4 * self.max_squares, 1.01, PRECISION)
        rise = 1 - (self.learner.first_rate or 0) / self.learner.learning_rate
        return ops.known_within(ops.rounded(1 - unexplained * np.array(rise)), 1.001)

    def _divided(self, numerators: Array, sums: Array, limit: float) -> _Divided:
        """Divide by H + λ within 0.2%, in five rounds once the sums are open. No quotient may be beyond `limit`.

        Comparisons find the power of two below the divisor. With z for their ratio and t = 2z - 3, Chebyshev's
        polynomial gives 1 / z ≈ 16 / 577 (3 - t) (8 + t²).
        """
        divisors = ops.known_within(sums[:, :, 1], self._max_curvature) + self._curvatures.penalty
        highest = self._max_curvature + self._curvatures.penalty
        powers = 2 ** np.arange(max(1, math.ceil(math.log2(highest / self._first_octave))))
        tolerance = min(self._curvatures.tolerance, 2.0 ** (math.ceil(math.log2(highest)) - _COMPARED_BITS))
        is_below = ops.negative(divisors[..., None] - self._first_octave * powers, tolerance)
        shrink, octave = (
            precise.shifted(_in_octave(each, is_below), 1 - len(powers)) for each in (powers[::-1], powers)
        )
        if sums.shape[2] > 2:
            is_enough = 1 - ops.negative(sums[:, :, 2] - (MIN_GROUP_ROWS - 0.5), 0.25)
            numerators = precise.product(numerators, is_enough)
            octave = precise.product(octave, is_enough)

        bits = self._factor_bits
        ratios = precise.product(precise.rounded(divisors, self.bits), shrink, 2.1 * self._first_octave)
        t = ops.known_within(precise.rounded(precise.shifted(ratios, 2 - self._first_octave.bit_length()), bits) - 3, 3)
        rough = precise.rounded(precise.product(numerators, shrink, 2.1 * self._first_octave * limit), bits)
        first = precise.rounded(precise.product(rough, 3 - t, 4.2 * self._first_octave * limit), bits)
        second = precise.rounded(precise.product(t, t), bits) + 8
        cover = precise.shifted(precise.product(octave, ops.nearly_whole(t) + 3), -2)
        return _Divided(precise.product(first, second, 1.01 * limit * self._unit), cover)


def _in_octave(values: np.ndarray, is_below: Array) -> Array:
    """Return the entry for each value's octave, or 0 below the first, given which octaves' starts it is below."""
    return ops.known_within(values[-1] - (is_below * np.diff(values, prepend=0)).sum(-1), values.max())


def _lowest(values: Array) -> Array:
    """Return 1 at the first minimum of each line. Two stages compare far fewer pairs than one, in nine rounds."""
    lanes, count = values.shape
    width = math.isqrt(count - 1) + 1
    # The last value fills the square up. Its copies come after it, so they never win.
    places = np.minimum(np.arange(count + -count % width), count - 1)
    by_group = values[:, places.reshape(-1, width)]
    in_group = ops.smallest(by_group)
    winners = precise.total(precise.product(in_group, by_group), -1, precise.bound_of(by_group))
    is_lowest = ops.smallest(winners)[..., None] * in_group
    return is_lowest.reshape(lanes, -1)[:, :count]


def _chosen(sums: Array, choice: Array) -> Array:
    """Return the sums of the chosen candidate, as [lanes, leaves, channels]."""
    lanes, *shape, candidates = sums.shape
    picked = precise.matmul(sums.reshape(lanes, -1, candidates), choice[..., None], precise.bound_of(sums))
    return picked.reshape(lanes, *shape)
