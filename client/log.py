"""Reads the user's part of the log, and checks it against the last head that this profile has seen."""

from contextlib import suppress

from ..schemas.cluster import COORDINATOR
from ..schemas.errors import BadMessageError, InputError, WarifuError
from ..schemas.log import Event, Head, LogPage, ReadLog, next_link
from ..schemas.wire import Signed
from ..tables.files import write_whole
from .connection import Connection

HEAD = "log-head"


def _verified(connection: Connection, signed: Signed) -> Head:
    head = connection.keyring.verify(Head, signed)
    if (signed.signer, head.user) != (COORDINATOR, connection.keyring.name):
        raise BadMessageError("The log's head is not the coordinator's word to this user.")
    return head


def read_log(connection: Connection, last: int | None = None) -> list[Event]:
    """Oldest first."""
    file, user = connection.folder.path / HEAD, connection.keyring.name
    kept = (
        _verified(connection, Signed.unpack(file.read_bytes())) if file.exists() else Head(user=user, count=0, link=b"")
    )
    page = connection.ask(ReadLog(after=0 if last is None else 2**62), LogPage)
    signed, head = page.head, _verified(connection, page.head)
    count = 0 if last is None else min(kept.count, max(0, head.count - last))
    if last is not None:
        page = connection.ask(ReadLog(after=count), LogPage)
    link, events = page.link if count else b"", []
    links = {count: link}
    while count < head.count and page.events:
        for event in page.events[: head.count - count]:
            link, count = next_link(link, event), count + 1
            links |= {count: link} if count == kept.count else {}
            events.append(event)
        if count < head.count:
            page = connection.ask(ReadLog(after=count), LogPage)
    if (count, link) != (head.count, head.link) or links.get(kept.count) != kept.link:
        raise WarifuError(
            f"The log has been rewritten, or restored from a backup. {file} is the coordinator's signed word on what "
            "it was. Keep that as proof, and move it away to read the log as it is now."
        )
    with suppress(InputError):  # a profile may be read-only
        write_whole(file, signed.pack())
    return [Event.unpack(event) for event in events[-last if last else 0 :]]
