"""Orders, kept in sequence and brought to every server, however long it was away.

Each server says how far it is. So one that was restored from a backup gets again what it has lost.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection

from ...party.database import Database
from ...party.roster import order_id
from ...party.rpc_client import RpcClient, no_answer
from ...party.service import log_unexpected
from ...schemas.cluster import ADMIN
from ...schemas.errors import NotPermittedError, UnreachableError
from ...schemas.people import ListOrders, Order, OrderList, OrdersTaken, TakeOrders
from ...schemas.wire import Signed, short

_ORDERS_A_MESSAGE = 200
_RECHECK_SECONDS = 60


class Journal:
    def __init__(self, database: Database, rpc: RpcClient) -> None:
        self._database, self._rpc, self._keyring = database, rpc, rpc.keyring
        self._changed = database.condition()
        self._reached: dict[str, int] = {}
        """The serial that each server has acknowledged, where that is known."""
        self._interruptions: defaultdict[str, threading.Event] = defaultdict(threading.Event)
        self._threads: dict[str, threading.Thread] = {}
        self.heed: Callable[[Signed], None] = lambda _: None
        """Gets an order that a server has and this journal lacks."""

    def _servers(self) -> tuple[str, ...]:
        return *self._keyring.workers, *self._keyring.membership.names("gateway")

    def start(self) -> None:
        """Again whenever the gateways change."""
        for name in self._servers():
            if not (name in self._threads and self._threads[name].is_alive()):
                self._reached.pop(name, None)
                self._threads[name] = threading.Thread(target=self._deliver, args=(name,), daemon=True)
                self._threads[name].start()

    def join(self) -> None:
        self.recheck()
        for thread in list(self._threads.values()):
            thread.join()

    def checked(self, signed: Signed | None, signer: str, *actions: str, subject: str | None = None) -> Order:
        order = (
            self._keyring.verify(Order, signed if signer == ADMIN else short(signed))
            if signed and signed.signer == signer
            else None
        )
        if not order or order.action not in actions or subject not in (None, order.subject):
            raise NotPermittedError(f"That needs an order to {actions[0]} which {signer} has signed.")
        return order

    def add(self, signed: Signed) -> None:
        for_gateways = Order.unpack(signed.content).action in ("enrol", "remove", "purge", "gateways")
        with self._changed:
            self._database.insert(
                "orders", "IGNORE", id=order_id(signed), signed=signed.pack(), for_gateways=for_gateways
            )
            self._changed.notify_all()

    def last(self, everything: bool = True) -> tuple[int, bytes]:
        """The serial and id of the last order, or of the last that a gateway needs."""
        row = self._database.first(
            "SELECT serial, id FROM orders WHERE ? OR for_gateways ORDER BY serial DESC LIMIT 1", everything
        )
        return (row["serial"], row["id"]) if row else (0, b"")

    def behind(self, servers: Collection[str], timeout_seconds: float) -> tuple[str, ...]:
        """Waits for these servers to acknowledge all that has been ordered."""
        serials = {name: self.last(name in self._keyring.workers)[0] for name in servers}

        def lagging() -> tuple[str, ...]:
            return tuple(name for name, serial in serials.items() if self._reached.get(name, -1) < serial)

        with self._changed:
            self._changed.wait_for(lambda: self._rpc.closing.is_set() or not lagging(), timeout_seconds)
            return lagging()

    def require_workers(self, timeout_seconds: float) -> None:
        if behind := self.behind(self._keyring.workers, timeout_seconds):
            raise no_answer(" and ".join(behind), timeout_seconds)

    def recheck(self, servers: Collection[str] = ()) -> None:
        """Ask these servers anew how far they are."""
        with self._changed:
            for name in servers:
                self._reached.pop(name, None)
                self._interruptions[name].set()
            self._changed.notify_all()

    def _deliver(self, name: str) -> None:
        closing, everything = self._rpc.closing, name in self._keyring.workers

        def due() -> bool:
            return closing.is_set() or self._reached.get(name, -1) < self.last(everything)[0]

        while not closing.is_set() and name in self._servers():
            try:
                with self._changed:
                    if not self._changed.wait_for(due, _RECHECK_SECONDS):
                        self._reached.pop(name, None)
                        continue
                self._send(name, everything)
            except UnreachableError:
                continue
            except Exception as error:
                log_unexpected(error)
                closing.wait(_RECHECK_SECONDS / 10)

    def _send(self, name: str, everything: bool) -> None:
        message, interrupted = TakeOrders(after=None), self._interruptions[name]
        interrupted.clear()
        if (serial := self._reached.get(name)) is not None:
            orders = self._database.column(
                "SELECT signed FROM orders WHERE serial > ? AND (? OR for_gateways) ORDER BY serial LIMIT ?",
                serial, everything, _ORDERS_A_MESSAGE,
            )  # fmt: skip
            after = b"".join(self._database.column("SELECT id FROM orders WHERE serial = ?", serial))
            message = TakeOrders(after=after, orders=tuple(map(Signed.unpack, orders)))
        taken = self._rpc.request_all({name: message}, OrdersTaken, _RECHECK_SECONDS, interrupted)[name]
        serial, due = self._position(taken, everything)
        # After a restore here, a server's last order says nothing of its earlier ones. Their number does.
        if taken.count > due:
            self._fetch(name)
            serial, due = self._position(taken, everything)
        with self._changed:
            self._reached[name] = serial if taken.count >= due else 0
            self._changed.notify_all()

    def _position(self, taken: OrdersTaken, everything: bool) -> tuple[int, int]:
        """The serial of a server's last order, and how many orders it should have by then."""
        serial = sum(self._database.column("SELECT serial FROM orders WHERE id = ?", taken.through))
        statement = "SELECT count(*) FROM orders WHERE serial <= ? AND (? OR for_gateways)"
        return serial, self._database.column(statement, serial, everything)[0]

    def _fetch(self, name: str) -> None:
        skip = 0
        while orders := self._rpc.request(name, ListOrders(skip=skip), OrderList, _RECHECK_SECONDS).orders:
            skip += len(orders)
            for signed in orders:
                with self._database.transaction():
                    if not self._database.first("SELECT 1 FROM orders WHERE id = ?", order_id(signed)):
                        self.heed(signed)
