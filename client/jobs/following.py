"""A job that has been started, on shares or in floats, and the model or the figures that come of it."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar, cast

import numpy as np

from ...learning.columns import Units
from ...learning.learners.base import Fit
from ...learning.privacy.accounting import Guarantee
from ...learning.privacy.gate import Gate
from ...learning.programs.base import Figures, Program, Released, SecureProgram
from ...learning.programs.inputs import PlainInputs
from ...learning.programs.predict import Predict
from ...learning.programs.registry import program_of
from ...learning.statistics.plans import Plan
from ...learning.statistics.results import Result, Section
from ...learning.training.metrics import prefixed
from ...party import contexts
from ...schemas.errors import InputError, WarifuError
from ...schemas.jobs import JobRecord, JobStatus, ReleasePolicy
from ...schemas.wire import Record, Signed
from ...schemas.wording import action, phrase
from ...sharing.engine import PlainEngine
from ...tables.columns import Warn
from ...tables.encoding import Encoding, Summary
from ...tables.model import Model, Report, python_warning
from ...tables.scaling import with_rescalings
from ...tables.scoring import TestRows, event_label, score
from ...tables.studies.report import StudyReport
from ...tables.units import units_of
from ..connection import Connection, new_job_id
from .handles import JobHandle, OnProgress, Progress, verified_job
from .kept_models import connected
from .prepared import PreparedJob
from .releases import Follower, Opened

ResultT = TypeVar("ResultT", bound=Model | Figures | Result | StudyReport)


class TableDescription(Record):
    """What only the submitter knows about a job's table.

    It travels with the job, sealed, so that any machine with their profile can read the result.
    """

    encoding: Encoding
    summary: Summary
    positive: str | None = None
    """The class that the user named as the event."""
    plan: Plan | None = None


@dataclass(frozen=True)
class Reporting:
    """What the caller asks of a job's report."""

    test: TestRows | None = None
    positive: str | None = None
    """The class that the user named as the event."""
    warn: Warn = python_warning
    """Is given the model's warnings."""
    evaluate: Callable[[Model], "Job[Result]"] | None = None
    """Starts a second job that scores the model, if the test rows are in a stored table."""

    def description(self, prepared: PreparedJob) -> TableDescription:
        """Return what is needed to read a job's result. It refuses an event that is none of the classes."""
        positive = event_label(prepared.encoding, self.positive)
        return TableDescription(
            encoding=prepared.encoding, summary=prepared.summary, positive=positive, plan=prepared.plan
        )


USUAL_REPORTING = Reporting()


