"""k-means, in batches: each centre moves to the mean of the rows that are nearest to it.

Distances, ranks, assignments and counts all stay secret. A centre without rows has nothing pulling at it,
so it stays where it is, and nobody learns that it was empty.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...sharing import ops
from ...sharing.engine import Stored
from ...sharing.ops import Array
from ...sharing.ring import Shape
from ..training.folds import Folds, cell_bound
from .base import Learner, Schedule, State, squared_length
from .seeding import spread_out_rows


def _distances(x: Array, farness: Array, nearest: Array) -> Array:
    return squared_length(x) + (nearest * farness).sum(-1, keepdims=True)


@dataclass(frozen=True)
class KMeans(Learner):
    remedy: ClassVar[str] = "Check the table for extreme values."

    @property
    def layout(self) -> dict[str, Shape]:
        return {"centres": (self.training.clusters, self.training.features)}

    @property
    def limit(self) -> float:
        return max(64.0, self.fence * (2 if self.training.search else 1))

    @property
    def fence(self) -> float:
        return cell_bound(self.training.rows)

    @property
    def work_a_row(self) -> int:
        return 1 + self.training.clusters**2 // 4 + self.training.features // 16

    def start(self, data: Folds, copies: int, random: np.random.RandomState) -> Stored:
        centres = spread_out_rows(data, self.training.features, self.training.clusters, copies, random)
        return centres.reshape(*centres.shape[:2], -1)

    def schedule(self, step: int, steps: int, batch_size: int) -> Schedule:
        """Where a batch is only part of the rows, the last steps average over their batches."""
        averaged = 0 if batch_size == self.training.rows else max(0, step - 2 * steps // 3)
        return {"rate": self.training.learning_rate / (1 + averaged)}

    def answer(self, parameters: Array, x: Array) -> Array:
        """The row's squared length less its squared distance, which needs only one product."""
        centres = self.unpack(parameters)["centres"]
        return 2 * (x @ centres.mT) - squared_length(centres).mT

    def judge(self, parameters: Array, x: Array, y: Array) -> State:
        farness = -self.answer(parameters, x)
        nearest = ops.smallest(farness)
        return {"loss": _distances(x, farness, nearest), "shares": nearest}

    def pulls(self, farness: Array, schedule: State) -> tuple[Array, Array]:
        """How hard each row pulls at each centre, and 1 for its nearest."""
        nearest = ops.smallest(farness)
        return nearest, nearest

    def way_to_mean(self, centres: Array, sums: Array, totals: Array, rows: int) -> Array:
        return (sums - totals * centres) * ops.reciprocal(totals, 1, rows)

    def step(self, state: State, rows: Array, schedule: State) -> State:
        parameters = ops.within(state["parameters"], self.limit)
        farness, centres = -self.answer(parameters, rows), self.unpack(parameters)["centres"]
        weights, nearest = self.pulls(farness, schedule)
        sums, totals = weights.mT @ rows, weights.sum(-2)[..., None]
        move = self.way_to_mean(centres, sums, totals, rows.shape[-2]) * schedule["rate"]
        loss = _distances(rows, farness, nearest).sum((-2, -1))
        return {"parameters": self.pack({"centres": centres + move}), "loss": loss}
