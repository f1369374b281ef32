"""The log of who did what. Each user's part of it is a hash chain of its own."""

import hashlib

from .wire import Index, Message, Name, Record, Signed


class Event(Record):
    at: float
    actor: str
    action: str
    subject: str
    refusal: str | None
    """Why it was refused."""
    witness: Name
    """The server that reported it."""


class Head(Record, tag="Head"):
    """Signed by the coordinator, who thereby commits to all the events before it."""

    user: Name
    count: Index
    link: bytes


def next_link(link: bytes, event: bytes) -> bytes:
    return hashlib.sha256(link + hashlib.sha256(event).digest()).digest()


class ReadLog(Message, tag="read-log"):
    after: Index


class LogPage(Message, tag="log-page"):
    link: bytes
    """The chain up to the first of these events."""
    events: tuple[bytes, ...]
    head: Signed
    """The end of the whole chain."""
