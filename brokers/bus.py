"""What the parties need from a message bus. It moves bytes, and is trusted with nothing."""

from collections.abc import Callable, Sequence
from typing import Protocol

USERS = "users"
"""The name that all users send under."""
ALL_WORKERS = "workers"
"""On a line, every worker but the sender."""


def transient_address(name: str) -> str:
    """A lasting mailbox's second address. What is sent there is never written to disk, and may be lost."""
    return f"{name}-fleeting"


Receiver = Callable[[bytes], None]
"""Raises `BadMessageError` to have a message set aside."""


class Mailbox(Protocol):
    """Control traffic. A lasting mailbox keeps its messages while its owner or the broker is down."""

    def send(self, to: str, body: bytes, confirm: bool = True) -> None:
        """Returns once the bus has the message safe, or raises `UnreachableError`. That wait is `confirm`."""
        ...

    def hear_from(self, senders: Sequence[str]) -> None: ...

    @property
    def connected(self) -> bool: ...

    def depth(self) -> int:
        """How many messages wait in it."""
        ...

    def close(self) -> None: ...


class Line(Protocol):
    """The rounds of one attempt: fast, in order for each sender, and gone with the connection.

    One thread uses a line at a time.
    """

    def send(self, to: str, body: bytes) -> None: ...

    def receive(self, timeout_seconds: float) -> bytes | memoryview | None: ...

    def close(self) -> None: ...


class Bus(Protocol):
    def mailbox(
        self, name: str, sends_as: str, hears_from: Sequence[str], receiver: Receiver, lasting: bool = True
    ) -> Mailbox:
        """Without `lasting` it exists only while it is open, and costs the broker no disk."""
        ...

    def line(self, attempt: str, name: str, hears_from: Sequence[str]) -> Line: ...
