"""The worker: a server that stores shares, computes on them in attempts at jobs, and sums federated updates."""

from ..brokers.bus import Bus
from ..party import contexts
from ..party.folders import Folder
from ..party.ledger import Account, Ledger
from ..party.observing import Observe
from ..party.order_following import OrderFollower
from ..party.service import Request
from ..schemas import control
from ..schemas.budgets import DepositCharges, Deposited, GetStatement, Statements
from ..schemas.control import AttemptPrepared, Chunk, Done, GetChunk, PrepareAttempt
from ..schemas.errors import NotPermittedError, UnreachableError, WarifuError
from ..schemas.federation import EndFederation, PutScore, PutShare, Summed, SumScores, SumUpdates
from ..schemas.people import ListOrders, Order, TakeOrders
from ..schemas.wire import Message
from .attempt import Attempt
from .permission import Permission
from .store import ShareStore
from .sums import Sums


class Worker(OrderFollower):
    """Serves the coordinator's requests, and takes shares of updates from the gateways."""

    def __init__(self, folder: Folder, bus: Bus, observe: Observe) -> None:
        super().__init__(folder, bus)
        self._observe = observe
        self._store = ShareStore(folder)
        self._ledger = Ledger(folder.path)
        self._permission = Permission(self.keyring, self.roster, self._store, self._ledger)
        self._sums = Sums(self.keyring)
        self._attempts: dict[str, Attempt] = {}

    def metrics(self) -> dict[str, float]:
        running = sum(attempt.thread.is_alive() for attempt in self._attempts.values())
        return super().metrics() | {"attempts": running}

    def close(self) -> None:
        super().close()
        for attempt in self._attempts.values():
            attempt.abandon()
            attempt.thread.join()
        self._store.close()
        self._ledger.close()

    def handle(self, request: Request) -> Message:
        message = request.letter.message
        if request.sender.role == "gateway" and isinstance(message, PutShare | PutScore):
            self._sums.put(request.sender.name, message)
            return Done()
        if request.sender.role == "gateway" and isinstance(message, DepositCharges):
            return self._take_deposit(Account(request.sender.name, message.task), message)
        if request.sender.role != "coordinator":
            raise self.not_served(request)
        match message:
            case SumUpdates():
                return Summed(data=self._sums.sum_updates(message))
            case SumScores():
                return Summed(data=self._sums.sum_scores(message))
            case EndFederation():
                self._sums.end(message.job)
            case TakeOrders() | ListOrders():
                return self.take_orders(message)
            case control.CreateTable():
                self.roster.check(self.keyring.member(message.table.signer))
                self._store.create(message.table)
            case control.PutChunk():
                self._store.put(message.table, message.index, message.shares.get(self.keyring.name, b""))
            case control.CheckTable():
                self._store.check_whole(message.table)
            case GetChunk():
                return Chunk(shares={self.keyring.name: self._hand_back(message)})
            case GetStatement():
                return Statements(sealed={self.keyring.name: self._statement(message)})
            case control.DeleteTable():
                self._store.delete_temporary(message.table)
            case PrepareAttempt():
                return AttemptPrepared(hello=self._prepare(message).hello)
            case control.BeginAttempt():
                self._begin(message)
            case control.AbandonAttempt():
                self._abandon(message)
            case _:
                raise self.not_served(request)
        return Done()

    def obey(self, order: Order, signer: str) -> None:
        """Carry out an order. One about a table or a model counts only if that is the signer's own."""
        super().obey(order, signer)
        match order.action:
            case "keep":
                self._store.keep_table(order.subject, signer)
            case "erase":
                self._store.erase(signer, order.subject)
            case "remove":
                self._store.revoke(order.subject)
            case "purge":
                self._store.erase(order.subject)
            case "revoke":
                self._store.revoke(signer, order.subject)
            case "budget" if order.rho is not None:
                self._ledger.set_total(Account(signer, order.subject), order.rho, order.at or 0.0)
            case "forget":
                self._store.forget(order.subject, signer)
        self._abandon_forbidden()

    def _abandon_forbidden(self) -> None:
        """Stop the attempts that are no longer permitted, such as after a revocation."""
        for attempt in self._attempts.values():
            try:
                self._permission.verified(attempt.request, attempt.began_at)
            except WarifuError:
                attempt.abandon()

    def _hand_back(self, request: GetChunk) -> bytes:
        """Return this worker's share of a chunk, sealed to the table's owner, who must have ordered it."""
        table, version = self._store.find(request.table)
        wanted = Order(action="hand back", subject=table.id)
        try:
            if request.order.signer != table.owner or self.keyring.verify(Order, request.order) != wanted:
                raise NotPermittedError(f"Only {table.owner} can get the shares of {table.path or table.id}.")
            self.roster.check(self.keyring.member(table.owner))
        except NotPermittedError as error:
            raise error.concerning(table.owner) from None
        return self._store.hand_back(table, version, request.index)

    def _statement(self, request: GetStatement) -> bytes:
        """Return the account of a table's budget, sealed to a user. Only its owner is told of the jobs."""
        table, _ = self._store.find(request.table)
        skip = request.skip if request.user == table.owner else None
        statement = self._ledger.statement(Account(table.owner, table.path or ""), skip)
        return self.keyring.seal(request.user, contexts.statement(table.id), statement.pack())

    def _take_deposit(self, account: Account, deposit: DepositCharges) -> Deposited:
        self._ledger.merge(account, deposit.charges)
        return Deposited(charges=() if deposit.skip is None else self._ledger.charges(account, deposit.skip))

    def _prepare(self, request: PrepareAttempt) -> Attempt:
        """Return the attempt that a request names, starting it if it is new and permitted."""
        # Under this lock, an order either comes before the check or finds the attempt.
        with self.orders_lock:
            if not self.roster.has_taken(request.last_order):
                raise UnreachableError(f"{self.keyring.name} has yet to catch up with the coordinator.")
            if request.attempt in self._attempts:
                return self._attempts[request.attempt]
            job = self._permission.admitted(request)
            attempt = Attempt(self.folder, self.bus, self._store, request, job, self._observe)
            for earlier in self._attempts.values():
                if earlier.request.job == request.job:
                    earlier.abandon()
            # Other threads read the dict without the lock, so it is replaced and never changed.
            running = {key: other for key, other in self._attempts.items() if other.thread.is_alive()}
            self._attempts = running | {request.attempt: attempt}
            return attempt

    def _begin(self, request: control.BeginAttempt) -> None:
        attempt = self._attempts.get(request.attempt)
        if attempt is None:
            raise UnreachableError(f"{self.keyring.name} restarted as the job began.")
        attempt.begin(request.hellos)

    def _abandon(self, request: control.AbandonAttempt) -> None:
        if attempt := self._attempts.get(request.attempt):
            attempt.abandon()
        if request.ended:
            self._store.checkpoints.delete_job(request.ended)
