"""A worker's part in one attempt at a job."""

import logging
import queue
import threading
import time
from contextlib import closing, suppress

import numpy as np

from ..brokers.bus import Bus
from ..learning.jobs import run_job
from ..party import contexts
from ..party.channel import AbandonedError, Channel
from ..party.folders import Folder
from ..party.handshake import AttemptKeys, Handshake
from ..party.keys import digest
from ..party.observing import Observe
from ..party.service import log_unexpected
from ..schemas.cluster import COORDINATOR
from ..schemas.control import PrepareAttempt
from ..schemas.errors import WarifuError
from ..schemas.jobs import JobRecord, KeptModel, TableUse
from ..schemas.refusals import Refusal
from ..schemas.wire import Signed
from ..sharing.ring import Shape, expand
from ..sharing.runtime.worker import WorkerEngine
from .link import ChannelLink
from .sdcd import follow_server_0
from .store import ShareStore

log = logging.getLogger(__name__)


class Attempt:
    def __init__(
        self, folder: Folder, bus: Bus, store: ShareStore, request: PrepareAttempt, job: JobRecord, observe: Observe
    ) -> None:
        self._observe = observe
        self.request, signed, attempt = request, request.job, request.attempt
        self.began_at = time.time()
        self._keyring, self._store, self.job, self._job_digest = folder.keyring, store, job, digest(signed.content)
        self._deadline_seconds = folder.settings.deadline_seconds
        self._handshake: Handshake | None = Handshake(
            self._keyring, signed, attempt, store.checkpoints.held(self._job_digest)
        )
        self.hello = self._handshake.hello
        self._keys: queue.SimpleQueue[AttemptKeys | None] = queue.SimpleQueue()
        self._lock, self._abandoned = threading.Lock(), threading.Event()
        peers = [COORDINATOR, *(name for name in self._keyring.workers if name != self._keyring.name)]
        # The line exists before the hello leaves, so no round is sent to a missing queue.
        self._line = bus.line(attempt, self._keyring.name, peers)
        self.thread = threading.Thread(target=self._run, name=f"{self._keyring.name} {job.id}", daemon=True)
        self.thread.start()

    def begin(self, hellos: tuple[Signed, ...]) -> None:
        """Only the first call counts, so one handshake never keys two runs."""
        with self._lock:
            if self._handshake:
                self._keys.put(self._handshake.finish(hellos))
                self._handshake = None

    def abandon(self) -> None:
        self._abandoned.set()
        self._keys.put(None)

    def _run(self) -> None:
        """The attempt's keys live in this call alone, and so end with it."""
        with closing(self._line), suppress(queue.Empty):
            if keys := self._keys.get(timeout=2 * self._deadline_seconds):
                self._take_part(Channel(self._line, keys, self._abandoned, self._deadline_seconds))

    def _take_part(self, channel: Channel) -> None:
        name, workers = self._keyring.name, self._keyring.workers
        link = ChannelLink(channel, self._keyring, self._store, self.job, self._job_digest)
        try:
            observer = self._observe(channel.keys)
            if self.job.training.divided:
                follow_server_0(channel, self._keyring, self.job, self._job_digest, self.table(self.job.tables[0]))
            else:
                seeds = channel.keys.dealer_seed(name), channel.join_workers()
                start = self._store.checkpoints.resume(self._job_digest, channel.keys.checkpoint)
                run_job(WorkerEngine(workers.index(name), len(workers), *seeds, link, start, observer), self.job, self)
            log.info("%s finished job %s.", name, self.job.id, extra={"job": self.job.id})
        except AbandonedError:
            log.info("%s left job %s.", name, self.job.id, extra={"job": self.job.id})
        except Exception as error:
            log_unexpected(error)
            refusal = Refusal.of(error)
            log.warning("%s gave up job %s. %s", name, self.job.id, refusal.text, extra={"job": self.job.id})
            with suppress(WarifuError):
                link.signal(refusal)

    def table(self, use: TableUse) -> np.ndarray:
        return self._store.read(use)

    def attached(self, purpose: str, sealed: dict[str, bytes], shape: Shape) -> np.ndarray:
        context = contexts.attached(self.job.id, purpose)
        return expand(self._keyring.unseal(self.job.submitter, context, sealed.get(self._keyring.name, b"")), shape)

    def model(self, kept: KeptModel, size: int) -> np.ndarray:
        return self._store.kept(kept, self.job, size)
