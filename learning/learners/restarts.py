"""Chooses among a clusterer's restarts. Their losses, and which of them win, stay secret."""

import math
from dataclasses import dataclass

import numpy as np

from ...sharing import ops
from ...sharing.engine import Stored
from ...sharing.ops import Array, PublicArray
from ..training.folds import Folds
from ..training.scoring import best_copy, total_losses
from .base import Learner
from .far_rows import FarRows
from .seeding import MAX_CANDIDATES


@dataclass(frozen=True)
class _Judge:
    learner: Learner
    groups: int

    def with_far_rows(self, parameters: Array, losses: Array, far: Array, weight: PublicArray) -> dict[str, Array]:
        checked = ops.within(parameters, self.learner.parameter_limit)
        far_losses = self.learner.score_rows(checked, *self.learner.split_columns(far))["loss"]
        return self.winners(parameters, losses + far_losses.sum((-2, -1)) * weight)

    def winners(self, parameters: Array, losses: Array) -> dict[str, Array]:
        copies = losses.shape[-1]
        members = np.resize(np.arange(copies), (self.groups, math.ceil(copies / self.groups)))
        return {"parameters": best_copy(parameters[:, members], losses[:, members])["parameters"][..., 0, :]}


def best_restarts(
    learner: Learner, data: Folds, parameters: Stored, far: FarRows | None, groups: int, random: np.random.RandomState
) -> Stored:
    """Cut each fold's restarts into groups, and return the best of each.

    They are judged on a sample, and on the `far` rows, which a sample of a long table would miss.
    """
    judge = _Judge(learner, groups)
    losses = total_losses(learner, data.sample(MAX_CANDIDATES, random), parameters)
    if far is None:
        return data.engine.run(judge.winners, parameters, losses)["parameters"]
    weight = far.weight_beside(MAX_CANDIDATES)
    return data.engine.run(judge.with_far_rows, parameters, losses, far.rows, weight)["parameters"]
