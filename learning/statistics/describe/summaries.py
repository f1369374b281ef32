"""Computes the count, mean, standard deviation and quartiles of numbers, overall and in each group.

The ranks come first. The median and the range then centre and scale each group's values, so that a narrow cohort keeps
as many digits as a wide one.
"""

import math

import numpy as np

from ....schemas.jobs import MAX_ROWS
from ....sharing import ops, precise
from ....sharing.engine import Engine, Stored, Values
from ....sharing.ops import Array
from ...privacy.disclosure import MIN_GROUP_ROWS
from ..cells import moments
from ..cells.bits import any_of, at_least, bit, either, floor, raised, whole
from ..cells.blocks import sum_rows
from ..recipes import MAX_VALUE
from .ranking import at_ranks, sorted_lists

TOLERANCE = 2.0**-12
"""Fine values that are this close are equal."""

_QUARTERS = np.array([1, 2, 3])
_OUTER = np.arange(MIN_GROUP_ROWS)
_BELOW, _ABOVE, _LOWEST, _RUN_ENDS = slice(0, 3), slice(3, 6), slice(6, 11), slice(11, 16)
_FIFTH_HIGHEST, _HIGHEST, _RANKS = 16, 17, 18
_MIN_RUN = 3
_MIN_RANGE = 1 / 8
_MAX_RANGE = 2 * MAX_VALUE
_GAIN_BITS = 14
_DOMINANCE = 0.99
_SORTED_CELLS = 1 << 19


