"""Neural gas (Martinetz and others; Eq. 6 of the HPSO paper), in batches.

A row pulls at every centre, with a weight of exp(-rank / range). The range shrinks until only the nearest
centre is pulled, which is k-means. The early wide pull gathers centres that started in poor places.
It also drags a centre off a small, far cluster, so every second copy has a range of zero from the start.
"""

import math
from dataclasses import dataclass

import numpy as np

from ...sharing import ops
from ...sharing.ops import Array
from .base import Schedule, State
from .kmeans import KMeans

_OWN_PULL = 0.5
"""A centre pulls at itself with this weight. So one without rows stays put, and no resting place moves."""


@dataclass(frozen=True)
class NeuralGas(KMeans):
    def schedule(self, step: int, steps: int, batch_size: int) -> Schedule:
        # This is exp(-1 / range). It comes from sums and products, so that all machines agree on every bit.
        left = max(0.0, 1 - 1.5 * (step + 1) / steps)
        ratio = left * left / (1 + 2 / math.sqrt(self.training.clusters))
        by_rank = np.cumprod([1.0] + [ratio] * (self.training.clusters - 1))
        return super().schedule(step, steps, batch_size) | {"by_rank": by_rank}

    def pulls(self, farness: Array, schedule: State) -> tuple[Array, Array]:
        ranks, narrow = ops.ranks(farness), (np.arange(farness.shape[-3]) % 2)[:, None, None]
        nearest = ops.lookup(np.arange(self.training.clusters) == 0, ranks)
        return ops.lookup(schedule["by_rank"], ranks) * (1 - narrow) + nearest * narrow, nearest

    def way_to_mean(self, centres: Array, sums: Array, totals: Array, rows: int) -> Array:
        return (sums + _OWN_PULL * centres) * ops.reciprocal(totals + _OWN_PULL, _OWN_PULL, rows + 1) - centres
