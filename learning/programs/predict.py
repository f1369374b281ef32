"""Predictions from a model that stays in shares. Only the answers are opened, not the scores behind them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...schemas.errors import RangeError
from ...schemas.jobs import Training
from ...sharing import ops
from ...sharing.engine import Engine, Stored
from ...sharing.ops import Array
from ..learners.base import Learner, State
from ..learners.registry import learner_for
from ..training.folds import assemble

MAX_QUERIES = 1_000_000
QUERY_BOUND = 256.0
"""New rows must lie within this many standard deviations, because the workers need a public bound."""

_BLOCK_WORK = 100_000


def decisions(learner: Learner, scores: Array) -> Array:
    """Each row's value, or the number of its class or cluster."""
    if learner.training.task == "regression":
        return scores[..., 0]
    if isinstance(scores, np.ndarray):
        return scores.argmax(-1)
    return (ops.smallest(-scores) * np.arange(scores.shape[-1])).sum(-1)


@dataclass(frozen=True)
class _Oracle:
    learner: Learner

    def answer(self, parameters: Array, x: Array) -> State:
        return {"answers": decisions(self.learner, self.learner.answer(ops.within(parameters, self.learner.limit), x))}


def answer(
    engine: Engine, training: Training, parameters: Stored, tables: Sequence[tuple[Stored, Stored | None]]
) -> None:
    learner = learner_for(training)
    block, oracle = max(1, _BLOCK_WORK // (learner.work_a_row + training.outputs**2 // 4)), _Oracle(learner)
    try:
        rows = assemble(engine, tables, training.features, learner.reach)
        parts = [
            engine.run(oracle.answer, parameters, rows[at : at + block])["answers"] for at in range(0, len(rows), block)
        ]
        engine.release(0, {"answers": engine.join(parts, axis=0)}, final=True)
    except RangeError as error:
        raise RangeError(f"{error} Check the new rows for extreme values.") from None
