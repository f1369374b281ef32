"""Where a broker is, and the names that a cluster uses on it."""

import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import pika
from pika.exceptions import ChannelClosedByBroker
from pika.spec import RESOURCE_LOCKED

from ...schemas.errors import InputError, UnreachableError
from ..tls import tls_context, untrusted

SET_ASIDE = "set-aside"
"""The routing key for messages that their recipient could not use."""
SET_ASIDE_LIMITS = {"x-queue-type": "classic", "x-max-length": 1000, "x-max-length-bytes": 64 << 20}
_HEARTBEAT_SECONDS = 15
_CHECK_ALL = "Check that it runs, and the address, password, authority and certificate in settings.json."


def check_url(url: str) -> None:
    """Refuse an address that pika cannot use."""
    with suppress(ValueError, TypeError):
        if urlsplit(url).scheme in ("amqp", "amqps") and pika.URLParameters(url):
            return
    raise InputError("The broker's address must look like amqp://USER:PASSWORD@HOST:5672/%2F.")


@dataclass(frozen=True)
class Broker:
    """How one cluster reaches its broker, and names its queues and exchanges there."""

    url: str = field(repr=False)
    cluster: str
    deadline_seconds: float
    authority: str | None = None
    has_definitions: bool = False
    """Whether the exchanges exist already, and this account may not declare them."""
    certificate: str | None = None

    def __post_init__(self) -> None:
        check_url(self.url)

    def parameters(self) -> pika.URLParameters:
        """Return pika's settings for a new connection."""
        parameters = pika.URLParameters(self.url)
        # By default pika waits for ever on a broker that has run out of disk or memory.
        parameters.blocked_connection_timeout = self.deadline_seconds
        # RabbitMQ keeps a lost connection's exclusive queue until it misses two of these, and its party stays out.
        parameters.heartbeat = parameters.heartbeat or _HEARTBEAT_SECONDS
        if urlsplit(self.url).scheme == "amqps":
            parameters.ssl_options = pika.SSLOptions(tls_context(self.authority, self.certificate), parameters.host)
        return parameters

    def exchange(self, sender: str) -> str:
        """Return a sender's exchange. Each has its own, because RabbitMQ grants the right to write by exchange."""
        return f"warifu.{self.cluster}.from.{sender}"

    def queue(self, name: str) -> str:
        """Return the name of the queue for an address."""
        return f"warifu.{self.cluster}.to.{name}"

    @property
    def set_aside(self) -> str:
        """The name of the queue for messages that their recipient could not use."""
        return f"warifu.{self.cluster}.{SET_ASIDE}"

    def unreachable(self, cause: BaseException | str) -> UnreachableError:
        """Return the error for a failed connection. An exception is only named, as its text may hold the password."""
        parameters = self.parameters()
        place = f"RabbitMQ at {parameters.host}:{parameters.port}"
        root = cause if isinstance(cause, str) else _root_cause(cause)
        if isinstance(root, ssl.SSLCertVerificationError):
            return untrusted(place, root)
        if isinstance(root, ChannelClosedByBroker) and root.reply_code == RESOURCE_LOCKED:
            return UnreachableError(
                f"{place} has another connection of this party.",
                remedy="Stop any copy of it that is served elsewhere. One that has lost its link ends within a minute.",
            )
        return UnreachableError(f"{place} cannot be reached ({_reason(root)}).", remedy=_CHECK_ALL)

    def blocked(self, reason: str) -> UnreachableError:
        """Return the error for a broker that has raised an alarm, and said why."""
        return UnreachableError(
            f"RabbitMQ takes no messages, because it has raised an alarm ({reason[:100]}).",
            remedy="Its operator must free memory or disk. Jobs go on by themselves then.",
        )


def _reason(cause: BaseException | str) -> str:
    if isinstance(cause, str):
        return cause
    if isinstance(cause, ssl.SSLError) and cause.reason:
        return cause.reason
    return type(cause).__name__


def _root_cause(error: BaseException) -> BaseException:
    """Unwrap what went wrong in pika's first try to connect, such as a certificate that it does not trust."""
    wrapped = getattr(error, "exception", None)
    if wrapped:
        return _root_cause(wrapped)
    tries = getattr(error, "exceptions", ())
    return _root_cause(tries[0]) if tries else error
