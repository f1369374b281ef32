"""Clips a private analysis's rows, and turns its noisy sums into intervals."""

from collections.abc import Mapping
from fractions import Fraction

import numpy as np

from ....schemas.jobs import MAX_ROWS_PER_PERSON
from ....sharing import ops
from ....sharing.engine import Stored, Values
from ....sharing.ops import Array
from ....sharing.ring import PRECISION
from ..base import Cohort
from ..results import CONFIDENCE, NORMAL_QUANTILE

OWN_BIT = 3.0
"""The bound on a bit. Only the submitter's own rows can have one that is not 0 or 1."""
MIN_SIGNAL = 4.0
"""A figure is left out if it rests on a count under this many times the count's noise."""

_REPLICAS = 400
_MARGIN = 1.01
"""Covers the rounding within each row's contribution, and that of a person's weights."""


def person_weights(cohort: Cohort) -> list[Stored]:
    """Return the rows' weights as a list of one table, or of none if each row is a person."""
    return [] if cohort.person_weights is None else [cohort.person_weights]


def weighted(members: Array, *weights: Array) -> Array:
    """Return the bits of a block's groups times any weights. No range check can be made from here on."""
    ops.forbid_range_checks(members)
    members = ops.known_within(members, OWN_BIT)
    for weight in weights:
        members = ops.known_within(ops.rounded(members * (clipped(weight - 0.5, 0.5) + 0.5)), OWN_BIT + 0.01)
    return members


def clipped(values: Array, limit: float) -> Array:
    return ops.known_within(ops.clip(values, limit), limit)


def sensitivity(reach: float, cells: int) -> float:
    """Return how far a person moves some sums, if a row of weight 1 adds a vector of at most this length.

    Each block's sums are rounded, and a person's rows may each lie in another block.
    """
    return _MARGIN * reach + 4 * MAX_ROWS_PER_PERSON * 2.0**-PRECISION * cells**0.5


def with_noise(
    cohort: Cohort, sums: Values, reaches: Mapping[str, float], shares: Mapping[str, int], part: Fraction = Fraction(1)
) -> Values:
    """Return each of some sums with noise, and as "NAME_noise" its deviation.

    Together they spend this `part` of the analysis's rho, in proportion to their `shares`.
    """
    released = {}
    for name, values in sums.items():
        cost = sensitivity(reaches[name], int(np.prod(values.shape))), part * shares[name] / sum(shares.values())
        released[name] = cohort.noisy(values, *cost)
        released[f"{name}_noise"] = cohort.engine.constant(np.array([cohort.deviation(*cost)]))
    return released


def replicas(released: Mapping[str, np.ndarray], name: str) -> np.ndarray:
    """Return noisy sums along a new first axis: first as they are, and then each time with the same noise once more."""
    sums = released[name]
    noise = np.random.default_rng(list(name.encode())).normal(size=(_REPLICAS, *sums.shape))
    return sums + released[f"{name}_noise"].item() * np.concatenate([np.zeros_like(noise[:1]), noise])


def margin(copies: np.ndarray) -> np.ndarray:
    """Return the half-width of an interval, for a figure that was worked out from `replicas`."""
    return np.maximum(NORMAL_QUANTILE * copies[1:].std(0), np.quantile(np.abs(copies[1:] - copies[0]), CONFIDENCE, 0))


def is_clear(counts: np.ndarray) -> np.ndarray:
    """Return whether the `replicas` of a count stand out from their noise."""
    return counts[0] >= np.maximum(MIN_SIGNAL * counts[1:].std(0), 2)
