"""A gateway's own record of its users' use. It holds tags that only each user can link to items."""

import time
from pathlib import Path

from ..learning.federated.suggestions import MAX_ACCESSES, Access, HabitTrainer
from ..party.database import Database

_SCHEMA = "CREATE TABLE accesses (user TEXT, tag TEXT, at REAL); CREATE INDEX by_user ON accesses (user, at)"
_KEPT_DAYS = 90


class Accesses:
    def __init__(self, folder: Path) -> None:
        self._database = Database(folder / "accesses.sqlite", [_SCHEMA], fsync=False)

    def close(self) -> None:
        self._database.close()

    def add(self, user: str, tag: str) -> None:
        self._database.insert("accesses", user=user, tag=tag, at=time.time())
        self._database.query(
            "DELETE FROM accesses WHERE at < ?3 OR (user = ?1 AND at < "
            "(SELECT at FROM accesses WHERE user = ?1 ORDER BY at DESC LIMIT 1 OFFSET ?2))",
            user, MAX_ACCESSES, time.time() - _KEPT_DAYS * 86400,
        )  # fmt: skip

    def forget(self, user: str) -> None:
        self._database.query("DELETE FROM accesses WHERE user = ?", user)

    def trainer(self) -> HabitTrainer:
        histories: dict[str, list[Access]] = {}
        for user, tag, at in self._database.query("SELECT user, tag, at FROM accesses ORDER BY at"):
            histories.setdefault(user, []).append((tag, at))
        return HabitTrainer(list(histories.values()))
