"""Brings the orders, in sequence, to every worker and gateway, however long it was away.

Each server says how far it has got. So one that was restored from a backup gets again what it has lost, and a
coordinator that was restored notices what it lacks itself.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Collection

from ...party.rpc_client import RpcClient
from ...party.service import log_unexpected
from ...schemas.errors import UnreachableError
from ...schemas.people import ListOrders, OrderList, OrdersTaken, TakeOrders
from ..stores.orders import OrderStore
from .recovery import OrderRecovery

_ORDERS_PER_MESSAGE = 200
_RECHECK_SECONDS = 60
"""How often a server is asked how far it has got, and how long it may take to answer."""
_GRACE_SECONDS = 2
"""How long after its start the coordinator waits for the other workers, once one has answered."""
_PAUSE_AFTER_ERROR_SECONDS = 6


class OrderDelivery:
    """One thread for each server, which sends it the orders that it lacks."""

    def __init__(self, rpc: RpcClient, orders: OrderStore, recovery: OrderRecovery, patience_seconds: float) -> None:
        self._rpc = rpc
        self._keyring = rpc.keyring
        self._orders = orders
        self._recovery = recovery
        self.patience_seconds = patience_seconds
        """How long a user's request waits for servers to acknowledge."""
        self._changed = orders.changed
        self._acknowledged: dict[str, int] = {}
        """The serial that each server has acknowledged, where that is known."""
        self._compared: set[str] = set()
        """The workers whose orders the coordinator has made sure that it holds."""
        self._started_at = time.monotonic()
        self._interruptions: defaultdict[str, threading.Event] = defaultdict(threading.Event)
        self._threads: dict[str, threading.Thread] = {}

    def start(self) -> None:
        """Start delivering to each server that has no thread yet. Call it again whenever the gateways change."""
        with self._changed:
            for server in self._servers():
                if server in self._threads and self._threads[server].is_alive():
                    continue
                self._acknowledged.pop(server, None)
                thread = threading.Thread(target=self._deliver_to, args=(server,), daemon=True)
                thread.start()
                self._threads[server] = thread

    def join(self) -> None:
        """Wait for the threads to end, once the coordinator is closing."""
        self.wake()
        for thread in list(self._threads.values()):
            thread.join()

    def wake(self) -> None:
        """Wake every thread that waits here, so that it notices when the coordinator is closing."""
        with self._changed:
            self._changed.notify_all()

    def recheck(self, servers: Collection[str]) -> None:
        """Ask these servers anew how far they have got."""
        with self._changed:
            for server in servers:
                self._acknowledged.pop(server, None)
                self._interruptions[server].set()
            self._changed.notify_all()

    def wait_for(self, servers: Collection[str], timeout_seconds: float | None = None) -> tuple[str, ...]:
        """Wait for these servers to acknowledge all that has been ordered so far, and return those that have not."""
        if timeout_seconds is None:
            timeout_seconds = self.patience_seconds
        due = {server: self._last_serial(server) for server in servers}

        def lagging() -> tuple[str, ...]:
            return tuple(server for server, serial in due.items() if self._is_behind(server, serial))

        with self._changed:
            self._changed.wait_for(lambda: self._rpc.closing.is_set() or not lagging(), timeout_seconds)
            return lagging()

    def require_workers(self, timeout_seconds: float) -> None:
        """Wait for every worker to acknowledge all that has been ordered so far, or raise `UnreachableError`."""
        lagging = self.wait_for(self._keyring.workers, timeout_seconds)
        if lagging:
            raise self._rpc.explain_silence(lagging, timeout_seconds)

    def require_caught_up(self) -> None:
        """Wait until the coordinator has any orders that a restore has cost it, or raise `UnreachableError`."""
        workers = self._keyring.workers
        if len(self._compared) == len(workers):
            return
        grace_seconds = self._started_at + _GRACE_SECONDS - time.monotonic()
        with self._changed:
            self._changed.wait_for(lambda: len(self._compared) == len(workers), grace_seconds)
            if not self._changed.wait_for(lambda: self._compared, self.patience_seconds):
                raise self._rpc.explain_silence(workers, self.patience_seconds)

    def _servers(self) -> tuple[str, ...]:
        return *self._keyring.workers, *self._keyring.membership.names("gateway")

    def _is_worker(self, server: str) -> bool:
        return server in self._keyring.workers

    def _last_serial(self, server: str) -> int:
        return self._orders.last(self._is_worker(server)).serial

    def _is_behind(self, server: str, serial: int) -> bool:
        """Return whether a server lacks the order with this serial. If it has not said how far it is, it does."""
        return self._acknowledged.get(server, -1) < serial

    # Each server's thread.

    def _deliver_to(self, server: str) -> None:
        closing = self._rpc.closing

        def has_work() -> bool:
            return closing.is_set() or self._is_behind(server, self._last_serial(server))

        while not closing.is_set() and server in self._servers():
            try:
                with self._changed:
                    if not self._changed.wait_for(has_work, _RECHECK_SECONDS):
                        self._acknowledged.pop(server, None)
                        continue
                self._exchange_with(server)
            except UnreachableError:
                continue
            except Exception as error:
                log_unexpected(error)
                closing.wait(_PAUSE_AFTER_ERROR_SECONDS)

    def _exchange_with(self, server: str) -> None:
        """Send a server its next orders, and note how far it says that it is."""
        interrupted = self._interruptions[server]
        interrupted.clear()
        message = self._next_message(server)
        taken = self._rpc.request_all({server: message}, OrdersTaken, _RECHECK_SECONDS, interrupted)[server]
        serial, expected_count = self._position(server, taken)
        # After a restore here, a server's last order says nothing of its earlier ones. Their number does.
        if taken.count > expected_count:
            self._recover_from(server)
            serial, expected_count = self._position(server, taken)
        with self._changed:
            # A server with too few orders has a gap somewhere, so it gets them all again.
            self._acknowledged[server] = serial if taken.count >= expected_count else 0
            if self._is_worker(server):
                self._compared.add(server)
            self._changed.notify_all()

    def _next_message(self, server: str) -> TakeOrders:
        """Return the next orders for a server, or only the question how far it is, if that is not known."""
        serial = self._acknowledged.get(server)
        if serial is None:
            return TakeOrders(after=None)
        orders = self._orders.after(serial, self._is_worker(server), _ORDERS_PER_MESSAGE)
        return TakeOrders(after=self._orders.id_at(serial), orders=orders)

    def _position(self, server: str, taken: OrdersTaken) -> tuple[int, int]:
        """Return the serial of a server's last order, and how many orders it should have by then."""
        serial = self._orders.serial_of(taken.through)
        return serial, self._orders.count_through(serial, self._is_worker(server))

    def _recover_from(self, server: str) -> None:
        """Fetch all of a server's orders, and apply those that the coordinator lacks."""
        fetched = 0
        while orders := self._rpc.request(server, ListOrders(skip=fetched), OrderList, _RECHECK_SECONDS).orders:
            fetched += len(orders)
            for signed in orders:
                self._recovery.recover(signed)
                self.start()  # the order may have added a gateway
