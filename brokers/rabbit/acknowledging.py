"""Acknowledges a channel's deliveries, several at a time where that is safe."""

import threading
from typing import Any

PREFETCH = 16
"""How many deliveries each consumer may have unacknowledged."""
_MAX_HELD = PREFETCH // 2
_MAX_HELD_BYTES = 1 << 20


class Acknowledger:
    """Holds back the acknowledgements for an exclusive queue, whose messages are never delivered again.

    One acknowledgement covers every earlier delivery of the channel, so they must be handled in order.
    """

    def __init__(self, channel: Any) -> None:
        self._channel = channel
        self._lock = threading.Lock()
        self._last_tag = 0
        self._held = 0
        self._held_bytes = 0

    def handled(self, tag: int, size: int, at_once: bool) -> None:
        """Note that a delivery has been handled."""
        with self._lock:
            self._last_tag = tag
            self._held += 1
            self._held_bytes += size
            if at_once or self._held >= _MAX_HELD or self._held_bytes >= _MAX_HELD_BYTES:
                self._acknowledge()

    def flush(self) -> None:
        """Acknowledge what is held. Call it now and then, as RabbitMQ closes a channel that holds one for long."""
        with self._lock:
            if self._held:  # acknowledging a delivery twice would close the channel too
                self._acknowledge()

    def _acknowledge(self) -> None:
        self._held = self._held_bytes = 0
        self._channel.basic_ack(self._last_tag, multiple=True)
