"""One training run, from a stacked table to the released model and its scores.

The dealer and every worker go through it in step, or the user does alone in floats.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...sharing.engine import Engine, Stored, Values
from ..learners.base import Learner
from ..privacy.gate import Gate
from .class_weights import class_weights
from .evaluation import Trial, evaluate
from .folds import Folds, joined
from .metrics import prefixed
from .stepping import Stepper
from .stopping import Stopper
from .swarm import search

SAMPLE_PARTS = 10
"""A sample of the training rows is scored in this many parts, whose differences give its standard error."""
COMPARED_ROWS = 4096
"""The losses that choose between restarts and stop training come from this many at most."""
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
    steps_done: int
    """The job's steps so far."""


def prepare_table(engine: Engine, learner: Learner, table: Stored) -> Stored:
    """Return the table in the form in which training reads it most cheaply. It uses `table` up."""
    passes = learner.steps * learner.batch_size * (1 + (learner.folds or 0)) / learner.rows
    if passes >= 2 and math.prod(table.shape) in REUSED_CELLS:
        return engine.for_reuse(table)
    return table


def train(
    gate: Gate, learner: Learner, rows: Folds, threshold: Stored | None, further: Values, foreign: Folds | None = None
) -> None:
    """Train a learner. Release the loss on the way, and at the end the model, the sums for its metrics and `further`.

    The first model has all rows and is the one returned. Each further one is tested on a fold that it never saw.
    `rows` is one fold of all rows, and `foreign` one of other people's. Only they count towards the disclosure limits.
    """
    engine = rows.engine
    engine.begin_checkpoints()
    # RandomState's streams are frozen, so parties with different numpy versions pick the same rows.
    random = np.random.RandomState(learner.seed)
    folds_random = np.random.RandomState([learner.seed, 1])
    all_rows = rows.row_numbers[0]
    test_rows = rows.cut(learner.folds, np.random.RandomState(learner.seed)) if learner.folds else []

    def without(folds: list[np.ndarray]) -> list[np.ndarray]:
        return [np.delete(all_rows, numbers) for numbers in folds]

    def tested(trained: _Trained, folds: list[np.ndarray]) -> Trial:
        sample = rows.with_rows(folds).originals().sample(learner.scored_rows, folds_random)
        return Trial(trained.learner, trained.parameters[-len(folds) :], sample)

    alongside = [] if learner.fold_passes else test_rows
    data = rows.with_rows([all_rows, *without(alongside)], folds_random)
    first = _train_pass(learner if alongside else learner.without_folds(), data, random, gate, threshold)
    passes = [first]
    trials = [tested(first, alongside)] if alongside else []
    for number in range(learner.fold_passes):
        folds = test_rows[number :: learner.fold_passes]
        data = rows.with_rows(without(folds))
        passes.append(_train_pass(learner, data, folds_random, gate, threshold, passes[-1].steps_done))
        trials.append(tested(passes[-1], folds))

    result = joined(engine, [each.findings for each in passes]) | further
    result["stage"] = engine.constant(np.array([first.stage]))
    model = first.parameters[:1]
    if foreign is not None:
        result |= first.learner.limit_disclosure(foreign, model, random)
        model = result.pop("parameters")

    parts = _scored_parts(rows, learner.scored_rows, random)
    training = Trial(first.learner, model[np.zeros(len(parts), int)], parts)
    result |= prefixed("train", evaluate([training], gate.policy.limited))
    if trials:
        result |= prefixed("cv", evaluate(trials, gate.policy.limited))
    gate.result(result, first.steps_done, model=model[0, 0])


def _scored_parts(rows: Folds, max_rows: int, random: np.random.RandomState) -> Folds:
    """Return all rows as one part, or if they are too many, the parts of a sample."""
    if rows.copies or rows.min_rows <= max_rows:  # a part of a small cohort could be a single row
        return rows.originals().sample(max_rows, random)
    return rows.with_rows(np.array_split(random.permutation(rows.row_numbers[0])[:max_rows], SAMPLE_PARTS))


def _train_pass(
    learner: Learner,
    data: Folds,
    random: np.random.RandomState,
    gate: Gate,
    threshold: Stored | None,
    steps_done: int | None = None,
) -> _Trained:
    """Train a model for each fold at once. Each size starts afresh, until one reaches the threshold or none is left."""
    held_out = None
    if learner.patience:
        held_out, data = data.hold_out(COMPARED_ROWS, random, as_originals=learner.sums_all_rows)
    stepper = Stepper(data, random, gate, steps_done, held_out)
    sample = data.sample(_SWARM_ROWS if learner.search else COMPARED_ROWS, random)
    compares_losses = learner.search or learner.copies > 1 or learner.patience or threshold is not None
    if learner.balanced and compares_losses:
        sample = _weighted(sample, learner)
        held_out = held_out and _weighted(held_out, learner)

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
            return _Trained(number, stage, stopper.choose(parameters), findings, stepper.steps_done)
        number += 1


def _weighted(data: Folds, learner: Learner) -> Folds:
    return replace(data, class_weights=class_weights(data, learner.outputs))
