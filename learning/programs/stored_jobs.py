"""Reads the jobs that version 0.1 stored, so that their results can still be collected. They are never run."""

from ...schemas.jobs import (
    JobInputs,
    JobRecord,
    KeptModel,
    LearnerSettings,
    ReleasePolicy,
    SealedShares,
    TableUse,
)
from ...schemas.wire import Id, Name, Record
from ..learners.registry import read_learner
from .base import Program
from .predict import Predict
from .sdcd import Sdcd
from .train import Train


class JobRecordV1(Record, tag="Job"):
    """A signed job in format 1."""

    id: Id
    submitter: Name
    training: LearnerSettings
    tables: tuple[TableUse, ...]
    threshold: SealedShares | None
    model: KeptModel | None
    description: bytes

    def upgraded(self) -> JobRecord:
        """Return the same job in today's format. Opening its results still needs the old bytes' digest."""
        return JobRecord(
            id=self.id,
            submitter=self.submitter,
            inputs=JobInputs(tables=self.tables, constants={"threshold": self.threshold} if self.threshold else {}),
            spec=self._program().spec(),
            release=ReleasePolicy(
                limited=bool(self.training["guarded"]), keep_shared=bool(self.training["keep_shared"])
            ),
            description=self.description,
        )

    def _program(self) -> Program:
        learner = read_learner(self.training)
        if self.model:
            return Predict(model=self.model, learner=learner)
        if self.training["divided"]:
            return Sdcd.model_validate({"learner": learner, "threshold": self.training["stop_at"]})
        return Train(learner=learner)
