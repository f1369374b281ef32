"""A party's SQLite file: its transactions, which threads take in turn, and the migrations that upgrade it."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from ..schemas.errors import InputError, WarifuError
from ..schemas.wording import action, phrase

Row = sqlite3.Row
OLDEST_SQLITE = (3, 34)

_MAX_LOCKED_SECONDS = 60.0
"""How long opening waits for another process, which may be migrating the same file."""
_RETRY_SECONDS = 0.05
_LOG_RETRY_SECONDS = 10.0
_MAX_CHECKED_BYTES = 1 << 30
_MADE = ".made"
"""Ends the name of an empty file beside a store, which says that the store must not start as new again."""


class Database:
    """One SQLite file, brought up to the latest format as it is opened.

    `migrations` are SQL scripts, oldest first. The file's format, in `PRAGMA user_version`, is the number of them that
    it has had. Each script and its new number are one transaction, so a failure or a crash leaves the format before.

    To change what a store holds, append a script. Never change, remove or reorder one that has been released, because
    existing files will not run it again. A script may not begin or end a transaction, nor VACUUM. Foreign keys are
    checked at its end and do not cascade meanwhile, so that it can rebuild a table as SQLite's ALTER TABLE page says.

    Without `fsync` a commit survives the death of the process, but not a power cut.
    """

    def __init__(self, path: Path, migrations: Sequence[str], fsync: bool = True) -> None:
        self._path = path
        self._lock = threading.RLock()
        self._on_commit: list[Callable[[], object]] | None = None
        """The callbacks of the transaction under way, or None between transactions."""
        self._is_closed = False
        self._is_log_awaited = False
        try:
            check_store(path)
            self._connection = _open(path, migrations, fsync)
        except sqlite3.Error as error:
            raise _as_ours(error, path) or WarifuError(
                f"{path} cannot be opened: {error}.", remedy="Check its permissions, or restore it from a backup."
            ) from None
        if fsync:  # the others may be lost to a power cut
            path.with_suffix(_MADE).touch()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make a block's changes all or nothing. A transaction that is opened inside another is part of it."""
        with self._lock:
            if self._on_commit is not None:
                yield
                return
            callbacks = self._on_commit = []
            try:
                with self._connection:
                    yield
            except sqlite3.DatabaseError as error:
                if ours := _as_ours(error, self._path):
                    raise ours from None
                raise
            finally:
                self._on_commit = None
        for callback in callbacks:
            callback()

    def on_commit(self, callback: Callable[[], object]) -> None:
        """Call something once after the present transaction commits, or now if there is none."""
        with self.transaction():
            if self._on_commit is not None and callback not in self._on_commit:
                self._on_commit.append(callback)

    def condition(self) -> threading.Condition:
        """Return a condition whose waiters wake only once the notifier's transaction has ended.

        Never wait on it inside a transaction.
        """
        return threading.Condition(self._lock)

    def query(self, statement: str, *values: Any) -> list[Row]:
        """Run one statement, and return all its rows."""
        with self.transaction():
            try:
                return self._connection.execute(statement, values).fetchall()
            except OverflowError:  # msgpack's integers have one bit more than SQLite's
                raise InputError("A number in the request is too large.") from None

    def first(self, statement: str, *values: Any) -> Row | None:
        """Run one statement, and return its first row, if it has any."""
        rows = self.query(statement, *values)
        return rows[0] if rows else None

    def column(self, statement: str, *values: Any) -> list[Any]:
        """Run one statement, and return the first value of each row."""
        return [row[0] for row in self.query(statement, *values)]

    def insert(self, table: str, on_conflict: str = "ABORT", **values: Any) -> bool:
        """Insert one row, and return whether it was written."""
        names = ", ".join(values)
        placeholders = ", ".join("?" * len(values))
        statement = f"INSERT OR {on_conflict} INTO {table} ({names}) VALUES ({placeholders})"
        return self.change(statement, *values.values())

    def change(self, statement: str, *values: Any) -> bool:
        """Run an INSERT, UPDATE or DELETE, and return whether it changed a row. SQLite 3.34 cannot return rows."""
        with self.transaction():
            self.query(statement, *values)
            return self.column("SELECT changes()")[0] > 0

    def empty_log(self) -> None:
        """Truncate the write-ahead log, which still holds what was deleted. While a backup reads it, try again."""
        with self._lock:
            if self._is_closed:
                return
            is_busy = self.column("PRAGMA wal_checkpoint(TRUNCATE)")[0]
            if is_busy and not self._is_log_awaited:
                self._is_log_awaited = True
                timer = threading.Timer(_LOG_RETRY_SECONDS, self._empty_log_again)
                timer.daemon = True
                timer.start()

    def _empty_log_again(self) -> None:
        with self._lock, suppress(WarifuError):  # the next deletion tries again
            self._is_log_awaited = False
            self.empty_log()

    def close(self) -> None:
        """Close the file, once the transaction under way has ended."""
        with self._lock:
            self._is_closed = True
            self._connection.close()


