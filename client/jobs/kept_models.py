"""Predicts with a model that stays in shares, by submitting a job to the workers who keep it."""

from dataclasses import replace
from functools import partial

import numpy as np

from ...learning.programs.predict import QUERY_BOUND, Predict
from ...schemas.jobs import JobInputs, JobRecord, KeptModel, ReleasePolicy
from ...tables.model import Model
from ...tables.units import units_of
from ..connection import Connection, new_job_id
from ..transfers import upload
from .releases import Follower


def connected(model: Model, connection: Connection) -> Model:
    """Return a model in shares that predicts through this connection."""
    return replace(model, ask_workers=partial(_ask_workers, connection))


def _ask_workers(connection: Connection, model: Model, features: np.ndarray) -> np.ndarray:
    """Return the model's decision on each row. The rows go out as shares, and only the decisions are opened."""
    name = KeptModel(job=model.report.job, transcript=bytes.fromhex(model.kept_as or ""))
    program = Predict(model=name, learner=model.learner)
    job = JobRecord(
        id=new_job_id(),
        submitter=connection.keyring.name,
        inputs=JobInputs(tables=(upload(connection, features, QUERY_BOUND),)),
        spec=program.spec(),
        release=ReleasePolicy(),
        description=b"",
    )
    follower = Follower(connection, job.id, connection.submit(job))
    (final,) = follower.releases(None, lambda _: None)
    return np.asarray(program.read(final.values, units_of(model.encoding)).columns["decision"])
