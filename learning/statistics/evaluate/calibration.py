"""Counts each class, and adds up the predicted risks, in tenths of the cohort by risk.

On other people's rows, neighbouring tenths are joined until no class has 1 to 4 rows in a bin. The groups all share
their bins, each of which is a run of the overall ones. So no difference of two counts is a small cell either.
"""

from dataclasses import dataclass

import numpy as np

from ....schemas.jobs import MAX_ROWS
from ....sharing import ops, precise
from ....sharing.engine import Engine, Stored, Values
from ....sharing.ops import Array
from ..cells.bits import any_of, bit, floor, whole
from ..cells.blocks import sum_rows
from ..cells.withholding import merged
from ..cohorts import is_small
from ..describe.ranking import at_ranks

BINS = 10
_SHARE_BITS = 32


def _ranks(count: Array) -> dict[str, Array]:
    shares = np.ceil(np.arange(1, BINS) / BINS * 2**_SHARE_BITS).astype(np.int64)
    positions = precise.shifted((whole(count, MAX_ROWS) - 1) * shares, -_SHARE_BITS)
    return {"ranks": floor(precise.rounded(positions, 16) + 1 / (2 * BINS))[None]}


@dataclass(frozen=True)
class _Binner:
    margin: float

    def sums(
        self, risk: Array, label: Array, chance: Array, members: Array, is_foreign: np.ndarray, edges: Array
    ) -> dict[str, Array]:
        """Return [5, ends, groups], up to each bin's end: each class, the risks, and each class of others' rows."""
        # Equal rows stay together.
        below = ops.negative(ops.known_within(risk - edges, 2.0**13) - 1.5 * self.margin)
        below = ops.concatenate([below, below[:, :1] * 0 + 1])
        classes = ops.concatenate([1 - bit(label), bit(label)])
        terms = ops.concatenate([classes, ops.known_within(chance, 1.001), classes * is_foreign])
        by_bin = precise.product(terms[:, :, None], below[:, None], 1.001).reshape(risk.shape[0], -1)
        sums = precise.matmul(by_bin.mT, whole(members, 1), 1.001 * risk.shape[0])
        return {"sums": sums.reshape(terms.shape[1], BINS, -1)}


def binned(
    engine: Engine,
    scored: Values,
    members: Stored,
    is_foreign: np.ndarray,
    ascending: Stored,
    count: Stored,
    margin: float,
) -> Stored:
    """Return the running sums over the tenths. `ascending` are the risks in order, and `count` how many there are."""
    edges = at_ranks(engine, ascending, engine.run(_ranks, count)["ranks"])
    tables = [scored["risk"], scored["label"], scored["losses"][:, 2:], members, is_foreign]
    return sum_rows(engine, _Binner(margin).sums, tables, edges, work=8 * BINS + members.shape[1])["sums"]


def _ends(counts: Array, may_end: Array | None = None) -> Array:
    """Return where bins end, given running counts of [cells, tenths]. Each ends as early as it can."""
    running = ops.concatenate([counts[:, :1] * 0, counts])
    is_clean = 1 - any_of(is_small(running[:, None, :] - running[:, :, None]), 0)[0]
    fits = is_clean[:, 1:] * is_clean[1:, -1]
    fits = fits if may_end is None else fits * may_end
    begins_at = is_clean[0, :1]
    ends = []
    for tenth in range(BINS):
        ends.append(bit((begins_at * fits[: tenth + 1, tenth]).sum(0, keepdims=True)))
        begins_at = bit(ops.concatenate([begins_at * (1 - ends[-1]), ends[-1]]))
    return ops.concatenate(ends)


def released_bins(sums: Array, is_merged: Array, is_shown: Array) -> dict[str, Array]:
    """Return [slots, 3, tenths] of running sums, which are zero except where a slot that `is_shown` has a bin's end."""
    others = whole(sums[3:], MAX_ROWS)
    overall = _ends(others.sum(-1))
    in_groups = _ends(merged(others, whole(is_merged, 1)).mT.reshape(-1, BINS), overall)
    ends = ops.concatenate([in_groups[None]] * sums.shape[-1] + [overall[None]], axis=0) * whole(is_shown, 1)[:, None]
    slots = ops.concatenate([sums[:3], sums[:3].sum(-1, keepdims=True)]).reshape(3 * BINS, -1).mT.reshape(-1, 3, BINS)
    return {"bins": precise.product(slots, ends[:, None], MAX_ROWS), "ends": ends}
