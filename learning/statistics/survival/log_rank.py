"""The log-rank test of whether some groups survive alike.

At a time with d events among n rows at risk, of which a group has the share p, that group expects d p of them. The
covariance of two groups' events there is -p p' d (n - d) / (n - 1).
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ....sharing import ops, precise
from ....sharing.blocks import map_rows
from ....sharing.engine import Engine, Stored, Values
from ....sharing.ops import Array
from .chi_square import ChiSquare
from .columns import Block, is_positive, masked, sums_ahead
from .follow_up import Timeline

_INVERSE_BITS = 44
_SHARE_BITS = 22
_ROW_BYTES = 1400
_GROUP_BYTES = 96


@dataclass(frozen=True)
class _Test:
    rows: int

    def sums(self, block: Block) -> Block:
        by_group, events = (precise.whole(block[name], self.rows) for name in ("at_risk", "events"))
        at_risk = precise.total(precise.fine(block["at_risk"], 0, self.rows), 1, self.rows)
        both = ops.concatenate([at_risk[None], (at_risk - 1)[None]], 0)
        at_least_one = 1 + precise.product(both - 1, is_positive(both, self.rows))
        inverses = precise.reciprocal(precise.fine(at_least_one, 0, self.rows), 1, max(self.rows, 2), _INVERSE_BITS)
        shares = precise.rounded(precise.product(by_group, inverses[0][:, None], 1.01), _SHARE_BITS)
        survivors = precise.total(by_group, 1, self.rows) - events
        for_ties = precise.rounded(precise.product(survivors, inverses[1], 2.1), _SHARE_BITS)
        weights = precise.rounded(precise.product(events, for_ties, self.rows), 16)
        weighted = precise.rounded(precise.product(weights[:, None], shares, self.rows), 16)
        return {
            "expected": precise.matmul(events[None], shares, 1.01 * self.rows),
            "products": precise.matmul(weighted.mT, shares, 1.01 * self.rows)[None],
        }

    def totals(self, sums: Block, events: Array, may_test: Array) -> Block:
        expected, products = (precise.total(sums[name], 0, 1.01 * self.rows) for name in ("expected", "products"))
        excess = precise.fine(events, 0, self.rows) - expected
        # With its diagonal, a row would add up to the expected events, and so give a withheld number of events back.
        products = products * (1 - np.eye(events.shape[0], dtype=np.int64))
        return masked({"excess": excess, "products": products}, precise.whole(may_test, 1))


def log_rank_sums(engine: Engine, timeline: Timeline, rows: Values, events: Stored, may_test: Stored) -> Values:
    """Return what `read_log_rank` needs, or zeros unless the bit `may_test` is set.

    The timeline is that of the whole cohort. `rows` has their "members" and "events", and `events` each group's total.
    """
    test = _Test(len(timeline.groups))
    counts = timeline.ties.totals(timeline.in_order(rows))
    by_tie = sums_ahead(engine, {"at_risk": counts["members"]}) | {"events": counts["events"]}
    sums = map_rows(engine, test.sums, by_tie, row_bytes=_ROW_BYTES + _GROUP_BYTES * len(events))
    return engine.run(test.totals, sums, events, may_test)


def read_log_rank(released: Mapping[str, np.ndarray]) -> ChiSquare | None:
    """Return the test, or None unless at least two groups are at risk at an event."""
    products = (released["products"] + released["products"].T) / 2
    covariance = np.diag(products.sum(1)) - products
    variances = covariance.diagonal()
    # The groups' excesses add up to zero, so the largest is left out.
    compared = [group for group in np.argsort(variances)[:-1] if variances[group] > 2.0**-18]
    if not compared:
        return None
    excess = released["excess"][compared]
    statistic = float(excess @ np.linalg.solve(covariance[np.ix_(compared, compared)], excess))
    return ChiSquare.of(statistic, len(compared))
