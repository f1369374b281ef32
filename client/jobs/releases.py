"""Follows a job on a cluster, and opens what its workers release."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ...party import contexts
from ...party.keys import Keyring, digest
from ...schemas import control
from ...schemas.control import Release
from ...schemas.errors import BadMessageError, NotPermittedError, WarifuError
from ...schemas.jobs import JobState, JobStatus
from ...schemas.rounds import ReleasedShare
from ...schemas.wire import Signed
from ...sharing.ring import WORD, decode
from ..connection import Connection


@dataclass(frozen=True)
class Opened:
    step: int
    final: bool
    values: dict[str, np.ndarray]
    rounds: int = 0
    transcript: bytes = b""

    @property
    def loss(self) -> float | None:
        """A job on other people's tables releases none."""
        return max(0.0, self.values["loss"].item() / self.values["rows"].item()) if "loss" in self.values else None


def open_release(keyring: Keyring, job_digest: bytes, release: Release) -> Opened:
    shares = [
        ReleasedShare.unpack(keyring.unseal(worker, contexts.release(job_digest), release.shares.get(worker, b"")))
        for worker in keyring.workers
    ]
    first = shares[0]
    if any(share.replace(arrays={}) != first.replace(arrays={}) for share in shares):
        raise BadMessageError("The workers' parts of a result do not belong together. Submit the job again.")
    if first.figures:  # of the papers' own protocol, whose shares are not added up alike
        values = {name: np.concatenate([share.arrays[name].floats() for share in shares]) for name in first.arrays}
        figures = {name: words.floats() for name, words in first.figures.items()}
        return Opened(first.step, first.final, values | figures | {"rows": np.ones(1)}, first.rounds)
    values = {}
    for name, words in first.arrays.items():
        total = np.sum([np.frombuffer(share.arrays[name].data, WORD) for share in shares], axis=0)
        values[name] = decode(total).reshape(words.shape)
    return Opened(first.step, first.final, values, first.rounds, first.transcript)


class Follower:
    def __init__(self, connection: Connection, job_id: str, signed: Signed) -> None:
        self._connection, self.digest = connection, digest(signed.content)
        self._job_id, self._last_serial = job_id, 0
        self.train_seconds = 0.0

    def releases(self, timeout: float | None, on_status: Callable[[JobStatus], None]) -> Iterator[Opened]:
        """Up to the final one. After a `TimeoutError` a new call goes on from there."""
        started = time.monotonic()
        while True:
            request = control.ShowJob(job=self._job_id, releases_after=self._last_serial)
            report = self._connection.ask(request, control.JobReport)
            status, self.train_seconds = report.status, report.status.train_seconds
            for release in report.releases:
                yield (opened := open_release(self._connection.keyring, self.digest, release))
                if opened.final:
                    return
                self._last_serial = release.serial
            on_status(status)
            if status.state is JobState.DONE and status.is_federated and not report.releases:
                return
            if status.state.ended and not report.releases:
                outcome = "was cancelled." if status.state is JobState.CANCELLED else f"failed. {status.note}"
                raise (NotPermittedError if status.refused else WarifuError)(f"Job {status.id} {outcome}")
            if timeout is not None and time.monotonic() - started > timeout:
                raise TimeoutError(f"Job {status.id} is {status.state}, at step {status.step} of {status.steps}.")
