"""Mini-batch gradient descent with momentum, for the learners that have a gradient."""

from abc import abstractmethod
from typing import Generic, NamedTuple, NotRequired, TypeVar

import numpy as np

from ...sharing import ops
from ...sharing.engine import Stored, Values
from ...sharing.ops import Array
from ...sharing.tracing.circuits import STORED_LIMIT
from ..training.cohorts.size import Settings
from ..training.folds import Folds
from .base import Learner, OptionsT, Schedule, State
from .options import Decay, Momentum

_WARM_UP_STEPS = 20
_QUIET_BATCH_ROWS = 16
_MAX_BATCH_DECAY = 2.0**16


class DescentState(State):
    velocity: Array
    pace: NotRequired[Array]
    """Under a filter, the factor on the learning rate."""
    decay: NotRequired[Array]
    """Under a filter, the weight decay times the batch size."""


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
        state = {"parameters": parameters, "velocity": data.engine.constant(np.zeros(parameters.shape))}
        return state | data.secret_size.settings(self.cohort_settings) if data.secret_size else state

    def default_decay(self, rows: int) -> float:
        """Return the decay that a table of this many rows gets, unless the user gives one."""
        return 0.0

    @property
    def has_default_decay(self) -> bool:
        return self.decay == self.default_decay(self.rows)

    def cohort_settings(self, rows: int) -> Settings:
        """Return what the state needs for a cohort of this many rows to get the defaults of such a table.

        The steps are public, and so are those of all rows. Where the cohort would get fewer, they are made shorter.
        """
        settings = {}
        if self.steps == self.default_steps():
            alone = self.model_copy(update={"rows": rows, "batch_size": min(rows, self.batch_size)})
            settings["pace"] = min(1.0, alone.default_steps() / self.steps)
        if self.decay and self.has_default_decay:
            settings["decay"] = self.default_decay(rows) * self.batch_size
        return settings

    def paced(self, change: Array, state: DescentStateT) -> Array:
        """Return a step's change to the parameters, at any pace that a cohort calls for."""
        return change * ops.within(state["pace"], 1) if "pace" in state else change

    def schedule(self, step: int, steps: int, batch_size: int) -> Schedule:
        """Return the rate for each row. It holds for half the steps, and then falls in a line to zero."""
        # A swarm throws its particles to steep places, from where a full first step would diverge.
        warm_up = min(1.0, (step + 1) / _WARM_UP_STEPS) if self.search else 1.0
        fall = min(1.0, 2 * (steps - step) / steps)
        return {"rate": self.learning_rate * warm_up * fall / batch_size}

    def step(self, state: DescentStateT, rows: Array, schedule: Schedule) -> tuple[DescentStateT, Array]:
        parameters = ops.within(state["parameters"], self.parameter_limit)
        (gradient, loss), next_state = self.batch_gradient(parameters, rows, state.copy())
        if "decay" in state:
            decay = ops.within(state["decay"], _MAX_BATCH_DECAY) * (
                self.decay_mask() * rows.shape[-2] / self.batch_size
            )
            gradient = gradient + parameters * decay
        elif self.decay:
            gradient = gradient + ops.times_roughly(parameters, self.decay_mask() * self.decay * rows.shape[-2])
        velocity = self.momentum * state["velocity"] - self.preconditioned(gradient, state)
        # A range check here spares the new parameters one of their own, and its round.
        next_state["velocity"] = ops.within(velocity, STORED_LIMIT)
        next_state["parameters"] = parameters + self.paced(next_state["velocity"] * schedule["rate"], state)
        return next_state, loss
