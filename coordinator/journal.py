"""Orders, kept in sequence and brought to every server, however long it was away.

Each server says how far it is. So one that was restored from a backup gets again what it has lost.
"""

import threading
from collections.abc import Sequence

from ..brokers.database import Database
from ..brokers.endpoint import Endpoint, no_answer
from ..brokers.roster import order_id
from ..brokers.service import log_unexpected
from ..schemas.errors import NotPermittedError, UnreachableError
from ..schemas.people import Order, OrdersTaken, TakeOrders
from ..schemas.wire import Signed, short

_ORDERS_A_MESSAGE = 200
_RECHECK_SECONDS = 60


class Journal:
    def __init__(self, database: Database, endpoint: Endpoint) -> None:
        self._database, self._endpoint, self._keyring = database, endpoint, endpoint.keyring
        self._changed = database.condition()
        self._reached: dict[str, int] = {}
        """The serial that each server has acknowledged, where that is known."""
        servers = (*self._keyring.workers, *self._keyring.membership.names("gateway"))
        self.threads = [threading.Thread(target=self._deliver, args=(name,), daemon=True) for name in servers]

    def checked(self, signed: Signed | None, signer: str, *actions: str, subject: str | None = None) -> Order:
        order = self._keyring.verify(Order, short(signed)) if signed and signed.signer == signer else None
        if not order or order.action not in actions or subject not in (None, order.subject):
            raise NotPermittedError(f"That needs an order to {actions[0]} which {signer} has signed.")
        return order

    def add(self, signed: Signed) -> None:
        for_gateways = Order.unpack(signed.content).action in ("enrol", "remove", "purge")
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

    def workers_behind(self, timeout_seconds: float) -> tuple[str, ...]:
        """Waits for the workers to acknowledge all that has been ordered."""
        serial, _ = self.last()

        def behind() -> tuple[str, ...]:
            return tuple(name for name in self._keyring.workers if self._reached.get(name, 0) < serial)

        with self._changed:
            self._changed.wait_for(lambda: self._endpoint.closing.is_set() or not behind(), timeout_seconds)
            return behind()

    def require_workers(self, timeout_seconds: float) -> None:
        if behind := self.workers_behind(timeout_seconds):
            raise no_answer(" and ".join(behind), timeout_seconds)

    def recheck(self, servers: Sequence[str] = ()) -> None:
        """Ask these servers anew how far they are."""
        with self._changed:
            for name in servers:
                self._reached.pop(name, None)
            self._changed.notify_all()

    def _deliver(self, name: str) -> None:
        closing, everything = self._endpoint.closing, name in self._keyring.workers

        def due() -> bool:
            return closing.is_set() or self._reached.get(name, 0) < self.last(everything)[0]

        while not closing.is_set():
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
        message = TakeOrders(after=None)
        if (serial := self._reached.get(name)) is not None:
            orders = self._database.column(
                "SELECT signed FROM orders WHERE serial > ? AND (? OR for_gateways) ORDER BY serial LIMIT ?",
                serial, everything, _ORDERS_A_MESSAGE,
            )  # fmt: skip
            after = b"".join(self._database.column("SELECT id FROM orders WHERE serial = ?", serial))
            message = TakeOrders(after=after, orders=tuple(map(Signed.unpack, orders)))
        through = self._endpoint.request(name, message, OrdersTaken, _RECHECK_SECONDS).through
        with self._changed:
            self._reached[name] = sum(self._database.column("SELECT serial FROM orders WHERE id = ?", through))
            self._changed.notify_all()
