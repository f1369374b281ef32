"""A submitted job, and the model that comes of it."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...learning.learners.registry import stages
from ...learning.programs.predict import QUERY_BOUND
from ...learning.sdcd import jobs as sdcd
from ...learning.training.loop import train
from ...party import contexts
from ...schemas import control, jobs, people
from ...schemas.errors import BadMessageError, InputError
from ...schemas.federation import Federation
from ...schemas.jobs import JobStatus, Training
from ...schemas.wire import Record, Signed
from ...sharing.engine import PlainEngine
from ...tables.encoding import Encoding, Summary
from ...tables.model import Model, Report, TestRows
from ..connection import Connection, new_job_id
from ..transfers import upload
from .metrics import checked_metrics, divided_metrics, prefixed, row_shares
from .releases import Follower, Opened


class Description(Record):
    """What only the submitter knows about a job. It travels with the job, sealed, so that any machine
    with their profile can collect the model."""

    encoding: Encoding
    summary: Summary


@dataclass(frozen=True)
class Progress:
    step: int
    steps: int
    loss: float | None
    note: str = ""
    """Whom the job waits for."""
    accuracy: float | None = None
    """Of a federated job's latest version, on held-out rows."""


OnProgress = Callable[[Progress], None]


def ask_workers(connection: Connection, model: Model, features: np.ndarray) -> np.ndarray:
    """A kept model's answers. The rows go out as shares, and only the answers are opened."""
    job = jobs.JobRecord(
        id=new_job_id(),
        submitter=connection.keyring.name,
        training=model.training,
        tables=(upload(connection, features, QUERY_BOUND),),
        model=jobs.KeptModel(job=model.report.job, transcript=bytes.fromhex(model.kept_as or "")),
        description=b"",
    )
    (final,) = Follower(connection, job.id, connection.submit(job)).releases(None, lambda _: None)
    return final.values["answers"]


def _without(model: Model, withheld: np.ndarray) -> Model:
    """A withheld cluster's centre is a copy of the largest one's, so the model answers alike without it."""
    report = model.report.replace(metrics=model.metrics | {"clusters_withheld": int(withheld.sum())})
    if model.parameters is None:
        return replace(model, report=report)
    centres = model.arrays["centres"]
    homes = np.square(centres[:, None] - centres[~withheld]).sum(-1).argmin(1)
    report = report.replace(shares=tuple(np.bincount(homes, report.shares).tolist()))
    return Model(
        model.training.replace(clusters=len(report.shares)), model.encoding, report, centres[~withheld].ravel()
    )


class Job(ABC):
    protocol: str

    def __init__(self, job_id: str, training: Training, description: Description, test: TestRows | None) -> None:
        self.id, self.training, self.summary = job_id, training, description.summary
        self._encoding, self._test = description.encoding, test
        self._losses: list[tuple[int, float]] = []
        self._model: Model | None = None

    def result(self, timeout: float | None = None, on_progress: OnProgress | None = None) -> Model:
        """Wait for the model. After a `TimeoutError` the job goes on, and this can be called again."""
        if self._model is None:
            model = self._wait(timeout, on_progress or (lambda _: None))
            tested = prefixed("test", model.score(self._test)) if self._test else {}
            self._model = replace(model, report=model.report.replace(metrics=model.metrics | tested))
        return self._model

    @abstractmethod
    def _wait(self, timeout: float | None, on_progress: OnProgress) -> Model: ...

    def _note_progress(self, opened: Opened, on_progress: OnProgress) -> None:
        # A retried job starts its steps again.
        if opened.loss is not None:
            self._losses = [*(entry for entry in self._losses if entry[0] < opened.step), (opened.step, opened.loss)]
        on_progress(Progress(opened.step, self.training.most_steps, opened.loss))

    def _model_from(self, final: Opened, seconds: float) -> Model:
        if self.training.divided:
            training, metrics = self.training, divided_metrics(final.values, self._encoding)
            shares, parameters = (
                tuple(final.values.get("shares", np.empty(0)).tolist()),
                sdcd.parameters(training, final.values),
            )
        else:
            training = stages(self.training)[round(final.values["stage"].item())]
            metrics = checked_metrics(final.values, training, self._encoding)
            shares, parameters = row_shares(final.values), final.values.get("parameters")
        report = Report(
            job=self.id,
            protocol="sdcd" if training.divided else self.protocol,
            rows=self.summary.rows,
            steps=final.step,
            rounds=final.rounds,
            train_seconds=seconds,
            metrics=metrics,
            losses=tuple(self._losses),
            shares=shares,
        )
        model = Model(training, self._encoding, report, parameters)
        return _without(model, final.values["withheld"] > 0.5) if "withheld" in final.values else model