def summarise(engine: Engine, table: Stored, places: np.ndarray, rows: np.ndarray, groups: Stored) -> Values:
    """Return figures of [numbers, groups + 1], with the overall ones last. A single group gives only those.

    `places` has each number's value and its bit for being known. Only `rows` of the table and the groups are read.

    count, mean, sd
    quartiles    [..., 3], interpolated as pandas and R do by default
    below        [..., 3], the values from which they are interpolated upwards
    fifths       [..., 2], the fifth lowest and fifth highest value
    varies       whether the values differ
    is_thin      whether they differ only in a few rows, so that the mean or the deviation would describe those
    """
    groups = groups[rows]
    picked_cells = _RANKS * (groups.shape[1] + 1) * 2 * math.isqrt(len(rows))
    step = max(1, _SORTED_CELLS // max(len(rows), picked_cells))
    parts = []
    for start in range(0, len(places), step):
        values, known = (table[rows[:, None], each] for each in places[start : start + step].T)
        parts.append(_summarise(engine, values, known, groups))
    return {name: engine.join([part[name] for part in parts], axis=0) for name in parts[0]}


def _summarise(engine: Engine, values: Stored, known: Stored, groups: Stored) -> Values:
    lists, count = values.shape[1], groups.shape[1]
    ranked = engine.run(_ranks, sum_rows(engine, _counts, [known, groups], work=lists + count))
    ascending, by_group = sorted_lists(engine, values, known, groups)
    parts = [at_ranks(engine, by_group, ranked["ranks"][:, :-1])] if count > 1 else []
    picked = engine.join([*parts, at_ranks(engine, ascending, ranked["ranks"][:, -1:])], axis=1)
    del ascending, by_group
    order = engine.run(_order_statistics, picked, ranked["count"], ranked["fractions"])
    scaling = order["quartiles"][..., 1], order["gain"]
    sums = sum_rows(engine, _power_sums, [values, known, groups], *scaling, work=8 * lists + count)["limbs"]
    found = engine.run(_moments, sums, ranked["count"], order)
    return (
        found | {"count": ranked["count"]} | {name: order[name] for name in ("quartiles", "below", "fifths", "varies")}
    )


def _counts(known: Array, groups: Array) -> dict[str, Array]:
    return {"known": bit(known).mT @ bit(groups), "sizes": groups.sum(0)}


def _run_length(count: Array) -> Array:
    """Return how many equal values leave too few others."""
    return raised(count - (MIN_GROUP_ROWS - 1), _MIN_RUN)


def _ranks(counts: dict[str, Array]) -> dict[str, Array]:
    count, sizes = whole(counts["known"], MAX_ROWS), whole(counts["sizes"], MAX_ROWS)
    starts = sizes.cumsum(0) - sizes
    if sizes.shape[0] > 1:
        count = ops.concatenate([count, count.sum(1, keepdims=True)])
        starts = ops.concatenate([starts, starts[:1]])
    rows = ops.known_within(count, MAX_ROWS)[..., None]
    positions = precise.shifted((rows - 1) * _QUARTERS, -2)
    below = floor(positions)
    ends = [rows * 0 + _OUTER, _run_length(rows) - 1 + _OUTER, rows - MIN_GROUP_ROWS, rows - 1]
    ranks = ops.concatenate([below, below + 1, *ends]) + starts[:, None]
    return {"count": count, "ranks": ranks, "fractions": positions - below}


def _order_statistics(picked: Array, count: Array, fractions: Array) -> dict[str, Array]:
    rows = whole(count, MAX_ROWS)[..., None]
    # The ranks of an empty group point at other rows.
    picked = precise.product(picked, at_least(rows, 1), MAX_VALUE)
    below, lowest, highest = picked[..., _BELOW], picked[..., _LOWEST], picked[..., _HIGHEST]
    rise = precise.product(picked[..., _ABOVE] - below, fractions, _MAX_RANGE)
    width = ops.known_within(highest - lowest[..., 0], _MAX_RANGE)
    varies = ops.negative(TOLERANCE - width)
    is_run = ops.negative(picked[..., _RUN_ENDS] - lowest - TOLERANCE) * at_least(rows - _run_length(rows) - _OUTER, 0)
    size = precise.magnitude(width + _MIN_RANGE, _MIN_RANGE, _MAX_RANGE)
    return {
        "quartiles": below + rise,
        "below": below,
        "fifths": ops.concatenate([lowest[..., -1:], picked[..., _FIFTH_HIGHEST, None]]),
        "extremes": ops.concatenate([lowest[..., :1], highest[..., None]]),
        "varies": varies,
        "has_few_others": varies * any_of(is_run, -1)[..., 0],
        "gain": precise.shifted(size.power(-2), _GAIN_BITS),
        "unit": precise.shifted(size.power(2), -2),
    }


def _power_sums(values: Array, known: Array, groups: Array, centres: Array, gains: Array) -> dict[str, Array]:
    """Return the sums of the scaled values and their squares, in each group and then overall."""
    known, groups = whole(known, 1), whole(groups, 1)
    groupings = [(groups, slice(0, -1))] if groups.shape[1] > 1 else []
    sums = []
    for members, slots in [*groupings, (bit(groups.sum(1, keepdims=True)), slice(-1, None))]:
        centre, gain = (precise.matmul(members, each[:, slots].mT, MAX_VALUE) for each in (centres, gains))
        deviations = precise.product(values - centre, known, _MAX_RANGE)
        scaled = precise.product(deviations, gain, moments.MAX_VALUE * 2**_GAIN_BITS)
        sums.append(moments.power_sums(precise.shifted(scaled, -_GAIN_BITS), members))
    return {"limbs": ops.concatenate(sums)}


def _moments(limbs: Array, count: Array, order: dict[str, Array]) -> dict[str, Array]:
    rows = whole(count, MAX_ROWS)
    unit = precise.rounded(precise.shifted(order["unit"], 2), 4)
    scaled = moments.moments_of(limbs, rows)
    shift, sd = (precise.rounded(precise.product(each, unit, _MAX_RANGE), 16) for each in scaled)
    mean = order["quartiles"][..., 1] + shift
    # No value is further from the mean than (n - 1) / sqrt(n) deviations. One that comes near has all the variance.
    most_deviations = precise.sqrt(raised(rows, 2) - 1.8, MAX_ROWS, 16) * _DOMINANCE
    reach = precise.product(sd, precise.rounded(most_deviations, 8), 2.0**37)
    distances = (order["extremes"] - mean[..., None]) * np.array([-1, 1])
    is_dominated = any_of(ops.negative(precise.shifted(reach[..., None] - distances, -10), 2.0**-26), -1)[..., 0]
    is_thin = either(whole(order["has_few_others"], 1), is_dominated * whole(order["varies"], 1))
    return {"mean": mean, "sd": sd, "is_thin": is_thin * at_least(rows, MIN_GROUP_ROWS)}
