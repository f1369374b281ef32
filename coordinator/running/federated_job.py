"""One running federated job: it hands out tickets, has the gateways' updates merged, and commits each version.

The job's own thread does the merging. The gateways' requests arrive on other threads, and meet it at the scheduler.
"""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from ...brokers.model_store import ModelStore
from ...learning.federated import arrays
from ...learning.federated.arrays import Arrays
from ...learning.federated.scheduler import Scheduler
from ...learning.federated.settling import Settling
from ...party.model_pieces import fetch_model, piece_of
from ...party.rpc_client import RpcClient
from ...schemas.control import Done
from ...schemas.errors import InputError, NotPermittedError, UnreachableError, WarifuError
from ...schemas.federation import (
    Bulletin,
    CheckIn,
    EndFederation,
    Enlist,
    Evaluated,
    Federation,
    GaveUp,
    GetModel,
    ModelPiece,
    PlainPiece,
    Update,
    Uploaded,
    Version,
)
from ...schemas.wire import Message, Signed
from ...schemas.wording import phrase
from ..lifecycle.jobs import JobLifecycle
from ..stores.jobs import JobStore
from .merging import Merger
from .scores import Participation, ScoreSummer

log = logging.getLogger(__name__)

T = TypeVar("T")
GatewayRequest = CheckIn | Uploaded | PlainPiece | GaveUp | Evaluated | GetModel

MAX_PAUSE_HOURS = 24
MAX_TROUBLES_IN_A_ROW = 3
_MAX_TROUBLES_SHOWN = 3
_HEARTBEAT_SECONDS = 1.0
_ENLIST_SECONDS = 2 * _HEARTBEAT_SECONDS
"""How often the gateways that are absent are called."""
_MIN_LEASE_SECONDS = 3 * _HEARTBEAT_SECONDS
"""No gateway counts as absent before it has been silent for this long."""
_POLL_SECONDS = 0.1
_MIN_DEADLINE_SECONDS = 0.25


class StoppedError(Exception):
    """The job was cancelled, or the coordinator is stopping."""


