"""A worker stores shares and computes on them."""

from ..brokers.bus import Bus
from ..party.folders import Folder
from ..party.observing import Observe
from ..party.order_following import OrderFollower
from ..party.service import Request
from ..schemas import control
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
    def __init__(self, folder: Folder, bus: Bus, observe: Observe) -> None:
        super().__init__(folder, bus)
        self._observe = observe
        self._store = ShareStore(folder)
        self._permission = Permission(self.keyring, self.roster, self._store)
        self._sums = Sums(self.keyring)
        self._attempts: dict[str, Attempt] = {}

    def figures(self) -> dict[str, float]:
        return super().figures() | {"attempts": sum(each.thread.is_alive() for each in self._attempts.values())}

    def close(self) -> None:
        super().close()
        for attempt in self._attempts.values():
            attempt.abandon()
            attempt.thread.join()
        self._store.close()

    def handle(self, request: Request) -> Message:
        message = request.letter.message
        if request.sender.role == "gateway" and isinstance(message, PutShare | PutScore):
            self._sums.put(request.sender.name, message)
            return Done()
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
            case GetChunk():
                return Chunk(shares={self.keyring.name: self._hand_back(message)})
            case control.DeleteTable():
                self._store.delete_temporary(message.table)
            case PrepareAttempt():
                return AttemptPrepared(hello=self._prepare(message).hello)
            case control.BeginAttempt():
                if not (attempt := self._attempts.get(message.attempt)):
                    raise UnreachableError(f"{self.keyring.name} restarted as the job began.")
                attempt.begin(message.hellos)
            case control.AbandonAttempt():
                if attempt := self._attempts.get(message.attempt):
                    attempt.abandon()
                if message.ended:
                    self._store.checkpoints.resume(message.ended, None)
            case _:
                raise self.not_served(request)
        return Done()

    def obey(self, order: Order, signer: str) -> None:
        """An order about a table or a model counts only for the signer's own."""
        super().obey(order, signer)
        match order.action:
            case "keep":
                self._store.keep_table(order.subject, signer)
            case "erase":
                self._store.erase(signer, order.subject)
            case "purge":
                self._store.erase(order.subject)
            case "forget":
                self._store.forget(order.subject, signer)
        for attempt in self._attempts.values():
            try:
                self._permission.verified(attempt.request, attempt.began_at)
            except WarifuError:
                attempt.abandon()

    def _hand_back(self, request: GetChunk) -> bytes:
        table, version = self._store.find(request.table)
        wanted = Order(action="hand back", subject=table.id)
        try:
            if request.order.signer != table.owner or self.keyring.verify(Order, request.order) != wanted:
                raise NotPermittedError(f"Only {table.owner} can get the shares of {table.path or table.id}.")
            self.roster.check(self.keyring.member(table.owner))
        except NotPermittedError as error:
            raise error.concerning(table.owner) from None
        return self._store.hand_back(table, version, request.index)

    def _prepare(self, request: PrepareAttempt) -> Attempt:
        # Under this lock, an order either comes before the check or finds the attempt.
        with self.orders_lock:
            if not self.roster.has_taken(request.last_order):
                raise UnreachableError(f"{self.keyring.name} has yet to catch up with the coordinator.")
            if request.attempt not in self._attempts:
                attempt = Attempt(
                    self.folder, self.bus, self._store, request, self._permission.verified(request), self._observe
                )
                for earlier in self._attempts.values():
                    if earlier.request.job == request.job:
                        earlier.abandon()
                live = {key: other for key, other in self._attempts.items() if other.thread.is_alive()}
                self._attempts = live | {request.attempt: attempt}
            return self._attempts[request.attempt]
