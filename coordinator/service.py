"""The coordinator answers users' requests. It passes their shares on sealed, and cannot open them."""

import threading

from ..brokers.bus import Bus
from ..brokers.endpoint import log_unexpected
from ..brokers.folders import Folder
from ..brokers.service import Service
from ..learning.limits import check_job
from ..schemas import control
from ..schemas.cluster import COORDINATOR, Member
from ..schemas.control import Done, JobReport, Message, PartyStatus
from ..schemas.errors import InputError, NotPermittedError, WarifuError
from ..schemas.jobs import Forget, Job, Table, check_table
from ..schemas.wire import Signed, software_version
from .ledger import Ledger
from .runner import Runner

_LONG_POLL_SECONDS = 0.5
_PING_SECONDS = 2.0
_SWEEP_SECONDS = 60.0


class Coordinator(Service):
    def __init__(self, folder: Folder, bus: Bus) -> None:
        super().__init__(folder, bus)
        self._ledger = Ledger(folder.path)
        self._runner = Runner(folder, bus, self.endpoint, self._ledger)
        self._stopping = threading.Event()
        self._threads = [*self._runner.threads, threading.Thread(target=self._sweep, name="sweeper", daemon=True)]

    def start(self) -> None:
        super().start()
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._stopping.set()
        self._runner.stop()
        super().close()
        for thread in self._threads:
            thread.join()
        self._ledger.close()

    def handle(self, sender: Member, message: Message) -> Message:
        if sender.role != "user":
            raise self.not_served(sender, message)
        user = sender.name
        match message:
            case control.GetStatus():
                return self._cluster_status()
            case control.CreateTable():
                self._create_table(user, message)
            case control.PutChunk():
                self._put_chunk(user, message)
            case control.DeleteTable():
                self._ledger.doom_table(message.table, user)
            case control.SubmitJob():
                self._submit(user, message.job)
            case control.ListJobs():
                return control.JobList(jobs=self._ledger.statuses(user))
            case control.ShowJob():
                return self._report(user, message)
            case control.CancelJob():
                self._runner.cancel(self._ledger.status(message.job, user).id)
                return JobReport(status=self._ledger.status(message.job, user))
            case control.ForgetModel():
                if not self._ledger.status(self.keyring.verify(Forget, message.order).job, user).state.ended:
                    raise InputError("That job has not ended. Cancel it first.")
                self._ask_workers(dict.fromkeys(self.keyring.workers, message))
            case _:
                raise self.not_served(sender, message)
        return Done()

    def _ask_workers(self, messages: dict[str, Message]) -> None:
        # Well inside the user's own deadline, so that they hear which worker is missing.
        self.endpoint.request_all(messages, Done, self.folder.settings.deadline_seconds / 4)

    def _cluster_status(self) -> control.ClusterStatus:
        replies = self.endpoint.gather(dict.fromkeys(self.keyring.workers, control.Ping()), _PING_SECONDS)
        own = PartyStatus(party=COORDINATOR, answers=True, version=software_version())
        workers = (PartyStatus.of(worker, replies.get(worker)) for worker in self.keyring.workers)
        return control.ClusterStatus(parties=(own, *workers))

    def _create_table(self, user: str, message: control.CreateTable) -> None:
        table = self.keyring.verify(Table, message.table)
        if not table.owner == message.table.signer == user:
            raise NotPermittedError("A table must be signed by the user who uploads it.")
        check_table(table)
        self._ledger.add_table(table)
        self._ask_workers(dict.fromkeys(self.keyring.workers, message))

    def _put_chunk(self, user: str, message: control.PutChunk) -> None:
        if set(message.shares) != set(self.keyring.workers):
            raise InputError("A chunk needs one share for each worker.")
        self._ledger.touch_table(message.table, user)
        self._ask_workers({worker: message.but(shares={worker: share}) for worker, share in message.shares.items()})

    def _submit(self, user: str, signed: Signed) -> None:
        job = self.keyring.verify(Job, signed)
        if not job.submitter == signed.signer == user:
            raise NotPermittedError("A job must be signed by the user who submits it.")
        check_job(job)
        self._ledger.add_job(job, signed)

    def _report(self, user: str, request: control.ShowJob) -> JobReport:
        ledger, after = self._ledger, request.releases_after

        # Progress is gathered for a moment, because each request costs the servers several rounds' time.
        if after is not None:
            ledger.wait_for(lambda: ledger.status(request.job, user).state.ended, _LONG_POLL_SECONDS)
        return JobReport(
            status=ledger.status(request.job, user),
            job=ledger.signed_job(request.job) if request.with_job else None,
            releases=() if after is None else ledger.releases(request.job, after),
        )

    def _sweep(self) -> None:
        """Have temporary tables deleted. One stays on record until every worker has acknowledged."""
        while not self._stopping.is_set():
            try:
                self._ledger.wait_for(lambda: self._stopping.is_set() or self._ledger.doomed_tables(), _SWEEP_SECONDS)
                for table in self._ledger.doomed_tables():
                    self._ask_workers(dict.fromkeys(self.keyring.workers, control.DeleteTable(table=table)))
                    self._ledger.forget_table(table)
            except Exception as error:
                if not isinstance(error, WarifuError):
                    log_unexpected(error)
                self._stopping.wait(1)
