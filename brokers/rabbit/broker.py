"""Where a broker is, and the names that a cluster uses on it."""

import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import pika

from ...schemas.errors import InputError, UnreachableError

SET_ASIDE = "set-aside"
SET_ASIDE_LIMITS = {"x-queue-type": "classic", "x-max-length": 1000, "x-max-length-bytes": 64 << 20}


def tls_context(authority: str | None) -> ssl.SSLContext:
    """It verifies the certificate and the host's name."""
    try:
        return ssl.create_default_context(cadata=authority)
    except (ssl.SSLError, TypeError, ValueError):
        raise InputError("The authority is not a certificate in PEM.") from None


def check_url(url: str) -> None:
    with suppress(ValueError, TypeError):
        if urlsplit(url).scheme in ("amqp", "amqps") and pika.URLParameters(url):
            return
    raise InputError("The broker's address must look like amqp://USER:PASSWORD@HOST:5672/%2F.")


@dataclass(frozen=True)
class Broker:
    url: str = field(repr=False)
    cluster: str
    deadline_seconds: float
    authority: str | None = None
    has_definitions: bool = False
    """Its exchanges exist, and this account may not declare them."""

    def __post_init__(self) -> None:
        check_url(self.url)

    def parameters(self) -> pika.URLParameters:
        parameters = pika.URLParameters(self.url)
        # By default pika waits for ever on a broker that has run out of disk or memory.
        parameters.blocked_connection_timeout = self.deadline_seconds
        if urlsplit(self.url).scheme == "amqps":
            parameters.ssl_options = pika.SSLOptions(tls_context(self.authority), parameters.host)
        return parameters

    def exchange(self, sender: str) -> str:
        """RabbitMQ grants the right to write by exchange, so each sender has its own."""
        return f"warifu.{self.cluster}.from.{sender}"

    def queue(self, name: str) -> str:
        return f"warifu.{self.cluster}.to.{name}"

    @property
    def set_aside(self) -> str:
        return f"warifu.{self.cluster}.{SET_ASIDE}"

    def unreachable(self, cause: BaseException | str) -> UnreachableError:
        parameters = self.parameters()
        # pika wraps what went wrong in each attempt, such as a certificate that it does not trust.
        while inner := getattr(cause, "exception", None) or next(iter(getattr(cause, "exceptions", ())), None):
            cause = inner
        reason = cause if isinstance(cause, str) else type(cause).__name__
        return UnreachableError(
            f"RabbitMQ at {parameters.host}:{parameters.port} cannot be reached ({reason}). "
            "Check that it runs, and the address, password and authority in settings.json."
        )
