"""Turns a table and its weights into the rows that an exact job trains on."""

from typing import NamedTuple

import numpy as np

from ....sharing import ops
from ....sharing.engine import Engine, Stored, Values
from ....sharing.ops import Array
from ....sharing.tracing.range_checks import SLACK
from ...learners.base import Learner
from ..folds import Copies, Folds, counted_rows, strand_count
from ..loop import prepare_table
from ..resolution import gap_sample
from .gathering import fill, gather
from .standardising import Standardiser

_BLOCK_ROWS = 1 << 18
_MAX_THRESHOLD = 2.0**14  # that of a loss of 16 variances


class PreparedCohort(NamedTuple):
    """What `loop.train` takes."""

    rows: Folds
    foreign: Folds | None
    """Other people's rows, where the learner needs them."""


def _as_bits(weights: Array) -> dict[str, Array]:
    return {"bits": ops.negative(0.5 - weights, 0.25)}


def true_bits(engine: Engine, weights: Stored) -> Stored:
    """Return weights that are 0 or 1, whatever the submitter's own rows hold."""
    blocks = [weights[start : start + _BLOCK_ROWS] for start in range(0, len(weights), _BLOCK_ROWS)]
    return engine.join([engine.run(_as_bits, block)["bits"] for block in blocks], axis=0, bound=1)


def prepare_cohort(
    engine: Engine, learner: Learner, table: Stored, weights: Stored, foreign_rows: np.ndarray
) -> PreparedCohort:
    """Lay out a table that `Standardiser.apply` has scaled."""
    strands = strand_count(learner.folds, learner.patience)
    bound = SLACK * Standardiser(learner).cell_limit
    counted = counted_rows(engine, len(table), foreign_rows)
    with_counted = table if counted is None else engine.join([table, counted], axis=1)
    gathered, gathered_weights = gather(engine, with_counted, weights, bound, learner.seed, strands)
    del with_counted
    if counted is not None:
        gathered, counted = gathered[:, :-1], gathered[:, -1:]
    filled = fill(engine, gathered, gathered_weights, strands, bound)
    if learner.sums_all_rows:
        gathered = prepare_table(engine, learner, gathered)
    else:
        filled = prepare_table(engine, learner, filled)
    copies = Copies(gathered, gathered_weights, learner.folds or 1)
    others = None
    if counted is not None and (learner.has_quantiles or learner.centre_count):
        of_others, others_weights = gather(engine, table[foreign_rows], weights[foreign_rows], bound, learner.seed)
        others = Folds(engine, of_others, [np.arange(len(of_others))], weights=others_weights)
    rows = Folds(engine, filled, [np.arange(len(filled))], copies=copies, counted=counted, others=others)
    if not (len(foreign_rows) and learner.centre_count):
        return PreparedCohort(rows, None)
    return PreparedCohort(rows, others or rows.originals())


def _unmagnified(rows: Array, undo: Array) -> dict[str, Array]:
    return {"rows": rows * ops.within(undo, 2)}


def sample_for_gaps(data: Folds, columns: Values) -> Stored:
    """Return rows in which to measure gaps. A magnified column is as coarse as it was before."""
    return data.engine.run(_unmagnified, gap_sample(data.table), columns["undo"])["rows"]


def _rescaled_loss(loss: Array, factor: Array) -> dict[str, Array]:
    for _ in range(2):
        loss = ops.known_within(ops.clip(loss, _MAX_THRESHOLD), 2 * _MAX_THRESHOLD) * factor
    return {"loss": ops.clip(loss, _MAX_THRESHOLD)}


def rescaled_threshold(engine: Engine, learner: Learner, threshold: Stored | None, columns: Values) -> Stored | None:
    """Return the loss to stop at, in the variance that a numeric target has in the cohort."""
    if threshold is None or learner.task != "regression":
        return threshold
    return engine.run(_rescaled_loss, threshold, columns["factor"][-1:])["loss"]
