"""What a user can do with any of their jobs on a cluster: look at it, cancel it, and delete the model that it kept."""

from collections.abc import Callable
from dataclasses import dataclass

from ...learning.programs.stored_jobs import JobRecordV1
from ...party.keys import Keyring
from ...schemas import control, people
from ...schemas.errors import BadMessageError, NotPermittedError
from ...schemas.federation import Federation
from ...schemas.jobs import JobRecord, JobStatus
from ...schemas.wire import Signed
from ..connection import Connection


@dataclass(frozen=True)
class Progress:
    """What `on_progress` is told while a job runs or waits."""

    step: int
    steps: int
    loss: float | None
    note: str = ""
    """Whom the job waits for."""
    accuracy: float | None = None
    """The accuracy of a federated job's latest version: on held-out rows, or on all rows in a linear fit."""


OnProgress = Callable[[Progress], None]


def verified_job(keyring: Keyring, signed: Signed) -> JobRecord:
    """Verify a job on shares in any format that was ever stored, and return it in today's."""
    try:
        return keyring.verify(JobRecord, signed)
    except NotPermittedError:  # a signature covers its format's tag
        return keyring.verify(JobRecordV1, signed).upgraded()


class JobHandle:
    """One of the user's jobs on a cluster, of any kind."""

    def __init__(self, connection: Connection, job_id: str) -> None:
        self._connection = connection
        self.id = job_id

    def status(self) -> JobStatus:
        """Ask the coordinator for the job's state and step."""
        return self._connection.ask(control.ShowJob(job=self.id), control.JobReport).status

    def signed(self) -> Signed:
        """Fetch the job as this user signed it."""
        return self._fetch()[0]

    def record(self) -> JobRecord | Federation:
        """Fetch what this user asked for, such as the job's tables and its purpose."""
        return self._fetch()[1]

    def _fetch(self) -> tuple[Signed, JobRecord | Federation]:
        keyring = self._connection.keyring
        report = self._connection.ask(control.ShowJob(job=self.id, with_job=True), control.JobReport)
        signed = report.job
        if signed and signed.signer == keyring.name:
            job = keyring.verify(Federation, signed) if report.status.is_federated else verified_job(keyring, signed)
            if job.id == self.id:
                return signed, job
        raise BadMessageError(f"The coordinator answered with another job than {self.id}.")

    def cancel(self) -> JobStatus:
        """Stop the job. One that has ended stays as it is."""
        return self._connection.ask(control.CancelJob(job=self.id), control.JobReport).status

    def forget(self) -> None:
        """Delete the model that the job left with the workers."""
        order = self._connection.order("forget", self.id)
        self._connection.await_workers(people.ForgetModel(order=order), f"ordered the model of job {self.id} deleted")
