"""A worker's shares of tables and of kept models. Chunks rest as their owner sealed them."""

import time
from contextlib import suppress

import numpy as np

from ..party import contexts
from ..party.database import Database
from ..party.folders import Folder
from ..party.keys import digest
from ..schemas.errors import BadMessageError, InputError, NotPermittedError, WarifuError
from ..schemas.jobs import ROW_NUMBER, JobRecord, KeptModel, Table, TableUse, check_table
from ..schemas.wire import Signed
from ..sharing.ring import WORD, expand
from .checkpoints import Checkpoints

_SCHEMA = """
CREATE TABLE tables (id TEXT PRIMARY KEY, owner TEXT, signed BLOB, kept INTEGER DEFAULT 0, deleted_at REAL);
CREATE TABLE chunks (table_id TEXT, position INTEGER, sealed BLOB NOT NULL, PRIMARY KEY (table_id, position));
CREATE TABLE models (job TEXT, transcript BLOB, owner TEXT, sealed BLOB NOT NULL, PRIMARY KEY (job, transcript));
CREATE TABLE checkpoints (job BLOB, checkpoint BLOB, tables TEXT, saved_at REAL, sealed BLOB NOT NULL);
CREATE TABLE spent (table_id TEXT, consent TEXT, job BLOB, PRIMARY KEY (table_id, consent, job))
"""
_TOMBSTONE_SECONDS = 3600  # outlasts any request still under way, which could bring the table back


class ShareStore:
    def __init__(self, folder: Folder) -> None:
        self._keyring = folder.keyring
        self._database = Database(folder.path / "shares.sqlite", [_SCHEMA])
        self.checkpoints = Checkpoints(self._database, self._keyring)

    def close(self) -> None:
        self._database.close()

    def create(self, signed: Signed) -> None:
        table = self._keyring.verify(Table, signed)
        if table.owner != signed.signer or self._keyring.member(table.owner).role != "user":
            raise NotPermittedError("Only a user can store a table, and only in their own name.")
        check_table(table)
        self._database.insert("tables", "IGNORE", id=table.id, owner=table.owner, signed=signed.pack())
        if self.find(table.id)[1] != digest(signed.content):
            raise InputError(f"Table {table.id} exists already.")

    def find(self, table_id: str) -> tuple[Table, bytes]:
        """The table and its version."""
        rows = self._database.query("SELECT signed FROM tables WHERE id = ? AND signed IS NOT NULL", table_id)
        if not rows:
            raise InputError(f"{self._keyring.name} holds no table {table_id}. Upload it again.")
        content = Signed.unpack(rows[0]["signed"]).content
        return Table.unpack(content), digest(content)

    def put(self, table_id: str, index: int, sealed: bytes) -> None:
        table, version = self.find(table_id)
        if index >= table.chunks:
            raise InputError(f"Table {table_id} has no chunk {index}.")
        expand(self._keyring.unseal(table.owner, contexts.chunk(version, index), sealed), table.chunk_shape(index))
        self._database.query(
            "INSERT OR IGNORE INTO chunks SELECT id, ?, ? FROM tables WHERE id = ? AND signed IS NOT NULL",
            index,
            sealed,
            table_id,
        )

    def _chunk(self, table: Table, version: bytes, index: int) -> bytes:
        statement = "SELECT sealed FROM chunks WHERE table_id = ? AND position = ?"
        for sealed in self._database.column(statement, table.id, index):
            return self._keyring.unseal(table.owner, contexts.chunk(version, index), sealed)
        raise WarifuError(f"{self._keyring.name} lacks part of table {table.id}. Upload it again.")

    def rows_without_target(self, table: Table, use: TableUse) -> np.ndarray:
        if use.without is None:
            return np.empty(0, ROW_NUMBER)
        sealed = use.without.get(self._keyring.name, b"")
        return np.frombuffer(
            self._keyring.unseal(table.owner, contexts.rows_without_target(table.id), sealed), ROW_NUMBER
        )

    def read(self, use: TableUse) -> np.ndarray:
        """This worker's words for the rows and columns that a job uses."""
        table, version = self.find(use.table)
        words, used, end = np.empty((use.rows, len(use.columns)), WORD), np.ones(table.rows, bool), 0
        used[self.rows_without_target(table, use)] = False
        for index in range(table.row_chunks):
            chunk = expand(self._chunk(table, version, index), table.chunk_shape(index))
            chunk = chunk[np.ix_(used[index * table.chunk_rows :][: len(chunk)], np.array(use.columns))]
            words[end : (end := end + len(chunk))] = chunk
        return words

    def hand_back(self, table: Table, version: bytes, index: int) -> bytes:
        """A share that only the table's owner can open."""
        return self._keyring.seal(table.owner, contexts.handed_back(version, index), self._chunk(table, version, index))

    def spend(self, table_id: str, consent: str, job_digest: bytes, most_jobs: int) -> bool:
        """Whether the consent has room for this job. Another attempt at a job costs nothing."""
        with self._database.transaction():
            jobs = self._database.column("SELECT job FROM spent WHERE table_id = ? AND consent = ?", table_id, consent)
            if job_digest not in jobs and len(jobs) < most_jobs:
                return self._database.insert("spent", table_id=table_id, consent=consent, job=job_digest)
            return job_digest in jobs

    def keep_table(self, table_id: str, owner: str) -> None:
        self._database.query("UPDATE tables SET kept = 1 WHERE id = ? AND owner = ?", table_id, owner)

    def delete_temporary(self, table_id: str) -> None:
        with self._database.transaction():
            for owner in self._database.column(
                "SELECT owner FROM tables WHERE id = ? AND kept AND owner IS NOT NULL", table_id
            ):
                raise NotPermittedError(f"Only its owner can delete table {table_id}.").concerning(owner)
            self._delete(table_id)

    def erase(self, owner: str, table_id: str | None = None) -> None:
        """One of an owner's tables, or all their tables and models."""
        with self._database.transaction():
            for each in self._database.column(
                "SELECT id FROM tables WHERE owner = ? AND id = coalesce(?, id)", owner, table_id
            ):
                self._delete(each)
            if table_id is None:
                self._database.query("DELETE FROM models WHERE owner = ?", owner)
                self._database.on_commit(self._empty_log)

    def _delete(self, table_id: str) -> None:
        self._database.query("DELETE FROM chunks WHERE table_id = ?", table_id)
        self._database.query("DELETE FROM tables WHERE deleted_at < ? AND NOT kept", time.time() - _TOMBSTONE_SECONDS)
        # The mark of a table that was kept stays for good, or old requests could bring it back with its grants.
        self._database.query(
            "INSERT INTO tables (id, deleted_at) VALUES (?1, ?2) "
            "ON CONFLICT DO UPDATE SET owner = NULL, signed = NULL, deleted_at = ?2",
            table_id, time.time(),
        )  # fmt: skip
        self.checkpoints.delete_with(table_id)
        self._database.query("DELETE FROM spent WHERE table_id = ?", table_id)
        self._database.on_commit(self._empty_log)

    def _empty_log(self) -> None:
        """SQLite's log still holds what was deleted."""
        self._database.query("PRAGMA wal_checkpoint(TRUNCATE)")

    def keep(self, kept: KeptModel, job: JobRecord, words: np.ndarray) -> None:
        sealed = self._keyring.seal(self._keyring.name, contexts.kept_model(kept, job), words.tobytes())
        self._database.query("INSERT INTO models VALUES (?, ?, ?, ?)", kept.job, kept.transcript, job.submitter, sealed)

    def kept(self, kept: KeptModel, job: JobRecord, size: int) -> np.ndarray:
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
