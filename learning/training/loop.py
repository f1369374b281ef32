"""One training run. The dealer and every worker go through it in step, or the user does alone in floats."""

import math
from collections.abc import Sequence

import numpy as np

from ...schemas.errors import RangeError
from ...schemas.jobs import Training
from ...sharing.engine import Engine, Stored, Values
from ..learners.base import Learner
from ..learners.registry import learner_for, stages
from ..privacy.disclosure import means_of_clusters
from .folds import HELD_OUT_FRACTION, Folds, assemble
from .scoring import scores
from .stepping import Stepper
from .stopping import Stopper
from .swarm import search

SCORED_ROWS = 1024
"""Metrics on training rows come from a sample of this many at most."""
COMPARED_ROWS = 4096
"""Likewise the losses that choose between restarts and stop training."""
FOLD_ROWS = 20_000
REUSED_CELLS = range(50_000, 1 << 26)
"""A table that is read twice is opened under a mask once. A smaller one gains nothing, and a larger one would cost too
much memory: the dealer keeps the mask, and a worker both the opening and a share of the mask."""
_SWARM_ROWS = 512


def train(
    engine: Engine, training: Training, tables: Sequence[tuple[Stored, Stored | None]], threshold: Stored | None = None
) -> None:
    """Releases the loss as it goes, and at the end the parameters and their scores."""
    try:
        table = assemble(engine, tables, training.features, learner_for(training).reach)
        del tables  # they may be most of the memory
        passes = training.steps * training.batch_size * (1 + (training.folds or 0)) / training.rows
        if passes >= 2 and math.prod(table.shape) in REUSED_CELLS:
            table = engine.for_reuse(table)
        _train(engine, training, table, threshold)
    except RangeError as error:
        raise RangeError(f"{error} {learner_for(training).remedy}") from None


def _train(engine: Engine, training: Training, table: Stored, threshold: Stored | None) -> None:
    engine.begin_checkpoints()
    # RandomState's streams are frozen, so parties with different numpy versions pick the same rows.
    random, everything = np.random.RandomState(training.seed), np.arange(len(table))
    # The first model has all rows and is the one returned. Each further one is tested on a fold it never saw.
    tested = np.array_split(random.permutation(everything), training.folds) if training.folds else []
    data = Folds(engine, table, [everything, *(np.delete(everything, rows) for rows in tested)])
    held_out = None
    if training.patience:
        held_out, data = data.split(HELD_OUT_FRACTION, COMPARED_ROWS, random)
    stepper = Stepper(data, random, training.guarded)
    stage, learner, parameters = _fit(training, stepper, held_out, threshold)
    result, first = {"stage": engine.constant(np.array([stage]))}, Folds(engine, table, data.folds[:1])
    if training.guarded and training.task == "clustering":
        means = means_of_clusters(first, parameters[:1].reshape(1, 1, training.clusters, -1), random)
        parameters = engine.join([means["centres"].reshape(1, 1, -1), parameters[1:]], axis=0)
        result["withheld"] = means["withheld"][0, 0]
    result |= _named("train", scores(learner, first.sample(SCORED_ROWS, random), parameters[:1]))
    if tested:
        result |= _named("cv", scores(learner, Folds(engine, table, tested).sample(FOLD_ROWS, random), parameters[1:]))
    if training.keep_shared:
        engine.keep(parameters[0, 0])
    else:
        result["parameters"] = parameters[0, 0]
    engine.release(stepper.steps_done, result, final=True)


def _fit(
    training: Training, stepper: Stepper, held_out: Folds | None, threshold: Stored | None
) -> tuple[int, Learner, Stored]:
    """The last stage that was needed, its learner, and one model for each fold."""
    random, learners = stepper.random, list(map(learner_for, stages(training)))
    sample = stepper.data.sample(_SWARM_ROWS if training.search else COMPARED_ROWS, random)
    stage = 0
    while True:
        learner = learners[stage]
        stopper = Stopper(learner, sample, held_out, threshold)
        if training.search:
            parameters = search(learner, stepper, sample, stopper)
        else:
            first = learner.start(stepper.data, training.copies, random)
            parameters = stepper.train(learner, first, stopper.should_stop)
        if learner is learners[-1] or stopper.reached_threshold(parameters):
            return stage, learner, stopper.choose(parameters)
        stage += 1


def _named(prefix: str, values: Values) -> Values:
    return {f"{prefix}_{name}": value for name, value in values.items()}
