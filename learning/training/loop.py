"""One training run, from a stacked table to the released model and its scores.

The dealer and every worker go through it in step, or the user does alone in floats.
"""

import math
from typing import NamedTuple

import numpy as np

from ...sharing.engine import Engine, Stored, Values
from ..learners.base import Learner
from ..privacy.gate import Gate
from .folds import HELD_OUT_FRACTION, Folds
from .metrics import prefixed
from .scoring import total_scores
from .stepping import Stepper
from .stopping import Stopper
from .swarm import search

SCORED_ROWS = 1024
"""Metrics on training rows come from a sample of this many at most."""
COMPARED_ROWS = 4096
"""The losses that choose between restarts and stop training come from this many at most."""
FOLD_ROWS = 20_000
"""Cross-validated metrics come from this many of each fold's rows at most."""
REUSED_CELLS = range(50_000, 1 << 26)
"""A table of such a size that is read twice is opened under a mask once. A smaller one gains nothing, and a larger one
would cost too much memory: the dealer keeps the mask, and a worker both the opening and a share of the mask."""
_SWARM_ROWS = 512


class _Trained(NamedTuple):
    stage: int
    """The number of the last stage that was needed."""
    learner: Learner
    parameters: Stored
    """One model for each fold."""
    findings: Values
    """The further values that the learner releases."""


def prepare_table(engine: Engine, learner: Learner, table: Stored) -> Stored:
    """Return the table in the form in which training reads it most cheaply. It uses `table` up."""
    passes = learner.steps * learner.batch_size * (1 + (learner.folds or 0)) / learner.rows
    if passes >= 2 and math.prod(table.shape) in REUSED_CELLS:
        return engine.for_reuse(table)
    return table


def train(engine: Engine, gate: Gate, learner: Learner, table: Stored, threshold: Stored | None) -> None:
    """Train a learner. Release the loss on the way, and at the end the model and the sums for its metrics."""
    engine.begin_checkpoints()
    # RandomState's streams are frozen, so parties with different numpy versions pick the same rows.
    random = np.random.RandomState(learner.seed)
    all_rows = np.arange(len(table))
    # The first model has all rows and is the one returned. Each further one is tested on a fold that it never saw.
    test_rows = np.array_split(random.permutation(all_rows), learner.folds) if learner.folds else []
    data = Folds(engine, table, [all_rows, *(np.delete(all_rows, rows) for rows in test_rows)])
    held_out = None
    if learner.patience:
        held_out, data = data.split(HELD_OUT_FRACTION, COMPARED_ROWS, random)

    stepper = Stepper(data, random, gate)
    stage, learner, parameters, findings = _train_stages(learner, stepper, held_out, threshold)
    result = findings | {"stage": engine.constant(np.array([stage]))}
    if gate.policy.limited:
        result |= learner.limit_disclosure(data, parameters, random)
        parameters = result.pop("parameters")

    training_sample = data.first().sample(SCORED_ROWS, random)
    result |= prefixed("train", total_scores(learner, training_sample, parameters[:1]))
    if test_rows:
        test_sample = Folds(engine, table, test_rows).sample(FOLD_ROWS, random)
        result |= prefixed("cv", total_scores(learner, test_sample, parameters[1:]))
    gate.result(result, stepper.steps_done, model=parameters[0, 0])


def _train_stages(learner: Learner, stepper: Stepper, held_out: Folds | None, threshold: Stored | None) -> _Trained:
    """Train each size of model from the start, until one reaches the threshold or none is left."""
    sample = stepper.data.sample(_SWARM_ROWS if learner.search else COMPARED_ROWS, stepper.random)
    stages = learner.stages()
    number = 0
    while True:
        stage = stages[number]
        stopper = Stopper(stage, sample, held_out, threshold)
        if stage.search:
            findings = {"parameters": search(stage, stepper, sample, stopper)}
        else:
            findings = stage.optimise(stepper, stopper.should_stop)
        parameters = findings.pop("parameters")
        if number == len(stages) - 1 or stopper.reached_threshold(parameters):
            return _Trained(number, stage, stopper.choose(parameters), findings)
        number += 1
