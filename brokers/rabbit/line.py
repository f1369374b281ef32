"""Rounds on RabbitMQ: an exclusive queue, transient messages, no confirms.

There are no heartbeats either. The attempt's deadline finds a dead connection.
"""

import time
from collections.abc import Sequence

from pika.spec import Basic, Exchange, Queue

from ...schemas.cluster import COORDINATOR
from ...schemas.errors import BadMessageError, UnreachableError
from ..bus import ALL_WORKERS
from ..fragments import Joiner, fragments
from .broker import Broker
from .stream import AmqpStream, RefusedError


class RabbitLine:
    def __init__(self, broker: Broker, attempt: str, name: str, hears_from: Sequence[str]) -> None:
        self._broker, self._attempt, self._exchange = broker, attempt, broker.exchange(name)
        self._joiner = Joiner()
        try:
            self._stream = AmqpStream(broker.parameters(), broker.deadline_seconds)
        except OSError as error:
            raise self._unreachable(error) from None
        try:
            self._open(name, hears_from)
        except OSError as error:
            self.close()
            raise self._unreachable(error) from None

    def _open(self, name: str, hears_from: Sequence[str]) -> None:
        broker, call = self._broker, self._stream.call
        inbox = broker.queue(f"{name}.{self._attempt}")
        call(Queue.Declare(queue=inbox, exclusive=True))
        for sender in () if broker.has_definitions else (name, *hears_from):
            call(Exchange.Declare(exchange=broker.exchange(sender), type="direct", durable=True))
        for sender in hears_from:
            for key in [name] if COORDINATOR in (name, sender) else [name, ALL_WORKERS]:
                call(Queue.Bind(queue=inbox, exchange=broker.exchange(sender), routing_key=f"{self._attempt}.{key}"))
        call(Basic.Consume(queue=inbox, consumer_tag="line", no_ack=True))

    def _unreachable(self, error: OSError) -> UnreachableError:
        return self._broker.unreachable(str(error) if isinstance(error, RefusedError) else error)

    def send(self, to: str, body: bytes) -> None:
        try:
            for fragment in fragments(body):
                self._stream.publish(self._exchange, f"{self._attempt}.{to}", fragment)
        except OSError as error:
            raise self._unreachable(error) from None

    def receive(self, timeout_seconds: float) -> bytes | memoryview | None:
        deadline = time.monotonic() + timeout_seconds
        try:
            while (fragment := self._stream.delivery(deadline - time.monotonic())) is not None:
                try:
                    if (body := self._joiner.add(fragment)) is not None:
                        return body
                except BadMessageError:
                    pass
                if time.monotonic() > deadline:
                    break
        except OSError as error:
            raise self._unreachable(error) from None
        return None

    def close(self) -> None:
        self._stream.close()
