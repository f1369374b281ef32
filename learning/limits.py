"""Refuses, before anything is allocated, a job that cannot work or that no server should be asked to hold."""

from collections.abc import Sequence

from ..schemas.errors import InputError
from ..schemas.jobs import MAX_CELLS, JobRecord, TableUse, Training
from .learners.registry import learner_for, stages
from .options import CLUSTERING
from .privacy.disclosure import check_guarded
from .programs.predict import MAX_QUERIES
from .sdcd.jobs import stored_columns

MAX_PARAMETERS = 2_000_000
MAX_UNITS_PER_STEP = 600_000
MAX_LINEAR_FEATURES = 1000
MAX_CLUSTERED_ROWS = 2000  # a cluster's sum, times one over its count, must fit the ring


def check_size(training: Training) -> None:
    if (training.task == "clustering") != (training.learner in CLUSTERING) or bool(training.rules) != (
        training.learner == "fuzzy"
    ):
        raise InputError("The job's settings do not fit its learner.")
    learner = learner_for(stages(training)[-1])
    models = training.models
    fewer = ", or use fewer folds, restarts or particles" if models > 1 else ""
    if (parameters := models * learner.size) > MAX_PARAMETERS:
        raise InputError(
            f"The job would train {parameters:,} parameters, and the limit is {MAX_PARAMETERS:,}. "
            f"Choose a smaller model{fewer}."
        )
    if (units := models * training.batch_size * learner.work_a_row) > MAX_UNITS_PER_STEP:
        raise InputError(
            f"One step would compute {units:,} units, and the limit is {MAX_UNITS_PER_STEP:,}. "
            f"Lower --batch-size{fewer}."
        )
    if training.learner == "linear" and models * training.features**2 > MAX_LINEAR_FEATURES**2:
        most = int(MAX_LINEAR_FEATURES / models**0.5)
        raise InputError(f"A linear model may have {most:,} features here. Leave some out with --ignore{fewer}.")
    if training.learner in CLUSTERING and training.batch_size > MAX_CLUSTERED_ROWS:
        raise InputError(f"Clusters are found in batches of at most {MAX_CLUSTERED_ROWS:,} rows. Lower --batch-size.")
    needed = max(training.clusters, 0 if training.grid else max(training.rules, default=0), 2)
    needed = max(needed * (2 if training.folds else 1) * (2 if training.patience else 1), training.folds or 0)
    if training.rows < needed:
        raise InputError(f"These settings need at least {needed} rows, and the table has {training.rows}.")


def check_job(job: JobRecord, foreign: Sequence[TableUse]) -> None:
    """`foreign` are the tables that are not the submitter's own."""
    if len({use.table for use in job.tables}) < len(job.tables):
        raise InputError("A job names one table twice.")
    if foreign:
        check_guarded(job, foreign)
    training = job.training
    columns = (
        stored_columns(training) if training.divided else training.features + (0 if job.model else training.outputs)
    )
    if training.divided and (
        job.model or job.tables[1:] or training.guarded or (training.learner == "mlp") != (len(training.hidden) == 1)
    ):
        raise InputError("The papers' protocol trains its own learners, on one file.")
    if any(len(use.columns) != columns for use in job.tables) or (not job.model and job.rows != training.rows):
        raise InputError("The job's tables do not have the size that its settings need.")
    if job.rows * columns > MAX_CELLS:
        raise InputError(f"A job's tables may hold {MAX_CELLS:,} numbers in all.")
    if job.model and job.rows > MAX_QUERIES:
        raise InputError(f"A shared model answers for {MAX_QUERIES:,} rows at a time. Split the file.")
    check_size(training)
