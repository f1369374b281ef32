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
from .bits import any_of, at_least, bit, capped, either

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
    """Return 1 in a block of levels by groups that covers a table's small cells. All its margins are 0 or large.

    Rows can move around the corners of a block without changing a margin. If the block's own margins are so low as to
    hinder that, it takes in all groups, and then all levels.
    """
    small = bit(is_small(table))
    totals, sizes = table.sum(-1), table.sum(-2)
    levels = _with_partners(any_of(small, -1)[..., 0], totals, sizes)
    groups = _with_partners(any_of(small, -2)[..., 0, :], sizes, totals)
    by_group = (table * levels[..., None]).sum(-2)
    by_level = (table * groups[..., None, :]).sum(-1)

    def is_tight(margins: Array, crossing: Array) -> Array:
        return 1 - at_least(margins - crossing.sum(-1, keepdims=True), MIN_GROUP_ROWS - 2)

    tight_groups, tight_levels = is_tight(by_group, levels), is_tight(by_level, groups)
    has_rows = at_least(by_group, 1)
    needs_groups = any_of(ops.concatenate([groups * tight_groups, levels * tight_levels]), -1)
    needs_levels = needs_groups * any_of(has_rows * tight_groups, -1)
    groups = bit(ops.where(needs_levels, at_least(sizes, 1), ops.where(needs_groups, has_rows, groups)))
    levels = bit(ops.where(needs_levels, at_least(totals, 1), levels))
    return any_of(small, _CELLS) * levels[..., None] * groups[..., None, :]


def _with_partners(has_small: Array, totals: Array, crossing: Array) -> Array:
    """Return the lines of a table that have a small cell, and a partner. `crossing` are the other axis's totals.

    The partner is the smallest line that is ample, or else the largest. The merged line goes first, since it is
    withheld anyway. A second partner comes in only if the first would be alone.
    """
    smallest_crossing = (ops.smallest(crossing + (1 - at_least(crossing, 1)) * _LAST, 0.25) * crossing).sum(-1)
    expected = capped(totals, _MAX_FACTOR) * capped(smallest_crossing, _MAX_FACTOR)[..., None]
    is_ample = at_least(expected - _AMPLE_ROWS * totals.sum(-1, keepdims=True), 0)
    is_listed = (np.arange(totals.shape[-1]) < totals.shape[-1] - 1).astype(np.int64)
    turn = ops.where(is_ample, totals * is_listed, 2 * MAX_ROWS - totals) + (1 - at_least(totals, 1)) * _LAST
    turn = ops.known_within(turn, 2 * _LAST)
    first = ops.smallest(turn, 0.25)
    second = ops.smallest(turn + first * (2 * _LAST), 0.25)
    lines = either(has_small, first)
    return bit(lines + second * (1 - at_least(lines.sum(-1, keepdims=True), 2)))


def marked(values: Array, is_withheld: Array) -> Array:
    """Return counts with -1 in place of the withheld ones."""
    return values - is_withheld * (values + 1)
