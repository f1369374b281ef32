"""A submitted job, and the model that comes of it."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..brokers import contexts
from ..brokers.keys import digest, new_id
from ..learning.training import train
from ..schemas import control, jobs
from ..schemas.errors import BadMessageError, WarifuError
from ..schemas.jobs import JobState, JobStatus, Training
from ..schemas.wire import Record
from ..sharing.engine import PlainEngine
from ..tables.encoding import Encoding, Summary
from ..tables.model import Model, Report, TestRows
from .connection import Connection
from .results import Opened, checked_metrics, open_release, prefixed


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


OnProgress = Callable[[Progress], None]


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
            final, seconds = self._wait(timeout, on_progress or (lambda _: None))
            report = Report(
                job=self.id,
                protocol=self.protocol,
                rows=self.summary.rows,
                steps=final.step,
                rounds=final.rounds,
                train_seconds=seconds,
                metrics=checked_metrics(final.values, self.training, self._encoding),
                losses=tuple(self._losses),
            )
            model = Model(self.training, self._encoding, report, final.values["parameters"])
            tested = prefixed("test", model.score(self._test)) if self._test else {}
            self._model = replace(model, report=report.but(metrics=report.metrics | tested))
        return self._model

    @abstractmethod
    def _wait(self, timeout: float | None, on_progress: OnProgress) -> tuple[Opened, float]:
        """The final release, and the seconds that training took."""

    def _note_progress(self, opened: Opened, on_progress: OnProgress) -> None:
        # A retried job starts its steps again.
        self._losses = [*(entry for entry in self._losses if entry[0] < opened.step), (opened.step, opened.loss)]
        on_progress(Progress(opened.step, self.training.steps, opened.loss))


class PlainJob(Job):
    """Trains in floating point in this process, when its result is asked for."""

    protocol = "plain"

    def __init__(self, training: Training, description: Description, test: TestRows | None, matrix: np.ndarray) -> None:
        super().__init__(new_id()[:16], training, description, test)
        self._matrix = matrix

    def _wait(self, timeout: float | None, on_progress: OnProgress) -> tuple[Opened, float]:
        finals: list[Opened] = []

        def on_release(step: int, values: dict[str, np.ndarray], final: bool) -> None:
            opened = Opened(step, final, 0, values)
            finals.append(opened) if final else self._note_progress(opened, on_progress)

        started = time.perf_counter()
        train(PlainEngine(on_release), self.training, [(self._matrix, None)])
        return finals[0], time.perf_counter() - started


class SecureJob(Job):
    protocol = "secure"

    def __init__(self, connection: Connection, job_id: str, test: TestRows | None = None) -> None:
        keyring = connection.keyring
        signed = connection.ask(control.ShowJob(job=job_id, with_job=True), control.JobReport).job
        if not signed or signed.signer != keyring.name or (job := keyring.verify(jobs.Job, signed)).id != job_id:
            raise BadMessageError(f"The coordinator answered with another job than {job_id}.")
        description = keyring.unseal(keyring.name, contexts.description(job_id), job.description)
        super().__init__(job_id, job.training, Description.unpack(description), test)
        self._connection, self._digest, self._last_serial = connection, digest(signed.content), 0

    def status(self) -> JobStatus:
        return self._connection.ask(control.ShowJob(job=self.id), control.JobReport).status

    def cancel(self) -> JobStatus:
        """A job that has ended stays as it is."""
        return self._connection.ask(control.CancelJob(job=self.id), control.JobReport).status

    def _wait(self, timeout: float | None, on_progress: OnProgress) -> tuple[Opened, float]:
        started = time.monotonic()
        while True:
            request = control.ShowJob(job=self.id, releases_after=self._last_serial)
            report = self._connection.ask(request, control.JobReport)
            status = report.status
            for release in report.releases:
                opened = open_release(self._connection.keyring, self._digest, release)
                if opened.final:
                    return opened, status.train_seconds
                self._last_serial = release.serial
                self._note_progress(opened, on_progress)
            if status.state.ended and not report.releases:
                outcome = "was cancelled." if status.state is JobState.CANCELLED else f"failed. {status.note}"
                raise WarifuError(f"Job {self.id} {outcome}")
            if status.note:
                on_progress(Progress(status.step, status.steps, None, status.note))
            if timeout is not None and time.monotonic() - started > timeout:
                raise TimeoutError(f"Job {self.id} is {status.state}, at step {status.step} of {status.steps}.")
            time.sleep(min(0.1, (time.monotonic() - started) / 10))  # asking costs the servers time too
