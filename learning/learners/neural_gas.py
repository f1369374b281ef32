"""Neural gas (Martinetz and others; Eq. 6 of the HPSO paper), in batches.

A row pulls at every centre, with a weight of exp(-rank / range). The range shrinks until only the nearest
centre is pulled, which is k-means. The early wide pull gathers centres that started in poor places.
It also drags a centre off a small, far cluster, so half of the copies have a range of zero from the start.
"""

import math

import numpy as np

from ...sharing import ops
from ...sharing.ops import Array
from .base import MAX_UNITS_PER_STEP, Schedule
from .kmeans import KMeans

_OWN_PULL = 0.5
"""A centre pulls at itself with this weight. So one without rows stays put, and no resting place moves."""


class NeuralGas(KMeans):
    """k-means in which a row pulls at every centre, by its rank."""

    name = "neural-gas"
    batch_work = MAX_UNITS_PER_STEP
    min_heat_steps = 30

    @property
    def work_per_row(self) -> int:
        return 1 + self.clusters**2 // 4 + self.features // 16

    def default_steps(self) -> int:
        if self.copies == 1 or self.search:
            return 2 * super().default_steps()
        return super().default_steps() + self.min_heat_steps - KMeans.min_heat_steps

    def schedule(self, step: int, steps: int, batch_size: int) -> Schedule:
        """Return the rate, and the pull at each rank."""
        remaining = max(0.0, 1 - 1.5 * (step + 1) / steps)
        # This is exp(-1 / range). It comes from sums and products, so that all machines agree on every bit.
        ratio = remaining * remaining / (1 + 2 / math.sqrt(self.clusters))
        pull_by_rank = np.cumprod([1.0] + [ratio] * (self.clusters - 1))
        return {**super().schedule(step, steps, batch_size), "pull_by_rank": pull_by_rank}

    def pulls(self, remoteness: Array, schedule: Schedule) -> tuple[Array, Array]:
        copies = remoteness.shape[-3]
        with_range = (copies + 1) // 2
        ranks = ops.ranks(remoteness[..., :with_range, :, :])
        pulls = ops.lookup(schedule["pull_by_rank"], ranks)
        nearest = ops.lookup(np.arange(self.clusters) == 0, ranks)
        if copies == 1:
            return pulls, nearest
        others = ops.smallest(remoteness[..., with_range:, :, :])
        return ops.concatenate([pulls, others], -3), ops.concatenate([nearest, others], -3)

    def way_to_mean(self, centres: Array, sums: Array, total_pulls: Array, rows: int) -> Array:
        weighted_sums = sums + _OWN_PULL * centres
        return weighted_sums * ops.reciprocal(total_pulls + _OWN_PULL, _OWN_PULL, rows + 1) - centres
