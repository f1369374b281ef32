"""Takes jobs from the queue, and sees each through as many attempts as it needs."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from ..brokers.channel import AbandonedError, Channel
from ..brokers.handshake import Handshake
from ..brokers.keys import new_id
from ..brokers.service import log_unexpected
from ..schemas.cluster import COORDINATOR
from ..schemas.control import Abandon, Begin, Done, Prepare, Prepared, Refusal
from ..schemas.errors import NotPermittedError, UnreachableError
from ..schemas.jobs import Job, JobState
from ..schemas.wire import Signed
from .dealing import Dealing
from .dividing import Dividing
from .office import Office

log = logging.getLogger(__name__)

JOBS_AT_ONCE, FEDERATED_AT_ONCE = 2, 4
MOST_ATTEMPTS = 4
_RETRY_SECONDS = 5


class Runner:
    def __init__(self, office: Office, federate: Callable[[Signed, threading.Event], None]) -> None:
        self._federate = federate
        self._office, self._endpoint, self._ledger = office, office.endpoint, office.ledger
        self._keyring, self._deadline_seconds = office.keyring, office.folder.settings.deadline_seconds
        self._stopping = False
        self._running: dict[str, threading.Event] = {}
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
        if abandoned := self._running.get(job_id):
            abandoned.set()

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
            log.warning("Job %s failed. %s", job_id, note := Refusal.of(error).text)
            self._ledger.move(job_id, JobState.FAILED, note, isinstance(error, NotPermittedError))

    def _run(self, job_id: str, abandoned: threading.Event) -> None:
        signed, note = self._ledger.signed_job(job_id), ""
        for attempt in range(MOST_ATTEMPTS):
            # The pause gives a broker that went down the time to come back.
            if abandoned.wait(attempt * min(_RETRY_SECONDS, self._deadline_seconds / 4)):
                return
            try:
                self._ledger.restart(job_id, note)
                log.info("Job %s starts, attempt %d.", job_id, attempt + 1)
                self._attempt(signed, abandoned)
                log.info("Job %s is done.", job_id)
                return
            except AbandonedError:
                return
            except UnreachableError as error:
                note = str(error)
                self._office.journal.recheck(self._keyring.workers)
                log.warning("Job %s was interrupted. %s", job_id, note)
            except Exception as error:
                return self._fail(job_id, abandoned, error)
        self._fail(job_id, abandoned, UnreachableError(note))

    def _attempt(self, signed: Signed, abandoned: threading.Event) -> None:
        job, attempt, workers = Job.unpack(signed.content), new_id(), self._keyring.workers
        handshake = Handshake(self._keyring, signed, attempt)
        consents, (_, last_order) = self._office.consents.of_job(job.id), self._office.journal.last()
        prepare = Prepare(job=signed, attempt=attempt, consents=consents, last_order=last_order)
        self._office.journal.require_workers(self._deadline_seconds)
        try:
            with closing(self._endpoint.bus.line(attempt, COORDINATOR, workers)) as line:
                prepared = self._endpoint.request_all(dict.fromkeys(workers, prepare), Prepared, self._deadline_seconds)
                hellos = (handshake.hello, *(prepared[worker].hello for worker in workers))
                channel = Channel(line, handshake.finish(hellos), abandoned, self._deadline_seconds)
                begin = dict.fromkeys(workers, Begin(attempt=attempt, hellos=hellos))
                self._endpoint.request_all(begin, Done, self._deadline_seconds)
                on_release = partial(self._ledger.add_release, job.id)
                if job.training.divided:
                    return Dividing(channel, workers, on_release).run(job)
                # Workers give up sooner, because they know better who is missing.
                Dealing(channel, workers, on_release, 2 * self._deadline_seconds).run(job)
        finally:
            for worker in workers:
                with suppress(UnreachableError):
                    self._endpoint.tell(worker, Abandon(attempt=attempt))
