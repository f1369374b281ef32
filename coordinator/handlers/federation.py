"""Users' requests about federated jobs, and the threads that run those jobs."""

import threading
from contextlib import suppress

from ...learning.federated import planning
from ...learning.federated.arrays import layout_of
from ...learning.federated.suggestions import FIRST_WEIGHTS
from ...party.model_pieces import piece_of
from ...schemas import federation
from ...schemas.cluster import ADMIN
from ...schemas.control import Ping
from ...schemas.errors import InputError, NotPermittedError, UnreachableError
from ...schemas.federation import SUGGEST, Federation, ModelPiece, Offering, Offerings, VersionList
from ...schemas.jobs import JobState
from ...schemas.wire import Message, Signed
from ..office import Desk, Office
from ..rights import Right, require
from ..running.federated import Federating, StoppedError
from .routing import Visit, answers, records

_PING_SECONDS = 2.0
_NO_REDIS = "Federated jobs need Redis. Put its address in the coordinator's settings.json, and restart it."


class FederationDesk(Desk):
    def __init__(self, office: Office) -> None:
        super().__init__(office)
        self._running: dict[str, Federating] = {}
        self._last_fetched: tuple[tuple[str, int], bytes | None] = ("", 0), None

    def run(self, signed: Signed, abandoned: threading.Event) -> None:
        run = Federating(self.office, signed, abandoned)
        self._running[run.job.id] = run
        try:
            model = run.run()
            with self.database.transaction():
                if self.office.ledger.move(run.job.id, JobState.DONE) and run.job.task == SUGGEST:
                    self.database.insert("learned", "REPLACE", task=SUGGEST, weights=model["weights"].tobytes())
        except StoppedError:
            return
        finally:
            del self._running[run.job.id]
            if not self.office.rpc.closing.is_set():
                with suppress(UnreachableError):
                    self.office.store.end(run.job.id)

    def from_gateway(self, gateway: str, job: str, message: Message) -> Message:
        if not (run := self._running.get(job)):
            raise UnreachableError(f"Job {job} is not running.")
        return run.handle(gateway, message)

    @answers("federate")
    def describe(self, visit: Visit, message: federation.DescribeTask) -> Offerings:
        visit.about(self.journal.checked(message.order, visit.name, "describe").subject)
        require(visit.user, Right.ASK_TO_TRAIN)
        if not self.office.has_store:
            raise InputError(_NO_REDIS)
        gather, gateways = self.office.rpc.gather, self.keyring.membership.names("gateway")
        present = gather(dict.fromkeys(gateways, Ping()), _PING_SECONDS)
        self.journal.behind(present, self.office.patience_seconds)  # they must know the user
        replies = gather(dict.fromkeys(present, message), 3 * self.office.patience_seconds)
        offerings = {name: reply for name, reply in replies.items() if isinstance(reply, Offering)}
        return Offerings(offerings=offerings, silent=tuple(name for name in gateways if name not in offerings))

    @records("federate")
    def submit(self, visit: Visit, message: federation.SubmitFederation) -> None:
        job = self.keyring.verify(Federation, message.job)
        visit.about(f"job {job.id} on {job.task}")
        require(visit.user, Right.ASK_TO_TRAIN)
        if not job.submitter == message.job.signer == visit.name:
            raise NotPermittedError("A job must be signed by the user who submits it.")
        if job.task == SUGGEST and (visit.name, job.layout) != (ADMIN, layout_of({"weights": FIRST_WEIGHTS})):
            raise NotPermittedError(f"Only the admin can train {SUGGEST}.")
        if not set(job.plan.gateways) <= set(self.keyring.membership.names("gateway")):
            raise InputError("The job names a gateway that this cluster lacks.")
        if not self.office.has_store:
            raise InputError(_NO_REDIS)
        planning.check_plan(job.plan)
        planning.check_layout(job.layout)
        self.office.ledger.add_federation(job, message.job)

    @answers("list versions")
    def versions(self, visit: Visit, message: federation.ListVersions) -> VersionList:
        self.office.ledger.status(message.job, visit.name)
        versions, bases = self.office.store.versions(message.job), self.office.store.bases(message.job)
        ages = {name: max(0, versions[-1].number - base) for name, base in sorted(bases.items())} if versions else {}
        return VersionList(versions=tuple(versions), ages=ages, troubles=self.office.ledger.troubles(message.job))

    @answers("fetch a model")
    def model(self, visit: Visit, message: federation.GetModel) -> ModelPiece:
        self.office.ledger.status(message.job, visit.name)
        wanted, (last, model) = (message.job, message.version), self._last_fetched
        if last != wanted or not message.piece:  # a large model is asked for in many pieces
            self._last_fetched = wanted, (model := self.office.store.model(*wanted))
        return piece_of(model, message.piece)