class FederatedJob:
    """The state of one job while it runs. What must survive a restart is in the model store."""

    def __init__(
        self,
        signed: Signed,
        stopped: threading.Event,
        rpc: RpcClient,
        jobs: JobStore,
        models: ModelStore,
        job_lifecycle: JobLifecycle,
    ) -> None:
        self.job = Federation.unpack(signed.content)
        self._signed = signed
        self._plan = self.job.plan
        self._stopped = stopped
        self._rpc = rpc
        self._jobs = jobs
        self._models = models
        self._job_lifecycle = job_lifecycle
        self._deadline_seconds = rpc.folder.settings.deadline_seconds
        self._merger = Merger(self.job, rpc, self._deadline_seconds / 2)
        self._scores = ScoreSummer(self.job.id, rpc, jobs)

        # What the gateways' requests read or change, under `_changed`.
        self._changed = threading.Condition()
        self._scheduler = self._new_scheduler(0, {})
        self._has_model = False
        self._model = b""
        self._troubles_in_a_row: Counter[str] = Counter()
        self._dismissed: dict[str, str] = {}
        """The gateways that take part no longer, each with its last trouble."""

        # What only the job's own thread touches.
        self._settling = Settling(self._plan)
        self._unsaved_bases: dict[str, int] = {}
        """The version that each of these gateways now starts from, until the model store has it."""
        self._note = ""
        self._enlisted_at = 0.0
        self._progress_at = time.monotonic()

    def _new_scheduler(self, version: int, merged_in: dict[str, int]) -> Scheduler:
        lease_seconds = max(_MIN_LEASE_SECONDS, self._deadline_seconds / 6)
        return Scheduler(self._plan, version, merged_in, lease_seconds, _MIN_DEADLINE_SECONDS, time.monotonic())

    def _participation(self) -> Participation:
        with self._changed:
            return Participation(self._scheduler.live(time.monotonic()), self._scheduler.version)

    # The gateways' requests.

    def handle(self, gateway: str, message: GatewayRequest) -> Message:
        """Answer a gateway's request. All but a request for the model also count as a sign of life."""
        if gateway not in self._plan.gateways or gateway in self._dismissed:
            raise InputError(f"{gateway} has no part in job {self.job.id}.")
        if isinstance(message, GetModel):
            return piece_of(self._model_at(message.version), message.piece)
        with self._changed:
            now = time.monotonic()
            self._scheduler.hear(gateway, now)
            match message:
                case CheckIn():
                    return self._check_in(gateway, message)
                case Evaluated():
                    self._scores.add(gateway, message.version, message.score)
                    return Done()
                case Uploaded() if message.update.gateway == gateway:
                    self._scheduler.accept(message.ticket, message.update, message.seconds, now)
                    del self._troubles_in_a_row[gateway]
                case PlainPiece():
                    self._merger.add_plain_piece(gateway, message)
                case GaveUp():
                    self._gave_up(gateway, message)
            self._changed.notify_all()
        return Done()

    def _model_at(self, version: int) -> bytes | None:
        with self._changed:
            if self._has_model and version == self._scheduler.version:
                return self._model
        return self._models.model(self.job.id, version)

    def _check_in(self, gateway: str, message: CheckIn) -> Bulletin:
        """Return the gateway's bulletin, after waiting a moment for it to differ from the one that it has seen."""
        if message.evaluates:
            self._scores.expect(gateway)
        if message.seen is None:  # it has just joined, and the job's thread may be waiting for that
            self._changed.notify_all()
        self._changed.wait_for(lambda: self._bulletin(gateway) != message.seen, _HEARTBEAT_SECONDS)
        return self._bulletin(gateway)

    def _bulletin(self, gateway: str) -> Bulletin:
        news = self._scheduler.news(time.monotonic()) if self._has_model else None
        return Bulletin(news=news, ticket=self._scheduler.ticket(gateway))

    def _gave_up(self, gateway: str, message: GaveUp) -> None:
        """Drop a gateway's work on its ticket. One that cannot take part, or keeps having trouble, is dismissed."""
        if message.ticket is None:
            self._scheduler.dismiss(gateway)
        else:
            current = self._scheduler.ticket(gateway)
            if current is None or current.id != message.ticket:
                return
            self._scheduler.release(gateway)
        if message.trouble:
            self._troubles_in_a_row[gateway] += 1
            self._job_lifecycle.record_trouble(self.job, gateway, message.trouble)
            if message.ticket is None or self._troubles_in_a_row[gateway] >= MAX_TROUBLES_IN_A_ROW:
                self._dismissed[gateway] = message.trouble
                self._scheduler.dismiss(gateway)

    # The job's own thread.

    def run(self) -> Arrays:
        """Merge updates until the plan is fulfilled, and return the last model. Raise `StoppedError` if stopped."""
        scoring = threading.Thread(target=self._scores.run, args=(self._participation,), daemon=True)
        scoring.start()
        try:
            self._start()
            while self._scheduler.version < self._plan.merges and not self._merger.has_converged:
                batch = self._next_batch()
                if batch:
                    self._merge(batch)
            if self._plan.ending == "converged" and not self._merger.has_converged:
                raise WarifuError(
                    f"The linear fit has not converged in {self._plan.merges:,} merges.",
                    field="merges",
                    remedy=phrase("Raise {merges}, or leave out columns that nearly repeat others with {ignore}."),
                )
            self._scores.finish(self._scheduler.version, self._stopped)
            return arrays.from_bytes(self.job.layout, self._model)
        finally:
            self._scores.stop()
            scoring.join()
            for party in (*self._plan.gateways, *self._rpc.keyring.workers):
                with suppress(UnreachableError, NotPermittedError):  # a gateway may have been removed
                    self._rpc.tell(party, EndFederation(job=self.job.id))

    def _start(self) -> None:
        """Resume from the latest stored version, or else get version 0 from a gateway and store it."""
        versions = self._retry(partial(self._models.versions, self.job.id))
        if versions:
            number = versions[-1].number
            model = self._retry(partial(self._models.model, self.job.id, number))
            self._scores.resume_after(number)
            self._resume_settling(versions)
        else:
            number = 0
            model = self._first_model()
            self._commit(number, {}, model)
        merged_in = {gateway: version.number for version in versions for gateway in version.ages}
        with self._changed:
            live = self._participation().live
            self._scheduler = self._new_scheduler(number, merged_in)
            for gateway in live:
                self._scheduler.hear(gateway, time.monotonic())
            self._model = model or b""
            self._has_model = True

    def _resume_settling(self, versions: list[Version]) -> None:
        """Add up anew those of the last versions that were made before a restart, as far as they are kept."""
        for number in (each.number for each in versions if each.number in self._settling.versions):
            if model := self._retry(partial(self._models.model, self.job.id, number)):
                self._settling.add(number, arrays.from_bytes(self.job.layout, model))

    def _first_model(self) -> bytes:
        """Wait for the gateways to join, and return the initial model of the first."""
        while True:
            self._supervise("")
            live = self._participation().live
            # Everyone gets a moment to load, or the first merges would be among the quickest alone.
            all_answered = len(live) + len(self._dismissed) == len(self._plan.gateways)
            waited_enough = time.monotonic() - self._progress_at > self._deadline_seconds / 6
            if live and (all_answered or waited_enough):
                ask = partial(self._rpc.request, live[0], expect=ModelPiece, timeout_seconds=self._deadline_seconds / 4)
                with suppress(UnreachableError):
                    model = fetch_model(ask, self.job.id, 0, arrays.byte_size(self.job.layout))
                    if model:
                        return model
            with self._changed:
                self._changed.wait(_POLL_SECONDS)

    def _next_batch(self) -> list[Update]:
        """Issue tickets, and return the updates to merge now. With nothing to do, wait a moment and return none."""
        with self._changed:
            now = time.monotonic()
            issued = self._scheduler.advance(now)
            self._changed.notify_all()
            batch = self._scheduler.batch(now)
            if not batch and not issued:
                self._changed.wait(_POLL_SECONDS)
            awaited = self._scheduler.awaited()
        self._save_bases({gateway: ticket.version for gateway, ticket in issued.items()})
        if awaited and now - self._progress_at > self._deadline_seconds:
            note = f"Waiting for {', '.join(awaited)}."
        elif "worker" in self._note:  # a missing worker stays in the note until a merge succeeds
            note = self._note
        else:
            note = ""
        self._supervise(note)
        return batch

    def _save_bases(self, bases: dict[str, int]) -> None:
        """Store the version that these gateways now start from. If the store is away, the next call catches up."""
        self._unsaved_bases |= bases
        if self._unsaved_bases:
            with suppress(UnreachableError):
                self._models.set_bases(self.job.id, self._unsaved_bases)
                self._unsaved_bases = {}

    def _merge(self, batch: list[Update]) -> None:
        """Commit the version that a batch gives. If part of the batch is out of reach, its gateways start anew."""
        version = self._scheduler.version
        try:
            merged = self._merged_model(version, batch)
        except UnreachableError as error:
            log.warning("Job %s drops a batch of updates. %s", self.job.id, error, extra={"job": self.job.id})
            with self._changed:
                for update in batch:
                    self._scheduler.release(update.gateway)
            self._supervise(error.message)
            return
        model = arrays.to_bytes(self.job.layout, self._settling.settled(version + 1, merged))
        ages = {update.gateway: version - update.version for update in batch}
        if not self._commit(version + 1, ages, model):
            raise WarifuError("Redis holds a later version of this job. Is another coordinator running?")
        with self._changed:
            now = time.monotonic()
            self._scheduler.merged(batch, now)
            self._model = model
        self._progress_at = now
        self._note = ""
        self._jobs.set_version(self.job.id, version + 1)

    def _merged_model(self, version: int, batch: list[Update]) -> Arrays:
        model = arrays.from_bytes(self.job.layout, self._model)
        if self._plan.strategy != "co-op":
            return self._merger.merge_sum(model, version, batch)
        update = batch[0]
        with self._changed:
            ticket = self._scheduler.ticket(update.gateway)
        return self._merger.merge_plain(model, version, update, ticket)

    def _commit(self, number: int, ages: dict[str, int], model: bytes) -> bool:
        """Store a version, and return whether it became the latest."""
        version = Version(number=number, at=time.time(), ages=ages)
        return self._retry(partial(self._models.commit, self.job.id, version, model))

    def _retry(self, call: Callable[[], T]) -> T:
        """Return the result of a call to the model store, however long that is out of reach."""
        while True:
            try:
                return call()
            except UnreachableError as error:
                self._supervise(error.message)
                self._stopped.wait(_HEARTBEAT_SECONDS)

    def _supervise(self, note: str) -> None:
        """Do what is due between two waits: give up if it is hopeless, show whom the job waits for, and call them."""
        now = time.monotonic()
        live = self._participation().live
        needed = self._scheduler.needed
        if self._stopped.is_set():
            raise StoppedError
        if len(self._plan.gateways) - len(self._dismissed) < needed:
            troubles = sorted(self._dismissed.items())[:_MAX_TROUBLES_SHOWN]
            raise WarifuError(" ".join(f"{gateway}: {trouble}" for gateway, trouble in troubles))

        absent = [gateway for gateway in self._plan.gateways if gateway not in live and gateway not in self._dismissed]
        stalled_seconds = now - self._progress_at
        if len(live) < needed and (self._has_model or stalled_seconds > _MIN_LEASE_SECONDS):
            note = f"Paused: it needs {needed} gateways, and has no word from {', '.join(absent)}."
        if stalled_seconds > MAX_PAUSE_HOURS * 3600:
            raise WarifuError(phrase("Nothing was merged for {} hours. {}", MAX_PAUSE_HOURS, note))
        if note != self._note:
            self._jobs.set_note(self.job.id, note)
            self._note = note

        if now - self._enlisted_at > _ENLIST_SECONDS:
            self._enlisted_at = now
            for gateway in absent:
                with suppress(UnreachableError, NotPermittedError):
                    self._rpc.pass_on(gateway, Enlist(job=self._signed))
