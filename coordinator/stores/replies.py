"""The replies to recent requests, so that a request which is sent again takes effect only once."""

import time

from ...party.database import Database
from ...party.letters import FRESH_SECONDS
from ...schemas.letters import Letter
from ...schemas.wire import Message

_KEPT_SECONDS = 4 * FRESH_SECONDS
"""No copy of a request is sent for this long, or accepted this late."""


class ReplyStore:
    """Owns the table `replies`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, user: str, request_id: str, reply: Message) -> None:
        """Keep the reply to a request that has just taken effect."""
        self._database.insert("replies", user=user, request=request_id, at=time.time(), letter=Letter(reply).pack())

    def get(self, user: str, request_id: str) -> Message | None:
        """Return the reply that an earlier copy of this request got, if there was one."""
        row = self._database.first("SELECT letter FROM replies WHERE user = ? AND request = ?", user, request_id)
        return Letter.unpack(row["letter"]).message if row else None

    def expire(self) -> None:
        """Delete the replies to requests that can no longer come again."""
        self._database.query("DELETE FROM replies WHERE at < ?", time.time() - _KEPT_SECONDS)
