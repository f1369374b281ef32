"""Withholds, on shares, each mean, deviation and quartile that would describe a few of other people's rows.

The figures are of [numbers, slots]. The slots are the groups, the merged group and all rows, or else only all rows.

A mean to all its digits gives away the count that it rests on, and so does a quartile's interpolation. So where that
count is withheld, the moments are rounded and the quartiles are values of rows. Whether they are shown then turns only
on a lower bound that follows from the counts that are shown.
"""

import numpy as np

from ....schemas.jobs import MAX_ROWS
from ....sharing import ops, precise
from ....sharing.ops import Array
from ...privacy.disclosure import MIN_GROUP_ROWS, MIN_TABLE_ROWS
from ..cells.bits import any_of, at_least, bit, capped, either, floor, increments, raised, whole
from ..recipes import MAX_VALUE
from .summaries import TOLERANCE

_EXPONENTS = range(-12, 26)
_STEP_BITS = 2
"""A rounding step is at least 2 to this many deviations, over the count."""
_MAX_ROUNDED_ROWS = 2**17


def unlimited(figures: dict[str, Array]) -> dict[str, Array]:
    """Return the figures of the submitter's own rows, in the form of `limited`."""
    values = ops.concatenate([figures["mean"][..., None], figures["sd"][..., None], figures["quartiles"]])
    return {"figures": values, "is_shown": values * 0 + 1, "step": figures["mean"] * 0}


def limited(figures: dict[str, Array], others: dict[str, Array], counts: dict[str, Array]) -> dict[str, Array]:
    """Return the mean, deviation and quartiles side by side, whether each is shown, and the step of any rounding.

    `others` are the figures of other people's rows alone. `counts` says whether each count "is_withheld", and what
    anybody can tell that it is "at_least".
    """
    is_blurred, lower_bound = whole(counts["is_withheld"], 1), whole(counts["at_least"], MAX_ROWS)
    rows = whole(others["count"], MAX_ROWS)
    is_too_coarse = is_blurred * (1 - at_least(lower_bound, MIN_TABLE_ROWS))
    # A group that has been merged is empty here.
    has_figures = (1 - is_too_coarse) * at_least(figures["count"], 1)
    may_be_few = is_blurred * (1 - at_least(lower_bound, MIN_GROUP_ROWS))
    has_moments = bit(_has_moments(others, rows, is_blurred, may_be_few) * has_figures)

    exact = ops.concatenate([figures["mean"][..., None], figures["sd"][..., None]])
    step, rounded = _rounded(exact, lower_bound)
    quartiles = _choose(is_blurred[..., None], figures["below"], figures["quartiles"])
    fifths = others["fifths"]
    is_inside = ops.negative(fifths[..., :1] - TOLERANCE - quartiles) * ops.negative(
        quartiles - TOLERANCE - fifths[..., 1:]
    )
    is_safe = either(is_inside * at_least(rows, MIN_GROUP_ROWS)[..., None], 1 - at_least(rows, 1)[..., None])
    is_shown = bit(ops.concatenate([has_moments[..., None]] * 2 + [is_safe * has_figures[..., None]]))
    values = ops.concatenate([_choose(is_blurred[..., None], rounded, exact), quartiles])
    return {
        "figures": precise.product(values, is_shown, MAX_VALUE),
        "is_shown": is_shown,
        "step": precise.product(step, is_blurred * has_moments, MAX_VALUE),
    }


def _choose(is_first: Array, first: Array, second: Array) -> Array:
    return second + precise.product(first - second, is_first, 2 * MAX_VALUE)


def _has_moments(others: dict[str, Array], rows: Array, is_blurred: Array, may_be_few: Array) -> Array:
    """Return where a mean may be shown. The overall mean gives back any one group's, so none is withheld alone."""
    is_thin = whole(others["is_thin"], 1)
    lacks_overall = either(is_thin, may_be_few)[:, -1:]
    if is_thin.shape[1] == 1:
        return 1 - lacks_overall
    can_cover = bit(whole(others["varies"], 1) * (1 - is_thin) * at_least(rows, MIN_GROUP_ROWS))[:, :-1]
    needs_cover = any_of(is_thin[:, :-1], 1)
    # The last that can is the merged group, if there is one, and that is withheld anyway.
    covers = needs_cover * can_cover * at_least(can_cover.cumsum(1) - can_cover.sum(1, keepdims=True), 0)
    lacks_overall = either(lacks_overall, needs_cover * (1 - any_of(can_cover, 1)))
    # A rounding step would show the size of the overall deviation.
    lacks_rounded = either(any_of(may_be_few[:, :-1], 1), lacks_overall)
    lacks = either(bit(is_thin[:, :-1] + covers), is_blurred[:, :-1] * lacks_rounded)
    return 1 - ops.concatenate([lacks, lacks_overall])


def _rounded(moments: Array, lower_bound: Array) -> tuple[Array, Array]:
    """Return a step, which is a power of two, and the moments at its nearest multiples.

    The step is so wide that one more row like the others, or one less, would fit the same figures.
    """
    rows = ops.known_within(raised(capped(lower_bound, _MAX_ROUNDED_ROWS), MIN_TABLE_ROWS), _MAX_ROUNDED_ROWS)
    share = precise.reciprocal(rows, MIN_TABLE_ROWS, _MAX_ROUNDED_ROWS, 21)
    needed = precise.rounded(precise.product(moments[:, -1:, 1], share, 2.0**23), 16)
    steps = 2.0 ** np.array(_EXPONENTS)
    suffices = ops.negative(needed[..., None] - steps[:-1] / 2**_STEP_BITS)
    is_step = bit(increments(ops.concatenate([suffices, suffices[..., :1] * 0 + 1])))
    choices = [floor(moments + 2.0 ** (exponent - 1), exponent)[..., None] for exponent in _EXPONENTS]
    chosen = precise.product(ops.concatenate(choices), is_step[..., None, :], 2 * MAX_VALUE)
    step = precise.shifted((is_step * (steps / steps[0]).astype(np.int64)).sum(-1), _EXPONENTS[0])
    return step, precise.total(chosen, -1, 2 * MAX_VALUE)
