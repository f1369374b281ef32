"""A worker stores shares and computes on them. It checks for itself that a job may use them."""

import threading

from ..brokers.bus import Bus
from ..brokers.folders import Folder
from ..brokers.service import Service
from ..learning.limits import check_job
from ..schemas.cluster import Member
from ..schemas.control import (
    Abandon,
    Begin,
    CreateTable,
    DeleteTable,
    Done,
    ForgetModel,
    Message,
    Prepare,
    Prepared,
    PutChunk,
)
from ..schemas.errors import InputError, NotPermittedError, UnreachableError
from ..schemas.jobs import Forget, Job
from ..schemas.wire import Signed
from .attempt import Attempt
from .store import ShareStore


class Worker(Service):
    def __init__(self, folder: Folder, bus: Bus) -> None:
        super().__init__(folder, bus)
        self._store = ShareStore(folder)
        self._attempts: dict[str, Attempt] = {}
        self._lock = threading.Lock()

    def close(self) -> None:
        super().close()
        for attempt in self._attempts.values():
            attempt.abandon()
            attempt.thread.join()
        self._store.close()

    def handle(self, sender: Member, message: Message) -> Message:
        if sender.role != "coordinator":
            raise self.not_served(sender, message)
        match message:
            case CreateTable():
                self._store.create(message.table)
            case PutChunk():
                self._store.put(message.table, message.index, message.shares.get(self.keyring.name, b""))
            case DeleteTable():
                self._store.delete_temporary(message.table)
            case ForgetModel():
                self._store.forget(self.keyring.verify(Forget, message.order).job, message.order.signer)
            case Prepare():
                return Prepared(hello=self._prepare(message.job, message.attempt).hello)
            case Begin():
                if not (attempt := self._attempts.get(message.attempt)):
                    raise UnreachableError(f"{self.keyring.name} restarted as the job began.")
                attempt.begin(message.hellos)
            case Abandon():
                if attempt := self._attempts.get(message.attempt):
                    attempt.abandon()
            case _:
                raise self.not_served(sender, message)
        return Done()

    def _prepare(self, signed: Signed, attempt_id: str) -> Attempt:
        job = self._verified(signed)
        with self._lock:
            if attempt_id not in self._attempts:
                attempt = Attempt(self.folder, self.bus, self._store, signed, job, attempt_id)
                live = {key: other for key, other in self._attempts.items() if other.thread.is_alive()}
                self._attempts = live | {attempt_id: attempt}
            return self._attempts[attempt_id]

    def _verified(self, signed: Signed) -> Job:
        job = self.keyring.verify(Job, signed)
        if job.submitter != signed.signer:
            raise NotPermittedError("The job is not signed by its submitter.")
        check_job(job)
        for use in job.tables:
            table, version = self._store.find(use.table)
            if table.owner != job.submitter:
                raise NotPermittedError(f"{job.submitter} may not train on table {table.id}.")
            if (version, table.rows, table.bound) != (use.version, use.rows, use.bound) or max(
                use.columns
            ) >= table.columns:
                raise InputError(f"Table {table.id} is not the one that the job describes.")
        return job
