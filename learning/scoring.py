"""Sums over rows, from which the submitter works out a model's metrics."""

from dataclasses import dataclass

import numpy as np

from ..sharing import ops
from ..sharing.engine import Stored, Values
from ..sharing.ops import Array
from .base import Learner, State
from .data import Data

_TIE = 2.0**-14


@dataclass(frozen=True)
class Scorer:
    learner: Learner

    def scores(self, data: Data, parameters: Stored) -> Values:
        """By fold: the rows, their loss, how many are right, and the targets' sums and sums of squares."""
        training, models = self.learner.training, parameters.shape[:2]
        shapes = {"loss": models, "squares": models, "sums": (*models, training.outputs)}
        if training.task == "classification":
            shapes["correct"] = models
        counts = np.array([[len(rows)] for rows in data.folds], float)
        return self._add_up(data, parameters, shapes) | {"rows": data.engine.constant(counts)}

    def _add_up(self, data: Data, parameters: Stored, shapes: dict[str, tuple[int, ...]]) -> Values:
        totals = {name: data.engine.constant(np.zeros(shape)) for name, shape in shapes.items()}
        for rows, real in data.blocks(self.learner.rows_a_block):
            totals = data.engine.run(self._add_block, totals, parameters, rows, real)
        return totals

    def _add_block(self, totals: State, parameters: Array, rows: Array, real: Array) -> State:
        x, y = self.learner.columns(rows)
        answers = self.learner.answer(ops.within(parameters, self.learner.limit), x)
        sums = {"loss": (self.learner.losses(answers, y) * real).sum(-1)}
        if "sums" in totals:
            counted = y * real[..., None]
            sums |= {"sums": counted.sum(-2), "squares": (counted * y).sum((-2, -1))}
        if "correct" in totals:
            lead = (answers * y).sum(-1, keepdims=True) - answers + y - _TIE
            unbeaten = np.arange(y.shape[-1] + 1) == 0
            sums["correct"] = (ops.lookup(unbeaten, ops.negative(lead).sum(-1)) * real).sum(-1)
        return {name: total + sums[name] for name, total in totals.items()}
