"""Mini-batch gradient descent with momentum, for the learners that have a gradient."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from ...sharing import ops
from ...sharing.engine import Stored, Values
from ...sharing.ops import Array
from ...sharing.tracing.circuits import STORED_LIMIT
from ..training.folds import Folds
from .base import Learner, Schedule, State

_WARM_UP_STEPS = 20


@dataclass(frozen=True)
class Descent(Learner):
    @abstractmethod
    def gradient(self, parameters: Array, x: Array, y: Array) -> tuple[Array, State]:
        """The gradient summed over the rows. Beside it, the summed "loss" and any other news for the state."""

    def gradient_on(self, rows: Array, parameters: Array, state: State) -> tuple[Array, State]:
        return self.gradient(parameters, *self.columns(rows))

    def preconditioned(self, gradient: Array, state: State) -> Array:
        return gradient

    def decaying(self) -> np.ndarray:
        """1 for each parameter that weight decay applies to."""
        return self.pack({name: np.full(shape, float("weights" in name)) for name, shape in self.layout.items()})

    def fresh_state(self, data: Folds, parameters: Stored) -> Values:
        return {"parameters": parameters, "velocity": data.engine.constant(np.zeros(parameters.shape))}

    def schedule(self, step: int, steps: int, batch_size: int) -> Schedule:
        """The rate holds for half the steps, and then falls in a line to zero."""
        # A swarm throws its particles to steep places, from where a full first step would diverge.
        warmth = min(1.0, (step + 1) / _WARM_UP_STEPS) if self.training.search else 1.0
        return {"rate": self.training.learning_rate * warmth * min(1.0, 2 * (steps - step) / steps) / batch_size}

    def step(self, state: State, rows: Array, schedule: State) -> State:
        parameters = ops.within(state["parameters"], self.limit)
        gradient, news = self.gradient_on(rows, parameters, state)
        if self.training.decay:
            gradient = gradient + ops.times_roughly(parameters, self.decaying() * self.training.decay * rows.shape[-2])
        velocity = self.training.momentum * state["velocity"] - self.preconditioned(gradient, state)
        velocity = ops.within(velocity, STORED_LIMIT)  # here, it spares the new parameters a guard and its round
        return news | {"parameters": parameters + velocity * schedule["rate"], "velocity": velocity}
