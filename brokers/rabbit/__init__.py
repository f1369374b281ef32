"""The bus on RabbitMQ. Only this package imports pika."""

from collections.abc import Sequence

from ..bus import Line, Mailbox, Receiver
from .broker import Broker
from .line import RabbitLine
from .mailbox import RabbitMailbox
from .stream import AmqpStream, RefusedError


class RabbitBus:
    """A `Bus` whose mailboxes and lines each have their own connections to one broker."""

    def __init__(
        self,
        url: str,
        cluster: str,
        deadline_seconds: float = 60,
        authority: str | None = None,
        has_definitions: bool = False,
        certificate: str | None = None,
    ) -> None:
        self.broker = Broker(url, cluster, deadline_seconds, authority, has_definitions, certificate)

    def mailbox(
        self, name: str, sends_as: str, hears_from: Sequence[str], receiver: Receiver, durable: bool = True
    ) -> Mailbox:
        return RabbitMailbox(self.broker, name, sends_as, hears_from, receiver, durable)

    def sign_in(self) -> None:
        """Connect and leave again, or raise `UnreachableError`. It declares nothing, so a running party is safe."""
        try:
            AmqpStream(self.broker.parameters(), self.broker.deadline_seconds).close()
        except OSError as error:
            raise self.broker.unreachable(str(error) if isinstance(error, RefusedError) else error) from None

    def line(self, attempt: str, name: str, hears_from: Sequence[str]) -> Line:
        return RabbitLine(self.broker, attempt, name, hears_from)
