"""The coordinator's list of the tables that the workers hold in shares.

A table is temporary until it becomes an item. A temporary table is discarded when its job ends or its upload is
abandoned, and stays on the list until every worker has deleted it.
"""

import time

from ...party.database import Database
from ...schemas.errors import InputError
from ...schemas.jobs import Table
from ...schemas.wire import Signed
from . import retention
from .files import MAX_UPLOADS_PER_USER


class TableStore:
    """Owns the table `tables`, whose column `doomed` marks the discarded ones."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.changed = database.condition()
        """Notified when a table is discarded."""

    def add(self, table: Table, signed: Signed) -> None:
        """Record a new temporary table, or refuse it if its owner has too many."""
        statement = "SELECT id FROM tables WHERE owner = ? AND temporary AND NOT doomed"
        with self._database.transaction():
            uploads = self._database.column(statement, table.owner)
            if len(uploads) >= MAX_UPLOADS_PER_USER and table.id not in uploads:
                raise InputError(
                    f"{table.owner} has {len(uploads)} uploads that wait for a job.", remedy="Let some end first."
                )
            self._database.insert("tables", "IGNORE", id=table.id, owner=table.owner, signed=signed.pack())
            self.touch(table.id, table.owner)

    def touch(self, table_id: str, owner: str) -> Signed:
        """Note that a table is in use and return its signed record, or refuse unless it exists and is the owner's."""
        statement = "UPDATE tables SET touched_at = ? WHERE id = ? AND owner = ? AND NOT doomed"
        with self._database.transaction():
            if not self._database.change(statement, time.time(), table_id, owner):
                raise InputError(f"{owner} has no table {table_id}.", remedy="Upload it again.")
            return self.signed(table_id)

    def signed(self, table_id: str) -> Signed:
        """Return the record that a table's owner signed."""
        (packed,) = self._database.column("SELECT signed FROM tables WHERE id = ?", table_id)
        return Signed.unpack(packed)

    def set_temporary(self, table_id: str, temporary: bool) -> None:
        self._database.query("UPDATE tables SET temporary = ? WHERE id = ?", temporary, table_id)

    def discard(self, table_id: str, owner: str) -> None:
        """Mark a table for deletion, if it is temporary and the owner's."""
        statement = "UPDATE tables SET doomed = 1 WHERE id = ? AND owner = ? AND temporary"
        with self.changed:
            self._database.query(statement, table_id, owner)
            self.changed.notify_all()

    def collect_discarded(self) -> list[str]:
        """Discard the abandoned uploads, and return every discarded table that no job still needs."""
        unneeded = "WHERE temporary AND (doomed OR touched_at < ?) AND id NOT IN (SELECT table_id FROM uses)"
        abandoned_at = time.time() - retention.UPLOAD_SECONDS
        with self._database.transaction():
            self._database.query(f"UPDATE tables SET doomed = 1 {unneeded}", abandoned_at)
            return self._database.column(f"SELECT id FROM tables {unneeded}", abandoned_at)

    def forget(self, table_id: str) -> None:
        """Take a table off the list."""
        self._database.query("DELETE FROM tables WHERE id = ?", table_id)
