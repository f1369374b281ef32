"""Decides, on shares, which counts of other people's rows are withheld.

A count of 1 to 4 is withheld, and so are enough others that no total gives it back. The rule is public, so the choice
of those others must not give it back either. That is why no partner is chosen by its own withheld count: in a list
they go by their place, and in a table by totals that are shown.
"""

from typing import NamedTuple

import numpy as np

from ....schemas.jobs import MAX_ROWS
from ....sharing import ops
from ....sharing.ops import Array
from ...privacy.disclosure import MIN_GROUP_ROWS
from ..cohorts import is_small
from .bits import any_of, at_least, bit, capped, either, whole

_AMPLE_ROWS = 10
"""A partner is ample if it should have this many rows in each of its cells."""
_MAX_FACTOR = 2**14
_LAST = 4 * MAX_ROWS
_CELLS = (-2, -1)


def withheld_in_list(counts: Array) -> Array:
    """Return 1 for each count to withhold, where the total of the last axis is known.

    Larger counts join the small ones, from the last backwards, until they would still be large if each small one were
    4. If there are too few for that, everything is withheld.
    """
    small = bit(is_small(counts))
    large = at_least(counts, MIN_GROUP_ROWS)
    spare = large * (counts - MIN_GROUP_ROWS)
    needed = (small * (MIN_GROUP_ROWS - 1 - counts)).sum(-1, keepdims=True)

    def suffice(spare_rows: Array, partners: Array) -> Array:
        return at_least(spare_rows - needed, 0) * at_least(partners, 1)

    all_spare, all_large = spare.sum(-1, keepdims=True), large.sum(-1, keepdims=True)
    is_partner = large * (1 - suffice(all_spare - spare.cumsum(-1), all_large - large.cumsum(-1)))
    return any_of(small, -1) * either(bit(small + is_partner), 1 - suffice(all_spare, all_large))


def merged(counts: Array, is_withheld: Array) -> Array:
    """Return the counts with the withheld ones moved into a further last one, which their total gives away."""
    moved = counts * is_withheld
    return ops.concatenate([counts - moved, moved.sum(-1, keepdims=True)])


def merged_members(members: Array, is_merged: Array) -> dict[str, Array]:
    """Return rows' bits for their groups, with the withheld groups `merged`."""
    return {"members": merged(bit(members), whole(is_merged, 1))}


class Withheld(NamedTuple):
    """What is withheld of tables of [..., levels, groups]."""

    totals: Array
    """[..., levels]."""
    cells: Array


def withheld_in_table(counts: Array) -> Withheld:
    """Decide on tables of levels by groups. The groups' sizes are known, and the last group is the `merged` one."""
    totals = withheld_in_list(counts.sum(-1))
    table = merged(counts.mT, totals[..., None, :]).mT
    in_block = _block(table)
    # Where the merged levels are shown to have no row, there is nothing to withhold.
    of_merged = either(in_block[..., -1:, :], at_least(table[..., -1:, :], 1))
    return Withheld(totals, bit(ops.where(totals[..., None], of_merged, in_block[..., :-1, :])))


def _block(table: Array) -> Array:
    """Return 1 for a table's small cells, and for enough others that rows can move among them with no margin changed.

    That is the corners of a rectangle for each small cell, if those have rows to spare. Otherwise it is whole levels.
    """
    small = bit(is_small(table))
    corners, has_room = _corners(table, small)
    return any_of(small, _CELLS) * bit(ops.where(has_room, corners, _whole_levels(table, small)))


def _corners(table: Array, small: Array) -> tuple[Array, Array]:
    """Return the small cells with their corners in a partner level and a partner group, and whether that will do.

    It does if each small cell could be anything from 1 to 4 with all corners still large. That is so for all of those
    tables alike, so it tells nothing about which one it is.
    """
    in_level = _partner(table, small)[..., None]
    in_group = _partner(table.mT, small.mT)[..., None, :]
    room_above, room_below = small * (MIN_GROUP_ROWS - 1 - table), small * (table - 1)
    beside, beneath = in_group * any_of(small, -1), in_level * any_of(small, -2)
    opposite = in_level * in_group
    needed = (
        in_group * room_above.sum(-1, keepdims=True)
        + in_level * room_above.sum(-2, keepdims=True)
        + opposite * room_below.sum(_CELLS, keepdims=True)
    )
    corners = at_least(beside + beneath + opposite, 1)
    # A small cell in the partner level or group is a corner itself, and so fails this too.
    has_room = 1 - any_of(corners * (1 - at_least(table - needed, MIN_GROUP_ROWS)), _CELLS)
    return either(small, corners), has_room


def _partner(table: Array, small: Array) -> Array:
    """Return 1 at the smallest ample line without a small cell, or else at the largest.

    The merged line goes first, since it is withheld anyway.
    """
    totals, sizes = table.sum(-1), table.sum(-2)
    smallest_size = (ops.smallest(sizes + (1 - at_least(sizes, 1)) * _LAST, 0.25) * sizes).sum(-1, keepdims=True)
    expected = capped(totals, _MAX_FACTOR) * capped(smallest_size, _MAX_FACTOR)
    is_ample = at_least(expected - _AMPLE_ROWS * totals.sum(-1, keepdims=True), 0)
    is_listed = (np.arange(totals.shape[-1]) < totals.shape[-1] - 1).astype(np.int64)
    turn = ops.where(is_ample, totals * is_listed, _LAST - totals) + any_of(small, -1)[..., 0] * _LAST
    return ops.smallest(ops.known_within(turn, 2 * _LAST), 0.25)


def _whole_levels(table: Array, small: Array) -> Array:
    """Return the levels that have a small cell, and the largest, which can make up for any move within them.

    The second largest comes in too, unless just one level has small cells and no move of its rows could make a cell
    of the largest small. All levels do if the margins could pin a cell down.
    """
    totals = table.sum(-1)
    largest = ops.smallest(-totals, 0.25)
    has_small = any_of(small, -1)[..., 0]
    second = ops.smallest(largest * _LAST - totals, 0.25) * at_least(totals, 1)
    with_largest = (table * either(has_small, largest)[..., None]).sum(-2)
    to_spare = with_largest - (totals * has_small).sum(-1, keepdims=True)
    is_short = at_least(table.sum(-2), 1) * (1 - at_least(to_spare, MIN_GROUP_ROWS))
    needs_second = either(any_of(is_short, -1), at_least((has_small + has_small * largest).sum(-1, keepdims=True), 2))
    levels = at_least(has_small + largest + needs_second * second, 1)[..., None]
    cells = table * levels
    by_group = cells.sum(-2, keepdims=True)
    in_block = levels * at_least(by_group, 1)
    is_low = 1 - at_least(by_group - levels.sum(-2, keepdims=True), MIN_GROUP_ROWS - 2)
    # A cell that is known to have at least 4 rows is small only if it has just those.
    least = totals[..., None] + by_group - cells.sum(_CELLS, keepdims=True)
    is_pinned = at_least(least, MIN_GROUP_ROWS - 1) - at_least(least, MIN_GROUP_ROWS)
    everything = at_least(totals, 1)[..., None] * at_least(table.sum(-2, keepdims=True), 1)
    return ops.where(any_of(in_block * (is_low + is_pinned), _CELLS), everything, in_block)


def marked(values: Array, is_withheld: Array) -> Array:
    """Return counts with -1 in place of the withheld ones."""
    return values - is_withheld * (values + 1)