def check_store(path: Path, max_bytes: float = _MAX_CHECKED_BYTES) -> None:
    """Refuse a store that is gone, emptied or damaged. Of a file over `max_bytes`, only the start is read."""
    was_made = path.with_suffix(_MADE).exists()
    if not path.exists() or not path.stat().st_size:
        if was_made:
            raise damaged(path, "is empty or missing")
        return
    try:
        with closing(sqlite3.connect(path)) as connection:
            (tables,) = connection.execute("SELECT count(*) FROM sqlite_master").fetchone()
            is_too_large = path.stat().st_size > max_bytes
            is_whole = is_too_large or connection.execute("PRAGMA integrity_check(1)").fetchone() == ("ok",)
    except sqlite3.Error as error:
        if _result_code(error) == sqlite3.SQLITE_BUSY:  # another process is making it
            return
        raise _as_ours(error, path) or error from None
    if not is_whole or (was_made and not tables):
        raise damaged(path, "is damaged")


def stores_in(folder: Path) -> list[Path]:
    """Return the stores that a party's folder has, or should have."""
    return sorted({path.with_suffix(".sqlite") for suffix in (".sqlite", _MADE) for path in folder.glob(f"*{suffix}")})


def damaged(path: Path, problem: str) -> WarifuError:
    """Return the error for a store that has lost what it held."""
    return WarifuError(
        f"{path} {problem}.",
        remedy=phrase("Stop this party, and {} its latest backup in place of its folder.", action("serve")),
    )


def _as_ours(error: sqlite3.Error, path: Path) -> WarifuError | None:
    """Return the error for a fault of the disk or the file, or None for any other."""
    if _result_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return damaged(path, "is damaged")
    return _disk_error(path) if _is_disk_fault(error) else None


def _open(path: Path, migrations: Sequence[str], fsync: bool) -> sqlite3.Connection:
    """Return a connection to the file in its latest format, waiting while another process has it locked."""
    deadline = time.monotonic() + _MAX_LOCKED_SECONDS
    while True:
        connection = sqlite3.connect(path, check_same_thread=False)
        try:
            _prepare(connection, path, migrations, fsync)
        except BaseException as error:
            connection.close()  # this rolls back a migration under way
            # SQLite's own busy timeout is not enough. Two processes that both switch to WAL do not wait for each other.
            if _result_code(error) != sqlite3.SQLITE_BUSY:
                raise
            if time.monotonic() > deadline:
                raise WarifuError(f"{path} is locked by another process.", remedy="Stop that one first.") from None
            time.sleep(_RETRY_SECONDS)
        else:
            return connection


def _prepare(connection: sqlite3.Connection, path: Path, migrations: Sequence[str], fsync: bool) -> None:
    connection.row_factory = Row
    # The format is read first, so that nothing is written to a file that is too new.
    if _format_of(connection, path, migrations) == 0:
        connection.execute("PRAGMA auto_vacuum = FULL")
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA secure_delete = ON")
    connection.execute(f"PRAGMA synchronous = {'FULL' if fsync else 'NORMAL'}")
    connection.execute("PRAGMA foreign_keys = OFF")  # it cannot be switched inside a transaction
    while _format_of(connection, path, migrations) < len(migrations):
        _migrate_once(connection, path, migrations)
    connection.execute("PRAGMA foreign_keys = ON")


def _format_of(connection: sqlite3.Connection, path: Path, migrations: Sequence[str]) -> int:
    """Return the file's format, or refuse one that a later warifu wrote."""
    (found,) = connection.execute("PRAGMA user_version").fetchone()
    if found > len(migrations):
        raise WarifuError(
            f"{path} has format {found}, and this warifu reads format {len(migrations)}.", remedy="Upgrade warifu."
        )
    return found


def _migrate_once(connection: sqlite3.Connection, path: Path, migrations: Sequence[str]) -> None:
    """Apply the next migration, unless another process has applied them all meanwhile."""
    # The format is read again under the write lock, so that no script runs twice.
    connection.execute("BEGIN IMMEDIATE")
    found = _format_of(connection, path, migrations)
    if found < len(migrations):
        try:
            _run_script(connection, migrations[found])
        except sqlite3.Error as error:
            if _is_disk_fault(error):
                raise
            raise WarifuError(
                f"{path} could not be upgraded to format {found + 1}, and stays at format {found}: {error}.",
                remedy="Keep the file, and report this to warifu's developers.",
            ) from None
        connection.execute(f"PRAGMA user_version = {found + 1}")
    connection.commit()


def _run_script(connection: sqlite3.Connection, script: str) -> None:
    """Run a script inside the open transaction. `executescript` would commit that first."""

    def forbid_transactions(kind: int, *_: str | None) -> int:
        return sqlite3.SQLITE_DENY if kind == sqlite3.SQLITE_TRANSACTION else sqlite3.SQLITE_OK

    connection.set_authorizer(forbid_transactions)
    try:
        for statement in _statements(script):
            connection.execute(statement).fetchall()
    finally:
        connection.set_authorizer(None)
    if connection.execute("PRAGMA foreign_key_check").fetchall():
        raise sqlite3.IntegrityError("a foreign key would be broken")


def _statements(script: str) -> Iterator[str]:
    """Split a script at the semicolons that end a statement, and not at those in a string, comment or trigger."""
    statement = ""
    for piece in script.split(";"):
        statement += piece + ";"
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
    if statement:
        yield statement  # a last comment, or something unfinished for SQLite to refuse


def _result_code(error: BaseException) -> int:
    """Return SQLite's primary result code, which is the low byte of the extended one, or 0 for another error."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _is_disk_fault(error: sqlite3.Error) -> bool:
    return _result_code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


def _disk_error(path: Path) -> WarifuError:
    party = path.resolve().parent.name
    return WarifuError(
        f"The disk of {party} is full or failing, so nothing was changed.", remedy="Ask its operator for room."
    )
