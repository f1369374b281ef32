"""Mini-batch gradient descent with momentum, for the learners that have a gradient."""

from abc import abstractmethod
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ...sharing import ops
from ...sharing.engine import Stored, Values
from ...sharing.ops import Array
from ...sharing.tracing.circuits import STORED_LIMIT
from ..training.folds import Folds
from .base import Learner, OptionsT, Schedule, State
from .options import Decay, Momentum

_WARM_UP_STEPS = 20
_QUIET_BATCH_ROWS = 16


class DescentState(State):
    velocity: Array


DescentStateT = TypeVar("DescentStateT", bound=DescentState)


class Gradient(NamedTuple):
    """The gradient and the loss, each summed over a batch's rows."""

    values: Array
    loss: Array


class Descent(Learner[OptionsT, DescentStateT], Generic[OptionsT, DescentStateT]):
    """A learner whose step follows a gradient."""

    momentum: Momentum = 0.9
    decay: Decay = 0.0

    @property
    def small_batch_factor(self) -> float:
        """What to multiply a learning rate by, since small batches are noisy."""
        return min(1.0, self.batch_size / _QUIET_BATCH_ROWS)

    @abstractmethod
    def batch_gradient(self, parameters: Array, rows: Array, state: DescentStateT) -> tuple[Gradient, DescentStateT]:
        """Return the gradient on a batch, and the state with anything else that the batch has changed."""

    def preconditioned(self, gradient: Array, state: DescentStateT) -> Array:
        """Return the direction to move in, given the gradient."""
        return gradient

    def decay_mask(self) -> np.ndarray:
        """Return 1 for each parameter that weight decay applies to, and 0 for the others."""
        masks = {name: np.full(shape, float("weights" in name)) for name, shape in self.layout.items()}
        return self.pack_arrays(masks)

    def initial_state(self, data: Folds, parameters: Stored) -> Values:
        return {"parameters": parameters, "velocity": data.engine.constant(np.zeros(parameters.shape))}

    def schedule(self, step: int, steps: int, batch_size: int) -> Schedule:
        """Return the rate for each row. It holds for half the steps, and then falls in a line to zero."""
        # A swarm throws its particles to steep places, from where a full first step would diverge.
        warm_up = min(1.0, (step + 1) / _WARM_UP_STEPS) if self.search else 1.0
        fall = min(1.0, 2 * (steps - step) / steps)
        return {"rate": self.learning_rate * warm_up * fall / batch_size}

    def step(self, state: DescentStateT, rows: Array, schedule: Schedule) -> tuple[DescentStateT, Array]:
        parameters = ops.within(state["parameters"], self.parameter_limit)
        (gradient, loss), next_state = self.batch_gradient(parameters, rows, state.copy())
        if self.decay:
            gradient = gradient + ops.times_roughly(parameters, self.decay_mask() * self.decay * rows.shape[-2])
        velocity = self.momentum * state["velocity"] - self.preconditioned(gradient, state)
        # A range check here spares the new parameters one of their own, and its round.
        next_state["velocity"] = ops.within(velocity, STORED_LIMIT)
        next_state["parameters"] = parameters + next_state["velocity"] * schedule["rate"]
        return next_state, loss
