"""Which tables the workers hold. A table is temporary until it becomes an item."""

import time

from ...party.database import Database
from ...schemas.errors import InputError
from ...schemas.jobs import Table
from ...schemas.wire import Signed
from .files import MAX_UPLOADS_PER_USER, UPLOAD_SECONDS


class Shelf:
    def __init__(self, database: Database) -> None:
        self._database, self.changed = database, database.condition()

    def add(self, table: Table, signed: Signed) -> None:
        with self._database.transaction():
            uploads = self._database.column(
                "SELECT id FROM tables WHERE owner = ? AND temporary AND NOT doomed", table.owner
            )
            if len(uploads) >= MAX_UPLOADS_PER_USER and table.id not in uploads:
                raise InputError(f"{table.owner} has {len(uploads)} uploads that wait for a job. Let some end first.")
            self._database.insert("tables", "IGNORE", id=table.id, owner=table.owner, signed=signed.pack())
            self.touch(table.id, table.owner)

    def touch(self, table: str, owner: str) -> Signed:
        """Refuses unless the table exists and is the owner's."""
        statement = "UPDATE tables SET touched_at = ? WHERE id = ? AND owner = ? AND NOT doomed RETURNING signed"
        for signed in self._database.column(statement, time.time(), table, owner):
            return Signed.unpack(signed)
        raise InputError(f"{owner} has no table {table}. Upload it again.")

    def signed(self, table: str) -> Signed:
        return Signed.unpack(self._database.column("SELECT signed FROM tables WHERE id = ?", table)[0])

    def set_temporary(self, table: str, temporary: bool) -> None:
        self._database.query("UPDATE tables SET temporary = ? WHERE id = ?", temporary, table)

    def doom(self, table: str, owner: str) -> None:
        with self.changed:
            self._database.query("UPDATE tables SET doomed = 1 WHERE id = ? AND owner = ? AND temporary", table, owner)
            self.changed.notify_all()

    def doomed(self) -> list[str]:
        """Temporary tables that no job needs: their job has ended, or their upload was left."""
        return self._database.column(
            "UPDATE tables SET doomed = 1 WHERE temporary AND (doomed OR touched_at < ?) "
            "AND id NOT IN (SELECT table_id FROM uses) RETURNING id",
            time.time() - UPLOAD_SECONDS,
        )

    def forget(self, table: str) -> None:
        self._database.query("DELETE FROM tables WHERE id = ?", table)
