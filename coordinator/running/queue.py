"""The threads that take queued jobs in turn, and hand each to the runner for its kind."""

import threading
import time
from typing import NamedTuple, Protocol

from ...party.service import log_unexpected
from ...schemas.jobs import JobState
from ...schemas.wire import Signed
from ..lifecycle.jobs import JobLifecycle
from ..lifecycle.stop_signals import StopSignals
from ..stores.jobs import MAX_RUNNING_FEDERATED_JOBS, MAX_RUNNING_JOBS, JobStore

_PAUSE_AFTER_ERROR_SECONDS = 1.0


class Runner(Protocol):
    """Runs jobs of one kind."""

    def run(self, job_id: str, signed: Signed, stopped: threading.Event) -> bool:
        """Work on a job until it has ended or `stopped` is set. Return True if it has only given way to another."""
        ...


class _Claim(NamedTuple):
    job_id: str
    stopped: threading.Event


class JobQueue:
    """Runs a few jobs at once. Federated jobs have threads of their own, since they mostly wait for gateways."""

    def __init__(
        self,
        jobs: JobStore,
        job_lifecycle: JobLifecycle,
        stop_signals: StopSignals,
        attempt_runner: Runner,
        federated_runner: Runner,
    ) -> None:
        self._jobs = jobs
        self._job_lifecycle = job_lifecycle
        self._stop_signals = stop_signals
        self._stopping = False
        self.threads = [self._thread(attempt_runner, federated=False) for _ in range(MAX_RUNNING_JOBS)]
        self.threads += [self._thread(federated_runner, federated=True) for _ in range(MAX_RUNNING_FEDERATED_JOBS)]

    def _thread(self, runner: Runner, federated: bool) -> threading.Thread:
        return threading.Thread(target=self._keep_running, args=(runner, federated), name="runner", daemon=True)

    def stop(self) -> None:
        """Tell the threads to stop. Their jobs stay on record as running, and so are queued again at the next start."""
        with self._jobs.changed:
            self._stopping = True
            for job_id in self._stop_signals.running_jobs():
                self._stop_signals.stop_job(job_id)
            self._jobs.changed.notify_all()

    def _keep_running(self, runner: Runner, federated: bool) -> None:
        claim = None
        while not self._stopping:
            try:
                if claim is None:
                    claim = self._claim_next(federated)
                if claim is not None:
                    self._run(runner, claim)
                    claim = None
            except Exception as error:  # the database failed, as on a full disk, so keep the job and try again
                log_unexpected(error)
                time.sleep(_PAUSE_AFTER_ERROR_SECONDS)

    def _claim_next(self, federated: bool) -> _Claim | None:
        """Wait for a queued job, and mark it as running. Return None if the coordinator is stopping."""
        with self._jobs.changed:
            while not self._stopping:
                job_id = self._jobs.next_queued(federated)
                if job_id is None:
                    self._jobs.changed.wait()
                elif self._job_lifecycle.move(job_id, JobState.RUNNING):
                    return _Claim(job_id, self._stop_signals.watch_job(job_id))
        return None

    def _run(self, runner: Runner, claim: _Claim) -> None:
        job_id, stopped = claim
        has_given_way = runner.run(job_id, self._jobs.signed_job(job_id), stopped)
        with self._jobs.changed:  # so that no other thread takes the job up while this one still watches it
            if has_given_way:
                self._job_lifecycle.move(job_id, JobState.QUEUED)
            self._stop_signals.unwatch_job(job_id)
