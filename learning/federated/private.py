"""A gateway's part in a private job. Each update is one step along its clipped gradient, with its own whole noise.

So its rows are covered whoever sees the update, and whatever the other gateways do. Momentum is kept at each gateway:
the sum of their velocities is the velocity of their sum.

The rows that it holds out are scored once, at the end. They are other rows than it trains on, so that costs no more of
the budget. Nor does it for a person with rows on both sides, whose weights add up to 1.
"""

from fractions import Fraction
from typing import Protocol

import numpy as np

from ...schemas.errors import InputError
from ...schemas.federation import FederatedPlan, PrivateSteps
from ...schemas.jobs import ReleasePolicy
from ...sharing.engine import PlainEngine
from ..learners.base import Learner
from ..learners.layers import Layers
from ..privacy import planning
from ..privacy.accounting import MAX_RHO, MIN_RHO, noise_multiplier
from ..privacy.gate import Gate
from ..privacy.mechanisms.descent import NoisyDescent
from ..privacy.mechanisms.rows import CELL_LIMIT, PrivateRows, max_input_scale
from ..privacy.mechanisms.scores import MAX_SQUARE, Accuracy, SquaredError
from ..training.stacking import InputTable
from .arrays import Arrays
from .trainers import Lesson, split_held_out


class Allowance(Protocol):
    """Counts a job's draws of noise, in a place that outlasts the gateway."""

    def take_step(self) -> bool:
        """Count a step, and return whether the job had one left."""
        ...

    def take_score(self) -> bool:
        """End the job's steps, and return whether it had yet to be scored."""
        ...


def check_private_job(learner: Learner, privacy: PrivateSteps, plan: FederatedPlan) -> Layers:
    """Return the learner of a private job, or refuse settings that its noise would not cover."""
    planning.check_private(learner)
    if (
        not isinstance(learner, Layers)
        or not MIN_RHO <= privacy.rho <= MAX_RHO
        or privacy.input_scale > max_input_scale(learner.features)
        or plan.ending != "settled"
    ):
        raise InputError("The job's settings do not fit a private job.")
    return learner


def score_noise(task: str, rho: int, gateways: int) -> float:
    """Return about the deviation of the noise on a job's count of right rows, or its sum of squared errors."""
    reach = MAX_SQUARE * SquaredError.reach if task == "regression" else Accuracy.reach
    return reach * noise_multiplier(rho, Fraction(1)) * gateways**0.5


class PrivateTrainer:
    """Trains and scores on an encoded table. `weights` are the rows', and `people` is how many they belong to."""

    def __init__(
        self,
        learner: Layers,
        privacy: PrivateSteps,
        merges: int,
        matrix: np.ndarray,
        weights: np.ndarray,
        people: int,
        allowance: Allowance,
    ) -> None:
        self._engine = PlainEngine()
        self._policy = ReleasePolicy(limited=True, rho=privacy.rho)
        self._merges = merges
        self._allowance = allowance
        # The submitter chose the scaling, so any cell may be absurd.
        cells = np.nan_to_num(matrix).clip(-CELL_LIMIT, CELL_LIMIT)
        self._training, self._held_out = (
            PrivateRows.of(
                self._engine,
                [InputTable(cells[part], bound=CELL_LIMIT, weights=weights[part, None])],
                learner.features,
                privacy.input_scale,
            )
            for part in split_held_out(len(matrix))
        )
        self.rows = len(self._training)
        self._rate = learner.learning_rate / (people * self.rows / len(matrix))
        self._descent = NoisyDescent(learner, self._training.layout, privacy.clip)
        self._velocity = np.zeros(self._descent.size)
        self._stepped_at: int | None = None

    def parameters(self) -> Arrays:
        return self._as_arrays(self._descent.first_parameters())

    def _as_arrays(self, parameters: np.ndarray) -> Arrays:
        return self._descent.learner.unpack_arrays(np.asarray(self._descent.as_model(parameters)["parameters"]))

    def fit(self, arrays: Arrays, lesson: Lesson) -> Arrays:
        """Return the model after one step. An update that was dropped is sent again, and not drawn again."""
        descent = self._descent
        parameters = descent.from_model(arrays)
        if lesson.version != self._stepped_at:
            sums = descent.gradient_sums(self._training, parameters)
            if not self._allowance.take_step():  # a restart has cost it a step
                return arrays
            noisy = Gate(self._engine, self._policy).noisy(*sums, Fraction(1, self._merges))
            state = {"parameters": parameters, "velocity": self._velocity, "mean": parameters}
            self._velocity = np.asarray(descent.step(state, np.asarray(noisy), self._rate, 1.0)["velocity"])
            self._stepped_at = lesson.version
        return self._as_arrays(parameters + self._velocity)

    def evaluate(self, arrays: Arrays) -> dict[str, float]:
        """Return the noisy number of held-out rows, and their noisy accuracy or squared error."""
        descent = self._descent
        score = SquaredError(descent) if descent.learner.task == "regression" else Accuracy(descent)
        sums = score.add_up(self._held_out, descent.from_model(arrays), descent.work_per_row)
        if not self._allowance.take_score():
            return {"rows": 0}
        noisy = np.asarray(Gate(self._engine, self._policy).noisy(*sums, Fraction(1)))
        rows = score.rows(noisy)
        if rows < 1:
            return {"rows": 0}
        if isinstance(score, Accuracy):
            return {"rows": rows, "accuracy": noisy[0] / rows}
        return {"rows": rows, "loss": MAX_SQUARE * noisy[0] / rows}
