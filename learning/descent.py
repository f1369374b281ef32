"""Mini-batch gradient descent with momentum, for the learners that have a gradient."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from ..sharing import ops
from ..sharing.engine import Values
from ..sharing.ops import Array
from .base import Learner, State
from .data import Data

MOMENTUM = 0.9


@dataclass(frozen=True)
class Descent(Learner):
    @abstractmethod
    def gradient(self, parameters: Array, x: Array, y: Array) -> tuple[Array, Array]:
        """The gradient summed over the rows, and each output's error."""

    def decaying(self) -> np.ndarray:
        """1 for each parameter that weight decay applies to."""
        return self.pack({name: np.full(shape, float("weights" in name)) for name, shape in self.layout.items()})

    def fresh_state(self, data: Data, parameters: Array) -> Values:
        return {"parameters": parameters, "velocity": data.engine.constant(np.zeros(parameters.shape))}

    def schedule(self, step: int, steps: int, batch_size: int) -> dict[str, np.ndarray | float]:
        """The rate holds for half the steps, and then falls in a line to zero."""
        return {"rate": self.training.learning_rate * min(1.0, 2 * (steps - step) / steps) / batch_size}

    def step(self, state: State, rows: Array, schedule: dict[str, Array]) -> State:
        parameters = ops.within(state["parameters"], self.limit)
        gradient, errors = self.gradient(parameters, *self.columns(rows))
        if self.training.decay:
            gradient = gradient + parameters * (self.decaying() * self.training.decay * rows.shape[-2])
        velocity = MOMENTUM * state["velocity"] - gradient
        return {
            "parameters": parameters + velocity * schedule["rate"],
            "velocity": velocity,
            "loss": (errors * errors).sum((-2, -1)),
        }
