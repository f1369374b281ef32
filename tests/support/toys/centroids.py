"""A toy learner, which a test copies into learning/learners/: each class is known by the mean of its rows."""

from typing import Annotated

import numpy as np

from ...schemas.options import Help
from ...sharing import ops
from .base import Explanation, Learner, State
from .options import MODEL, TargetOptions


class CentroidOptions(TargetOptions):
    shrink: Annotated[float, Help(MODEL, "S", "Pull the centroids towards zero.")] = 0.0


class Centroids(Learner):
    name = "centroids"
    options = CentroidOptions

    shrink: float = 0.0

    @classmethod
    def own_settings(cls, options, shape, policy):
        return {"shrink": options.shrink}

    def default_batch_size(self):
        return self.rows

    def default_steps(self):
        return 2

    def default_learning_rate(self):
        return 1.0

    def describe(self):
        return f"shrunk by {self.shrink:.0%}"

    @property
    def layout(self):
        return {"centroids": (self.outputs, self.features)}

    @property
    def work_per_row(self):
        return self.outputs

    def initial_parameters(self, data, copies, random):
        return data.engine.constant(np.zeros((len(data), copies, self.size)))

    def schedule(self, step, steps, batch_size):
        return {"rate": self.learning_rate}

    def step(self, state, rows, schedule):
        x, y = self.split_columns(rows)
        parameters = ops.within(state["parameters"], self.parameter_limit)
        means = (y.mT @ x) * ops.reciprocal(y.sum(-2)[..., None], 1, rows.shape[-2])
        goal = self.pack_arrays({"centroids": means * (1 - self.shrink)})
        loss = self.score_rows(parameters, x, y)["loss"].sum((-2, -1))
        return State(parameters=parameters + (goal - parameters) * schedule["rate"]), loss

    def predict(self, parameters, x):
        centroids = self.unpack_arrays(parameters)["centroids"]
        return 2 * (x @ centroids.mT) - ops.squared_length(centroids).mT

    def score_rows(self, parameters, x, y):
        scores = self.predict(parameters, x)
        return self.score_against_targets(scores, ops.smallest(-scores) - y, y)

    def explain(self, fit, units):
        centroids = self.unpack_arrays(fit.parameters)["centroids"]
        table = {
            label: {feature.name: feature.decode(value) for feature, value in zip(units.features, row, strict=True)}
            for label, row in zip(units.outputs, centroids, strict=True)
        }
        return Explanation(facts={"centroids": table}, title="centroid of", table=table)
