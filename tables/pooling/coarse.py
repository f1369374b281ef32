"""The figures that a card gives for a column of numbers. No few rows can be worked out from them.

The mean and the spread are those of the column with its outermost values moved in, and they are rounded. The stored
values are whole, though, and must fit a known range. So where far values need it, the scale is a power of two wider
than that spread.
"""

import itertools
import math
from typing import NamedTuple, Self

import numpy as np

from ...learning.training.stacking import MAX_CARDED_RMS
from ..columns import Number
from .cards import Numbers, nominal_spread

_SPREAD_BITS = 4
"""A spread keeps this many leading bits, and a mean is rounded to the same step."""
_RANGE_STEP = 0.25
"""A column's range is rounded outwards to this many spreads."""
_MAX_NEW_RMS = 1.33
"""Leaves room for a replacement, below `MAX_CARDED_RMS`."""
_FINEST_EXCEPTION = 2.0**-8
_MAX_DRIFT = 0.5
_MAX_SPREAD_RATIO = 1.6


class Figures(NamedTuple):
    """What `Numbers` says of a column's values."""

    scaling: Number
    typical: float
    low: float
    high: float

    @classmethod
    def exact(cls, name: str, values: np.ndarray) -> Self:
        """Return the figures for values that only their owner will see described."""
        scaling = Number.fit(name, values)
        standardised = scaling.standardise(values)[:, 0]
        return cls(scaling, 1.0, *_blurred(standardised.min(), standardised.max(), _RANGE_STEP))

    @classmethod
    def coarse(cls, name: str, values: np.ndarray, persons: np.ndarray | None, min_people: int) -> Self:
        """Return figures that do not follow the lowest and highest values of under `min_people` people.

        No value may be missing. Without `persons`, each is another person's.
        """
        # With few people the two can cross.
        low, high = sorted([_nth_lowest(values, persons, min_people), -_nth_lowest(-values, persons, min_people)])
        inner = Number.fit(name, values.clip(low, high))
        if inner.spread:
            _, spread_exponent = math.frexp(inner.spread)
            step = 2.0 ** (spread_exponent - _SPREAD_BITS)
            centre = math.ldexp(round(inner.centre / step) * step, inner.exponent)
            spread = typical = math.ldexp(round(inner.spread / step) * step, inner.exponent)
        else:
            centre, typical = float(low), 0.0
            spread = _spread_for_exceptions(centre, np.abs(values - centre).max())
        spread *= _widening(_root_mean_square(_scaling(name, centre, spread), values))
        scaling = _scaling(name, centre, spread)
        ends = scaling.standardise(np.array([low, high]))[:, 0]
        return cls(scaling, typical / spread, *_blurred(ends[0], ends[1], _RANGE_STEP * (typical / spread or 1)))

    def can_stay(self, earlier: Numbers, values: np.ndarray) -> bool:
        """Return whether an earlier card still describes the values that these figures are for."""
        old, new = earlier.scaling, self.scaling
        if not old.spread:
            return bool((values == old.origin).all())
        old_spread, new_spread = old.unit * earlier.typical, new.unit * self.typical
        return (
            _root_mean_square(old, values) <= MAX_CARDED_RMS
            and abs(new.origin - old.origin) <= _MAX_DRIFT * old_spread
            and old_spread / _MAX_SPREAD_RATIO <= new_spread <= old_spread * _MAX_SPREAD_RATIO
        )


def _nth_lowest(values: np.ndarray, persons: np.ndarray | None, place: int) -> float:
    """Return the value at a place, counted from 1, among the people's lowest."""
    if persons is not None:
        order = values.argsort()
        _, firsts = np.unique(persons[order], return_index=True)
        values = values[order[firsts]]
    return float(np.partition(values, place - 1)[place - 1])


def _scaling(name: str, centre: float, spread: float) -> Number:
    """Return a scaling whose exponent follows from these two figures alone."""
    _, exponent = math.frexp(max(abs(centre), spread))
    centre, spread = math.ldexp(centre, -exponent), math.ldexp(spread, -exponent)
    return Number(name=name, exponent=exponent, centre=centre, spread=spread, flags_missing=False)


def _root_mean_square(scaling: Number, values: np.ndarray) -> float:
    return math.sqrt(np.square(scaling.standardise(values)[:, 0]).mean())


def _spread_for_exceptions(centre: float, largest: float) -> float:
    """Return a scale for a column that is constant but for a few rows. Only tiny exceptions show in it."""
    spread = nominal_spread(centre)
    while 0 < largest < _FINEST_EXCEPTION * spread:
        spread *= _FINEST_EXCEPTION
    return spread


def _widening(root_mean_square: float) -> float:
    """Return the first of 1, 2, 4, 16, 64 and so on that is wide enough."""
    steps = itertools.chain([1.0, 2.0], (4.0**power for power in itertools.count(1)))
    return next(step for step in steps if root_mean_square <= _MAX_NEW_RMS * step)


def _blurred(low: float, high: float, step: float) -> tuple[float, float]:
    """Return bounds that lie at least half a step beyond two values."""
    return math.floor(low / step - 0.5) * step, math.ceil(high / step + 0.5) * step
