"""Carries users' envelopes between a gateway and the coordinator.

Envelopes that come while the broker confirms one message travel together in the next. Under load, that saves most of
the broker's work.
"""

import threading
from collections import deque
from contextlib import suppress

from ..schemas.control import Relay, Relays
from ..schemas.errors import WarifuError
from .rpc_client import RpcClient

_BATCH_BYTES = 1 << 20
_MAX_RELAYS_PER_BATCH = 1000
_MAX_WAITING_BYTES = 128 << 20
_GREETING_SECONDS = 2.0


class Relayer:
    """Sends envelopes on to one server, in batches."""

    def __init__(self, rpc: RpcClient, to: str) -> None:
        self._rpc = rpc
        self._to = to
        self._lock = threading.Lock()
        self._waiting: deque[Relay] = deque()
        self._waiting_bytes = 0
        self._is_sending = False

    def send(self, relay: Relay) -> None:
        """Queue an envelope, and send the queue unless another thread is doing so.

        An envelope may be dropped here, since its user sends the request again.
        """
        with self._lock:
            if self._waiting_bytes < _MAX_WAITING_BYTES:
                self._waiting.append(relay)
                self._waiting_bytes += len(relay.envelope)
            if self._is_sending:
                return
            self._is_sending = True
        while batch := self._next_batch():
            with suppress(WarifuError):
                self._rpc.pass_on(self._to, Relays(relays=batch), _GREETING_SECONDS)

    def _next_batch(self) -> tuple[Relay, ...]:
        """Take a batch off the queue. An empty one ends this thread's turn at sending."""
        batch: list[Relay] = []
        size = 0
        with self._lock:
            while self._waiting and size < _BATCH_BYTES and len(batch) < _MAX_RELAYS_PER_BATCH:
                relay = self._waiting.popleft()
                batch.append(relay)
                size += len(relay.envelope)
            self._waiting_bytes -= size
            self._is_sending = bool(batch)
        return tuple(batch)
