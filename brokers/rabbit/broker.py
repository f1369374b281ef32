"""Where a broker is, and the names that a cluster uses on it."""

import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import pika

from ...schemas.errors import InputError, UnreachableError

SET_ASIDE = "set-aside"
"""The routing key for messages that their recipient could not use."""
SET_ASIDE_LIMITS = {"x-queue-type": "classic", "x-max-length": 1000, "x-max-length-bytes": 64 << 20}


def tls_context(authority: str | None) -> ssl.SSLContext:
    """Return a TLS context that verifies the broker's certificate and its host's name."""
    try:
        return ssl.create_default_context(cadata=authority)
    except (ssl.SSLError, TypeError, ValueError):
        raise InputError("The authority is not a certificate in PEM.") from None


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

    def __post_init__(self) -> None:
        check_url(self.url)

    def parameters(self) -> pika.URLParameters:
        """Return pika's settings for a new connection."""
        parameters = pika.URLParameters(self.url)
        # By default pika waits for ever on a broker that has run out of disk or memory.
        parameters.blocked_connection_timeout = self.deadline_seconds
        if urlsplit(self.url).scheme == "amqps":
            parameters.ssl_options = pika.SSLOptions(tls_context(self.authority), parameters.host)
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
        reason = cause if isinstance(cause, str) else type(_root_cause(cause)).__name__
        return UnreachableError(
            f"RabbitMQ at {parameters.host}:{parameters.port} cannot be reached ({reason}).",
            remedy="Check that it runs, and the address, password and authority in settings.json.",
        )


def _root_cause(error: BaseException) -> BaseException:
    """Unwrap what went wrong in pika's first try to connect, such as a certificate that it does not trust."""
    wrapped = getattr(error, "exception", None)
    if wrapped:
        return _root_cause(wrapped)
    tries = getattr(error, "exceptions", ())
    return _root_cause(tries[0]) if tries else error
