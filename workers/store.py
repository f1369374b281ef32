"""A worker's database, and its shares of tables. Chunks rest as their owner sealed them."""

import time

import numpy as np

from ..party import contexts
from ..party.database import Database
from ..party.folders import Folder
from ..party.keys import digest
from ..schemas.errors import BadMessageError, InputError, NotPermittedError, WarifuError
from ..schemas.jobs import ROW_NUMBER, Table, TableUse, check_table
from ..schemas.wire import Signed
from ..sharing.ring import WORD, expand
from .checkpoints import Checkpoints
from .kept_models import KeptModels

_FORMAT_1 = """
CREATE TABLE tables (id TEXT PRIMARY KEY, owner TEXT, signed BLOB, kept INTEGER DEFAULT 0, deleted_at REAL);
CREATE TABLE chunks (table_id TEXT, position INTEGER, sealed BLOB NOT NULL, PRIMARY KEY (table_id, position));
CREATE TABLE models (job TEXT, transcript BLOB, owner TEXT, sealed BLOB NOT NULL, PRIMARY KEY (job, transcript));
CREATE TABLE checkpoints (job BLOB, checkpoint BLOB, tables TEXT, saved_at REAL, sealed BLOB NOT NULL);
CREATE TABLE spent (table_id TEXT, consent TEXT, job BLOB, PRIMARY KEY (table_id, consent, job))
"""
_FORMAT_2 = """
ALTER TABLE models ADD COLUMN spec BLOB;
CREATE TABLE model_consents (job TEXT, submitter TEXT, table_id TEXT, owner TEXT, consent TEXT, expires_at REAL);
CREATE TABLE answers (job BLOB PRIMARY KEY, checkpoint BLOB)
"""
_MIGRATIONS = [_FORMAT_1, _FORMAT_2]
_TOMBSTONE_SECONDS = 3600  # outlasts any request still under way, which could bring the table back


