"""Particle swarm optimisation, plain and hybrid (Eqs. 8 and 9 of the HPSO paper, and its Step 3').

The particles are the copies of one array, so they advance in the rounds of one model. Their losses, which
of them improved and which one leads all stay secret. Only the leader's loss goes to the submitter.
"""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from ...sharing import ops
from ...sharing.engine import Stored
from ...sharing.ops import Array, PublicArray
from ..learners.base import Learner
from .folds import Folds
from .scoring import CLEAR_MARGIN, best_copy, total_losses
from .stepping import REPORTS, Stepper
from .stopping import Stopper

INERTIA = 0.7
ATTRACTION = 1.4


class _Swarm(TypedDict):
    positions: Array
    velocities: Array
    bests: Array
    """Each particle's best position so far."""
    best_losses: Array
    parameters: Array
    """The leader: the best of the bests."""
    losses: Array
    """The leader's loss."""


@dataclass(frozen=True)
class _Flight:
    limit: float

    def move(self, swarm: _Swarm, own_pull: PublicArray, leader_pull: PublicArray) -> dict[str, Array]:
        here = swarm["positions"]
        pull = (swarm["bests"] - here) * own_pull + (swarm["parameters"] - here) * leader_pull
        velocities = INERTIA * swarm["velocities"] + pull
        return {"positions": ops.clip(here + velocities, self.limit), "velocities": velocities}


def _update_bests(positions: Array, losses: Array, bests: Array, best_losses: Array) -> dict[str, Array]:
    """Return each particle's best position and loss, and the leader's."""
    improved = ops.negative(losses - (1 - CLEAR_MARGIN) * best_losses)
    bests = ops.where(improved[..., None], positions, bests)
    best_losses = ops.where(improved, losses, best_losses)
    return {"bests": bests, "best_losses": best_losses} | best_copy(bests, best_losses)


def search(learner: Learner, stepper: Stepper, sample: Folds, stopper: Stopper) -> Stored:
    """Run a swarm, and return its leader's parameters. Losses are measured on `sample`."""
    engine = sample.engine
    particles = learner.copies
    local_steps = learner.steps // learner.iterations
    iterations_per_report = max(1, learner.iterations // REPORTS)

    positions = learner.initial_parameters(stepper.data, particles, stepper.random)
    losses = total_losses(learner, sample, positions)
    swarm = {"positions": positions, "velocities": engine.constant(np.zeros(positions.shape))}
    swarm |= engine.run(_update_bests, positions, losses, positions, losses)

    unreported_steps = 0
    for iteration in range(1, learner.iterations + 1):
        # The paper draws one pair of factors for the whole swarm, which confines it to the span of its start.
        pulls = sample.uniform(stepper.random, (2, *positions.shape[1:]))
        own_pull, leader_pull = ATTRACTION * pulls.swapaxes(0, 1)
        swarm |= engine.run(_Flight(learner.swarm_limit).move, swarm, own_pull, leader_pull)
        if learner.search == "hpso":
            both = engine.join([swarm["positions"], swarm["bests"]], axis=1)
            both = stepper.search_locally(learner, both, local_steps)
            losses = total_losses(learner, sample, both)
            swarm["positions"] = both[:, :particles]
            swarm["bests"] = both[:, particles:]
            swarm["best_losses"] = losses[:, particles:]
        else:
            losses = total_losses(learner, sample, swarm["positions"])
        swarm |= engine.run(
            _update_bests, swarm["positions"], losses[:, :particles], swarm["bests"], swarm["best_losses"]
        )
        unreported_steps += local_steps
        if iteration % iterations_per_report == 0 or iteration == learner.iterations:
            stepper.report(unreported_steps, swarm["losses"], len(sample.row_numbers[0]))
            unreported_steps = 0
            if stopper.should_stop(swarm["parameters"]):
                break
    return swarm["parameters"]
