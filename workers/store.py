"""A worker's shares of tables and of kept models. Chunks rest as their owner sealed them."""

import time
from contextlib import suppress

import numpy as np

from ..brokers import contexts
from ..brokers.database import Database
from ..brokers.folders import Folder
from ..brokers.keys import digest
from ..schemas.errors import BadMessageError, InputError, NotPermittedError, WarifuError
from ..schemas.jobs import Job, KeptModel, Table, TableUse, check_table
from ..schemas.wire import Signed
from ..sharing.ring import WORD, expand

_SCHEMA = """
CREATE TABLE tables (id TEXT PRIMARY KEY, signed BLOB, deleted_at REAL);
CREATE TABLE chunks (table_id TEXT, position INTEGER, sealed BLOB NOT NULL, PRIMARY KEY (table_id, position));
CREATE TABLE models (job TEXT, transcript BLOB, owner TEXT, sealed BLOB NOT NULL, PRIMARY KEY (job, transcript))
"""
_TOMBSTONE_SECONDS = 3600  # outlasts any request still under way, which could bring the table back


class ShareStore:
    def __init__(self, folder: Folder) -> None:
        self._keyring = folder.keyring
        self._database = Database(folder.path / "shares.sqlite", 1, _SCHEMA)

    def close(self) -> None:
        self._database.close()

    def create(self, signed: Signed) -> None:
        table = self._keyring.verify(Table, signed)
        if table.owner != signed.signer or self._keyring.member(table.owner).role != "user":
            raise NotPermittedError("Only a user can store a table, and only in their own name.")
        check_table(table)
        self._database.query("INSERT OR IGNORE INTO tables VALUES (?, ?, NULL)", table.id, signed.pack())
        if self.find(table.id)[1] != digest(signed.content):
            raise InputError(f"Table {table.id} exists already.")

    def find(self, table_id: str) -> tuple[Table, bytes]:
        """The table and its version."""
        rows = self._database.query("SELECT signed FROM tables WHERE id = ? AND signed IS NOT NULL", table_id)
        if not rows:
            raise InputError(f"{self._keyring.name} holds no table {table_id}. Upload it again.")
        content = Signed.unpack(rows[0]["signed"]).content
        return Table.unpack(content), digest(content)

    def _open(self, table: Table, version: bytes, index: int, sealed: bytes) -> np.ndarray:
        share = self._keyring.unseal(table.owner, contexts.chunk(version, index), sealed)
        return expand(share, table.chunk_shape(index))

    def put(self, table_id: str, index: int, sealed: bytes) -> None:
        table, version = self.find(table_id)
        if index >= table.chunks:
            raise InputError(f"Table {table_id} has no chunk {index}.")
        self._open(table, version, index, sealed)
        self._database.query(
            "INSERT OR IGNORE INTO chunks SELECT id, ?, ? FROM tables WHERE id = ? AND signed IS NOT NULL",
            index,
            sealed,
            table_id,
        )

    def read(self, use: TableUse) -> np.ndarray:
        """This worker's words for the columns that a job uses."""
        table, version = self.find(use.table)
        words = np.empty((table.rows, len(use.columns)), WORD)
        for index in range(table.chunks):
            rows = self._database.query(
                "SELECT sealed FROM chunks WHERE table_id = ? AND position = ?", table.id, index
            )
            if not rows:
                raise WarifuError(f"{self._keyring.name} lacks part of table {table.id}. Upload it again.")
            chunk = self._open(table, version, index, rows[0]["sealed"])
            words[index * table.chunk_rows :][: len(chunk)] = chunk[:, use.columns]
        return words

    def delete_temporary(self, table_id: str) -> None:
        with self._database.transaction() as database:
            found = database.execute("SELECT signed FROM tables WHERE id = ?", (table_id,)).fetchone()
            if found and found["signed"] and not Table.unpack(Signed.unpack(found["signed"]).content).temporary:
                raise NotPermittedError(f"Only its owner can delete table {table_id}.")
            database.execute("DELETE FROM chunks WHERE table_id = ?", (table_id,))
            database.execute("DELETE FROM tables WHERE deleted_at < ?", (time.time() - _TOMBSTONE_SECONDS,))
            database.execute("INSERT OR REPLACE INTO tables VALUES (?, NULL, ?)", (table_id, time.time()))
        self._empty_log()

    def _empty_log(self) -> None:
        """SQLite's log still holds what was deleted."""
        self._database.query("PRAGMA wal_checkpoint(TRUNCATE)")

    def keep(self, kept: KeptModel, job: Job, words: np.ndarray) -> None:
        sealed = self._keyring.seal(self._keyring.name, contexts.kept_model(kept, job), words.tobytes())
        self._database.query("INSERT INTO models VALUES (?, ?, ?, ?)", kept.job, kept.transcript, job.submitter, sealed)

    def kept(self, kept: KeptModel, job: Job, size: int) -> np.ndarray:
        statement, name = "SELECT sealed FROM models WHERE job = ? AND transcript = ?", self._keyring.name
        for row in self._database.query(statement, kept.job, kept.transcript):
            with suppress(BadMessageError):
                words = self._keyring.unseal(name, contexts.kept_model(kept, job), row["sealed"])
                if len(words) == size * WORD.itemsize:
                    return np.frombuffer(words, WORD)
        raise InputError(f"{name} keeps no such model for {job.submitter}. It was forgotten, or is on another cluster.")

    def forget(self, job_id: str, owner: str) -> None:
        self._database.query("DELETE FROM models WHERE job = ? AND owner = ?", job_id, owner)
        self._empty_log()
