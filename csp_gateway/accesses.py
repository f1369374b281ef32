"""Records when a gateway's users use items, to learn suggestions from.

It holds only tags, which nobody but each user can link to items.
"""

import time
from pathlib import Path

from ..learning.federated.suggestions import MAX_ACCESSES, Access, HabitTrainer
from ..party.database import Database

_MIGRATIONS = ["CREATE TABLE accesses (user TEXT, tag TEXT, at REAL); CREATE INDEX by_user ON accesses (user, at)"]
_KEPT_SECONDS = 90 * 24 * 3600


class Accesses:
    """The recent uses of items by this gateway's users."""

    def __init__(self, folder: Path) -> None:
        self._database = Database(folder / "accesses.sqlite", _MIGRATIONS, fsync=False)

    def close(self) -> None:
        self._database.close()

    def add(self, user: str, tag: str) -> None:
        """Record a use. Drop everyone's expired records, and this user's oldest beyond the limit."""
        now = time.time()
        self._database.insert("accesses", user=user, tag=tag, at=now)
        self._database.query(
            "DELETE FROM accesses WHERE at < ?3 OR (user = ?1 AND at < "
            "(SELECT at FROM accesses WHERE user = ?1 ORDER BY at DESC LIMIT 1 OFFSET ?2))",
            user,
            MAX_ACCESSES,
            now - _KEPT_SECONDS,
        )

    def forget(self, user: str) -> None:
        """Delete all of a user's records."""
        self._database.query("DELETE FROM accesses WHERE user = ?", user)

    def trainer(self) -> HabitTrainer:
        """Return a trainer for the built-in task `suggest`, on each user's history."""
        histories: dict[str, list[Access]] = {}
        for user, tag, at in self._database.query("SELECT user, tag, at FROM accesses ORDER BY at"):
            histories.setdefault(user, []).append((tag, at))
        return HabitTrainer(list(histories.values()))
