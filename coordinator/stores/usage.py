"""Which items each user has used, and the learned weights that turn that history into suggestions."""

import time

import numpy as np

from ...learning.federated.suggestions import FIRST_WEIGHTS, MAX_ACCESSES
from ...party.database import Database
from ...schemas.federation import SUGGEST


class UsageStore:
    """Owns the tables `accesses` and `learned`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def note_use(self, user: str, path: str) -> None:
        """Record that a user has just used an item, and forget their oldest uses."""
        self._database.insert("accesses", user=user, path=path, at=time.time())
        statement = (
            "DELETE FROM accesses WHERE user = ?1 AND at < "
            "(SELECT at FROM accesses WHERE user = ?1 ORDER BY at DESC LIMIT 1 OFFSET ?2)"
        )
        self._database.query(statement, user, MAX_ACCESSES)

    def history(self, user: str) -> list[tuple[str, float]]:
        """Return the path and the time of each of a user's uses, oldest first."""
        rows = self._database.query("SELECT path, at FROM accesses WHERE user = ? ORDER BY at", user)
        return [(row["path"], row["at"]) for row in rows]

    def suggestion_weights(self) -> np.ndarray:
        """Return the weights that the admin's last job `suggest` learned, or else the built-in ones."""
        row = self._database.first("SELECT weights FROM learned WHERE task = ?", SUGGEST)
        return np.frombuffer(row["weights"]) if row else FIRST_WEIGHTS

    def set_suggestion_weights(self, weights: np.ndarray) -> None:
        self._database.insert("learned", "REPLACE", task=SUGGEST, weights=weights.tobytes())
