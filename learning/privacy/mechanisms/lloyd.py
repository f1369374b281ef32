"""Noisy steps of k-means.

In each step, every row adds its clipped offset from its nearest centre to that centre's sum, and a constant to its
count. The centre then moves by the noisy sum over the noisy count. No centre starts on a row: the first step finds the
mean of all rows, and over twice as many centres as are wanted start at public places around it. Halfway, the best
spread of those are chosen, as k-means++ would choose them. That escapes most of the poor optima.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ....sharing import ops
from ....sharing.engine import Engine, Stored, Values
from ....sharing.ops import Array, PublicArray, squared_length
from ...learners.kmeans import KMeans
from ..gate import Gate
from .clipping import EDGES, LIFT, MAX_NORM, checked_vectors, lifted_factors
from .counting import NoisyCohort, as_of_all_rows
from .rows import LAST_PLACE, MAX_LENGTH, PrivateRows, Row, RowLayout, Sums

COUNT_INPUT = 0.25
"""What a row adds to its cluster's count. Counts need less of the noise's budget than sums do."""

_FIRST_DISTANCE = 0.1
_MIN_COUNT_DEVIATIONS = 4
_MAX_CANDIDATES = 64
_FARTHEST = 16.0
_MIN_FRACTION = 2.0**-12
_MAX_FRACTION = 4.0


@dataclass(frozen=True)
class NoisyLloyd:
    """The steps of private k-means, on scaled features."""

    learner: KMeans
    layout: RowLayout
    clip: float

    @property
    def candidates(self) -> int:
        return min(2 * self.learner.clusters + 2, _MAX_CANDIDATES)

    @property
    def work_per_row(self) -> int:
        return 1 + self.candidates**2 // 4 + len(EDGES) + self.learner.features // 4

    def nearest(self, rows: Array, centres: Array) -> tuple[Row, Array, Array]:
        """Return a block's parts, 1 at each row's nearest centre, and its offset from there."""
        centres = checked_vectors(centres)
        row = self.layout.split(rows)
        remoteness = squared_length(centres).mT - 2 * (row.x @ centres.mT)
        nearest = ops.smallest(ops.known_within(remoteness, MAX_NORM * (MAX_NORM + 2 * MAX_LENGTH)))
        return row, nearest, row.x - ops.known_within(nearest @ centres, MAX_NORM)

    def squared_distances(self, offsets: Array) -> Array:
        return ops.known_within(squared_length(offsets), (MAX_NORM + MAX_LENGTH) ** 2)

    def clipped_sums(self, rows: Array, centres: Array) -> Array:
        """Return each cluster's sum of clipped offsets, followed by its count."""
        row, nearest, offsets = self.nearest(rows, centres)
        factors = lifted_factors(self.squared_distances(offsets), self.clip, row)
        clipped = ops.known_within(offsets * factors, 1.01 * LIFT * self.clip)
        sums = (nearest.mT @ clipped) * np.array(1 / LIFT)
        counts = row.weighted(nearest).sum(0)[:, None] * np.array(COUNT_INPUT)
        return ops.concatenate([sums, counts]).reshape(-1)

    def cluster_sums(self, rows: PrivateRows, centres: Stored) -> Sums:
        size = len(centres) * (self.learner.features + 1)
        reach = math.hypot(self.clip, COUNT_INPUT)
        return rows.add_up(self.clipped_sums, centres, size=size, reach=reach, work_per_row=self.work_per_row)

    def move(self, centres: Array, noisy: Array, to_fraction: PublicArray, floor: Array | float) -> dict[str, Array]:
        """Return the next centres. A count that could be all noise is raised, so that its centre hardly moves."""
        by_cluster = ops.within(noisy.reshape(centres.shape[0], -1) * to_fraction, 4 * _MAX_FRACTION)
        fractions = by_cluster[:, -1:] * round(1 / COUNT_INPUT)
        shortfall = fractions - floor
        raised = fractions - ops.negative(shortfall) * shortfall
        inverse = ops.reciprocal(raised, _MIN_FRACTION / 2, _MAX_FRACTION)
        return {"centres": centres + by_cluster[:, :-1] * inverse, "fractions": fractions}

    def train(
        self, rows: PrivateRows, gate: Gate, people: int, part: Fraction, cohort: NoisyCohort | None = None
    ) -> Stored:
        """Return the scaled centres. The steps spend `part` of the job's rho."""
        engine = rows.engine
        learner = self.learner
        step_part = part / (learner.steps + 1)
        state = self._step(rows, gate, engine.constant(np.zeros((1, learner.features))), people, step_part, cohort)
        directions = np.random.RandomState(learner.seed).normal(size=(self.candidates, learner.features))
        offsets = _FIRST_DISTANCE * directions / np.sqrt(np.square(directions).sum(1, keepdims=True) + LAST_PLACE)
        centres = engine.run(_shifted, state["centres"], offsets)["centres"]
        for number in range(learner.steps):
            state = self._step(rows, gate, centres, people, step_part, cohort)
            is_halfway = number == (learner.steps - 1) // 2
            centres = self._spread_out(engine, state) if is_halfway else state["centres"]
            gate.progress(number + 1, {})
        return centres

    def _spread_out(self, engine: Engine, candidates: Values) -> Stored:
        """Choose centres one by one, each time that with the most rows times squared distance from those chosen."""
        distances = engine.constant(np.full((self.candidates, 1), _FARTHEST))
        chosen = []
        for _ in range(self.learner.clusters):
            choice = engine.run(_choose, candidates, distances)
            distances = choice["distances"]
            chosen.append(choice["centre"])
        return engine.join(chosen, axis=0)

    def _step(
        self, rows: PrivateRows, gate: Gate, centres: Stored, people: int, part: Fraction, cohort: NoisyCohort | None
    ) -> Values:
        sums = self.cluster_sums(rows, centres)
        # With this count, the noise moves a centre by less than the limit.
        deviation = gate.deviation(sums.sensitivity, part)
        min_count = max(5.0, deviation * max(_MIN_COUNT_DEVIATIONS, 2 * math.sqrt(self.learner.features) / self.clip))

        def for_people(count: int) -> dict[str, float]:
            # Counts are taken as fractions of this, which no noise brings far above 1.
            whole = max(count, 8 * min_count)
            return {"part": count / whole, "floor": max(min_count / whole, _MIN_FRACTION)}

        noisy = gate.noisy(*sums, part)
        if cohort is None:
            settings = for_people(people)
            return rows.engine.run(self.move, centres, noisy, settings["part"] / people, settings["floor"])
        secrets = cohort.size.settings(for_people)
        noisy = as_of_all_rows(noisy, cohort.size, secrets["part"])
        return rows.engine.run(self.move, centres, noisy, 1 / people, secrets["floor"])

    def as_model(self, centres: Array) -> dict[str, Array]:
        """Return the learner's own flat "parameters"."""
        return {"parameters": centres.reshape(-1) * np.array(1 / self.layout.scale)}


def _shifted(mean: Array, offsets: PublicArray) -> dict[str, Array]:
    return {"centres": mean + offsets}


def _choose(candidates: dict[str, Array], distances: Array) -> dict[str, Array]:
    """Return the next centre, and each candidate's squared distance from the nearest that is chosen."""
    centres = checked_vectors(candidates["centres"])
    distances = ops.within(distances, _FARTHEST)
    fractions = ops.within(candidates["fractions"], _MAX_FRACTION)
    # A noisy count may be negative, and a chosen candidate must not come before it.
    weights = fractions - ops.negative(fractions) * fractions + 2.0**-10
    centre = ops.smallest(-(weights * distances).mT) @ centres
    return {"centre": centre, "distances": ops.minimum(distances, squared_length(centres - centre))}
