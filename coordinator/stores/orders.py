"""The sequence of signed orders, such as to enrol a user or to revoke a grant, that every server must obey.

Workers need every order. Gateways need only those about users and gateways.
"""

from typing import NamedTuple

from ...party.database import Database
from ...party.roster import order_id
from ...schemas.people import Order
from ...schemas.wire import Signed

_ACTIONS_FOR_GATEWAYS = ("enrol", "remove", "purge", "gateways")


class OrderPosition(NamedTuple):
    """An order's place in the sequence. The start has serial 0 and an empty id."""

    serial: int
    id: bytes


class OrderStore:
    """Owns the table `orders`. Methods that take `for_worker` leave out what a gateway does not need."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.changed = database.condition()
        """Notified when an order is added."""

    def add(self, signed: Signed) -> None:
        """Append an order, unless it is there already."""
        for_gateways = Order.unpack(signed.content).action in _ACTIONS_FOR_GATEWAYS
        with self.changed:
            self._database.insert(
                "orders", "IGNORE", id=order_id(signed), signed=signed.pack(), for_gateways=for_gateways
            )
            self.changed.notify_all()

    def has(self, signed: Signed) -> bool:
        return bool(self._database.first("SELECT 1 FROM orders WHERE id = ?", order_id(signed)))

    def last(self, for_worker: bool) -> OrderPosition:
        """Return the position of the latest order."""
        statement = "SELECT serial, id FROM orders WHERE ? OR for_gateways ORDER BY serial DESC LIMIT 1"
        row = self._database.first(statement, for_worker)
        return OrderPosition(row["serial"], row["id"]) if row else OrderPosition(0, b"")

    def after(self, serial: int, for_worker: bool, limit: int) -> tuple[Signed, ...]:
        """Return the next orders after a serial."""
        statement = "SELECT signed FROM orders WHERE serial > ? AND (? OR for_gateways) ORDER BY serial LIMIT ?"
        return tuple(Signed.unpack(packed) for packed in self._database.column(statement, serial, for_worker, limit))

    def count_through(self, serial: int, for_worker: bool) -> int:
        """Return how many orders there are up to and including a serial."""
        statement = "SELECT count(*) FROM orders WHERE serial <= ? AND (? OR for_gateways)"
        return self._database.column(statement, serial, for_worker)[0]

    def id_at(self, serial: int) -> bytes:
        """Return the id of the order with this serial, or an empty one if there is none."""
        row = self._database.first("SELECT id FROM orders WHERE serial = ?", serial)
        return row["id"] if row else b""

    def serial_of(self, identifier: bytes) -> int:
        """Return the serial of the order with this id, or 0 if there is none."""
        row = self._database.first("SELECT serial FROM orders WHERE id = ?", identifier)
        return row["serial"] if row else 0
