"""Runs a job at one party, on whatever that party holds of its secrets."""

from typing import Protocol

import numpy as np

from ..schemas.jobs import JobRecord, KeptModel, TableUse
from ..sharing.engine import Engine
from ..sharing.ring import Shape, Shared
from ..sharing.tracing.circuits import STORED_BOUND
from .learners.registry import learner_for
from .programs.predict import answer
from .training.loop import train


class Holdings(Protocol):
    """A worker's words for each secret, or blanks at the dealer."""

    def table(self, use: TableUse) -> np.ndarray: ...

    def attached(self, purpose: str, sealed: dict[str, bytes], shape: Shape) -> np.ndarray: ...

    def model(self, kept: KeptModel, size: int) -> np.ndarray: ...


def run_job(engine: Engine, job: JobRecord, holdings: Holdings) -> None:
    def attached(purpose: str, sealed: dict[str, bytes] | None, shape: Shape) -> Shared | None:
        return None if sealed is None else Shared(holdings.attached(purpose, sealed, shape), STORED_BOUND)

    def table(use: TableUse) -> tuple[Shared, Shared | None]:
        rescaling = attached(f"rescaling {use.table}", use.rescaling, (3, len(use.columns)))
        return Shared(holdings.table(use), use.bound), rescaling

    if job.model:
        parameters = Shared(holdings.model(job.model, learner_for(job.training).size), STORED_BOUND)
        answer(engine, job.training, parameters, list(map(table, job.tables)))
    else:
        train(engine, job.training, list(map(table, job.tables)), attached("threshold", job.threshold, (1,)))