class Job(ABC, Generic[ResultT]):
    """A job whose result can be waited for. `summary` says how its columns were read."""

    def __init__(
        self, job_id: str, program: Program, description: TableDescription, reporting: Reporting, policy: ReleasePolicy
    ) -> None:
        self.id = job_id
        self.policy = policy
        self.program = program
        self.summary = description.summary
        self._planned_encoding = description.encoding
        self._encoding = description.encoding
        self._positive = event_label(description.encoding, description.positive)
        self._plan = description.plan
        self._reporting = reporting
        self._evaluation: Job[Result] | None = None
        self._losses: dict[int, float] = {}
        self._result: Model | Figures | Result | StudyReport | None = None

    def result(self, timeout: float | None = None, on_progress: OnProgress | None = None) -> ResultT:
        """Wait for the model or the figures. After a `TimeoutError` the job goes on, and this can be called again."""
        if self._result is None:
            final, seconds = self._wait(timeout, on_progress or (lambda _: None))
            if rescalings := self.program.rescalings(final.values, units_of(self._planned_encoding)):
                self._encoding = with_rescalings(self._planned_encoding, rescalings)
            units = replace(units_of(self._encoding), positive=self._positive, plan=self._plan, rounds=final.rounds)
            outcome = self._read(final.values, units)
            if isinstance(outcome, Fit):
                for warning in outcome.warnings:
                    self._reporting.warn(warning)
                outcome = self._tested(self._model(outcome, final, seconds))
            elif isinstance(outcome, list):
                outcome = self._findings(outcome, final)
            self._result = outcome
        if isinstance(self._result, Model) and self._reporting.evaluate:
            self._result = self._evaluated(self._result, timeout, on_progress or (lambda _: None))
            self._reporting = replace(self._reporting, evaluate=None)
        return cast(ResultT, self._result)

    @property
    def privacy(self) -> Guarantee | None:
        """The result's epsilon and delta, or None if it is exact."""
        return Guarantee.of(self.policy.rho)

    @property
    @abstractmethod
    def protocol(self) -> str: ...

    @abstractmethod
    def _wait(self, timeout: float | None, on_progress: OnProgress) -> tuple[Opened, float]:
        """Return the job's final release, and the seconds that it computed for."""

    def _read(self, released: Released, units: Units) -> Fit | Figures | list[Section]:
        return self.program.read(released, units)

    def _note_progress(self, opened: Opened, on_progress: OnProgress) -> None:
        if opened.loss is not None:
            # A retried job takes some of its steps again.
            self._losses = {step: loss for step, loss in self._losses.items() if step < opened.step}
            self._losses[opened.step] = opened.loss
        on_progress(Progress(opened.step, self.program.max_steps, opened.loss))

    def _findings(self, sections: list[Section], final: Opened) -> Result | StudyReport:
        """Return a study's report, or the result of an analysis that was asked for by itself."""
        assert self._plan
        if self._plan.title is None:
            return sections[0].result()
        return StudyReport(self.id, self.protocol, self._plan, final.rounds, tuple(sections))

    def _model(self, fit: Fit, final: Opened, seconds: float) -> Model:
        report = Report(
            job=self.id,
            protocol=self.protocol,
            rows=self.summary.rows if fit.cohort_rows is None else fit.cohort_rows,
            steps=final.step,
            rounds=final.rounds,
            train_seconds=seconds,
            metrics=fit.metrics,
            losses=tuple(self._losses.items()),
            shares=fit.fractions,
            positive=self._positive,
            warnings=fit.warnings,
            privacy=self.privacy,
            matches=fit.matches,
        )
        return Model(fit.learner, self._encoding, report, fit.parameters)

    def _tested(self, model: Model) -> Model:
        """Return the model with its metrics on the test rows, if the user gave any."""
        test = self._reporting.test
        if test is None:
            return model
        if test.sheet is not None:
            test = TestRows.of(test.sheet, model.learner, model.encoding, lambda _: None, bool(model.kept_as))
        metrics = model.metrics | prefixed("test", score(model, test))
        return replace(model, report=model.report.replace(metrics=metrics))

    def _evaluated(self, model: Model, timeout: float | None, on_progress: OnProgress) -> Model:
        """Return the model with its metrics on a stored table. If that job fails, the model is not lost with it."""
        assert self._reporting.evaluate
        steps = model.report.steps

        def pass_on(news: Progress) -> None:
            if news.note and self._evaluation:
                on_progress(Progress(steps, steps, None, f"Test job {self._evaluation.id}: {news.note}"))

        try:
            self._evaluation = self._evaluation or self._reporting.evaluate(model)
            evaluation = self._evaluation.result(timeout, pass_on)
        except WarifuError as error:
            warnings = [f"The model was trained, but not tested. {error.cause}"]
            metrics = {}
        else:
            warnings = evaluation.withheld()
            metrics = {key: value for key, value in evaluation.to_json()["metrics"].items() if value is not None}
            metrics |= {"epsilon": self._evaluation.privacy.epsilon} if self._evaluation.privacy else {}
        for warning in warnings:
            self._reporting.warn(warning)
        report = model.report.replace(
            metrics=model.metrics | prefixed("test", metrics), warnings=(*model.report.warnings, *warnings)
        )
        return replace(model, report=report)