class ShareStore:
    """The file `shares.sqlite`. A deleted table leaves a tombstone, which is a row without `signed`."""

    def __init__(self, folder: Folder) -> None:
        self._keyring = folder.keyring
        self._database = Database(folder.path / "shares.sqlite", _MIGRATIONS)
        self.models = KeptModels(self._database, self._keyring)
        self.checkpoints = Checkpoints(self._database, self._keyring)

    def close(self) -> None:
        self._database.close()

    def create(self, signed: Signed) -> None:
        """Record a table that its owner has signed, so that its chunks can follow."""
        table = self._keyring.verify(Table, signed)
        if table.owner != signed.signer or self._keyring.member(table.owner).role != "user":
            raise NotPermittedError("Only a user can store a table, and only in their own name.")
        check_table(table)
        self._database.insert("tables", "IGNORE", id=table.id, owner=table.owner, signed=signed.pack())
        _, stored_version = self.find(table.id)
        if stored_version != digest(signed.content):
            raise InputError(f"Table {table.id} exists already.")

    def find(self, table_id: str) -> tuple[Table, bytes]:
        """Return a table and its version, which is the digest of its signed bytes."""
        row = self._database.first("SELECT signed FROM tables WHERE id = ? AND signed IS NOT NULL", table_id)
        if row is None:
            raise InputError(f"{self._keyring.name} holds no table {table_id}.", remedy="Upload it again.")
        content = Signed.unpack(row["signed"]).content
        return Table.unpack(content), digest(content)

    def put(self, table_id: str, index: int, sealed: bytes) -> None:
        """Store this worker's share of a chunk, if the table's owner sealed it and it has the right size."""
        table, version = self.find(table_id)
        _check_index(table, index)
        share = self._keyring.unseal(table.owner, contexts.chunk(version, index), sealed)
        try:
            expand(share, table.chunk_shape(index))
        except ValueError:
            raise BadMessageError(f"The share of chunk {index} of table {table_id} has the wrong size.") from None
        self._database.query(
            "INSERT OR IGNORE INTO chunks SELECT id, ?, ? FROM tables WHERE id = ? AND signed IS NOT NULL",
            index,
            sealed,
            table_id,
        )

    def check_whole(self, table_id: str) -> None:
        """Refuse a table that lacks a chunk."""
        table, _ = self.find(table_id)
        if self._database.column("SELECT count(*) FROM chunks WHERE table_id = ?", table_id) != [table.chunks]:
            raise self._lacking(table)

    def _lacking(self, table: Table) -> WarifuError:
        cause = f"{self._keyring.name} lacks part of table {table.path or table.id}."
        return WarifuError(cause, remedy="Upload it again.")

    def _chunk(self, table: Table, version: bytes, index: int) -> bytes:
        """Return this worker's share of a chunk, as a seed or as words."""
        row = self._database.first("SELECT sealed FROM chunks WHERE table_id = ? AND position = ?", table.id, index)
        if row is None:
            raise self._lacking(table)
        try:
            return self._keyring.unseal(table.owner, contexts.chunk(version, index), row["sealed"])
        except BadMessageError:  # it was opened when it came, so it has changed here
            raise WarifuError(
                f"{self._keyring.name}'s share of table {table.path or table.id} is damaged.",
                remedy="Its operator must restore it from a backup, or the table's owner add it again.",
            ) from None

    def rows_without_target(self, table: Table, use: TableUse) -> np.ndarray:
        """Return the numbers of the rows that a job leaves out, as the table's owner sealed them."""
        if use.without is None:
            return np.empty(0, ROW_NUMBER)
        sealed = use.without.get(self._keyring.name, b"")
        row_numbers = self._keyring.unseal(table.owner, contexts.rows_without_target(table.id), sealed)
        try:
            return np.frombuffer(row_numbers, ROW_NUMBER)
        except ValueError:
            raise BadMessageError(f"The list of rows to leave out of table {table.id} is malformed.") from None

    def read(self, use: TableUse) -> np.ndarray:
        """Return this worker's words for the rows and columns that a job uses."""
        table, version = self.find(use.table)
        is_used = np.ones(table.rows, bool)
        is_used[self.rows_without_target(table, use)] = False
        columns = np.array(use.stored_columns)
        words = np.empty((use.rows, len(columns)), WORD)
        filled = 0
        for index in range(table.row_chunks):
            chunk = expand(self._chunk(table, version, index), table.chunk_shape(index))
            first_row = index * table.chunk_rows
            selected = chunk[np.ix_(is_used[first_row : first_row + len(chunk)], columns)]
            words[filled : filled + len(selected)] = selected
            filled += len(selected)
        return words

    def hand_back(self, table: Table, version: bytes, index: int) -> bytes:
        """Return this worker's share of a chunk, sealed so that only the table's owner can open it."""
        _check_index(table, index)
        return self._keyring.seal(table.owner, contexts.handed_back(version, index), self._chunk(table, version, index))

    def spend(self, table_id: str, consent: str, job_digest: bytes, max_jobs: int) -> bool:
        """Count a job against a consent, and return whether it had room. Another attempt at a job costs nothing."""
        with self._database.transaction():
            jobs = self._database.column("SELECT job FROM spent WHERE table_id = ? AND consent = ?", table_id, consent)
            if job_digest in jobs:
                return True
            if len(jobs) >= max_jobs:
                return False
            self._database.insert("spent", table_id=table_id, consent=consent, job=job_digest)
            return True

    def keep_table(self, table_id: str, owner: str) -> None:
        """Mark an owner's table as kept, so that only their order can delete it."""
        self._database.query("UPDATE tables SET kept = 1 WHERE id = ? AND owner = ?", table_id, owner)

    def delete_temporary(self, table_id: str) -> None:
        """Delete a table at the coordinator's request, unless its owner has ordered it kept."""
        with self._database.transaction():
            kept = self._database.first(
                "SELECT owner FROM tables WHERE id = ? AND kept AND owner IS NOT NULL", table_id
            )
            if kept:
                raise NotPermittedError(f"Only its owner can delete table {table_id}.").concerning(kept["owner"])
            self._delete(table_id)

    def erase(self, owner: str, table_id: str | None = None) -> None:
        """Delete one of an owner's tables, or all their tables and models."""
        with self._database.transaction():
            owned = self._database.column(
                "SELECT id FROM tables WHERE owner = ? AND id = coalesce(?, id)", owner, table_id
            )
            for each in owned:
                self._delete(each)
            if table_id is None:
                self.models.delete(owner)
                self._database.on_commit(self._database.empty_log)

    def _delete(self, table_id: str) -> None:
        """Delete a table with all that depends on it, and leave its tombstone."""
        self._database.query("DELETE FROM chunks WHERE table_id = ?", table_id)
        self._database.query("DELETE FROM tables WHERE deleted_at < ? AND NOT kept", time.time() - _TOMBSTONE_SECONDS)
        # The tombstone of a kept table stays for good, or old requests could bring it back with its grants.
        self._database.query(
            "INSERT INTO tables (id, deleted_at) VALUES (?1, ?2) "
            "ON CONFLICT (id) DO UPDATE SET owner = NULL, signed = NULL, deleted_at = ?2",
            table_id,
            time.time(),
        )
        self.checkpoints.delete_with(table_id)
        self.models.delete_with(table_id)
        self._database.query("DELETE FROM spent WHERE table_id = ?", table_id)
        self._database.on_commit(self._database.empty_log)

    def revoke(self, owner: str, consent: str | None = None) -> None:
        """Delete the models that rest on one of an owner's consents, or on any."""
        self.models.delete_under(owner, consent)
        self._database.empty_log()

    def forget(self, job_id: str, owner: str) -> None:
        """Delete the model that an owner's job left here."""
        self.models.delete(owner, job_id)
        self._database.empty_log()


def _check_index(table: Table, index: int) -> None:
    if index >= table.chunks:
        raise InputError(f"Table {table.id} has no chunk {index}.")
