"""k-means, in batches: each centre moves to the mean of the rows that are nearest to it.

Distances, ranks, assignments and counts all stay secret. A centre without rows has nothing pulling at it,
so it stays where it is, and nobody learns that it was empty.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from ...schemas.errors import InputError
from ...schemas.jobs import ReleasePolicy
from ...schemas.options import Help
from ...schemas.wording import phrase
from ...sharing import ops
from ...sharing.engine import Stored, Values
from ...sharing.ops import Array, squared_length
from ...sharing.ring import Shape
from ..columns import Extent, Feature, Rescaling, TableShape, Units
from ..privacy.cluster_means import means_of_clusters
from ..training.folds import Folds
from ..training.resolution import FINEST_GAP, rounding_error
from ..training.stacking import cell_bound
from .base import Explanation, Fit, Learner, RowScores, Schedule, State
from .far_rows import FarRows, far_rows
from .options import MODEL, SearchOptions
from .restarts import best_restarts
from .seeding import MAX_CANDIDATES, spread_out_rows

if TYPE_CHECKING:
    from ..training.stepping import Stepper
    from ..training.stopping import ShouldStop

MAX_BATCH_ROWS = 2000  # a cluster's sum, times one over its count, must fit the ring

_FINALISTS = 2
_FINEST_SAMPLED_GAP = 2.0**-8
# Squared distances are compared to within 2^-16. That decides a fit only if both of these are undercut.
_RESOLVED_LOSS = 2.0**-13
_RESOLVED_SEPARATION = 2.0**-9

Clusters = Annotated[int, Field(ge=1, le=64)]


class ClusterOptions(SearchOptions):
    clusters: Annotated[Clusters | None, Help(MODEL, "K", "How many clusters to find.")] = None
    same_units: Annotated[bool, Help(MODEL, None, "Cluster without standardising each column.")] = False

    @model_validator(mode="after")
    def _check_clusters(self) -> Self:
        if not self.clusters:
            raise InputError(phrase("Say how many clusters to find, with {clusters}."), field="clusters")
        if self.learning_rate and self.learning_rate > 1:
            raise InputError(
                "A centre can move at most all the way.",
                field="learning_rate",
                remedy=phrase("Give a {learning_rate} of 1 or less."),
            )
        return self


def _squared_distances(x: Array, remoteness: Array, nearest: Array) -> Array:
    """Return each row's squared distance from its nearest centre."""
    return squared_length(x) + (nearest * remoteness).sum(-1, keepdims=True)


def _far_rows_beyond_sample(data: Folds, random: np.random.RandomState) -> FarRows | None:
    """Return the far rows of a table that is longer than the sample of first centres, and None for any other."""
    return far_rows(data, random) if data.min_rows > MAX_CANDIDATES else None


