"""Takes a learner through its steps, and reports the loss on the way."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ...sharing import ops
from ...sharing.engine import Stored, Values
from ...sharing.ops import Array
from ..learners.base import Learner, State
from .folds import Folds

REPORTS = 40
_BETWEEN_FENCINGS = 25
_BETWEEN_REPORTS = 10, 200
_LOSS_ROWS = 64  # losses add up as if batches were this long, which neither overflows nor rounds them away


@dataclass(frozen=True)
class _Step:
    learner: Learner

    def take(self, state: State, rows: Array, schedule: State) -> State:
        news = self.learner.step(state, rows, schedule)
        return state | news | {"loss": state["loss"] + news["loss"] * np.array(_LOSS_ROWS / rows.shape[-2])}

    def fence(self, parameters: Array) -> State:
        return {"parameters": ops.clip(parameters, self.learner.fence)}


class Stepper:
    def __init__(self, data: Folds, random: np.random.RandomState, guarded: bool) -> None:
        self.data, self.random, self.steps_done, self._guarded = data, random, 0, guarded

    def report(self, steps: int, losses: Stored, rows: int) -> None:
        """Count steps as done, and release the first fold's summed losses."""
        self.steps_done += steps
        news = {} if self._guarded else {"loss": losses[0], "rows": self.data.engine.constant(np.array([rows]))}
        self.data.engine.release(self.steps_done, news)

    def _states(self, learner: Learner, parameters: Stored, steps: int, stride: int) -> Iterator[tuple[int, Values]]:
        """After each stride, its number of steps and the state. The caller may change that state."""
        engine, step = self.data.engine, _Step(learner).take
        batch_size = min(learner.training.batch_size, self.data.fewest_rows)
        batches, state = self.data.batches(batch_size, self.random), learner.fresh_state(self.data, parameters)
        for first in range(0, steps, stride):
            numbers = range(first, min(first + stride, steps))
            state["loss"] = engine.constant(np.zeros(parameters.shape[:2]))
            for number in numbers:
                state = engine.run(step, state, next(batches), learner.schedule(number, steps, batch_size))
            yield len(numbers), state

    def train(self, learner: Learner, parameters: Stored, should_stop: Callable[[Stored], bool]) -> Stored:
        steps = learner.training.steps
        for count, state in self._states(learner, parameters, steps, int(np.clip(steps // REPORTS, *_BETWEEN_REPORTS))):
            parameters = state["parameters"]
            self.report(count, state["loss"][:, :1], count * _LOSS_ROWS)  # the first restart stands for all
            if should_stop(parameters):
                break
        return parameters

    def search_locally(self, learner: Learner, parameters: Stored, steps: int) -> Stored:
        for _, state in self._states(learner, parameters, steps, _BETWEEN_FENCINGS):
            state |= self.data.engine.run(_Step(learner).fence, state["parameters"])
            parameters = state["parameters"]
        return parameters
