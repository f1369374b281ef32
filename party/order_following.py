"""What workers and gateways have in common: they take signed orders through the coordinator, and report to it."""

import threading
from contextlib import suppress

from ..brokers.bus import Bus
from ..schemas.cluster import COORDINATOR
from ..schemas.control import Started
from ..schemas.errors import UnreachableError
from ..schemas.people import Incident, ListOrders, Order, OrderList, OrdersTaken, TakeOrders
from .folders import Folder
from .roster import Roster, order_id
from .service import Service


class OrderFollower(Service):
    """A server that keeps a roster of the orders that it has obeyed."""

    def __init__(self, folder: Folder, bus: Bus) -> None:
        super().__init__(folder, bus)
        self.roster = Roster(folder.path, self.keyring)
        self.orders_lock = threading.RLock()
        """Held while orders are taken, so that a check against the roster can exclude them."""

    def start(self) -> None:
        super().start()
        with suppress(UnreachableError):
            self.tell(COORDINATOR, Started())

    def close(self) -> None:
        super().close()
        self.roster.close()

    def report(self, incident: Incident) -> None:
        with suppress(UnreachableError):
            self.tell(COORDINATOR, incident)

    def obey(self, order: Order, signer: str) -> None:
        """Carry out an order whose signature has been verified. Obeying it twice changes nothing."""
        self.roster.obey(order, signer)
        if order.action == "gateways" and order.credential:
            self.adopt(order.credential)

    def take_orders(self, message: TakeOrders | ListOrders) -> OrdersTaken | OrderList:
        """Obey the new orders in a message if they leave no gap, or list the orders taken so far."""
        if isinstance(message, ListOrders):
            return OrderList(orders=self.roster.orders(message.skip))
        with self.orders_lock:
            if message.after is None or not self.roster.has_taken(message.after):
                return OrdersTaken(through=self.roster.last_taken(), count=self.roster.count())
            through = message.after
            for signed in message.orders:
                through = order_id(signed)
                if not self.roster.has_taken(through):
                    self.obey(self.keyring.verify(Order, signed), signed.signer)
                    self.roster.note_taken(signed)
            return OrdersTaken(through=through, count=self.roster.count())
