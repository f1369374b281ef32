"""A worker or a gateway: a server that takes orders through the coordinator, and reports its refusals there."""

import threading
from contextlib import suppress

from ..schemas.cluster import COORDINATOR
from ..schemas.errors import UnreachableError
from ..schemas.people import Incident, Order, OrdersTaken, TakeOrders
from .bus import Bus
from .folders import Folder
from .roster import Roster, order_id
from .service import Service


class Outpost(Service):
    def __init__(self, folder: Folder, bus: Bus) -> None:
        super().__init__(folder, bus)
        self.roster = Roster(folder.path, self.keyring)
        self.orders_lock = threading.RLock()

    def close(self) -> None:
        super().close()
        self.roster.close()

    def report(self, incident: Incident) -> None:
        with suppress(UnreachableError):
            self.tell(COORDINATOR, incident)

    def obey(self, order: Order, signer: str) -> None:
        self.roster.obey(order, signer)

    def take_orders(self, message: TakeOrders) -> OrdersTaken:
        with self.orders_lock:
            if message.after is None or not self.roster.has_taken(message.after):
                return OrdersTaken(through=self.roster.last_taken())
            through = message.after
            for signed in message.orders:
                if not self.roster.has_taken(through := order_id(signed)):
                    self.obey(self.keyring.verify(Order, signed), signed.signer)
                    self.roster.note_taken(through)
            return OrdersTaken(through=through)
