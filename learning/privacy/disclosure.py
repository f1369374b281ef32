"""Guards for jobs on other people's tables. They stop accidents, not a submitter who sets out to recover rows."""

import math
from collections.abc import Sequence

import numpy as np

from ...schemas.errors import NotPermittedError
from ...schemas.jobs import JobRecord, TableUse, Training
from ...sharing import ops
from ...sharing.engine import Stored, Values
from ...sharing.ops import Array
from ..learners.base import State, squared_length
from ..training.folds import HELD_OUT_FRACTION, Folds

MIN_GROUP_ROWS = 5
"""No category, class or centre of fewer rows is released."""
MIN_BATCH_ROWS = 10
MIN_TABLE_ROWS = 20

_MAX_AVERAGED_ROWS = 16_384
_BLOCK_WORK = 100_000
_LIFT = 1024.0  # keeps one over a large count from rounding away


def fewest_rows(training: Training) -> int:
    """That any of a job's models trains on."""
    rows = training.rows - math.ceil(training.rows / training.folds) if training.folds else training.rows
    return rows - math.ceil(HELD_OUT_FRACTION * rows) if training.patience else rows


def check_guarded(job: JobRecord, foreign: Sequence[TableUse]) -> None:
    training, rows = job.training, fewest_rows(job.training)
    centres = training.clusters if training.grid else max(training.rules, default=training.clusters)
    if job.model or not training.guarded:
        broken = "A job must be a guarded training job"
    elif min(use.rows for use in foreign) < MIN_TABLE_ROWS:
        broken = f"Each table must give at least {MIN_TABLE_ROWS} rows"
    elif min(training.batch_size, rows) < MIN_BATCH_ROWS:
        broken = f"--batch-size must be at least {MIN_BATCH_ROWS}"
    elif training.rows // (training.folds or 1) < MIN_BATCH_ROWS:
        broken = f"Each of the --folds must have at least {MIN_BATCH_ROWS} rows"
    elif centres * MIN_GROUP_ROWS > rows:
        broken = f"There must be at least {MIN_GROUP_ROWS} rows for each of the --clusters or --rules"
    else:
        return
    raise NotPermittedError(f"{broken}, where other people's tables are used.")


def _add_block(totals: State, centres: Array, rows: Array, real: Array) -> State:
    x = rows[..., : centres.shape[-1]]
    nearest = ops.smallest(squared_length(centres).mT - 2 * (x @ centres.mT)) * real[..., None]
    return {"sums": nearest.mT @ x + totals.get("sums", 0), "counts": nearest.sum(-2) + totals.get("counts", 0)}


def _weigh(counts: Array) -> State:
    withheld = ops.negative(counts - (MIN_GROUP_ROWS - 0.5))
    lifted = ops.reciprocal((counts + withheld * MIN_GROUP_ROWS) / _LIFT, 4 / _LIFT, 2 * _MAX_AVERAGED_ROWS / _LIFT)
    return {"withheld": withheld, "lifted": lifted, "largest": ops.smallest(-counts)}


def _means(sums: Array, weights: State) -> State:
    means = ops.within(sums * ops.within(weights["lifted"], 256)[..., None] / _LIFT, 4096)
    withheld, largest = (ops.within(weights[name], 1) for name in ("withheld", "largest"))
    return {"centres": means + withheld[..., None] * (largest[..., None, :] @ means - means), "withheld": withheld}


def means_of_clusters(data: Folds, centres: Stored, random: np.random.RandomState) -> Values:
    """In place of each centre, the mean of the rows nearest to it. Centres start on single rows, and some stay there.

    A cluster of too few rows is "withheld", and gets the largest one's mean.
    Centres are [folds, copies, count, features].
    """
    engine, (folds, copies, count, features), totals = data.engine, centres.shape, {}
    block = max(16, _BLOCK_WORK // (folds * copies * (1 + count * count // 4 + features // 16)))
    for rows, real in data.sample(_MAX_AVERAGED_ROWS, random).blocks(block):
        totals = engine.run(_add_block, totals, centres, rows, real)
    return engine.run(_means, totals["sums"], engine.run(_weigh, totals["counts"]))
