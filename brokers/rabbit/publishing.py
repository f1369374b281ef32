"""Publishes control messages, and says what the broker has done with each."""

import uuid
from concurrent.futures import Future
from enum import Enum, auto
from typing import Any, NamedTuple

import pika
from pika.spec import Basic


class Fate(Enum):
    """What the broker says of a message."""

    TAKEN = auto()
    UNROUTED = auto()
    REFUSED = auto()
    """One of its queues did not take it. Another may have, as beside the leftover of a node that is down."""


class _Unconfirmed(NamedTuple):
    message_id: str
    fate: Future[Fate]


class Publisher:
    """Publishes to one exchange, and tracks the broker's confirms.

    It needs its own connection, because a broker short of resources stops reading from one that publishes.
    """

    def __init__(self, connection: pika.Connection, exchange: str) -> None:
        self._channel = connection.channel()
        self._unconfirmed_channel = connection.channel()
        """Confirms are a mode of a whole channel, and cost both sides about as much as a small message."""
        self._exchange = exchange
        self._unconfirmed: dict[int, _Unconfirmed] = {}
        """By delivery tag."""
        self._returned: set[str] = set()
        self._channel.add_on_return_callback(self._on_return)
        self._channel.confirm_delivery(self._on_confirm)

    @property
    def is_open(self) -> bool:
        return self._channel.is_open and self._unconfirmed_channel.is_open

    def publish_unconfirmed(self, key: str, body: bytes) -> None:
        """Send a transient message. If no queue takes it, it is dropped."""
        self._unconfirmed_channel.basic_publish(self._exchange, key, body)

    def publish(self, key: str, body: bytes) -> Future[Fate]:
        """Send a persistent message. The future tells what became of it."""
        message = _Unconfirmed(uuid.uuid4().hex, Future())
        properties = pika.BasicProperties(delivery_mode=pika.DeliveryMode.Persistent, message_id=message.message_id)

        def remember(tag: int) -> None:
            self._unconfirmed[tag] = message

        self._channel.basic_publish(self._exchange, key, body, properties, mandatory=True, on_publish=remember)
        return message.fate

    def give_up(self) -> None:
        """Fail every wait for a confirm, since the connection is gone."""
        for tag in list(self._unconfirmed):
            if message := self._unconfirmed.pop(tag, None):
                message.fate.set_exception(ConnectionError())

    def _on_return(self, _channel: Any, _method: Any, properties: Any, _body: bytes) -> None:
        self._returned.add(properties.message_id)

    def _on_confirm(self, frame: Any) -> None:
        confirm = frame.method
        if confirm.multiple:
            tags = [tag for tag in list(self._unconfirmed) if tag <= confirm.delivery_tag]
        else:
            tags = [confirm.delivery_tag]
        for tag in tags:
            if message := self._unconfirmed.pop(tag, None):
                # An unroutable message is returned first, and then confirmed like any other.
                fate = Fate.TAKEN if isinstance(confirm, Basic.Ack) else Fate.REFUSED
                if message.message_id in self._returned:
                    self._returned.remove(message.message_id)
                    fate = Fate.UNROUTED
                message.fate.set_result(fate)
