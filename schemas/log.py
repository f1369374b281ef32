"""The audit log of who did what. Each user's part of it is a hash chain of its own."""

import hashlib

from .wire import Index, Message, Name, Record, Signed


class Event(Record):
    """One entry in the log."""

    at: float
    actor: str
    action: str
    subject: str
    refusal: str | None
    """Why it was refused, if it was."""
    witness: Name
    """The server that reported it."""


class Head(Record, tag="Head"):
    """The end of a user's chain. By signing it, the coordinator commits to all the events before it."""

    user: Name
    count: Index
    link: bytes


def next_link(link: bytes, event: bytes) -> bytes:
    """Return a chain's link after one more packed event."""
    return hashlib.sha256(link + hashlib.sha256(event).digest()).digest()


class ReadLog(Message, tag="read-log"):
    """Ask for a `LogPage`, skipping the first `after` events of the user's chain."""

    after: Index


class LogPage(Message, tag="log-page"):
    """Consecutive events of a user's chain, with what is needed to check them."""

    link: bytes
    """The chain up to the first of these events."""
    events: tuple[bytes, ...]
    """Each `Event` as it was packed, since the links are hashes of those bytes."""
    head: Signed
    """The `Head` of the whole chain."""
