"""The coordinator checks each user's standing, and takes their request to the desk that serves it."""

import threading
import time
from contextlib import suppress
from functools import cache, partial

from ..brokers.bus import Bus
from ..party.folders import Folder
from ..party.letters import FRESH_SECONDS
from ..party.observing import Observe
from ..party.relaying import Relayer
from ..party.service import Request, Service, log_unexpected
from ..schemas.cluster import COORDINATOR
from ..schemas.control import DeleteTable, Done, Relay, Relays, Started
from ..schemas.errors import BadMessageError, InputError, NotPermittedError
from ..schemas.federation import CheckIn, Evaluated, GaveUp, GetModel, PlainPiece, Uploaded
from ..schemas.letters import Letter
from ..schemas.people import Enrol, Incident, Ordered
from ..schemas.refusals import Refusal
from ..schemas.wire import Message
from .catching_up import heed
from .handlers.access import AccessDesk
from .handlers.changes import ChangeDesk
from .handlers.federation import FederationDesk
from .handlers.inbox import InboxDesk
from .handlers.jobs import JobDesk
from .handlers.people import PeopleDesk
from .handlers.routing import Route, Visit, routes
from .handlers.tables import TableDesk
from .office import Office
from .running.runner import Runner
from .stores.items import Items

_SWEEP_SECONDS = 60.0


class Coordinator(Service):
    def __init__(self, folder: Folder, bus: Bus, observe: Observe) -> None:
        super().__init__(folder, bus)
        self.office = office = Office(self)
        self._people, self._federation = PeopleDesk(office), FederationDesk(office)
        self._runner = Runner(office, self._federation.run, observe)
        self._couriers = cache(partial(Relayer, self))
        office.journal.heed = partial(heed, self._people)
        desks = [desk(office) for desk in (AccessDesk, ChangeDesk, InboxDesk, JobDesk, TableDesk)]
        self._routes = routes([*desks, self._people, self._federation, office.audit, office.repository])
        sweepers = [threading.Thread(target=sweep, daemon=True) for sweep in (self._sweep_tables, self._sweep_records)]
        self._threads = [*self._runner.threads, *sweepers]

    def start(self) -> None:
        super().start()
        self.office.journal.start()
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self.closing.set()
        self._runner.stop()
        with self.office.shelf.changed:
            self.office.shelf.changed.notify_all()
        self.office.journal.recheck()
        super().close()
        self.office.journal.join()
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join()
        self.office.close()

    def figures(self) -> dict[str, float]:
        return super().figures() | {
            f"jobs_{state.name.lower()}": count for state, count in self.office.ledger.counts().items()
        }

    def dispatch(self, request: Request) -> None:
        message = request.letter.message
        if request.sender.role == "gateway" and isinstance(message, Relays) and not request.gateway:
            for relay in message.relays:
                with suppress(BadMessageError):  # it is logged, and must not cost the others in its batch
                    self.take(relay.envelope, request.sender.name)
        else:
            super().dispatch(request)

    def reply(self, request: Request, address: str, body: bytes) -> None:
        if request.gateway:
            self._couriers(request.gateway).carry(Relay(envelope=body, to=address))
        else:
            super().reply(request, address, body)

    def report(self, incident: Incident, witness: str = COORDINATOR) -> None:
        names = filter(None, (incident.actor.partition(" ")[0], incident.owner))
        concerns = [user.name for name in names for user in self.office.catalogue.users(name)]
        self.office.audit.write(incident.actor, incident.action, "", concerns, incident.reason, witness)

    def handle(self, request: Request) -> Message | None:
        match request.sender.role, request.letter.message:
            case "user", message if request.gateway and type(message) in self._routes:
                return self._visit(request, self._routes[type(message)])
            case "gateway", Enrol(credential=credential):
                return self._people.enrol(credential)
            case "gateway", CheckIn() | Uploaded() | PlainPiece() | GaveUp() | Evaluated() | GetModel() as message:
                return self._federation.from_gateway(request.sender.name, message.job, message)
            case "gateway" | "worker" as role, Started():
                self.office.journal.recheck([request.sender.name])
                return self._runner.interrupt() if role == "worker" else None
            case "gateway" | "worker", Incident() as incident:
                return self.report(incident, request.sender.name)
        raise self.not_served(request)

    def _visit(self, request: Request, route: Route) -> Message:
        visit = Visit(request.sender, route.action, concerns={request.sender.name})
        try:
            self._people.check(visit.user)
            reply = self._once(request, route, visit) if route.recorded else route.serve(visit, request.letter.message)
        except (NotPermittedError, InputError, BadMessageError) as error:
            self.office.audit.write(visit.name, visit.action, visit.subject, visit.concerns, str(error))
            return Refusal.of(error)
        if isinstance(reply, Ordered):
            return Ordered(waiting=self.office.journal.behind(self.keyring.workers, self.office.patience_seconds))
        return reply or Done()

    def _once(self, request: Request, route: Route, visit: Visit) -> Message:
        database, key = self.office.database, request.letter.request or request.envelope.id
        with database.transaction():
            for letter in database.column("SELECT letter FROM replies WHERE user = ? AND request = ?", visit.name, key):
                return Letter.unpack(letter).message
            self._people.check(visit.user)
            reply = route.serve(visit, request.letter.message) or Done()
            self.office.audit.write(visit.name, visit.action, visit.subject, visit.concerns)
            database.insert("replies", user=visit.name, request=key, at=time.time(), letter=Letter(reply).pack())
        return reply

    def _sweep_tables(self) -> None:
        """Have temporary tables deleted. One stays on record until every worker has acknowledged."""
        shelf = self.office.shelf
        while not self.closing.is_set():
            try:
                with shelf.changed:
                    shelf.changed.wait_for(lambda: self.closing.is_set() or shelf.doomed(), _SWEEP_SECONDS)
                for table in shelf.doomed():
                    self.request_all(
                        dict.fromkeys(self.keyring.workers, DeleteTable(table=table)), Done, _SWEEP_SECONDS
                    )
                    shelf.forget(table)
            except Exception as error:
                log_unexpected(error)
                self.closing.wait(1)

    def _sweep_records(self) -> None:
        while not self.closing.wait(_SWEEP_SECONDS):
            try:
                self.sweep()
            except Exception as error:
                log_unexpected(error)

    def sweep(self) -> None:
        office = self.office
        # No copy of a request is sent for that long, or accepted that late.
        office.database.query("DELETE FROM replies WHERE at < ?", time.time() - 4 * FRESH_SECONDS)
        office.ledger.expire()
        office.inboxes.expire()
        office.consents.expire()
        Items(office).expire()
        office.repository.collect()
