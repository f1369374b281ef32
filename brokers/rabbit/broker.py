"""Where a broker is, and the names that a cluster uses on it."""

from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import pika

from ...schemas.errors import InputError, UnreachableError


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

    def __post_init__(self) -> None:
        check_url(self.url)

    def parameters(self) -> pika.URLParameters:
        parameters = pika.URLParameters(self.url)
        # By default pika waits for ever on a broker that has run out of disk or memory.
        parameters.blocked_connection_timeout = self.deadline_seconds
        return parameters

    def exchange(self, sender: str) -> str:
        """RabbitMQ grants the right to write by exchange, so each sender has its own."""
        return f"warifu.{self.cluster}.from.{sender}"

    def queue(self, name: str) -> str:
        return f"warifu.{self.cluster}.to.{name}"

    @property
    def set_aside(self) -> str:
        return f"warifu.{self.cluster}.set-aside"

    def unreachable(self, cause: BaseException | str) -> UnreachableError:
        parameters = self.parameters()
        reason = cause if isinstance(cause, str) else type(cause).__name__
        return UnreachableError(
            f"RabbitMQ at {parameters.host}:{parameters.port} cannot be reached ({reason}). "
            "Check that it runs, and the address and password in settings.json."
        )
