"""Control traffic on RabbitMQ: quorum queues, persistent messages and confirms.

`pika.Connection` has an I/O thread of its own, so heartbeats go on while the service computes.
"""

import logging
import threading
import uuid
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pika
from pika.exceptions import AMQPError, ChannelClosedByBroker
from pika.spec import RESOURCE_LOCKED

from ...schemas.errors import BadMessageError, UnreachableError
from ...schemas.wording import action, phrase
from ..bus import USERS, Receiver, transient_address
from ..fragments import Joiner, fragments
from .acknowledging import PREFETCH, Acknowledger
from .broker import SET_ASIDE, SET_ASIDE_LIMITS, Broker
from .publishing import Fate, Publisher

log = logging.getLogger(__name__)

_FAILURES = (AMQPError, OSError)  # TimeoutError is an OSError
_WATCH_SECONDS = 1.0
_MAX_RECONNECT_PAUSE_SECONDS = 5.0
_CONFIRM_SECONDS = 15
_PROBE = "probe"
"""The routing key of an empty message that no queue takes. RabbitMQ tells only those who publish of an alarm."""
_ABORT_SECONDS = 2
_KEPT_MILLISECONDS = 600_000  # receivers refuse older messages anyway


class RabbitMailbox:
    """A `Mailbox` that connects again by itself whenever it loses the broker."""

    def __init__(
        self, broker: Broker, name: str, sends_as: str, hears_from: Sequence[str], receiver: Receiver, durable: bool
    ) -> None:
        self._broker = broker
        self._name = name
        self._sends_as = sends_as
        self._hears_from = hears_from
        self._receiver = receiver
        self._durable = durable
        self._addresses = [name, transient_address(name)] if durable else [name]
        self._queues: dict[str, str] = {}
        """The queue of each address."""
        self._roll_call = f"{name}.roll-call"
        """The routing key of an empty message that a server sends to any other connection of its own."""
        self._joiner = Joiner()
        self._unbound: set[str] = set()
        """The senders whose exchanges are not bound to the queues yet."""
        self._binding_channel: Any = None
        self._connections: list[pika.Connection] = []
        """The one that publishes and the one that consumes, or none while the broker is away."""
        self.alarm: UnreachableError | None = None
        self._closed = threading.Event()
        self._connect()
        self._watcher = threading.Thread(target=self._stay_connected, name=f"{name} reconnect", daemon=True)
        self._watcher.start()

    @property
    def connected(self) -> bool:
        return bool(self._connections and self._consuming and self._channel.is_open and self._publisher.is_open)

    def send(self, to: str, body: bytes, confirm: bool = True) -> None:
        if alarm := self.alarm:
            raise UnreachableError(alarm.cause, remedy=alarm.remedy)
        try:
            if not confirm:
                for fragment in fragments(body):
                    self._publisher.publish_unconfirmed(to, fragment)
                return
            outcomes = [self._publisher.publish(to, fragment) for fragment in fragments(body)]
            fates = [outcome.result(_CONFIRM_SECONDS) for outcome in outcomes]
        except _FAILURES as error:
            raise self.alarm or self._broker.unreachable(error) from None
        if Fate.UNROUTED in fates:  # a message that was refused is like one that is lost, and is sent again
            raise UnreachableError(f"{to} has no mailbox.", remedy=phrase("Start it with {}.", action("serve")))

    def hear_from(self, senders: Sequence[str]) -> None:
        added = set(senders) - set(self._hears_from)
        self._hears_from = senders
        self._unbound = self._unbound | added
        with suppress(*_FAILURES, IndexError):  # the connection is gone, and the watcher tries again
            self._bind()

    def depth(self) -> int:
        try:
            queues = [self._channel.queue_declare(name, passive=True) for name in self._queues.values()]
        except _FAILURES:
            return 0
        return sum(queue.method.message_count or 0 for queue in queues)

    def close(self) -> None:
        self._closed.set()
        self._watcher.join()
        self._disconnect()

    def _on_delivery(
        self,
        acknowledger: Acknowledger,
        is_durable: bool,
        _channel: Any,
        method: Any,
        _properties: Any,
        fragment: bytes,
    ) -> None:
        try:
            body = None if method.routing_key == self._roll_call else self._joiner.add(memoryview(fragment))
            if body is not None:
                self._receiver(body)
        except BadMessageError as error:
            log.warning("%s set a message aside. %s", self._name, error)
            with suppress(*_FAILURES):
                self._publisher.publish(SET_ASIDE, fragment)
        finally:
            with suppress(*_FAILURES):
                acknowledger.handled(method.delivery_tag, len(fragment), at_once=is_durable)

    def _on_cancel(self, _frame: Any) -> None:
        self._consuming = False

    def _on_blocked(self, _connection: Any, frame: Any) -> None:
        self.alarm = self._broker.blocked(str(frame.method.reason))
        log.warning("%s", self.alarm)

    def _on_unblocked(self, _connection: Any, _frame: Any) -> None:
        self.alarm = None

    # Connecting.

    def _connect(self) -> None:
        try:
            publishing = self._new_connection()
            self.alarm = None
            publishing.add_on_connection_blocked_callback(self._on_blocked)
            publishing.add_on_connection_unblocked_callback(self._on_unblocked)
            consuming = self._new_connection()
            self._publisher = Publisher(publishing, self._broker.exchange(self._sends_as))
            self._channel = consuming.channel()
            self._acknowledger = Acknowledger(self._channel)
            self._consuming = True
            self._channel.add_on_cancel_callback(self._on_cancel)
            self._declare()
            self._binding_channel = None
            self._unbound = set(self._hears_from)
            self._bind()
            self._channel.basic_qos(prefetch_count=PREFETCH)
            for address in self._addresses:
                is_durable = self._durable and address == self._name
                on_delivery = partial(self._on_delivery, self._acknowledger, is_durable)
                self._channel.basic_consume(self._queues[address], on_delivery)
            self._declare_set_aside()
        except Exception as error:  # pika's errors while connecting have no common base class
            self._disconnect()
            raise self._broker.unreachable(error) from None

    def _new_connection(self) -> pika.Connection:
        connection = pika.Connection(self._broker.parameters())
        self._connections.append(connection)
        return connection

    def _declare(self) -> None:
        """Declare this party's queues, and its exchange unless the broker's definitions provide that."""
        broker = self._broker
        channel = self._channel
        exchange = broker.exchange(self._sends_as)
        if not broker.has_definitions:
            channel.exchange_declare(exchange, "direct", durable=True)
        queues = {}
        if self._durable:
            queues[self._name] = broker.queue(self._name)
            arguments = {"x-queue-type": "quorum", "x-message-ttl": _KEPT_MILLISECONDS}
            channel.queue_declare(queues[self._name], durable=True, arguments=arguments)
        transient = self._addresses[-1]
        queues[transient] = self._declare_exclusive(transient)
        if self._sends_as != USERS:
            channel.queue_bind(queues[transient], exchange, self._roll_call)
        self._queues = queues

    def _declare_exclusive(self, address: str) -> str:
        """Declare the queue that ends with this connection, and return its name.

        A lost connection holds its queue for a while, so a user takes a new name each time. A server keeps one name,
        which locks any copy of it out. But under Khepri a queue stays locked for as long as its node is down.
        """
        broker = self._broker
        if self._sends_as == USERS:
            name = broker.queue(address + uuid.uuid4().hex)
            self._channel.queue_declare(name, exclusive=True)
            return name
        name = broker.queue(address)
        try:
            self._connections[1].channel().queue_declare(name, exclusive=True)
        except ChannelClosedByBroker as error:
            if error.reply_code != RESOURCE_LOCKED or self._is_held_by_live_queue():
                raise
            name = broker.queue(f"{self._name}.{uuid.uuid4().hex}")
            self._channel.queue_declare(name, exclusive=True)
        return name

    def _is_held_by_live_queue(self) -> bool:
        """Call the roll. The broker refuses a message for a queue whose node is down."""
        return self._publisher.publish(self._roll_call, b"").result(_CONFIRM_SECONDS) is not Fate.REFUSED

    def _declare_set_aside(self) -> None:
        """Declare the queue for unusable messages. It is not replicated, so with its node down a party does without."""
        broker = self._broker
        if self._sends_as != USERS and not broker.has_definitions:
            with suppress(ChannelClosedByBroker, TimeoutError):
                spare = self._connections[1].channel()
                spare.queue_declare(broker.set_aside, durable=True, arguments=SET_ASIDE_LIMITS)
                spare.queue_bind(broker.set_aside, broker.exchange(self._sends_as), SET_ASIDE)

    def _bind(self) -> None:
        """Bind the queues to the exchange of each sender that is not bound yet.

        A new gateway's exchange is missing until the broker's operator adds it. Binding to it closes the channel, so
        binding has a channel of its own.
        """
        for sender in self._unbound:
            exchange = self._broker.exchange(sender)
            with suppress(ChannelClosedByBroker):
                channel = self._binding_channel
                if channel is None or not channel.is_open:
                    channel = self._connections[1].channel()
                    self._binding_channel = channel
                if not self._broker.has_definitions:
                    channel.exchange_declare(exchange, "direct", durable=True)
                for address in self._addresses:
                    channel.queue_bind(self._queues[address], exchange, address)
                self._unbound = self._unbound - {sender}  # a new set, since this loop and other threads read the old

    def _disconnect(self) -> None:
        while self._connections:
            self._connections.pop().abort(timeout=_ABORT_SECONDS)

    def _stay_connected(self) -> None:
        pause = _WATCH_SECONDS
        while not self._closed.wait(pause):
            if self.connected:
                with suppress(*_FAILURES):
                    self._acknowledger.flush()
                    if self._sends_as != USERS and not self.alarm:
                        self._publisher.publish_unconfirmed(_PROBE, b"")
                self.hear_from(self._hears_from)  # this retries the bindings that failed
                continue
            self._disconnect()
            self._publisher.give_up()
            try:
                self._connect()
            except UnreachableError as error:
                log.warning("%s", error)
                pause = min(2 * pause, _MAX_RECONNECT_PAUSE_SECONDS)
            else:
                log.info("%s is connected again.", self._name)
                pause = _WATCH_SECONDS
