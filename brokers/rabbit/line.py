"""Rounds on RabbitMQ: an exclusive queue, transient messages, no confirms.

There are no heartbeats either. The attempt's deadline finds a dead connection.
"""

import time
from collections.abc import Sequence

from pika.spec import Basic, Exchange, Queue

from ...schemas.cluster import COORDINATOR
from ...schemas.errors import BadMessageError, UnreachableError
from ..bus import ALL_WORKERS
from ..fragments import Joiner, fragments_in_parts
from .broker import Broker
from .stream import AmqpStream, RefusedError


class RabbitLine:
    """A `Line` with a connection of its own."""

    def __init__(self, broker: Broker, attempt: str, name: str, hears_from: Sequence[str]) -> None:
        self._broker = broker
        self._attempt = attempt
        self._exchange = broker.exchange(name)
        self._joiner = Joiner()
        try:
            self._stream = AmqpStream(broker.parameters(), broker.deadline_seconds)
        except OSError as error:
            raise self._unreachable(error) from None
        try:
            self._subscribe(name, hears_from)
        except OSError as error:
            self.close()
            raise self._unreachable(error) from None

    def _subscribe(self, name: str, hears_from: Sequence[str]) -> None:
        """Declare this party's queue for the attempt, bind it to each sender, and start to consume."""
        broker = self._broker
        call = self._stream.call
        inbox = broker.queue(f"{name}.{self._attempt}")
        call(Queue.Declare(queue=inbox, exclusive=True))
        if not broker.has_definitions:
            for sender in (name, *hears_from):
                call(Exchange.Declare(exchange=broker.exchange(sender), type="direct", durable=True))
        for sender in hears_from:
            addresses = [name] if COORDINATOR in (name, sender) else [name, ALL_WORKERS]
            for address in addresses:
                routing_key = f"{self._attempt}.{address}"
                call(Queue.Bind(queue=inbox, exchange=broker.exchange(sender), routing_key=routing_key))
        call(Basic.Consume(queue=inbox, consumer_tag="line", no_ack=True))

    def _unreachable(self, error: OSError) -> UnreachableError:
        return self._broker.unreachable(str(error) if isinstance(error, RefusedError) else error)

    def send(self, to: str, *parts: bytes) -> None:
        try:
            for fragment in fragments_in_parts(parts):
                self._stream.publish(self._exchange, f"{self._attempt}.{to}", fragment)
        except OSError as error:
            raise self._unreachable(error) from None

    def receive(self, timeout_seconds: float) -> bytes | memoryview | None:
        deadline = time.monotonic() + timeout_seconds
        try:
            while (fragment := self._stream.delivery(deadline - time.monotonic())) is not None:
                try:
                    body = self._joiner.add(fragment)
                except BadMessageError:
                    body = None
                if body is not None:
                    return body
                if time.monotonic() > deadline:
                    break
        except OSError as error:
            raise self._unreachable(error) from None
        return None

    def close(self) -> None:
        self._stream.close()
