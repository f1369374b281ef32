"""Plays a submitter who tries to rebuild a row from the results that were released to them.

They ask for the centre of one cluster before and after a row joins the table, and scale the difference up. Each row has
its own pair of jobs. The jobs run in floats with a single draw of the noise, which is all that remains unknown to a
submitter who works with every worker but one.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...client.jobs.following import PlainJob, Reporting
from ...client.jobs.prepared import PreparedJob
from ...client.jobs.preparing import prepare
from ...learning.privacy.options import Privacy
from ...learning.programs.train import Train
from ...tables.model import Model
from ...tables.pooling.carding import Choices


def rebuilt(table: Mapping[str, np.ndarray], privacy: Privacy) -> tuple[np.ndarray, np.ndarray]:
    """Return the submitter's guess at each encoded row of a table, and those rows."""
    options = Train.parse_options({"learner": "kmeans", "clusters": 1, "steps": 2})
    prepared = prepare(Train, options, [table], Choices(), NotImplemented, privacy=privacy)
    rows = np.asarray(prepared.matrix)
    count = len(rows)
    guesses = [
        count * _centre(prepared, rows) - (count - 1) * _centre(prepared, np.delete(rows, number, axis=0))
        for number in range(count)
    ]
    return np.array(guesses), rows


def _centre(prepared: PreparedJob, rows: np.ndarray) -> np.ndarray:
    job: PlainJob[Model] = PlainJob(replace(prepared, matrix=rows), Reporting(warn=lambda _: None))
    return job.result().open_parameters()
