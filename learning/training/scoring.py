"""Sums over rows: losses that choose between models, and what the submitter needs for the metrics."""

from dataclasses import dataclass

import numpy as np

from ...sharing import ops
from ...sharing.engine import Stored, Values
from ...sharing.ops import Array
from ..learners.base import Learner, State
from .folds import Folds

CLEARLY = 1e-4
"""A loss must be lower by this share to win. Otherwise rounding would choose between equal models."""


@dataclass(frozen=True)
class _Summer:
    learner: Learner
    only_loss: bool

    def add_up(self, data: Folds, parameters: Stored) -> Values:
        totals: Values = {}
        for rows, real in data.blocks(self.learner.rows_a_block(parameters.shape[0] * parameters.shape[1])):
            totals = data.engine.run(self._add_block, totals, parameters, rows, real)
        return totals

    def _add_block(self, totals: State, parameters: Array, rows: Array, real: Array) -> State:
        verdict = self.learner.judge(ops.within(parameters, self.learner.limit), *self.learner.columns(rows))
        names = ["loss"] if self.only_loss else verdict
        return {name: (verdict[name] * real[..., None]).sum(-2) + totals.get(name, 0) for name in names}


def total_losses(learner: Learner, data: Folds, parameters: Stored) -> Stored:
    """[folds, copies]"""
    return _Summer(learner, only_loss=True).add_up(data, parameters)["loss"][..., 0]


def scores(learner: Learner, data: Folds, parameters: Stored) -> Values:
    """For one model a fold: the sums of all that `Learner.judge` gives, and the number of rows. Each is [folds, n]."""
    totals = {name: total[:, 0] for name, total in _Summer(learner, only_loss=False).add_up(data, parameters).items()}
    return totals | {"rows": data.engine.constant(data.sizes.astype(np.float64))}


def clearly_smallest(losses: Array) -> Array:
    return ops.smallest(losses * (1 + CLEARLY * np.arange(losses.shape[-1])))


def best_copy(parameters: Array, losses: Array) -> State:
    """The parameters and the loss of each fold's best copy. Which one that is stays secret."""
    winner = clearly_smallest(losses)
    return {"parameters": winner[..., None, :] @ parameters, "losses": (winner * losses).sum(-1, keepdims=True)}
