"""Takes a learner through its steps, and reports the loss on the way."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...sharing import ops
from ...sharing.engine import Stored, Values
from ...sharing.ops import Array
from ...sharing.tracing.circuits import STORED_LIMIT
from ..learners.base import Learner, Schedule, State
from ..privacy.gate import Gate
from .folds import Folds

REPORTS = 40
"""About how many reports of progress a run makes."""
_MIN_STEPS_PER_REPORT = 10
_MAX_STEPS_PER_REPORT = 200
_STEPS_PER_CLIP = 25
_LOSS_ROWS = 64  # losses add up as if batches were this long, which neither overflows nor rounds them away


@dataclass(frozen=True)
class _StepFunctions:
    """The functions that are traced. Equal learners make equal objects, and so share their circuits."""

    learner: Learner

    def step(self, state: State, loss: Array, rows: Array, schedule: Schedule) -> Mapping[str, object]:
        next_state, batch_loss = self.learner.step(state, rows, schedule)
        # A range check on the sum would take a round of its own, and one on the earlier steps' part takes none.
        loss = ops.within(loss, STORED_LIMIT / 2)
        return {**next_state, "loss": loss + batch_loss * np.array(_LOSS_ROWS / rows.shape[-2])}

    def clip(self, parameters: Array) -> dict[str, Array]:
        return {"parameters": ops.clip(parameters, self.learner.swarm_limit)}


class _Stride(NamedTuple):
    """Some steps that were taken together."""

    steps: int
    state: Values
    """The state after them. Changes to it reach the next stride."""
    loss: Stored


class Outcome(NamedTuple):
    """Where a learner's steps have ended."""

    parameters: Stored
    has_stopped: bool
    """Whether `should_stop` ended them."""


class Stepper:
    """Runs steps on batches of a job's rows, and counts them over all stages."""

    def __init__(
        self,
        data: Folds,
        random: np.random.RandomState,
        gate: Gate,
        steps_done: int | None = None,
        held_out: Folds | None = None,
    ) -> None:
        """`steps_done` are those of earlier passes. Only the first pass, the returned model's, reports its loss."""
        self.data = data
        self.held_out = held_out
        self.random = random
        self.steps_done = steps_done or 0
        self._reports_loss = steps_done is None
        self._gate = gate

    def report(self, steps: int, losses: Stored, rows: int) -> None:
        """Count steps as done, and report the first fold's loss, which is a sum over `rows`."""
        self.steps_done += steps
        values = {"loss": losses[0], "rows": self.data.engine.constant(np.array([rows]))}
        self._gate.progress(self.steps_done, values if self._reports_loss else {})

    def _strides(self, learner: Learner, parameters: Stored, steps: int, stride: int) -> Iterator[_Stride]:
        engine = self.data.engine
        step = _StepFunctions(learner).step
        batch_size = min(learner.batch_size, self.data.max_batch_rows)
        batches = self.data.batches(batch_size, self.random)
        state = learner.initial_state(self.data, parameters)
        engine.expect_runs(steps)
        for first in range(0, steps, stride):
            numbers = range(first, min(first + stride, steps))
            loss = engine.constant(np.zeros(parameters.shape[:2]))
            for number in numbers:
                state = engine.run(step, state, loss, next(batches), learner.schedule(number, steps, batch_size))
                loss = state.pop("loss")
            yield _Stride(len(numbers), state, loss)

    def train(self, learner: Learner, parameters: Stored, should_stop: Callable[[Stored], bool]) -> Outcome:
        """Return the parameters after all of the learner's steps, or after those until `should_stop`."""
        steps_per_report = min(max(learner.steps // REPORTS, _MIN_STEPS_PER_REPORT), _MAX_STEPS_PER_REPORT)
        for stride in self._strides(learner, parameters, learner.steps, steps_per_report):
            parameters = stride.state["parameters"]
            self.report(stride.steps, stride.loss[:, :1], stride.steps * _LOSS_ROWS)  # the first restart stands for all
            if should_stop(parameters):
                return Outcome(parameters, has_stopped=True)
        return Outcome(parameters, has_stopped=False)

    def search_locally(self, learner: Learner, parameters: Stored, steps: int) -> Stored:
        """Return a swarm's particles after some steps, kept within the swarm's limit. It reports nothing."""
        for stride in self._strides(learner, parameters, steps, _STEPS_PER_CLIP):
            parameters = self.data.engine.run(_StepFunctions(learner).clip, stride.state["parameters"])["parameters"]
            stride.state["parameters"] = parameters
        return parameters
