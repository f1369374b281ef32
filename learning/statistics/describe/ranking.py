"""Finds the values at secret ranks, in each of some lists, overall and within groups.

One sort orders a list. A stable partition for each bit of the group's number then brings the groups together.
"""

import math
from dataclasses import dataclass

import numpy as np

from ....schemas.jobs import MAX_ROWS
from ....sharing import ops, precise, sorting
from ....sharing.engine import Engine, Stored
from ....sharing.ops import Array
from ..cells.bits import at_least, bit, increments, whole
from ..cells.blocks import map_rows
from ..recipes import MAX_VALUE


def _keys(values: Array, known: Array, groups: Array) -> dict[str, Array]:
    """Return the values with the missing ones last, and the bits of each row's group. A row in none joins the last."""
    count = groups.shape[1]
    digits = np.arange(count)[:, None] >> np.arange(max(1, (count - 1).bit_length())) & 1
    keys = precise.product(values - MAX_VALUE, whole(known, 1), 2 * MAX_VALUE) + MAX_VALUE
    codes = (bit(groups)[:, :, None] * (digits - digits[-1])).sum(1) + digits[-1]
    return {"keys": ops.known_within(keys, MAX_VALUE), "codes": codes}


def sorted_lists(engine: Engine, values: Stored, known: Stored, groups: Stored) -> tuple[Stored, Stored]:
    """Return [lists, rows] for values of [rows, lists]: in ascending order, and by group first.

    Missing values, and rows outside the cohort, come at the end of their list or group.
    """
    lists, count = values.shape[1], groups.shape[1]
    rows = map_rows(engine, _keys, [values, known, groups], work=2 * lists + count)
    keys = engine.join([rows["keys"][None, :, place] for place in range(lists)], axis=0)
    order = sorting.sort_order(engine, keys, MAX_VALUE)
    if count == 1:
        ascending = sorting.arrange(engine, order, keys)
        return ascending, ascending
    table = engine.join([keys[..., None], engine.join([rows["codes"][None]] * lists, axis=0)], axis=-1)
    del rows, keys
    table = sorting.arrange(engine, order, table)
    ascending = engine.join([table[..., 0]], axis=0)
    while table.shape[-1] > 1:
        order = sorting.partition_order(engine, table[..., 1])
        table = sorting.arrange(engine, order, engine.join([table[..., :1], table[..., 2:]], axis=-1))
    return ascending, table[..., 0]


@dataclass(frozen=True)
class _Grid:
    """A list that is folded into lines, so that a rank takes a comparison for each line and for each place in one."""

    lines: int
    width: int

    def pick(self, table: Array, ranks: Array) -> dict[str, Array]:
        ranks = whole(ranks, 2 * MAX_ROWS)
        flat = ranks.reshape(ranks.shape[0], -1, 1)
        in_line = bit(increments(1 - at_least(flat - self.width * np.arange(self.lines + 1), 0))[..., 1:])
        place = flat - (in_line * (self.width * np.arange(self.lines))).sum(-1, keepdims=True)
        at_place = bit(increments(1 - at_least(place - np.arange(self.width), 1)))
        picked = precise.product(precise.matmul(in_line, table, MAX_VALUE), at_place, MAX_VALUE)
        return {"values": precise.total(picked, -1, MAX_VALUE).reshape(*ranks.shape)}


def at_ranks(engine: Engine, lists: Stored, ranks: Stored) -> Stored:
    """Return each list's values at ranks of [lists, ...], which count from 0. Outside the list it gives 0."""
    count, rows = lists.shape
    width = math.isqrt(rows)
    lines = math.ceil(rows / width)
    padded = engine.join([lists, engine.constant(np.zeros((count, lines * width - rows)))], axis=1)
    return engine.run(_Grid(lines, width).pick, padded.reshape(count, lines, width), ranks)["values"]
