"""Neural gas (Martinetz and others; Eq. 6 of the HPSO paper), in batches.

A row pulls at every centre, with a weight of exp(-rank / range). The range shrinks until only the nearest
centre is pulled, which is k-means. The early wide pull gathers centres that started in poor places.
"""

import math
from dataclasses import dataclass

import numpy as np

from ..sharing import ops
from ..sharing.ops import Array
from .base import Schedule, State
from .kmeans import KMeans

_LAST_RANGE = 0.05
_DAMPING = 2.0**-4  # keeps a centre that nothing pulls at from dividing by zero, and biases no fixed point


@dataclass(frozen=True)
class NeuralGas(KMeans):
    def schedule(self, step: int, steps: int, batch_size: int) -> Schedule:
        first = math.sqrt(self.training.clusters) / 2
        reach = first * (_LAST_RANGE / first) ** min(1.0, 1.5 * (step + 1) / steps)
        by_rank = np.exp(-np.arange(self.training.clusters) / reach)
        return super().schedule(step, steps, batch_size) | {"by_rank": by_rank}

    def weights(self, ranks: Array, nearest: Array, schedule: State) -> Array:
        return ops.lookup(schedule["by_rank"], ranks)

    def one_over(self, totals: Array, rows: int) -> Array:
        return ops.reciprocal(totals + _DAMPING, _DAMPING, rows + 1)
