"""Carries users' envelopes between a gateway and the coordinator.

Those that come while the broker confirms one message share the next, which saves most of its work under load.
"""

import threading
from collections import deque
from contextlib import suppress

from ..schemas.control import Relay, Relays
from ..schemas.errors import WarifuError
from .rpc_client import RpcClient

_BATCH_BYTES, _MAX_A_BATCH = 1 << 20, 1000
_MAX_WAITING_BYTES = 128 << 20


class Relayer:
    def __init__(self, rpc: RpcClient, to: str) -> None:
        self._rpc, self._to, self._lock = rpc, to, threading.Lock()
        self._waiting: deque[Relay] = deque()
        self._waiting_bytes, self._busy = 0, False

    def carry(self, relay: Relay) -> None:
        """The first caller does the sending. What is lost here, its user sends again."""
        with self._lock:
            if self._waiting_bytes < _MAX_WAITING_BYTES:
                self._waiting.append(relay)
                self._waiting_bytes += len(relay.envelope)
            if self._busy:
                return
            self._busy = True
        while batch := self._next_batch():
            with suppress(WarifuError):
                self._rpc.tell(self._to, Relays(relays=batch))

    def _next_batch(self) -> tuple[Relay, ...]:
        batch, size = [], 0
        with self._lock:
            while self._waiting and size < _BATCH_BYTES and len(batch) < _MAX_A_BATCH:
                batch.append(self._waiting.popleft())
                size += len(batch[-1].envelope)
            self._waiting_bytes, self._busy = self._waiting_bytes - size, bool(batch)
        return tuple(batch)
