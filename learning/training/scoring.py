"""Sums over rows: the losses that choose between models, and what the submitter needs for the metrics."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

import numpy as np

from ...sharing import ops
from ...sharing.engine import Stored, Values
from ...sharing.ops import Array, PublicArray
from ..learners.base import Learner
from .folds import Folds

CLEAR_MARGIN = 1e-4
"""A loss must be lower by this fraction to win. Otherwise rounding would choose between equal models."""


@dataclass(frozen=True)
class _Scorer:
    learner: Learner
    only_loss: bool

    def add_up(self, data: Folds, parameters: Stored) -> Values:
        """Return the sums of the rows' scores, for each fold and copy."""
        folds, copies, _ = parameters.shape
        totals: Values = {}
        for rows, is_real in data.blocks(self.learner.rows_per_block(folds * copies)):
            totals = data.engine.run(self._add_block, totals, parameters, rows, is_real)
        return totals

    def _add_block(
        self, totals: dict[str, Array], parameters: Array, rows: Array, is_real: PublicArray
    ) -> dict[str, Array]:
        parameters = ops.within(parameters, self.learner.parameter_limit)
        scores = cast(Mapping[str, Array], self.learner.score_rows(parameters, *self.learner.split_columns(rows)))
        names = ["loss"] if self.only_loss else scores
        return {name: (scores[name] * is_real).sum(-2) + totals.get(name, 0) for name in names}


def total_losses(learner: Learner, data: Folds, parameters: Stored) -> Stored:
    """Return each model's loss summed over its fold's rows, as [folds, copies]."""
    return _Scorer(learner, only_loss=True).add_up(data, parameters)["loss"][..., 0]


def total_scores(learner: Learner, data: Folds, parameters: Stored) -> Values:
    """Return the sums of `Learner.score_rows` and the number of rows, for one model a fold. Each is [folds, n]."""
    totals = _Scorer(learner, only_loss=False).add_up(data, parameters)
    rows = data.engine.constant(data.sizes.astype(np.float64))
    return {name: total[:, 0] for name, total in totals.items()} | {"rows": rows}


def clearly_smallest(losses: Array) -> Array:
    """Return 1 at the lowest loss on the last axis, and 0 elsewhere. Near ties go to the first."""
    return ops.smallest(losses * (1 + CLEAR_MARGIN * np.arange(losses.shape[-1])))


def best_copy(parameters: Array, losses: Array) -> dict[str, Array]:
    """Return the parameters and the loss of each fold's best copy. Which one that is stays secret."""
    winner = clearly_smallest(losses)
    return {"parameters": winner[..., None, :] @ parameters, "losses": (winner * losses).sum(-1, keepdims=True)}
