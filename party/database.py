"""A party's SQLite file, shared between its threads."""

import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..schemas.errors import WarifuError

Row = sqlite3.Row


class Database:
    def __init__(self, path: Path, migrations: Sequence[str], fsync: bool = True) -> None:
        """Without `fsync` a commit survives the death of the process, but not a power cut."""
        self._lock, self._owner = threading.RLock(), path.resolve().parent.name
        self._on_commit: list[Callable[[], object]] | None = None
        self._connection = sqlite3.connect(path, check_same_thread=False)
        self._connection.row_factory = Row
        self._connection.executescript(
            f"PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA secure_delete = ON;"
            f"PRAGMA foreign_keys = ON; PRAGMA synchronous = {'FULL' if fsync else 'NORMAL'};"
        )
        found = self.query("PRAGMA user_version")[0][0]
        if found > len(migrations):
            self.close()
            raise WarifuError(
                f"{path} has format {found}, and this warifu reads format {len(migrations)}.", remedy="Upgrade warifu."
            )
        for version, script in enumerate(migrations[found:], found + 1):
            self._connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {version}; COMMIT;")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """One that is opened inside another is part of it."""
        with self._lock:
            if self._on_commit is not None:
                yield
                return
            callbacks = self._on_commit = []
            try:
                with self._connection:
                    yield
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                    raise
                raise WarifuError(
                    f"The disk of {self._owner} is full or failing, so nothing was changed. Ask its operator for room."
                ) from None
            finally:
                self._on_commit = None
        for callback in callbacks:
            callback()

    def on_commit(self, callback: Callable[[], object]) -> None:
        with self.transaction():
            if self._on_commit is not None and callback not in self._on_commit:
                self._on_commit.append(callback)

    def condition(self) -> threading.Condition:
        """Its waiters wake only once the notifier's transaction has ended. Never wait inside one."""
        return threading.Condition(self._lock)

    def query(self, statement: str, *values: Any) -> list[Row]:
        with self.transaction():
            return self._connection.execute(statement, values).fetchall()

    def first(self, statement: str, *values: Any) -> Row | None:
        return next(iter(self.query(statement, *values)), None)

    def column(self, statement: str, *values: Any) -> list[Any]:
        return [row[0] for row in self.query(statement, *values)]

    def insert(self, table: str, on_conflict: str = "ABORT", **values: Any) -> bool:
        """Whether a row was written."""
        names, places = ", ".join(values), ", ".join("?" * len(values))
        statement = f"INSERT OR {on_conflict} INTO {table} ({names}) VALUES ({places}) RETURNING 1"
        return bool(self.query(statement, *values.values()))

    def close(self) -> None:
        with self._lock:
            self._connection.close()
