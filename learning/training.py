"""One training run. The dealer and every worker go through it in step, or the user does alone in floats."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..schemas.errors import RangeError
from ..schemas.jobs import Training
from ..sharing.engine import Engine, Stored, Values
from ..sharing.ops import Array
from .base import Learner, State
from .data import Data, assemble
from .mlp import Network
from .scoring import Scorer

LEARNERS: dict[str, type[Learner]] = {"mlp": Network}

SCORED_ROWS = 1024
"""Metrics on training rows come from a sample of this many at most."""
_REPORTS = 40
_FEWEST_STEPS_BETWEEN_REPORTS = 10


def learner_for(training: Training) -> Learner:
    return LEARNERS[training.learner](training)


@dataclass(frozen=True)
class _Stepper:
    learner: Learner

    def step(self, state: State, rows: Array, schedule: dict[str, Array]) -> State:
        after = self.learner.step(state, rows, schedule)
        return after | {"loss": state["loss"] + after["loss"]}


def train(engine: Engine, training: Training, tables: Sequence[tuple[Stored, Stored | None]]) -> None:
    """Releases the loss as it goes, and at the end the parameters and their scores."""
    learner = learner_for(training)
    try:
        table = assemble(engine, tables)
        # RandomState's streams are frozen, so parties with different numpy versions pick the same rows.
        _train(learner, Data(engine, table, [np.arange(len(table))]), np.random.RandomState(training.seed))
    except RangeError as error:
        raise RangeError(f"{error} {learner.remedy}") from None


def _train(learner: Learner, data: Data, random: np.random.RandomState) -> None:
    engine, steps = data.engine, learner.training.steps
    batch_size = min(learner.training.batch_size, data.fewest_rows)
    state = learner.fresh_state(data, learner.start(data, 1, random))
    batches, stepper = data.batches(batch_size, random), _Stepper(learner)
    between_reports = max(_FEWEST_STEPS_BETWEEN_REPORTS, min(steps // _REPORTS, 200))
    for first in range(0, steps, between_reports):
        last = min(first + between_reports, steps)
        state["loss"] = engine.constant(np.zeros(state["parameters"].shape[:2]))
        for step in range(first, last):
            state = engine.run(stepper.step, state, next(batches), learner.schedule(step, steps, batch_size))
        seen = engine.constant(np.array([(last - first) * batch_size]))
        engine.release(last, {"loss": state["loss"][0], "rows": seen})
    scores = Scorer(learner).scores(data.sample(SCORED_ROWS, random), state["parameters"])
    result: Values = {f"train_{name}": value[:, 0] for name, value in scores.items()}
    engine.release(steps, result | {"parameters": state["parameters"][0, 0]}, final=True)
