"""Makes the trainer for a job on an offered table."""

import numpy as np

from ..learning.federated.linear import LinearTrainer
from ..learning.federated.private import Allowance, PrivateTrainer, check_private_job
from ..learning.federated.trainers import NetworkTrainer, split_held_out
from ..learning.learners.registry import read_learner
from ..schemas.errors import InputError
from ..schemas.federation import Federation
from ..tables.encoding import Encoding
from ..tables.pooling.offered import LocalTable, OfferCard


def table_trainer(
    job: Federation, encoding: Encoding, table: LocalTable, offered: OfferCard, allowance: Allowance
) -> NetworkTrainer | LinearTrainer | PrivateTrainer:
    """Return a trainer on a table, encoded with the job's common columns and scaling."""
    if not job.training or not offered.card:
        raise InputError("The job has no model for a table.")
    learner = read_learner(job.training)
    learner.check()
    matrix, weights = table.encoded(encoding, offered.card)
    shape = (encoding.task, len(encoding.features), len(encoding.outputs), matrix.shape[1])
    if shape != (learner.task, learner.features, learner.outputs, learner.features + learner.outputs):
        raise InputError("The job's columns do not fit its model.")
    has_target = np.full(len(matrix), True)
    if encoding.task == "classification":  # the job may lack a row's class
        has_target = matrix[:, learner.features :].any(axis=1)

    if job.privacy:
        layers = check_private_job(learner, job.privacy, job.plan)
        people = offered.people or len(matrix)
        # No row is dropped, since the number that remain would be an answer without noise.
        return PrivateTrainer(layers, job.privacy, job.plan.merges, matrix, weights * has_target, people, allowance)
    matrix = matrix[has_target]
    rows, held_out = split_held_out(len(matrix))
    kind = LinearTrainer if job.plan.ending == "converged" else NetworkTrainer
    return kind(learner, matrix[rows], matrix[held_out])