class PlainJob(Job[ResultT]):
    """A job that runs in floating point in this process, when its result is asked for."""

    def __init__(self, prepared: PreparedJob, reporting: Reporting = USUAL_REPORTING) -> None:
        if prepared.stored or not isinstance(prepared.program, SecureProgram):
            raise InputError("Only a job on this machine's own tables can run in floats.")
        super().__init__(new_job_id(), prepared.program, reporting.description(prepared), reporting, prepared.policy)
        if prepared.matrix is not None:
            prepared.program.check_plain_rows(prepared.matrix, units_of(prepared.encoding))
        self._run = prepared.program.run
        self._inputs = PlainInputs(prepared.plain_tables(), prepared.constants)

    @property
    def protocol(self) -> str:
        return "plain"

    def _wait(self, timeout: float | None, on_progress: OnProgress) -> tuple[Opened, float]:
        finals: list[Opened] = []

        def on_release(step: int, values: dict[str, np.ndarray], final: bool) -> None:
            if final:
                finals.append(Opened(step, final, values))
            else:
                self._note_progress(Opened(step, final, values), on_progress)

        started = time.perf_counter()
        engine = PlainEngine(on_release)
        self._run(engine, self._inputs, Gate(engine, self.policy))
        return finals[0], time.perf_counter() - started


class SecureJob(Job[ResultT], JobHandle):
    """A job that the workers run on shares."""

    def __init__(self, connection: Connection, signed: Signed, reporting: Reporting = USUAL_REPORTING) -> None:
        keyring = connection.keyring
        job = verified_job(keyring, signed)
        program = program_of(job.spec)
        if isinstance(program, Predict):
            raise InputError(
                f"Job {job.id} made predictions, not a model.", remedy=phrase("Run {} again.", action("predict"))
            )
        description = keyring.unseal(keyring.name, contexts.description(job.id), job.description)
        Job.__init__(self, job.id, program, TableDescription.unpack(description), reporting, job.release)
        JobHandle.__init__(self, connection, job.id)
        self._follower = Follower(connection, job.id, signed)

    @classmethod
    def submit(cls, connection: Connection, prepared: PreparedJob, reporting: Reporting = USUAL_REPORTING) -> Self:
        """Upload a job's rows as shares, sign the job, and hand it to the coordinator."""
        keyring = connection.keyring
        job_id = new_job_id()
        description = reporting.description(prepared)
        if prepared.matrix is not None:
            prepared.program.check_own_rows(prepared.matrix, units_of(prepared.encoding))
        job = JobRecord(
            id=job_id,
            submitter=keyring.name,
            inputs=prepared.upload(connection, job_id),
            spec=prepared.program.spec(),
            release=prepared.policy,
            description=keyring.seal(keyring.name, contexts.description(job_id), description.pack()),
            purpose=prepared.purpose,
        )
        signed = connection.submit(job)
        for each in prepared.stored:
            connection.note_use(each.stored.path)
        return cls(connection, signed, reporting)

    @property
    def protocol(self) -> str:
        return "secure" if isinstance(self.program, SecureProgram) else "sdcd"

    def _wait(self, timeout: float | None, on_progress: OnProgress) -> tuple[Opened, float]:
        def on_status(status: JobStatus) -> None:
            if status.note and not status.state.ended:
                on_progress(Progress(status.step, status.steps, None, status.note))

        releases = self._follower.releases(timeout, on_status)
        opened = next(releases)
        while not opened.final:
            self._note_progress(opened, on_progress)
            opened = next(releases)
        return opened, self._follower.train_seconds

    def _read(self, released: Released, units: Units) -> Fit | Figures | list[Section]:
        self.program.check_rounding(released, units)
        return super()._read(released, units)

    def _model(self, fit: Fit, final: Opened, seconds: float) -> Model:
        model = super()._model(fit, final, seconds)
        if fit.parameters is not None:
            return model
        return connected(replace(model, kept_as=final.transcript.hex()), self._connection)
