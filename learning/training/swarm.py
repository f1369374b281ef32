"""Particle swarm optimisation, plain and hybrid (Eqs. 8 and 9 of the HPSO paper, and its Step 3').

The particles are the copies of one array, so they advance in the rounds of one model. Their losses, which
of them improved and which one leads all stay secret. Only the leader's loss goes to the submitter.
"""

from dataclasses import dataclass

import numpy as np

from ...sharing import ops
from ...sharing.engine import Stored
from ...sharing.ops import Array
from ..learners.base import Learner, State
from .folds import Folds
from .scoring import CLEARLY, best_copy, total_losses
from .stepping import REPORTS, Stepper
from .stopping import Stopper

INERTIA, ATTRACTION = 0.7, 1.4


@dataclass(frozen=True)
class _Flight:
    fence: float

    def move(self, swarm: State, own_pull: Array, leader_pull: Array) -> State:
        here = swarm["positions"]
        pull = (swarm["bests"] - here) * own_pull + (swarm["parameters"] - here) * leader_pull
        velocities = INERTIA * swarm["velocities"] + pull
        return {"positions": ops.clip(here + velocities, self.fence), "velocities": velocities}


def _remember(positions: Array, losses: Array, bests: Array, best_losses: Array) -> State:
    improved = ops.negative(losses - (1 - CLEARLY) * best_losses)
    bests, best_losses = ops.where(improved[..., None], positions, bests), ops.where(improved, losses, best_losses)
    return {"bests": bests, "best_losses": best_losses} | best_copy(bests, best_losses)


def search(learner: Learner, stepper: Stepper, sample: Folds, stopper: Stopper) -> Stored:
    """The leader's parameters. Losses are measured on `sample`."""
    training, engine, random = learner.training, sample.engine, stepper.random
    particles, local_steps = training.copies, training.steps // training.iterations
    positions = learner.start(stepper.data, particles, random)
    losses = total_losses(learner, sample, positions)
    swarm = {"positions": positions, "velocities": engine.constant(np.zeros(positions.shape))}
    swarm |= engine.run(_remember, positions, losses, positions, losses)
    stride, unreported = max(1, training.iterations // REPORTS), 0
    for iteration in range(1, training.iterations + 1):
        # The paper draws one pair of factors for the whole swarm, which confines it to the span of its start.
        swarm |= engine.run(
            _Flight(learner.fence).move, swarm, *ATTRACTION * random.uniform(size=(2, *positions.shape))
        )
        if training.search == "hpso":
            both = stepper.search_locally(
                learner, engine.join([swarm["positions"], swarm["bests"]], axis=1), local_steps
            )
            losses = total_losses(learner, sample, both)
            swarm |= {
                "positions": both[:, :particles],
                "bests": both[:, particles:],
                "best_losses": losses[:, particles:],
            }
        else:
            losses = total_losses(learner, sample, swarm["positions"])
        swarm |= engine.run(_remember, swarm["positions"], losses[:, :particles], swarm["bests"], swarm["best_losses"])
        unreported += local_steps
        if iteration % stride == 0 or iteration == training.iterations:
            stepper.report(unreported, swarm["losses"], len(sample.folds[0]))
            unreported = 0
            if stopper.should_stop(swarm["parameters"]):
                break
    return swarm["parameters"]
