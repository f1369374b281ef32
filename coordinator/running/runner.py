"""Takes jobs from the queue, and sees each through as many attempts as it needs."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from ...party.channel import AbandonedError, Channel
from ...party.handshake import Handshake
from ...party.keys import digest, new_id
from ...party.observing import Observe
from ...party.service import log_unexpected
from ...schemas.cluster import COORDINATOR
from ...schemas.control import AbandonAttempt, AttemptPrepared, BeginAttempt, Done, PrepareAttempt
from ...schemas.errors import NotPermittedError, UnreachableError
from ...schemas.jobs import JobRecord, JobState
from ...schemas.refusals import Refusal
from ...schemas.wire import Signed
from ..office import Office
from .dealing import Dealing
from .sdcd import Dividing

log = logging.getLogger(__name__)

JOBS_AT_ONCE, FEDERATED_AT_ONCE = 2, 4
DEADLINES_OF_PATIENCE = 10
"""A job fails when it has made no progress for this many deadlines, with the broker in reach."""
_RETRY_SECONDS = 5


class Runner:
    def __init__(self, office: Office, federate: Callable[[Signed, threading.Event], None], observe: Observe) -> None:
        self._observe = observe
        self._federate = federate
        self._office, self._rpc, self._ledger = office, office.rpc, office.ledger
        self._keyring, self._deadline_seconds = office.keyring, office.folder.settings.deadline_seconds
        self._stopping = False
        self._running: dict[str, threading.Event] = {}
        self._attempts: dict[str, threading.Event] = {}
        self._ledger.on_end = self._abandon
        self.threads = [
            threading.Thread(target=self._serve, args=(federated,), name="runner", daemon=True)
            for federated in [False] * JOBS_AT_ONCE + [True] * FEDERATED_AT_ONCE
        ]

    def stop(self) -> None:
        """Running jobs stay on record as running, and so are queued again at the next start."""
        with self._ledger.changed:
            self._stopping = True
            for job_id in list(self._running):
                self._abandon(job_id)
            self._ledger.changed.notify_all()

    def _abandon(self, job_id: str) -> None:
        for event in filter(None, (self._running.get(job_id), self._attempts.get(job_id))):
            event.set()

    def interrupt(self) -> None:
        """A worker has restarted, so there is no need to wait for the deadline."""
        for interrupted in list(self._attempts.values()):
            interrupted.set()

    def _serve(self, federated: bool) -> None:
        claim = None
        while not self._stopping:
            try:
                if claim := claim or self._claim(federated):
                    (self._run_federated if federated else self._run)(*claim)
                    del self._running[claim[0]]
                    claim = None
            except Exception as error:  # the ledger failed, as on a full disk, so keep the job and try again
                log_unexpected(error)
                time.sleep(1)

    def _claim(self, federated: bool) -> tuple[str, threading.Event] | None:
        with self._ledger.changed:
            job_id = self._ledger.changed.wait_for(lambda: self._stopping or self._ledger.next_queued(federated))
            if not isinstance(job_id, str) or not self._ledger.move(job_id, JobState.RUNNING):
                return None
            return job_id, self._running.setdefault(job_id, threading.Event())

    def _run_federated(self, job_id: str, abandoned: threading.Event) -> None:
        try:
            self._federate(self._ledger.signed_job(job_id), abandoned)
        except Exception as error:
            self._fail(job_id, abandoned, error)

    def _fail(self, job_id: str, abandoned: threading.Event, error: Exception) -> None:
        log_unexpected(error)
        if not abandoned.is_set():
            log.warning("Job %s failed. %s", job_id, note := Refusal.of(error).text, extra={"job": job_id})
            self._ledger.move(job_id, JobState.FAILED, note, isinstance(error, NotPermittedError))

    def _run(self, job_id: str, abandoned: threading.Event) -> None:
        signed, furthest, pause = self._ledger.signed_job(job_id), -1, 0.0
        progress_at, attempt = time.monotonic(), new_id()
        while not abandoned.wait(pause):
            try:
                self._attempt(signed, attempt := new_id(), abandoned)
                log.info("Job %s is done.", job_id, extra={"job": job_id})
                break
            except AbandonedError:
                pause = 0.0
            except UnreachableError as error:
                log.warning("Job %s was interrupted. %s", job_id, error, extra={"job": job_id})
                self._ledger.note(job_id, str(error))
                self._office.journal.recheck(self._keyring.workers)
                if (step := self._ledger.step(job_id)) > furthest or not self._rpc.connected:
                    furthest, progress_at, pause = max(step, furthest), time.monotonic(), 0.0
                elif time.monotonic() - progress_at > DEADLINES_OF_PATIENCE * self._deadline_seconds:
                    self._fail(job_id, abandoned, error)
                    break
                pause = min(2 * pause + 0.25, _RETRY_SECONDS)
            except Exception as error:
                self._fail(job_id, abandoned, error)
                break
        if not self._stopping:
            self._tell_workers(AbandonAttempt(attempt=attempt, ended=digest(signed.content)))

    def _tell_workers(self, message: AbandonAttempt) -> None:
        for worker in self._keyring.workers:
            with suppress(UnreachableError):
                self._rpc.tell(worker, message)

    def _attempt(self, signed: Signed, attempt: str, abandoned: threading.Event) -> None:
        job, workers = JobRecord.unpack(signed.content), self._keyring.workers
        interrupted = self._attempts[job.id] = threading.Event()
        # Short, so that the job's note soon names a missing worker.
        ask = partial(self._rpc.request_all, timeout_seconds=self._deadline_seconds / 4, stop=interrupted)
        try:
            if abandoned.is_set():
                raise AbandonedError
            handshake, (_, last_order) = Handshake(self._keyring, signed, attempt), self._office.journal.last()
            prepare = PrepareAttempt(
                job=signed, attempt=attempt, consents=self._office.consents.of_job(job.id), last_order=last_order
            )
            self._office.journal.require_workers(min(_RETRY_SECONDS / 2, self._deadline_seconds))
            with closing(self._rpc.bus.line(attempt, COORDINATOR, workers)) as line:
                prepared = ask(dict.fromkeys(workers, prepare), AttemptPrepared)
                hellos = (handshake.hello, *(prepared[worker].hello for worker in workers))
                channel = Channel(line, keys := handshake.finish(hellos), interrupted, self._deadline_seconds)
                ask(dict.fromkeys(workers, BeginAttempt(attempt=attempt, hellos=hellos)), Done)
                facts = {
                    "job": job.id,
                    "keys": keys.transcript[:8].hex(),
                    "resumed_at": keys.checkpoint and keys.checkpoint.circuits,
                }
                log.info(
                    "Job %s %s.", job.id, "resumes from a checkpoint" if keys.checkpoint else "starts", extra=facts
                )
                on_release = partial(self._ledger.add_release, job.id)
                observer = self._observe(keys)
                if job.training.divided:
                    return Dividing(channel, workers, on_release).run(job)
                # Workers give up sooner, because they know better who is missing.
                Dealing(channel, workers, on_release, 2 * self._deadline_seconds).run(job, observer)
        except Exception:
            self._tell_workers(AbandonAttempt(attempt=attempt))
            raise
        finally:
            del self._attempts[job.id]
