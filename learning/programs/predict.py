"""The job that predicts with a model that stays in shares. Only the answers are opened, not the scores behind them."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from ...schemas.errors import InputError, RangeError
from ...schemas.jobs import JobRecord, KeptModel
from ...sharing import ops
from ...sharing.engine import Engine
from ...sharing.ops import Array, ArrayT
from ..columns import Units
from ..learners.base import Learner
from ..learners.registry import AnyLearner
from ..privacy.gate import Gate
from ..training.stacking import stack_tables
from .base import Description, Figures, Released, SecureProgram
from .inputs import Inputs

MAX_QUERIES = 1_000_000
QUERY_BOUND = 256.0
"""New rows must lie within this many standard deviations, because the workers need a public bound."""

_BLOCK_WORK = 100_000


def decisions(learner: Learner, scores: ArrayT) -> ArrayT:
    """Return each row's value, or the number of its class or cluster, from what `Learner.predict` gave."""
    if learner.task == "regression":
        return scores[..., 0]
    if isinstance(scores, np.ndarray):
        return scores.argmax(-1)
    is_highest = ops.smallest(-scores)
    return cast(ArrayT, (is_highest * np.arange(scores.shape[-1])).sum(-1))


@dataclass(frozen=True)
class _Predictor:
    learner: Learner

    def predict(self, parameters: Array, x: Array) -> dict[str, Array]:
        scores = self.learner.predict(ops.within(parameters, self.learner.parameter_limit), x)
        return {"answers": decisions(self.learner, scores)}


class Predict(SecureProgram, tag="predict/1"):
    """Predicts for the submitter's own rows, with a model that they left with the workers."""

    model: KeptModel
    learner: AnyLearner
    """The model's learner, which the dealer needs. Each worker checks it against the one that it stored."""

    @property
    def column_count(self) -> int:
        return self.learner.features

    def check(self, job: JobRecord) -> None:
        if job.rows > MAX_QUERIES:
            raise InputError(f"A shared model answers for {MAX_QUERIES:,} rows at a time.", remedy="Split the file.")
        self.learner.check()

    def describe(self, job: JobRecord) -> Description:
        return Description({"model": f"{self.learner.name}, kept by job {self.model.job}"}, "a prediction for each row")

    def run(self, engine: Engine, inputs: Inputs, gate: Gate) -> None:
        learner = self.learner
        parameters = inputs.kept_model(self.model, learner)
        block_rows = max(1, _BLOCK_WORK // (learner.work_per_row + learner.outputs**2 // 4))
        try:
            rows = stack_tables(engine, inputs.tables(), learner.features, learner.input_limit)
            blocks = [rows[start : start + block_rows] for start in range(0, len(rows), block_rows)]
            answers = [engine.run(_Predictor(learner).predict, parameters, block)["answers"] for block in blocks]
            gate.result({"answers": engine.join(answers, axis=0)})
        except RangeError as error:
            raise RangeError(error.cause, remedy="Check the new rows for extreme values.") from None

    def read(self, released: Released, units: Units) -> Figures:
        """Return as "decision" each row's standardised value, or the number of its class or cluster."""
        answers = released["answers"]
        return Figures({"decision": answers if self.learner.task == "regression" else answers.round().astype(np.int64)})
