"""A party's SQLite file, shared between its threads."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..schemas.errors import WarifuError


class Database:
    def __init__(self, path: Path, version: int, schema: str, fsync: bool = True) -> None:
        """Without `fsync` a commit survives the death of the process, but not a power cut."""
        self._lock = threading.RLock()
        self._connection = sqlite3.connect(path, check_same_thread=False)
        self._connection.row_factory = sqlite3.Row
        self._connection.executescript(
            f"PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA secure_delete = ON;"
            f"PRAGMA synchronous = {'FULL' if fsync else 'NORMAL'};"
        )
        found = self.query("PRAGMA user_version")[0][0]
        if found == 0:
            self._connection.executescript(f"BEGIN; {schema}; PRAGMA user_version = {version}; COMMIT;")
        elif found != version:
            raise WarifuError(f"{path} has format {found}, and this warifu reads format {version}. Upgrade warifu.")

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._connection:
            yield self._connection

    def query(self, statement: str, *values: Any) -> list[sqlite3.Row]:
        """One statement, in a transaction of its own."""
        with self.transaction() as connection:
            return connection.execute(statement, values).fetchall()

    def close(self) -> None:
        with self._lock:
            self._connection.close()
