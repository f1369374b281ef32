"""The coordinator as a service: it builds its parts, and takes each request to the part that serves it."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial

from ..brokers.bus import Bus
from ..brokers.model_store import MemoryStore, ModelStore
from ..party.folders import Folder
from ..party.observing import Observe
from ..party.relaying import Relayer
from ..party.service import Request, Service
from ..schemas import catalogue
from ..schemas.cluster import COORDINATOR
from ..schemas.control import Relay, Relays, Started
from ..schemas.errors import BadMessageError
from ..schemas.federation import CheckIn, Evaluated, GaveUp, GetModel, PlainPiece, Uploaded
from ..schemas.people import Enrol, Incident, Ordered, Welcome
from ..schemas.wire import Message
from .handlers.access import AccessHandler
from .handlers.browsing import BrowsingHandler
from .handlers.budgets import BudgetHandler
from .handlers.changes import ChangeHandler
from .handlers.consents import ConsentHandler
from .handlers.federation import FederationHandler
from .handlers.files import FileHandler
from .handlers.inbox import InboxHandler
from .handlers.jobs import JobHandler
from .handlers.lookup import ItemLookup
from .handlers.members import MemberHandler
from .handlers.monitoring import MonitoringHandler
from .handlers.routing import Router
from .handlers.spaces import SpaceHandler
from .handlers.tables import TableHandler
from .lifecycle.consents import ConsentSettler
from .lifecycle.items import ItemLifecycle
from .lifecycle.jobs import JobLifecycle
from .lifecycle.stop_signals import StopSignals
from .lifecycle.upgrading import fail_outdated_jobs
from .lifecycle.users import UserLifecycle
from .lifecycle.withdrawals import Withdrawals
from .orders.delivery import OrderDelivery
from .orders.recovery import OrderRecovery
from .running.attempts import AttemptRunner
from .running.dealers.base import Dealers
from .running.dealers.in_process import ProcessDealers
from .running.dealers.in_thread import ThreadDealers
from .running.federated import FederatedRunner
from .running.queue import JobQueue
from .stores.audit import AuditLog
from .stores.consents import ConsentStore
from .stores.files import FileStore
from .stores.inboxes import InboxStore
from .stores.items import ItemStore
from .stores.jobs import MAX_RUNNING_JOBS, JobStore
from .stores.orders import OrderStore
from .stores.replies import ReplyStore
from .stores.schema import open_database
from .stores.spaces import SpaceStore
from .stores.tables import TableStore
from .stores.usage import UsageStore
from .stores.users import UserStore
from .sweeping import Sweeper

_MAY_WITHDRAW = (
    catalogue.AddItem,
    catalogue.Answer,
    catalogue.Confirm,
    catalogue.DeleteItem,
    catalogue.Publish,
    catalogue.SetMember,
    catalogue.TakeAccess,
)
"""The requests that can take an access away. Their reply waits until that would outlive a restore."""


class Coordinator(Service):
    """Server 0. Users reach it only through a gateway, which relays their sealed requests."""

    def __init__(self, folder: Folder, bus: Bus, observe: Observe, dealer_command: Sequence[str] | None = None) -> None:
        """Build the parts from the bottom up. Each is given all that it needs, and none knows those built after it.

        `dealer_command` starts a dealer's process. Without it, each job's thread deals, and `observe` sees that.
        """
        super().__init__(folder, bus)
        keyring = self.keyring
        # Give up on a worker well before the user's request times out, so that they hear which one is missing.
        patience_seconds = folder.settings.deadline_seconds / 4
        self._relayer_to = cache(partial(Relayer, self))

        # Stores.
        database = self._database = open_database(folder.path)
        models = self._models = _open_model_store(folder)
        audit = self._audit = AuditLog(database)
        jobs = self._jobs = JobStore(database)
        orders = self._orders = OrderStore(database)
        users = self._users = UserStore(database)
        consents = ConsentStore(database)
        files = FileStore(database, folder)
        inboxes = InboxStore(database)
        items = ItemStore(database)
        replies = ReplyStore(database)
        spaces = SpaceStore(database)
        tables = TableStore(database)
        usage = UsageStore(database)

        # Steps that span several stores.
        stop_signals = self._stop_signals = StopSignals()
        job_lifecycle = JobLifecycle(database, jobs, tables, inboxes, audit, stop_signals)
        settler = ConsentSettler(keyring, consents, items, inboxes, jobs, job_lifecycle)
        withdrawals = Withdrawals(keyring, orders)
        item_lifecycle = ItemLifecycle(
            database, items, spaces, inboxes, files, tables, consents, orders, jobs, job_lifecycle, withdrawals
        )
        user_lifecycle = self._user_lifecycle = UserLifecycle(
            database,
            keyring,
            users,
            spaces,
            items,
            inboxes,
            jobs,
            orders,
            audit,
            job_lifecycle,
            item_lifecycle,
            settler,
        )

        # Background work.
        recovery = OrderRecovery(database, self, orders, items, audit, user_lifecycle, item_lifecycle, settler)
        delivery = self._delivery = OrderDelivery(self, orders, recovery, patience_seconds)
        dealers = self._dealers = _dealers_for(folder, bus, observe, dealer_command)
        attempt_runner = AttemptRunner(self, jobs, consents, orders, job_lifecycle, delivery, stop_signals, dealers)
        self._federated_runner = FederatedRunner(database, self, jobs, usage, models, job_lifecycle)
        self._queue = JobQueue(jobs, job_lifecycle, stop_signals, attempt_runner, self._federated_runner)
        expiries = [
            replies.expire,
            self._federated_runner.expire_models,
            jobs.expire,
            inboxes.expire,
            settler.expire,
            item_lifecycle.expire,
            files.delete_unused,
        ]
        self._sweeper = Sweeper(self, tables, expiries)
        self._threads = [*self._queue.threads, *self._sweeper.threads]

        # Users' requests.
        lookup = ItemLookup(items, spaces)
        handlers = [
            AccessHandler(keyring, lookup, items, users, inboxes, orders, settler, withdrawals),
            BrowsingHandler(database, lookup, items, users, tables, usage),
            BudgetHandler(self, lookup, orders, delivery, patience_seconds),
            ChangeHandler(keyring, lookup, items, spaces, users, inboxes, files, tables, usage, item_lifecycle),
            ConsentHandler(keyring, consents, items, users, inboxes, jobs, orders, settler),
            FederationHandler(self, jobs, models, job_lifecycle, delivery, patience_seconds),
            FileHandler(files, items),
            InboxHandler(inboxes, items, spaces, jobs, item_lifecycle, job_lifecycle, settler),
            JobHandler(keyring, jobs, items, tables, usage, orders, job_lifecycle, settler),
            MemberHandler(database, self, users, spaces, orders, user_lifecycle, delivery),
            MonitoringHandler(self, models, audit),
            SpaceHandler(spaces, users, inboxes, item_lifecycle, settler),
            TableHandler(self, tables, items, delivery, patience_seconds),
        ]
        self._router = Router(handlers, database, users, replies, audit)

        # Take up where the last run stopped, before any request can arrive.
        user_lifecycle.load()
        fail_outdated_jobs(jobs, job_lifecycle)
        jobs.requeue_running()

    def start(self) -> None:
        super().start()
        self._dealers.start()
        self._delivery.start()
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self.closing.set()
        self._queue.stop()
        self._sweeper.wake()
        self._delivery.wake()
        super().close()
        self._delivery.join()
        for thread in self._threads:
            if thread.is_alive():
                thread.join()
        self._dealers.close()
        self._models.close()
        self._database.close()

    def metrics(self) -> dict[str, float]:
        job_counts = {f"jobs_{state.name.lower()}": count for state, count in self._jobs.counts().items()}
        return super().metrics() | job_counts

    def child_processes(self) -> list[int]:
        return self._dealers.process_ids()

    def dispatch(self, request: Request) -> None:
        """Unpack a gateway's batch of users' envelopes. Any other request is handled as it is."""
        message = request.letter.message
        if request.sender.role == "gateway" and isinstance(message, Relays) and not request.gateway:
            for relay in message.relays:
                with suppress(BadMessageError):  # it is logged, and must not cost the others in its batch
                    self.take(relay.envelope, request.sender.name)
        else:
            super().dispatch(request)

    def reply(self, request: Request, address: str, body: bytes) -> None:
        """Send a reply back the way that its request came."""
        if request.gateway:
            self._relayer_to(request.gateway).send(Relay(envelope=body, to=address))
        else:
            super().reply(request, address, body)

    def report(self, incident: Incident, witness: str = COORDINATOR) -> None:
        """Log a refusal that a server has witnessed, for the users whom it names."""
        actor_name = incident.actor.partition(" ")[0]  # a remark such as "(unproved)" may follow it
        concerns = [name for name in (actor_name, incident.owner) if name and self._users.get(name)]
        self._audit.write(incident.actor, incident.action, "", concerns, incident.reason, witness)

    def handle(self, request: Request) -> Message | None:
        sender = request.sender
        match sender.role, request.letter.message:
            case "user", message if request.gateway and self._router.serves(message):
                return self._serve_user(request)
            case "gateway", Enrol(credential=credential):
                self._user_lifecycle.enrol(credential)
                return Welcome(membership=self.membership)
            case "gateway", CheckIn() | Uploaded() | PlainPiece() | GaveUp() | Evaluated() | GetModel() as message:
                return self._federated_runner.handle(sender.name, message)
            case "gateway" | "worker", Started():
                self._delivery.recheck([sender.name])
                if sender.role == "worker":  # it has lost its attempts, so there is no need to wait for the deadline
                    self._stop_signals.interrupt_attempts()
            case "gateway" | "worker", Incident() as incident:
                self.report(incident, witness=sender.name)
            case _:
                raise self.not_served(request)
        return None

    def _serve_user(self, request: Request) -> Message:
        request_id = request.letter.request or request.envelope.id
        message = request.letter.message
        if type(message).__module__ == catalogue.__name__:
            self._delivery.require_caught_up()
        last_order = self._orders.last(for_worker=True) if isinstance(message, _MAY_WITHDRAW) else None
        reply = self._router.serve(request.sender, message, request_id)
        if isinstance(reply, Ordered):
            # A handler cannot wait for the workers itself, because its order is delivered only after its commit.
            return Ordered(waiting=self._delivery.wait_for(self.keyring.workers))
        if last_order and last_order != self._orders.last(for_worker=True):
            self._delivery.wait_for(self.keyring.workers)
        return reply


def _dealers_for(folder: Folder, bus: Bus, observe: Observe, command: Sequence[str] | None) -> Dealers:
    if command:
        return ProcessDealers(folder, command, MAX_RUNNING_JOBS)
    return ThreadDealers(bus, folder.keyring.workers, folder.settings.deadline_seconds, observe)


def _open_model_store(folder: Folder) -> ModelStore:
    """Return the store for federated models: Redis if the settings name one, and otherwise memory."""
    settings = folder.settings
    if not settings.redis:
        return MemoryStore()
    from ..brokers.redis_store import RedisStore  # only a cluster that uses Redis pays for importing its driver

    return RedisStore(settings.redis, folder.keyring.cluster, settings.authority)
