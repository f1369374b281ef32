"""The losses that choose between models."""

from dataclasses import dataclass

import numpy as np

from ...sharing import ops
from ...sharing.engine import Stored, Values
from ...sharing.ops import Array
from ..learners.base import Learner
from .folds import Folds

CLEAR_MARGIN = 1e-4
"""A loss must be lower by this fraction to win. Otherwise rounding would choose between equal models."""


@dataclass(frozen=True)
class _Scorer:
    learner: Learner

    def add_block(
        self, totals: dict[str, Array], parameters: Array, rows: Array, is_real: Array, *class_weights: Array
    ) -> dict[str, Array]:
        x, y = self.learner.split_columns(rows)
        losses = self.learner.score_rows(ops.within(parameters, self.learner.parameter_limit), x, y)["loss"]
        if class_weights:
            losses = losses * (y @ class_weights[0])
        return {"loss": (losses * is_real).sum(-2) + totals.get("loss", 0)}


def total_losses(learner: Learner, data: Folds, parameters: Stored) -> Stored:
    """Return each model's loss summed over its fold's rows, as [folds, copies]."""
    folds, copies, _ = parameters.shape
    class_weights = [] if data.class_weights is None else [data.class_weights]
    totals: Values = {}
    for rows, is_real in data.blocks(learner.rows_per_block(folds * copies)):
        totals = data.engine.run(_Scorer(learner).add_block, totals, parameters, rows, is_real, *class_weights)
    return totals["loss"][..., 0]


def clearly_smallest(losses: Array) -> Array:
    """Return 1 at the lowest loss on the last axis, and 0 elsewhere. Near ties go to the first."""
    return ops.smallest(losses * (1 + CLEAR_MARGIN * np.arange(losses.shape[-1])))


def best_copy(parameters: Array, losses: Array) -> dict[str, Array]:
    """Return the parameters and the loss of each fold's best copy. Which one that is stays secret."""
    winner = clearly_smallest(losses)
    return {"parameters": winner[..., None, :] @ parameters, "losses": (winner * losses).sum(-1, keepdims=True)}
