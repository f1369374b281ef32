"""Takes jobs from the queue, and sees each through as many attempts as it needs."""

import logging
import threading
import time
from contextlib import closing, suppress
from functools import partial

from ..brokers.bus import Bus
from ..brokers.channel import AbandonedError, Channel
from ..brokers.endpoint import Endpoint, log_unexpected
from ..brokers.folders import Folder
from ..brokers.handshake import Handshake
from ..brokers.keys import new_id
from ..schemas.cluster import COORDINATOR
from ..schemas.control import Abandon, Begin, Done, Prepare, Prepared, Refusal
from ..schemas.errors import UnreachableError, WarifuError
from ..schemas.jobs import Job, JobState
from ..schemas.wire import Signed
from .dealing import Dealing
from .ledger import Ledger

log = logging.getLogger(__name__)

JOBS_AT_ONCE = 2
MOST_ATTEMPTS = 4
_RETRY_SECONDS = 5


class Runner:
    def __init__(self, folder: Folder, bus: Bus, endpoint: Endpoint, ledger: Ledger) -> None:
        self._keyring, self._deadline_seconds = folder.keyring, folder.settings.deadline_seconds
        self._bus, self._endpoint, self._ledger = bus, endpoint, ledger
        self._lock, self._stopping = threading.Lock(), False
        self._running: dict[str, threading.Event] = {}
        self.threads = [threading.Thread(target=self._serve, name="runner", daemon=True) for _ in range(JOBS_AT_ONCE)]

    def stop(self) -> None:
        """Running jobs stay on record as running, and so are queued again at the next start."""
        with self._lock:
            self._stopping = True
            for abandoned in self._running.values():
                abandoned.set()
        self._ledger.notify()

    def cancel(self, job_id: str) -> None:
        with self._lock:
            if self._ledger.move(job_id, JobState.CANCELLED) and job_id in self._running:
                self._running[job_id].set()

    def _serve(self) -> None:
        claim = None
        while not self._stopping:
            try:
                if claim := claim or self._claim():
                    self._run(*claim)
                    with self._lock:
                        del self._running[claim[0]]
                    claim = None
            except Exception as error:  # the ledger failed, as on a full disk, so keep the job and try again
                log_unexpected(error)
                time.sleep(1)

    def _claim(self) -> tuple[str, threading.Event] | None:
        self._ledger.wait_for(lambda: self._stopping or self._ledger.next_queued(), 60)
        with self._lock:
            job_id = self._ledger.next_queued()
            if self._stopping or not job_id or not self._ledger.move(job_id, JobState.RUNNING):
                return None
            return job_id, self._running.setdefault(job_id, threading.Event())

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
                log.warning("Job %s was interrupted. %s", job_id, note)
            except Exception as error:
                if not isinstance(error, WarifuError):
                    log_unexpected(error)
                note = Refusal.of(error).text
                break
        if not abandoned.is_set():
            log.warning("Job %s failed. %s", job_id, note)
            self._ledger.move(job_id, JobState.FAILED, note)

    def _attempt(self, signed: Signed, abandoned: threading.Event) -> None:
        job, attempt, workers = Job.unpack(signed.content), new_id(), self._keyring.workers
        handshake = Handshake(self._keyring, signed, attempt)
        try:
            with closing(self._bus.line(attempt, COORDINATOR, workers)) as line:
                prepare = dict.fromkeys(workers, Prepare(job=signed, attempt=attempt))
                prepared = self._endpoint.request_all(prepare, Prepared, self._deadline_seconds)
                hellos = (handshake.hello, *(prepared[worker].hello for worker in workers))
                channel = Channel(line, handshake.finish(hellos), abandoned, self._deadline_seconds)
                begin = dict.fromkeys(workers, Begin(attempt=attempt, hellos=hellos))
                self._endpoint.request_all(begin, Done, self._deadline_seconds)
                on_release = partial(self._ledger.add_release, job.id)
                # Workers give up sooner, because they know better who is missing.
                Dealing(channel, workers, on_release, 2 * self._deadline_seconds).run(job)
        finally:
            for worker in workers:
                with suppress(UnreachableError):
                    self._endpoint.tell(worker, Abandon(attempt=attempt))
