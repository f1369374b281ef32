"""Control traffic on RabbitMQ: quorum queues, persistent messages and confirms.

`pika.Connection` has an I/O thread of its own, so heartbeats go on while the service computes.
"""

import logging
import threading
import uuid
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import pika
from pika.exceptions import AMQPError, ChannelClosedByBroker
from pika.spec import Basic

from ...schemas.errors import BadMessageError, UnreachableError
from ..bus import USERS, Receiver, transient_address
from ..fragments import Joiner, fragments
from .broker import SET_ASIDE, SET_ASIDE_LIMITS, Broker

log = logging.getLogger(__name__)

_FAILURES = (AMQPError, OSError)  # TimeoutError is an OSError
_PREFETCH = 16
_WATCH_SECONDS = 1.0
_CONFIRM_SECONDS = 15
_KEPT_MILLISECONDS = 600_000  # receivers refuse older messages anyway


class _Publisher:
    """Has its own connection, because a broker short of resources stops reading from one that publishes."""

    def __init__(self, connection: pika.Connection, exchange: str) -> None:
        self._exchange, self.channel = exchange, connection.channel()
        self._unconfirmed: dict[int, tuple[str, Future[bool]]] = {}
        self._returned: set[str] = set()
        self.channel.add_on_return_callback(lambda _c, _m, properties, _b: self._returned.add(properties.message_id))
        self.channel.confirm_delivery(self._on_confirm)

    def _on_confirm(self, frame: Any) -> None:
        # An unroutable message is returned first, and then confirmed like any other.
        last = frame.method.delivery_tag
        for tag in [tag for tag in list(self._unconfirmed) if tag <= last] if frame.method.multiple else [last]:
            if entry := self._unconfirmed.pop(tag, None):
                message, outcome = entry
                outcome.set_result(isinstance(frame.method, Basic.Ack) and message not in self._returned)
                self._returned.discard(message)

    def give_up(self) -> None:
        for tag in list(self._unconfirmed):
            if entry := self._unconfirmed.pop(tag, None):
                entry[1].set_exception(ConnectionError())

    def publish(self, key: str, body: bytes) -> Future[bool]:
        message, outcome = uuid.uuid4().hex, Future[bool]()
        properties = pika.BasicProperties(delivery_mode=pika.DeliveryMode.Persistent, message_id=message)

        def remember(tag: int) -> None:
            self._unconfirmed[tag] = (message, outcome)

        self.channel.basic_publish(self._exchange, key, body, properties, mandatory=True, on_publish=remember)
        return outcome


class RabbitMailbox:
    def __init__(
        self, broker: Broker, name: str, sends_as: str, hears_from: Sequence[str], receiver: Receiver, lasting: bool
    ) -> None:
        self._broker, self._name, self._sends_as, self._lasting = broker, name, sends_as, lasting
        self._hears_from, self._receiver, self._joiner = hears_from, receiver, Joiner()
        self._addresses = [name, transient_address(name)] if lasting else [name]
        self._unbound: set[str] = set()
        self._binder: Any = None
        self._connections: list[pika.Connection] = []
        self._closed = threading.Event()
        self._connect()
        self._watcher = threading.Thread(target=self._stay_connected, name=f"{name} reconnect", daemon=True)
        self._watcher.start()

    def _connect(self) -> None:
        try:
            for _ in ("publishing", "consuming"):
                self._connections.append(pika.Connection(self._broker.parameters()))
            self._publisher = _Publisher(self._connections[0], self._broker.exchange(self._sends_as))
            self._channel = self._connections[1].channel()
            self._consuming = True
            self._channel.add_on_cancel_callback(lambda _: setattr(self, "_consuming", False))
            self._binder = None
            self._declare()
            self._channel.basic_qos(prefetch_count=_PREFETCH)
            for address in self._addresses:
                self._channel.basic_consume(self._broker.queue(address), self._on_delivery)
        except Exception as error:  # pika's errors while connecting share no base class
            self._disconnect()
            raise self._broker.unreachable(error) from None

    def _declare(self) -> None:
        broker, channel = self._broker, self._channel
        if not broker.has_definitions:
            channel.exchange_declare(broker.exchange(self._sends_as), "direct", durable=True)
        if self._lasting:
            kept = {"x-queue-type": "quorum", "x-message-ttl": _KEPT_MILLISECONDS}
            channel.queue_declare(broker.queue(self._name), durable=True, arguments=kept)
        channel.queue_declare(broker.queue(self._addresses[-1]), exclusive=True)
        if self._sends_as != USERS and not broker.has_definitions:
            channel.queue_declare(broker.set_aside, durable=True, arguments=SET_ASIDE_LIMITS)
            channel.queue_bind(broker.set_aside, broker.exchange(self._sends_as), SET_ASIDE)
        self._unbound = set(self._hears_from)
        self._bind()

    def _bind(self) -> None:
        """A new gateway's exchange is missing until the broker's operator adds it, which closes the channel."""
        for sender in self._unbound:
            with suppress(ChannelClosedByBroker):
                channel = self._binder = (
                    self._binder if self._binder and self._binder.is_open else self._connections[1].channel()
                )
                if not self._broker.has_definitions:
                    channel.exchange_declare(self._broker.exchange(sender), "direct", durable=True)
                for address in self._addresses:
                    channel.queue_bind(self._broker.queue(address), self._broker.exchange(sender), address)
                self._unbound = self._unbound - {sender}

    def hear_from(self, senders: Sequence[str]) -> None:
        self._hears_from, self._unbound = senders, self._unbound | (set(senders) - set(self._hears_from))
        with suppress(*_FAILURES, IndexError):  # the watcher tries again
            self._bind()

    @property
    def connected(self) -> bool:
        return bool(self._connections and self._consuming and self._channel.is_open and self._publisher.channel.is_open)

    def depth(self) -> int:
        try:
            declared = [self._channel.queue_declare(self._broker.queue(each), passive=True) for each in self._addresses]
        except _FAILURES:
            return 0
        return sum(each.method.message_count or 0 for each in declared)

    def _disconnect(self) -> None:
        while self._connections:
            self._connections.pop().abort(timeout=2)

    def _stay_connected(self) -> None:
        pause = _WATCH_SECONDS
        while not self._closed.wait(pause):
            if self.connected:
                self.hear_from(self._hears_from)
                continue
            self._disconnect()
            self._publisher.give_up()
            try:
                self._connect()
                log.info("%s is connected again.", self._name)
                pause = _WATCH_SECONDS
            except UnreachableError as error:
                log.warning("%s", error)
                pause = min(2 * pause, 5)

    def _on_delivery(self, channel: Any, method: Any, _properties: Any, fragment: bytes) -> None:
        try:
            if (body := self._joiner.add(fragment)) is not None:
                self._receiver(body)
        except BadMessageError as error:
            log.warning("%s set a message aside. %s", self._name, error)
            with suppress(*_FAILURES):
                self._publisher.publish(SET_ASIDE, fragment)
        finally:
            with suppress(*_FAILURES):
                channel.basic_ack(method.delivery_tag)

    def send(self, to: str, body: bytes, confirm: bool = True) -> None:
        try:
            outcomes = [self._publisher.publish(to, fragment) for fragment in fragments(body)]
            accepted = not confirm or all(outcome.result(_CONFIRM_SECONDS) for outcome in outcomes)
        except _FAILURES as error:
            raise self._broker.unreachable(error) from None
        if not accepted:
            raise UnreachableError(f"{to} has no mailbox. Start it with `warifu serve`.")

    def close(self) -> None:
        self._closed.set()
        self._watcher.join()
        self._disconnect()
