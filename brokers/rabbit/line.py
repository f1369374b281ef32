"""Rounds on RabbitMQ: an exclusive queue, transient messages, no confirms.

The computing thread turns pika's I/O loop itself, which saves two thread switches a round. Nobody turns
it during a long step, so heartbeats are off, and the attempt's deadline finds a dead connection.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import pika
from pika.exceptions import AMQPError

from ...schemas.cluster import COORDINATOR
from ...schemas.errors import BadMessageError, UnreachableError
from ..bus import ALL_WORKERS
from ..fragments import Joiner, fragments
from .broker import Broker

_TICK_SECONDS = 0.1


class RabbitLine:
    def __init__(self, broker: Broker, attempt: str, name: str, hears_from: Sequence[str]) -> None:
        self._broker, self._attempt, self._exchange = broker, attempt, broker.exchange(name)
        self._arrived: deque[bytes] = deque()
        self._joiner = Joiner()
        self._failure: BaseException | None = None
        self._properties = pika.BasicProperties()
        parameters = broker.parameters()
        parameters.heartbeat = 0
        self._connection = pika.SelectConnection(
            parameters, on_open_error_callback=self._on_failure, on_close_callback=self._on_failure
        )
        self._loop: Any = self._connection.ioloop
        self._loop.activate_poller()
        self._tick()
        try:
            self._open(name, hears_from)
        except UnreachableError:
            self.close()
            raise

    def _open(self, name: str, hears_from: Sequence[str]) -> None:
        self._call(self._connection.add_on_open_callback)
        self._channel = channel = self._call(self._connection.channel, "on_open_callback")
        channel.add_on_close_callback(self._on_failure)
        inbox = self._broker.queue(f"{name}.{self._attempt}")
        # pika sends these one after another, so the last reply means that all are done.
        channel.queue_declare(inbox, exclusive=True, callback=_ignore)
        for sender in () if self._broker.has_definitions else (name, *hears_from):
            channel.exchange_declare(self._broker.exchange(sender), "direct", durable=True, callback=_ignore)
        for sender in hears_from:
            for key in [name] if COORDINATOR in (name, sender) else [name, ALL_WORKERS]:
                channel.queue_bind(inbox, self._broker.exchange(sender), f"{self._attempt}.{key}", callback=_ignore)
        self._call(lambda callback: channel.basic_consume(inbox, self._on_delivery, auto_ack=True, callback=callback))

    def _call(self, start: Callable[..., Any], keyword: str = "callback") -> Any:
        replies: list[Any] = []
        start(**{keyword: replies.append})
        if not self._turn_until(replies.__len__, self._broker.deadline_seconds):
            raise self._broker.unreachable("no answer")
        return replies[0]

    def _on_failure(self, _source: Any, reason: BaseException) -> None:
        self._failure = self._failure or reason

    def _on_delivery(self, _channel: Any, _method: Any, _properties: Any, fragment: bytes) -> None:
        try:
            if (body := self._joiner.add(fragment)) is not None:
                self._arrived.append(body)
        except BadMessageError:
            return

    def _turn_until(self, ready: Callable[[], object], timeout_seconds: float) -> bool:
        deadline = time.monotonic() + timeout_seconds
        if not timeout_seconds and not ready():
            self._loop.call_later(0, _ignore)
        while not ready():
            if self._failure:
                raise self._broker.unreachable(self._failure)
            self._loop.poll()
            if ready():
                break
            self._loop.process_timeouts()
            if time.monotonic() >= deadline:
                return bool(ready())
        return True

    def _tick(self) -> None:
        """Wakes the poll, so that a wait needs no timer of its own."""
        self._loop.call_later(_TICK_SECONDS, self._tick)

    def send(self, to: str, body: bytes) -> None:
        try:
            for fragment in fragments(body):
                self._channel.basic_publish(self._exchange, f"{self._attempt}.{to}", fragment, self._properties)
        except AMQPError as error:
            raise self._broker.unreachable(error) from None
        # pika only buffers, and the others would wait through this party's next computation.
        if not self._turn_until(lambda: not self._connection._get_write_buffer_size(), self._broker.deadline_seconds):
            raise self._broker.unreachable("it takes no more messages")

    def receive(self, timeout_seconds: float) -> bytes | None:
        return self._arrived.popleft() if self._turn_until(self._arrived.__len__, timeout_seconds) else None

    def close(self) -> None:
        with suppress(AMQPError, UnreachableError):
            self._failure = None
            self._connection.close()
            self._turn_until(lambda: self._connection.is_closed, 2)
        self._loop.deactivate_poller()
        self._loop.close()


def _ignore(*_: Any) -> None:
    pass
