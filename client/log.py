"""Reads a user's part of the audit log, and checks that it has not been rewritten.

The events form a hash chain, whose head the coordinator signs. The profile keeps the last head that it has seen. An
honest log leads through that head to the present one.
"""

from collections.abc import Iterator
from contextlib import suppress

from ..schemas.cluster import COORDINATOR
from ..schemas.errors import BadMessageError, InputError, WarifuError
from ..schemas.log import Event, Head, LogPage, ReadLog, next_link
from ..schemas.wire import Signed
from ..tables.files import write_whole
from .connection import Connection

HEAD = "log-head"
"""The file in a profile that holds the last head seen."""

_FIRST_LINK = b""
_PAST_THE_END = 2**62


def read_log(connection: Connection, last: int | None = None) -> list[Event]:
    """Return the user's events, or only the `last` few, oldest first. Fail if the log has been rewritten."""
    file = connection.folder.path / HEAD
    if file.exists():
        seen = _verified(connection, Signed.unpack(file.read_bytes()))
    else:
        seen = Head(user=connection.keyring.name, count=0, link=_FIRST_LINK)

    # With `last`, the first request is only for the head, which tells where to start.
    page = _page(connection, after=0 if last is None else _PAST_THE_END)
    signed_head = page.head
    head = _verified(connection, signed_head)
    start = 0
    if last is not None:
        start = min(seen.count, max(0, head.count - last))
        page = _page(connection, after=start)

    link = page.link if start else _FIRST_LINK
    passes_seen_head = start == seen.count and link == seen.link
    events = list(_events(connection, page, start, head.count))
    for count, event in enumerate(events, start + 1):
        link = next_link(link, event)
        if count == seen.count:
            passes_seen_head = link == seen.link
    reaches_head = start + len(events) == head.count and link == head.link
    if not (passes_seen_head and reaches_head):
        raise WarifuError(
            f"The log has been rewritten, or restored from a backup. {file} is the coordinator's signed word on what "
            "it was.",
            remedy="Keep that as proof, and move it away to read the log as it is now.",
        )

    with suppress(InputError):  # a profile may be read-only
        write_whole(file, signed_head.pack())
    wanted = events[-last:] if last else events
    return [Event.unpack(event) for event in wanted]


def _page(connection: Connection, after: int) -> LogPage:
    return connection.ask(ReadLog(after=after), LogPage)


def _events(connection: Connection, page: LogPage, start: int, end: int) -> Iterator[bytes]:
    """Yield the packed events from `start`, where `page` begins, up to `end`."""
    position = start
    while position < end and page.events:
        events = page.events[: end - position]
        yield from events
        position += len(events)
        if position < end:
            page = _page(connection, after=position)


def _verified(connection: Connection, signed: Signed) -> Head:
    """Return a head, if the coordinator signed it for this user."""
    head = connection.keyring.verify(Head, signed)
    if signed.signer != COORDINATOR or head.user != connection.keyring.name:
        raise BadMessageError("The log's head is not the coordinator's word to this user.")
    return head
