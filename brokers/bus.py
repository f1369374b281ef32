"""What the parties need from a message bus. It moves bytes, and is trusted with nothing."""

from collections.abc import Callable, Sequence
from typing import Protocol

from ..schemas.errors import UnreachableError

USERS = "users"
"""The name that all users send under."""
ALL_WORKERS = "workers"
"""On a `Line`, the address of every worker but the sender."""

Receiver = Callable[[bytes | memoryview], None]
"""Takes each message of a mailbox. It raises `BadMessageError` to have one set aside."""


def transient_address(name: str) -> str:
    """Return a durable mailbox's second address. What is sent there may be lost, and ends with its connection."""
    return f"{name}-fleeting"


class Mailbox(Protocol):
    """One party's end of the control traffic. A durable one keeps messages while its owner or the broker is down."""

    def send(self, to: str, body: bytes, confirm: bool = True) -> None:
        """Send a message, or raise `UnreachableError`. With `confirm`, wait until the bus has it safe.

        Without, it may be lost without a word, and is in order only with others that are sent so.
        """
        ...

    def hear_from(self, senders: Sequence[str]) -> None:
        """Replace the list of senders whose messages the mailbox takes."""
        ...

    @property
    def connected(self) -> bool: ...

    @property
    def alarm(self) -> UnreachableError | None:
        """Why the bus takes no messages, if it is connected and has said so."""
        ...

    def depth(self) -> int:
        """Return how many messages wait in the mailbox."""
        ...

    def close(self) -> None: ...


class Line(Protocol):
    """One party's end of an attempt's rounds: fast, in order for each sender, and gone with the connection.

    One thread uses a line at a time.
    """

    def send(self, to: str, *parts: bytes) -> None:
        """Send the parts as one message to one participant, or to `ALL_WORKERS`."""
        ...

    def receive(self, timeout_seconds: float) -> bytes | memoryview | None:
        """Return the next message from any sender, or None if none comes in time."""
        ...

    def close(self) -> None: ...


class Bus(Protocol):
    """Opens mailboxes and lines for the parties of one cluster."""

    def mailbox(
        self, name: str, sends_as: str, hears_from: Sequence[str], receiver: Receiver, durable: bool = True
    ) -> Mailbox:
        """Open a mailbox. Without `durable` it exists only while it is open, and costs the broker no disk."""
        ...

    def line(self, attempt: str, name: str, hears_from: Sequence[str]) -> Line:
        """Open a party's line for one attempt."""
        ...