class PlainJob(Job):
    """Trains in floating point in this process, when its result is asked for."""

    protocol = "plain"

    def __init__(
        self,
        training: Training,
        description: Description,
        test: TestRows | None,
        matrix: np.ndarray,
        threshold: np.ndarray | None,
    ) -> None:
        super().__init__(new_job_id(), training, description, test)
        self._matrix, self._threshold = matrix, threshold

    def _wait(self, timeout: float | None, on_progress: OnProgress) -> Model:
        finals: list[Opened] = []

        def on_release(step: int, values: dict[str, np.ndarray], final: bool) -> None:
            opened = Opened(step, final, values)
            finals.append(opened) if final else self._note_progress(opened, on_progress)

        started = time.perf_counter()
        train(PlainEngine(on_release), self.training, [(self._matrix, None)], self._threshold)
        return self._model_from(finals[0], time.perf_counter() - started)


class JobHandle:
    """Any of the user's jobs on a cluster."""

    def __init__(self, connection: Connection, job_id: str) -> None:
        self._connection, self.id = connection, job_id

    def status(self) -> JobStatus:
        return self._connection.ask(control.ShowJob(job=self.id), control.JobReport).status

    def signed(self) -> Signed:
        """The job as this user signed it."""
        keyring = self._connection.keyring
        report = self._connection.ask(control.ShowJob(job=self.id, with_job=True), control.JobReport)
        signed, kind = report.job, Federation if report.status.is_federated else jobs.JobRecord
        if not signed or signed.signer != keyring.name or keyring.verify(kind, signed).id != self.id:
            raise BadMessageError(f"The coordinator answered with another job than {self.id}.")
        return signed

    def cancel(self) -> JobStatus:
        """A job that has ended stays as it is."""
        return self._connection.ask(control.CancelJob(job=self.id), control.JobReport).status

    def forget(self) -> None:
        """Delete the model that the job left with the workers."""
        order = self._connection.order("forget", self.id)
        self._connection.await_workers(people.ForgetModel(order=order), f"ordered the model of job {self.id} deleted")


class SecureJob(Job, JobHandle):
    protocol = "secure"

    def __init__(self, connection: Connection, signed: Signed, test: TestRows | None = None) -> None:
        keyring, job = connection.keyring, jobs.JobRecord.unpack(signed.content)
        if job.model:
            raise InputError(f"Job {job.id} made predictions, not a model. Run `warifu predict` again.")
        description = keyring.unseal(keyring.name, contexts.description(job.id), job.description)
        Job.__init__(self, job.id, job.training, Description.unpack(description), test)
        JobHandle.__init__(self, connection, job.id)
        self._follower = Follower(connection, job.id, signed)

    def _wait(self, timeout: float | None, on_progress: OnProgress) -> Model:
        def on_note(status: JobStatus) -> None:
            if status.note and not status.state.ended:
                on_progress(Progress(status.step, status.steps, None, status.note))

        releases = self._follower.releases(timeout, on_note)
        while not (opened := next(releases)).final:
            self._note_progress(opened, on_progress)
        model = self._model_from(opened, self._follower.train_seconds)
        if not self.training.keep_shared:
            return model
        return replace(model, kept_as=opened.transcript.hex(), oracle=partial(ask_workers, self._connection))
