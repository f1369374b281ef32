"""A worker's part in one attempt at a job: the handshake, and then the job's program in a thread of its own."""

import logging
import queue
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..brokers.bus import Bus
from ..learning.learners.base import Learner
from ..learning.programs.base import SecureProgram
from ..learning.programs.predict import Predict
from ..learning.programs.registry import program_of
from ..learning.programs.running import run_job
from ..learning.programs.sdcd import Sdcd
from ..party import contexts
from ..party.channel import AbandonedError, Channel
from ..party.folders import Folder
from ..party.handshake import AttemptKeys, Handshake
from ..party.keys import Keyring, digest
from ..party.observing import Observe
from ..party.service import log_unexpected
from ..schemas.cluster import COORDINATOR
from ..schemas.control import PrepareAttempt
from ..schemas.errors import NotPermittedError, WarifuError
from ..schemas.jobs import JobRecord, KeptModel, SealedShares, TableUse
from ..schemas.refusals import Refusal
from ..schemas.wire import Signed
from ..schemas.wording import action, phrase
from ..sharing.ring import Shape, expand
from ..sharing.runtime.worker import WorkerEngine
from .link import ChannelLink
from .sdcd import follow_server_0
from .store import ShareStore

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Shares:
    """This worker's `Holdings` for one job."""

    keyring: Keyring
    store: ShareStore
    job: JobRecord

    def table(self, use: TableUse) -> np.ndarray:
        return self.store.read(use)

    def attached(self, purpose: str, sealed: SealedShares, shape: Shape) -> np.ndarray:
        own = sealed.get(self.keyring.name, b"")
        return expand(self.keyring.unseal(self.job.submitter, contexts.attached(self.job.id, purpose), own), shape)

    def kept_model(self, name: KeptModel, learner: Learner) -> np.ndarray:
        job, models = self.job, self.store.models
        words = models.read(name, job.submitter, learner)
        has_own_rows = len(job.foreign_tables) < len(job.inputs.tables)
        # Ten copies of a made-up row would give its probability, and a few of those give the parameters.
        gives_scores = learner.task == "classification" and not isinstance(program_of(job.spec), Predict)
        if gives_scores and has_own_rows and models.rests_on_others(name, job.submitter):
            raise NotPermittedError(
                "This model stays in shares for its tables' owners, so on your own rows it gives only its answers.",
                remedy=phrase("Use {}, or evaluate it on other people's tables.", action("predict")),
            )
        return words


class Attempt:
    """One try at running a job, under keys of its own. It waits for `begin`, and ends with the job or `abandon`."""

    def __init__(
        self, folder: Folder, bus: Bus, store: ShareStore, request: PrepareAttempt, job: JobRecord, observe: Observe
    ) -> None:
        self.request = request
        self.job = job
        self.began_at = time.time()
        self._keyring = folder.keyring
        self._store = store
        self._observe = observe
        self._job_digest = digest(request.job.content)
        self._deadline_seconds = folder.settings.deadline_seconds

        checkpoints = store.checkpoints.held(self._job_digest)
        self._handshake: Handshake | None = Handshake(self._keyring, request.job, request.attempt, checkpoints)
        self.hello = self._handshake.hello
        self._keys: queue.SimpleQueue[AttemptKeys | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._abandoned = threading.Event()

        name = self._keyring.name
        peers = [COORDINATOR, *(worker for worker in self._keyring.workers if worker != name)]
        # The line exists before the hello leaves, so no round is sent to a missing queue.
        self._line = bus.line(request.attempt, name, peers)
        self.thread = threading.Thread(target=self._run, name=f"{name} {job.id}", daemon=True)
        self.thread.start()

    def begin(self, hellos: tuple[Signed, ...]) -> None:
        """Finish the handshake and start. Only the first call counts, so one handshake never keys two runs."""
        with self._lock:
            if self._handshake:
                self._keys.put(self._handshake.finish(hellos))
                self._handshake = None

    def abandon(self) -> None:
        """Have the thread stop at its next wait."""
        self._abandoned.set()
        self._keys.put(None)

    def _run(self) -> None:
        """Wait for the attempt's keys, and take part. The keys live in this call alone, and so end with it."""
        with closing(self._line), suppress(queue.Empty):
            if keys := self._keys.get(timeout=2 * self._deadline_seconds):
                self._take_part(Channel(self._line, keys, self._abandoned, self._deadline_seconds))

    def _take_part(self, channel: Channel) -> None:
        """Run the job, and tell the coordinator if it fails."""
        name = self._keyring.name
        about_job = {"job": self.job.id}
        link = ChannelLink(channel, self._keyring, self._store, self.job, self._job_digest)
        try:
            self._run_program(channel, link)
            log.info("%s finished job %s.", name, self.job.id, extra=about_job)
        except AbandonedError:
            log.info("%s left job %s.", name, self.job.id, extra=about_job)
        except Exception as error:
            log_unexpected(error)
            refusal = Refusal.of(error)
            log.warning("%s gave up job %s. %s", name, self.job.id, refusal.text, extra=about_job)
            with suppress(WarifuError):
                link.signal(refusal)

    def _run_program(self, channel: Channel, link: ChannelLink) -> None:
        keyring = self._keyring
        shares = _Shares(keyring, self._store, self.job)
        observer = self._observe(channel.keys)
        match program_of(self.job.spec):
            case SecureProgram() as program:
                engine = WorkerEngine(
                    keyring.workers.index(keyring.name),
                    len(keyring.workers),
                    channel.keys.dealer_seed(keyring.name),
                    channel.join_workers(),
                    channel.keys.transcript,
                    link,
                    self._store.checkpoints.resume(self._job_digest, channel.keys.checkpoint),
                    observer,
                )
                run_job(program, self.job, engine, shares)
            case Sdcd() as program:
                table = shares.table(self.job.inputs.tables[0]).view("<f8")[None]
                seal = partial(keyring.seal, self.job.submitter, contexts.release(self._job_digest))
                follow_server_0(channel, program.worker(table), seal)
