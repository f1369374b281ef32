"""Runs one federated job: hands out tickets, has the workers sum the updates, and commits each version."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import numpy as np

from ...learning.federated import arrays, rules
from ...learning.federated.arrays import Arrays
from ...learning.federated.scheduler import Scheduler
from ...party.model_pieces import each_piece, fetch_model, joined, piece_of
from ...schemas import federation
from ...schemas.control import Done
from ...schemas.errors import InputError, NotPermittedError, UnreachableError, WarifuError
from ...schemas.federation import PIECE_BYTES, PIECE_WORDS, Bulletin, Federation, ModelPiece, Summed, Update, Version
from ...schemas.wire import Message, Signed
from ...sharing.protocols.sums import open_sum
from ..office import Office
from .scores import Tallies

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_PAUSE_HOURS = 24
MAX_TROUBLES_IN_A_ROW = 3
_HEARTBEAT_SECONDS, _GLANCE_SECONDS, _LEAST_DEADLINE_SECONDS = 1.0, 0.1, 0.25


class StoppedError(Exception):
    """The job was cancelled, or the coordinator is stopping."""


class Federating:
    def __init__(self, office: Office, signed: Signed, abandoned: threading.Event) -> None:
        self._office, self._rpc, self._store, self._abandoned = office, office.rpc, office.store, abandoned
        self._signed, self.job = signed, Federation.unpack(signed.content)
        self._plan, self._layout, self._changed = self.job.plan, self.job.layout, threading.Condition()
        self._patience_seconds = office.folder.settings.deadline_seconds
        self._scheduler, self._started = self._schedule(0, {}), False
        self._model, self._bases = b"", dict[str, int]()
        self._tallies = Tallies(office, self.job.id)
        self._plain: dict[str, tuple[str, dict[int, bytes]]] = {}
        self._troubles, self._dismissed = Counter[str](), dict[str, str]()
        self._note, self._enlisted_at, self._progress_at = "", 0.0, time.monotonic()

    def _schedule(self, version: int, merged_in: dict[str, int]) -> Scheduler:
        lease_seconds = max(3 * _HEARTBEAT_SECONDS, self._patience_seconds / 6)
        return Scheduler(self._plan, version, merged_in, lease_seconds, _LEAST_DEADLINE_SECONDS, time.monotonic())

    # The gateways' requests.

    def handle(self, gateway: str, message: Message) -> Message:
        if gateway not in self._plan.gateways or gateway in self._dismissed:
            raise InputError(f"{gateway} has no part in job {self.job.id}.")
        if isinstance(message, federation.GetModel):
            return piece_of(self.model(message.version), message.piece)
        with self._changed:
            self._scheduler.hear(gateway, now := time.monotonic())
            match message:
                case federation.CheckIn():
                    self._tallies.expect(gateway, message.evaluates)
                    if not message.seen:
                        self._changed.notify_all()
                    self._changed.wait_for(lambda: self._bulletin(gateway) != message.seen, _HEARTBEAT_SECONDS)
                    return self._bulletin(gateway)
                case federation.Uploaded(update=update) if update.gateway == gateway:
                    self._scheduler.accept(message.ticket, update, message.seconds, now)
                    del self._troubles[gateway]
                case federation.PlainPiece() if message.piece * PIECE_BYTES < arrays.byte_size(self._layout):
                    if self._plain.get(gateway, ("",))[0] != message.update:
                        self._plain[gateway] = message.update, {}
                    self._plain[gateway][1][message.piece] = message.data
                case federation.GaveUp():
                    self._gave_up(gateway, message)
                case federation.Evaluated():
                    self._tallies.add(gateway, message.version, message.score)
                    return Done()
            self._changed.notify_all()
        return Done()

    def model(self, version: int) -> bytes | None:
        with self._changed:
            if self._started and version == self._scheduler.version:
                return self._model
        return self._store.model(self.job.id, version)

    def _bulletin(self, gateway: str) -> Bulletin:
        news = self._scheduler.news(time.monotonic()) if self._started else None
        return Bulletin(news=news, ticket=self._scheduler.ticket(gateway))

    def _gave_up(self, gateway: str, message: federation.GaveUp) -> None:
        ticket = self._scheduler.ticket(gateway)
        if message.ticket and message.ticket != (ticket and ticket.id):
            return
        self._scheduler.release(gateway) if message.ticket else self._scheduler.dismiss(gateway)
        if message.trouble:
            self._troubles[gateway] += 1
            self._office.ledger.add_trouble(self.job, gateway, message.trouble)
            if not message.ticket or self._troubles[gateway] >= MAX_TROUBLES_IN_A_ROW:
                self._dismissed[gateway] = message.trouble
                self._scheduler.dismiss(gateway)

    # The job's own thread.

    def run(self) -> Arrays:
        """Returns the last model."""
        tallying = threading.Thread(target=self._tallies.run, args=(self._standing,), daemon=True)
        tallying.start()
        try:
            self._start()
            while self._scheduler.version < self._plan.merges:
                if batch := self._next_batch():
                    self._merge(batch)
            self._tallies.finish(self._plan.merges, self._abandoned)
            return arrays.from_bytes(self._layout, self._model)
        finally:
            self._tallies.stop()
            tallying.join()
            for party in (*self._plan.gateways, *self._office.keyring.workers):
                with suppress(UnreachableError, NotPermittedError):  # it may have been removed
                    self._rpc.tell(party, federation.EndFederation(job=self.job.id))

    def _standing(self) -> tuple[list[str], int]:
        with self._changed:
            return self._scheduler.live(time.monotonic()), self._scheduler.version

    def _look_around(self, note: str) -> None:
        """Between two waits: call for missing gateways, show whom the job waits for, and give up if it is hopeless."""
        now, live = time.monotonic(), self._standing()[0]
        if self._abandoned.is_set():
            raise StoppedError
        if len(self._plan.gateways) - len(self._dismissed) < self._scheduler.needed:
            raise WarifuError(" ".join(f"{name}: {trouble}" for name, trouble in sorted(self._dismissed.items())[:3]))
        absent = [name for name in self._plan.gateways if name not in live and name not in self._dismissed]
        if len(live) < self._scheduler.needed and (self._started or now - self._progress_at > 3 * _HEARTBEAT_SECONDS):
            note = f"Paused: it needs {self._scheduler.needed} gateways, and has no word from {', '.join(absent)}."
        if now - self._progress_at > MAX_PAUSE_HOURS * 3600:
            raise WarifuError(f"Nothing was merged for {MAX_PAUSE_HOURS} hours. {note}")
        if note != self._note:
            self._office.ledger.note(self.job.id, note)
            self._note = note
        if now - self._enlisted_at > 2 * _HEARTBEAT_SECONDS:
            self._enlisted_at = now
            for name in absent:
                with suppress(UnreachableError, NotPermittedError):  # it may have been removed
                    self._rpc.tell(name, federation.Enlist(job=self._signed))

    def _insist(self, call: Callable[[], T]) -> T:
        while True:
            try:
                return call()
            except UnreachableError as error:
                self._look_around(str(error))
                self._abandoned.wait(_HEARTBEAT_SECONDS)

    def _start(self) -> None:
        job, store = self.job.id, self._store
        if versions := self._insist(lambda: store.versions(job)):
            version, model = versions[-1].number, self._insist(lambda: store.model(job, versions[-1].number))
            self._tallies.resume_after(version)
        else:
            version, model = 0, self._first_model()
            self._insist(partial(store.commit, job, Version(number=0, at=time.time(), ages={}), model))
        with self._changed:
            live = self._standing()[0]
            self._scheduler = self._schedule(version, {name: each.number for each in versions for name in each.ages})
            for name in live:
                self._scheduler.hear(name, time.monotonic())
            self._model, self._started = model or b"", True

    def _first_model(self) -> bytes:
        while True:
            self._look_around("")
            live, _ = self._standing()
            # Everyone gets a moment to load, or the first merges would be among the quickest alone.
            complete = len(live) + len(self._dismissed) == len(self._plan.gateways)
            if live and (complete or time.monotonic() - self._progress_at > self._patience_seconds / 6):
                ask = partial(self._rpc.request, live[0], expect=ModelPiece, timeout_seconds=self._patience_seconds / 4)
                with suppress(UnreachableError):
                    if model := fetch_model(ask, self.job.id, 0, arrays.byte_size(self._layout)):
                        return model
            with self._changed:
                self._changed.wait(_GLANCE_SECONDS)

    def _next_batch(self) -> list[Update]:
        with self._changed:
            issued = self._scheduler.advance(now := time.monotonic())
            self._changed.notify_all()
            if not (batch := self._scheduler.batch(now)) and not issued:
                self._changed.wait(_GLANCE_SECONDS)
            awaited = self._scheduler.awaited()
        self._bases |= {name: ticket.version for name, ticket in issued.items()}
        if self._bases:
            with suppress(UnreachableError):
                self._store.set_bases(self.job.id, self._bases)
                self._bases = {}
        slow = awaited and now - self._progress_at > self._patience_seconds
        self._look_around(
            f"Waiting for {', '.join(awaited)}." if slow else self._note if "worker" in self._note else ""
        )
        return batch

    def _merge(self, batch: list[Update]) -> None:
        version, model = self._scheduler.version, arrays.from_bytes(self._layout, self._model)
        try:
            model = self._blend(model, batch[0]) if self._plan.strategy == "co-op" else self._sum(model, batch)
        except UnreachableError as error:
            log.warning("Job %s drops a batch of updates. %s", self.job.id, error, extra={"job": self.job.id})
            with self._changed:
                for update in batch:
                    self._scheduler.release(update.gateway)
            self._look_around(str(error))
            return
        data, ages = (
            arrays.to_bytes(self._layout, model),
            {update.gateway: version - update.version for update in batch},
        )
        if not self._insist(
            partial(self._store.commit, self.job.id, Version(number=version + 1, at=time.time(), ages=ages), data)
        ):
            raise WarifuError("Redis holds a later version of this job. Is another coordinator running?")
        with self._changed:
            self._scheduler.merged(batch, now := time.monotonic())
            self._model, self._progress_at, self._note = data, now, ""
        self._office.ledger.progress(self.job.id, version + 1)

    def _sum(self, model: Arrays, batch: list[Update]) -> Arrays:
        version, total = self._scheduler.version, np.empty(sum(slot.size for slot in self._layout))
        request = partial(
            federation.SumUpdates, job=self.job.id, version=version, updates={u.gateway: u.id for u in batch}
        )

        def open_piece(piece: int) -> None:
            requests = dict.fromkeys(self._office.keyring.workers, request(piece=piece))
            parts = self._rpc.request_all(requests, Summed, self._patience_seconds / 2)
            total[piece * PIECE_WORDS :][:PIECE_WORDS] = open_sum([part.data for part in parts.values()])

        each_piece(open_piece, len(total), PIECE_WORDS)
        return arrays.merged(
            self._layout, model, total, sum(rules.weights(batch, version, self._plan.strategy == "infemo"))
        )

    def _blend(self, model: Arrays, update: Update) -> Arrays:
        with self._changed:
            (number, pieces), ticket = self._plain.pop(update.gateway, ("", {})), self._scheduler.ticket(update.gateway)
        data = joined((pieces[piece] for piece in sorted(pieces)), arrays.byte_size(self._layout))
        if number != update.id or not data or not ticket:
            raise UnreachableError(f"Part of {update.gateway}'s update was lost.")
        share = rules.co_op_share(self._plan, ticket, self._scheduler.version)
        return arrays.blended(self._layout, model, arrays.from_bytes(self._layout, data), share)
