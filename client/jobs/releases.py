"""Follows a job on a cluster, and opens what its workers release."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ...party import contexts
from ...party.keys import Keyring, digest
from ...schemas import control
from ...schemas.control import Release
from ...schemas.errors import BadMessageError, NotPermittedError, UnreachableError, WarifuError
from ...schemas.jobs import JobState, JobStatus
from ...schemas.rounds import ReleasedShare
from ...schemas.wire import Signed
from ...schemas.wording import phrase
from ...sharing.ring import WORD, decode
from ..connection import Connection

_MAX_SILENT_DEADLINES = 10
"""How long a user waits on for a job while the cluster is out of reach. The coordinator is as patient."""


@dataclass(frozen=True)
class Opened:
    """One release of a job, in the clear."""

    step: int
    final: bool
    values: dict[str, np.ndarray]
    rounds: int = 0
    transcript: bytes = b""

    @property
    def loss(self) -> float | None:
        """The mean loss in a report of progress. A job on other people's tables releases none."""
        if "loss" not in self.values:
            return None
        return max(0.0, self.values["loss"].item() / self.values["rows"].item())


def open_release(keyring: Keyring, job_digest: bytes, release: Release) -> Opened:
    """Unseal every worker's share of a release, and put them together."""
    shares = [
        ReleasedShare.unpack(keyring.unseal(worker, contexts.release(job_digest), release.shares.get(worker, b"")))
        for worker in keyring.workers
    ]
    first = shares[0]
    if any(share.replace(arrays={}) != first.replace(arrays={}) for share in shares):
        raise BadMessageError("The workers' parts of a result do not belong together.", remedy="Submit the job again.")
    if first.figures:
        return _open_sdcd(shares)
    values = {}
    for name, words in first.arrays.items():
        total = np.sum([np.frombuffer(share.arrays[name].data, WORD) for share in shares], axis=0)
        values[name] = decode(total).reshape(words.shape)
    return Opened(first.step, first.final, values, first.rounds, first.transcript)


def _open_sdcd(shares: list[ReleasedShare]) -> Opened:
    """Return Server 0's means, and the workers' shares side by side. Only the program knows how those combine."""
    first = shares[0]
    values = {name: np.concatenate([share.arrays[name].floats() for share in shares]) for name in first.arrays}
    values |= {name: words.floats() for name, words in first.figures.items()}
    values["rows"] = np.ones(1)
    return Opened(first.step, first.final, values, first.rounds)


def _failure(status: JobStatus) -> WarifuError:
    """Return the error for a job that has ended without a result."""
    if status.state is JobState.CANCELLED:
        return WarifuError(f"Job {status.id} was cancelled. {status.note}".strip())
    reason = status.refusal.error() if status.refusal else WarifuError(status.note)
    kind = NotPermittedError if status.refused else WarifuError
    return kind(phrase("Job {} failed. {}", status.id, reason.cause), field=reason.field, remedy=reason.remedy)


class Follower:
    """Asks the coordinator for a job's releases, each once."""

    def __init__(self, connection: Connection, job_id: str, signed: Signed) -> None:
        self.digest = digest(signed.content)
        self.train_seconds = 0.0
        self._connection = connection
        self._job_id = job_id
        self._last_serial = 0
        self._status: JobStatus | None = None

    def _next_report(self, give_up_at: float, on_status: Callable[[JobStatus], None]) -> control.JobReport:
        """Ask for the job's news. Once it has had some, it waits through an outage, and says so in the job's note."""
        request = control.ShowJob(job=self._job_id, releases_after=self._last_serial)
        give_up_at = min(give_up_at, time.monotonic() + _MAX_SILENT_DEADLINES * self._connection.deadline_seconds)
        while True:
            try:
                return self._connection.ask(request, control.JobReport)
            except UnreachableError as error:
                if not self._status or self._connection.rpc.closing.is_set() or time.monotonic() > give_up_at:
                    raise
                on_status(self._status.replace(note=f"{error.cause} Still waiting."))

    def releases(self, timeout: float | None, on_status: Callable[[JobStatus], None]) -> Iterator[Opened]:
        """Yield the releases up to the final one. After a `TimeoutError` a new call goes on from there."""
        started = time.monotonic()
        while True:
            report = self._next_report(math.inf if timeout is None else started + timeout, on_status)
            status = self._status = report.status
            self.train_seconds = status.train_seconds
            for release in report.releases:
                opened = open_release(self._connection.keyring, self.digest, release)
                yield opened
                if opened.final:
                    return
                self._last_serial = release.serial
            on_status(status)
            if status.state.ended and not report.releases:
                if status.state is JobState.DONE and status.is_federated:  # it has no final release
                    return
                if status.state is not JobState.DONE or not self._last_serial:
                    raise _failure(status)
                self._last_serial = 0  # a coordinator that was restored has used some serials again
            if timeout is not None and time.monotonic() - started > timeout:
                raise TimeoutError(f"Job {status.id} is {status.state}, at step {status.step} of {status.steps}.")
