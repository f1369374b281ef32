"""The AUC on shares, with what DeLong's variance needs: each row's place among those of the other class.

Rounding gives equal rows slightly different risks, so two risks count as tied if they are within a margin. The rows are
sorted twice, with the second class moved down by that margin and then up. The mean of the two places gives a tie half.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ....schemas.jobs import MAX_ROWS
from ....sharing import ops, precise, sorting
from ....sharing.engine import Engine, Stored, Values
from ....sharing.ops import Array
from ..cells import moments
from ..cells.bits import bit, raised, whole
from ..cells.blocks import map_rows, sum_rows
from .scoring import MAX_SCORE

_MAX_KEY = 4 * MAX_SCORE
_GAIN_BITS = 24


class Concordance(NamedTuple):
    figures: Stored
    """[slots, 3]: the AUC, and the deviation of each class's places. The slots are the groups, and then all rows."""
    ascending: Stored
    """[1, rows]: the cohort's risks in order, each up to the margin too low."""


@dataclass(frozen=True)
class _Keys:
    margin: float

    def of(self, risk: Array, label: Array, members: Array) -> dict[str, Array]:
        """Return both keys, each row's bit for each class, and its group. Rows outside the cohort go last."""
        inside = bit(bit(members).sum(1, keepdims=True))
        keys = ops.known_within(risk, MAX_SCORE) + bit(label) * (self.margin * np.array([-1, 1]))
        return {
            "keys": keys + (1 - inside) * int(2.5 * MAX_SCORE),
            "classes": ops.concatenate([inside - label, label]),
            "group": (bit(members) * np.arange(members.shape[1])).sum(1),
        }


def concordance(engine: Engine, scored: Values, members: Stored, sizes: Stored, margin: float) -> Concordance:
    """Compare the two classes' risks. `sizes` has the rows of each class in each group."""
    count = members.shape[1]
    rows = map_rows(engine, _Keys(margin).of, [scored["risk"], scored["label"], members], work=4 + count)
    keys = engine.join([rows["keys"][None, :, side] for side in (0, 1)], axis=0)
    classes = engine.join([rows["classes"][None]] * 2, axis=0, bound=1)
    order = sorting.sort_order(engine, keys, _MAX_KEY)
    ascending = sorting.arrange(engine, sorting.Order(order.places[:1]), keys[:1])
    overall = by_group = _rows_below(engine, order, classes)
    if count > 1:
        groups = engine.join([rows["group"][None]] * 2, axis=0)
        by_group = _rows_below(
            engine, sorting.sort_order(engine, keys, _MAX_KEY, groups=groups, group_count=count), classes
        )
    scaling = engine.run(_scaling, sizes)
    tables = [by_group, overall, rows["classes"], members]
    sums = sum_rows(engine, _power_sums, tables, scaling["starts"], scaling["gains"], work=30 + 4 * count)["limbs"]
    return Concordance(engine.run(_figures, sums, sizes)["figures"], ascending)


def _rows_below(engine: Engine, order: sorting.Order, classes: Stored) -> Stored:
    """Return [rows, 2]: how many of the other class come before a row of each, added over both orders."""
    so_far = engine.run(_running_sums, sorting.arrange(engine, order, classes))["sums"]
    restored = sorting.restore(engine, order, engine.join([so_far], axis=0, bound=MAX_ROWS))
    return engine.run(_of_other_class, restored)["sums"]


def _running_sums(classes: Array) -> dict[str, Array]:
    return {"sums": classes.cumsum(1)}


def _of_other_class(sums: Array) -> dict[str, Array]:
    return {"sums": sums.sum(0)[:, ::-1]}


def _with_overall(sizes: Array) -> Array:
    sizes = whole(sizes, MAX_ROWS)
    return ops.known_within(ops.concatenate([sizes, sizes.sum(1, keepdims=True)]), MAX_ROWS)


def _scaling(sizes: Array) -> dict[str, Array]:
    others = sizes[::-1]
    gains = precise.reciprocal(raised(_with_overall(others), 1), 1, MAX_ROWS, _GAIN_BITS + 16)
    return {"starts": 2 * (others.cumsum(1) - others).mT, "gains": precise.shifted(gains, _GAIN_BITS - 1).mT}


def _power_sums(
    by_group: Array, overall: Array, classes: Array, members: Array, starts: Array, gains: Array
) -> dict[str, Array]:
    members, classes = whole(members, 1), whole(classes, 1)
    start, gain = (precise.matmul(members, each, 2**_GAIN_BITS * 2) for each in (starts, gains[:-1]))
    sums = []
    for below, factor, slots in [
        (by_group - start, gain, members),
        (overall, gains[-1:], bit(members.sum(1)[:, None])),
    ]:
        below = precise.product(whole(below, 2 * MAX_ROWS), classes, 2 * MAX_ROWS)
        places = precise.shifted(precise.product(below, factor, 2**_GAIN_BITS * 2), -_GAIN_BITS)
        sums.append(moments.power_sums(places, slots))
    return {"limbs": ops.concatenate(sums)}


def _figures(limbs: Array, sizes: Array) -> dict[str, Array]:
    mean, sd = moments.moments_of(limbs, _with_overall(sizes))
    return {"figures": ops.concatenate([mean[1:], sd], axis=0).mT}