class KMeans(Learner[ClusterOptions, State]):
    """Mini-batch k-means. A centre's remoteness from a row is their squared distance less the row's squared length."""

    name = "kmeans"
    options = ClusterOptions
    needs_target = False
    range_remedy = "Check the table for extreme values."
    batch_work: ClassVar[int] = 100_000
    """What a default step may cost, counted in sigmoids."""
    min_heat_steps: ClassVar[int] = 15

    clusters: Clusters = 1

    @classmethod
    def own_settings(cls, options: ClusterOptions, shape: TableShape, policy: ReleasePolicy) -> dict[str, Any]:
        return {"clusters": options.clusters}

    def default_copies(self) -> int:
        return min(10, max(2, 120 // self.clusters))

    def default_batch_size(self) -> int:
        return max(64, min(1000, self.batch_work // self.batch_work_per_row))

    def default_steps(self) -> int:
        steps = 30 if self.batch_size == self.rows else 60
        return steps // 5 if self.search else steps

    def default_learning_rate(self) -> float:
        return 1.0

    def rescaling(self, options: ClusterOptions, extent: Extent) -> Rescaling:
        return Rescaling(stretch=extent.widest if options.same_units else 1.0)

    @property
    def layout(self) -> dict[str, Shape]:
        return {"centres": (self.clusters, self.features)}

    @property
    def work_per_row(self) -> int:
        return 1 + self.clusters + self.features // 16

    @property
    def centre_count(self) -> int:
        return self.clusters

    @property
    def parameter_limit(self) -> float:
        return max(64.0, self.swarm_limit * (2 if self.search else 1))

    @property
    def swarm_limit(self) -> float:
        return cell_bound(self.rows)

    @property
    def finest_gap(self) -> float:
        # In batches, a far row that has no centre of its own drags another away each time it is drawn.
        return 2 * FINEST_GAP if self.rows <= MAX_CANDIDATES else _FINEST_SAMPLED_GAP

    @property
    def compares_distances(self) -> bool:
        return True

    def check(self) -> None:
        super().check()
        if self.batch_size > MAX_BATCH_ROWS:
            raise InputError(
                f"Clusters are found in batches of at most {MAX_BATCH_ROWS:,} rows.",
                field="batch_size",
                remedy=phrase("Lower {batch_size}."),
            )

    def describe(self) -> str:
        return f"{self.clusters} clusters"

    def initial_parameters(self, data: Folds, copies: int, random: np.random.RandomState) -> Stored:
        return self._seeds(data, copies, random, _far_rows_beyond_sample(data, random))

    def _seeds(self, data: Folds, copies: int, random: np.random.RandomState, far: FarRows | None) -> Stored:
        centres = spread_out_rows(data, self.features, self.clusters, copies, random, far)
        return centres.reshape(*centres.shape[:2], -1)

    def optimise(self, stepper: "Stepper", should_stop: "ShouldStop") -> Values:
        """Train all restarts for the first steps, the *heat*, and only the best two for the rest."""
        if self.copies == 1:
            return super().optimise(stepper, should_stop)
        data = stepper.data
        far = _far_rows_beyond_sample(data, stepper.random)
        heat = self.replace(steps=min(self.steps, max(self.min_heat_steps, self.steps // 4)))
        seeds = self._seeds(data, self.copies, stepper.random, far)
        parameters, has_stopped = stepper.train(heat, seeds, should_stop)
        if self.steps > heat.steps and not has_stopped:
            final = self._final(self.steps - heat.steps)
            if self.copies > _FINALISTS:
                parameters = best_restarts(self, data, parameters, far, _FINALISTS, stepper.random)
            parameters = stepper.train(final, parameters, should_stop).parameters
        return {"parameters": best_restarts(self, data, parameters, far, 1, stepper.random)}

    def _final(self, steps: int) -> "KMeans":
        """Return the settings after the heat. They are plain k-means, whose cheaper steps can take larger batches."""
        final = KMeans.model_validate(self.model_dump() | {"steps": steps})
        if self.batch_size != self.without_folds().default_batch_size():
            return final
        return final.replace(batch_size=min(self.rows, max(self.batch_size, final.default_batch_size())))

    def schedule(self, step: int, steps: int, batch_size: int) -> Schedule:
        """Return the rate. Where a batch is only part of the rows, the last third of the steps are averaged."""
        averaged_steps = 0 if batch_size == self.rows else max(0, step - 2 * steps // 3)
        return {"rate": self.learning_rate / (1 + averaged_steps)}

    def predict(self, parameters: Array, x: Array) -> Array:
        """Return minus each centre's remoteness, which needs only one product."""
        centres = self.unpack_arrays(parameters)["centres"]
        return 2 * (x @ centres.mT) - squared_length(centres).mT

    def score_rows(self, parameters: Array, x: Array, y: Array) -> RowScores:
        remoteness = -self.predict(parameters, x)
        nearest = ops.smallest(remoteness)
        return RowScores(loss=_squared_distances(x, remoteness, nearest), shares=nearest)

    def pulls(self, remoteness: Array, schedule: Schedule) -> tuple[Array, Array]:
        """Return how hard each row pulls at each centre, and 1 for its nearest."""
        nearest = ops.smallest(remoteness)
        return nearest, nearest

    def way_to_mean(self, centres: Array, sums: Array, total_pulls: Array, rows: int) -> Array:
        """Return the vector from each centre to the weighted mean of the rows that pull at it."""
        return (sums - total_pulls * centres) * ops.reciprocal(total_pulls, 1, rows)

    def step(self, state: State, rows: Array, schedule: Schedule) -> tuple[State, Array]:
        parameters = ops.within(state["parameters"], self.parameter_limit)
        remoteness = -self.predict(parameters, rows)
        centres = self.unpack_arrays(parameters)["centres"]
        pulls, nearest = self.pulls(remoteness, schedule)
        sums = pulls.mT @ rows
        total_pulls = pulls.sum(-2)[..., None]
        move = self.way_to_mean(centres, sums, total_pulls, rows.shape[-2]) * schedule["rate"]
        # Added up by cluster, the loss needs no product for each row and centre.
        counts = nearest.sum(-2)[..., None]
        own_sums = sums if nearest is pulls else nearest.mT @ rows
        by_cluster = centres * (counts * centres - 2 * own_sums)
        loss = squared_length(rows).sum((-2, -1)) + by_cluster.sum((-2, -1))
        return State(parameters=self.pack_arrays({"centres": centres + move})), loss

    def limit_disclosure(self, data: Folds, parameters: Stored, random: np.random.RandomState) -> Values:
        """Replace the centres of the model that is returned by their clusters' means, and say which are withheld."""
        means = means_of_clusters(data, parameters.reshape(1, 1, self.clusters, -1), random)
        return {"parameters": means["centres"].reshape(1, 1, -1), "withheld": means["withheld"][0, 0]}

    def amend(self, fit: Fit, released: Mapping[str, np.ndarray], units: Units) -> Fit:
        """Drop the withheld clusters. Each one's centre is a copy of the largest one's, so predictions stay alike."""
        if "withheld" not in released:
            return fit
        withheld = released["withheld"] > 0.5
        fit = replace(fit, metrics=fit.metrics | {"clusters_withheld": int(withheld.sum())})
        if fit.parameters is None:
            return fit
        centres = self.unpack_arrays(fit.parameters)["centres"]
        shown = centres[~withheld]
        nearest_shown = np.square(centres[:, None] - shown).sum(-1).argmin(1)
        fractions = tuple(np.bincount(nearest_shown, fit.fractions).tolist())
        return replace(
            fit, learner=self.replace(clusters=len(fractions)), parameters=shown.ravel(), fractions=fractions
        )

    def check_distances(self, fit: Fit, crowded: Sequence[Feature]) -> None:
        if not crowded or fit.metrics["train_loss"] >= _RESOLVED_LOSS:
            return
        if fit.parameters is not None:
            centres = self.unpack_arrays(fit.parameters)["centres"]
            separations = np.square(centres[:, None] - centres).sum(-1)[np.triu_indices(len(centres), 1)]
            if (separations >= _RESOLVED_SEPARATION).all():
                return
        raise rounding_error(crowded)

    def centres(self, parameters: np.ndarray, units: Units) -> list[dict[str, float]]:
        """Return each cluster's mean of each number, and its fraction of each category."""
        return [
            {
                feature.name: feature.decode(value)
                for feature, value in zip(units.features, centre.tolist(), strict=True)
                if feature.varies
            }
            for centre in self.unpack_arrays(parameters)["centres"]
        ]

    def explain(self, fit: Fit, units: Units) -> Explanation:
        if fit.parameters is None:
            return Explanation()
        centres = self.centres(fit.parameters, units)
        table = {
            str(number): {"share of the rows": fraction} | centre
            for number, (fraction, centre) in enumerate(zip(fit.fractions, centres, strict=True))
        }
        return Explanation(facts={"centres": centres}, title="cluster", table=table)
