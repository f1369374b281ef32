"""The coordinator's record of tables and jobs. Whatever is acknowledged is here first."""

import sqlite3
import threading
import time
from collections.abc import Callable
from pathlib import Path

from ..brokers.database import Database
from ..schemas.control import Release
from ..schemas.errors import InputError
from ..schemas.jobs import NEXT_STATES, Job, JobState, JobStatus, Table
from ..schemas.rounds import Released
from ..schemas.wire import Signed, pack, unpack

_SCHEMA = """
CREATE TABLE tables (id TEXT PRIMARY KEY, owner TEXT, temporary INTEGER, touched_at REAL, doomed INTEGER DEFAULT 0);
CREATE TABLE jobs (
    id TEXT PRIMARY KEY, submitter TEXT, signed BLOB, state TEXT, learner TEXT, rows INTEGER, steps INTEGER,
    submitted_at REAL, step INTEGER DEFAULT 0, note TEXT DEFAULT '', train_seconds REAL DEFAULT 0
);
CREATE INDEX jobs_by_state ON jobs (state, submitted_at);
CREATE TABLE uses (job TEXT, table_id TEXT, PRIMARY KEY (job, table_id));
CREATE TABLE releases (serial INTEGER PRIMARY KEY AUTOINCREMENT, job TEXT, shares BLOB);
CREATE INDEX releases_by_job ON releases (job, serial)
"""
_STATUS = ", ".join(JobStatus.model_fields)
_UNCLAIMED_SECONDS = 3600
_MOST_LISTED = 1000
_MOST_RELEASES_A_REPLY = 500


class Ledger:
    def __init__(self, folder: Path) -> None:
        self._database = Database(folder / "ledger.sqlite", 1, _SCHEMA)
        self._changed = threading.Condition()
        self._database.query("UPDATE jobs SET state = ? WHERE state = ?", JobState.QUEUED, JobState.RUNNING)

    def close(self) -> None:
        self._database.close()

    def wait_for(self, ready: Callable[[], object], timeout_seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(ready, timeout_seconds)

    def notify(self) -> None:
        with self._changed:
            self._changed.notify_all()

    # Tables.

    def add_table(self, table: Table) -> None:
        self._database.query(
            "INSERT OR IGNORE INTO tables (id, owner, temporary) VALUES (?, ?, ?)",
            table.id,
            table.owner,
            table.temporary,
        )
        self.touch_table(table.id, table.owner)

    def touch_table(self, table_id: str, owner: str) -> None:
        """Refuses unless the table exists and is the owner's."""
        statement = "UPDATE tables SET touched_at = ? WHERE id = ? AND owner = ? AND NOT doomed RETURNING id"
        if not self._database.query(statement, time.time(), table_id, owner):
            raise InputError(f"{owner} has no table {table_id}. Upload it again.")

    def doom_table(self, table_id: str, owner: str) -> None:
        self._database.query("UPDATE tables SET doomed = 1 WHERE id = ? AND owner = ? AND temporary", table_id, owner)
        self.notify()

    def doomed_tables(self) -> list[str]:
        """Temporary tables that no job needs: their job has ended, or their upload was left."""
        rows = self._database.query(
            "UPDATE tables SET doomed = 1 WHERE temporary AND (doomed OR touched_at < ?) "
            "AND id NOT IN (SELECT table_id FROM uses) RETURNING id",
            time.time() - _UNCLAIMED_SECONDS,
        )
        return [row["id"] for row in rows]

    def forget_table(self, table_id: str) -> None:
        self._database.query("DELETE FROM tables WHERE id = ?", table_id)

    # Jobs.

    def add_job(self, job: Job, signed: Signed) -> None:
        learner, steps = ("predict", 0) if job.model else (job.training.learner, job.training.most_steps)
        with self._database.transaction() as database:
            if known := database.execute("SELECT signed FROM jobs WHERE id = ?", (job.id,)).fetchone():
                if known["signed"] != signed.pack():
                    raise InputError(f"Another job has the id {job.id}.")
                return
            for use in job.tables:
                self.touch_table(use.table, job.submitter)
            database.executemany("INSERT OR IGNORE INTO uses VALUES (?, ?)", [(job.id, u.table) for u in job.tables])
            database.execute(
                "INSERT INTO jobs (id, submitter, signed, state, learner, rows, steps, submitted_at) "
                "VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (job.id, job.submitter, signed.pack(), JobState.QUEUED, learner, job.rows, steps, time.time()),
            )
        self.notify()

    def status(self, job_id: str, submitter: str) -> JobStatus:
        rows = self._database.query(f"SELECT {_STATUS} FROM jobs WHERE id = ? AND submitter = ?", job_id, submitter)
        if not rows:
            raise InputError(f"{submitter} has no job {job_id}. `warifu job list` shows the jobs.")
        return JobStatus(**rows[0])

    def statuses(self, submitter: str) -> tuple[JobStatus, ...]:
        statement = f"SELECT {_STATUS} FROM jobs WHERE submitter = ? ORDER BY submitted_at DESC LIMIT ?"
        return tuple(JobStatus(**row) for row in self._database.query(statement, submitter, _MOST_LISTED))

    def signed_job(self, job_id: str) -> Signed:
        return Signed.unpack(self._database.query("SELECT signed FROM jobs WHERE id = ?", job_id)[0]["signed"])

    def next_queued(self) -> str | None:
        rows = self._database.query(
            "SELECT id FROM jobs WHERE state = ? ORDER BY submitted_at LIMIT 1", JobState.QUEUED
        )
        return rows[0]["id"] if rows else None

    def move(self, job_id: str, state: JobState, note: str = "") -> bool:
        """False if the job's state does not lead there."""
        with self._database.transaction() as database:
            moved = _move(database, job_id, state, note)
        self.notify()
        return moved

    def restart(self, job_id: str, note: str) -> None:
        """Drop what an earlier attempt released."""
        with self._database.transaction() as database:
            statement = "UPDATE jobs SET step = 0, note = ? WHERE id = ? AND state = ?"
            if database.execute(statement, (note, job_id, JobState.RUNNING)).rowcount:
                database.execute("DELETE FROM releases WHERE job = ?", (job_id,))
        self.notify()

    def add_release(self, job_id: str, parts: dict[str, Released]) -> None:
        slowest, shares = (
            max(parts.values(), key=lambda part: part.seconds),
            {name: p.sealed for name, p in parts.items()},
        )
        with self._database.transaction() as database:
            statement = "UPDATE jobs SET step = ?, train_seconds = ?, note = '' WHERE id = ? AND state = ?"
            if database.execute(statement, (slowest.step, slowest.seconds, job_id, JobState.RUNNING)).rowcount:
                database.execute("INSERT INTO releases (job, shares) VALUES (?, ?)", (job_id, pack(shares)))
                if slowest.final:
                    _move(database, job_id, JobState.DONE, "")
        self.notify()

    def releases(self, job_id: str, after: int) -> tuple[Release, ...]:
        statement = "SELECT serial, shares FROM releases WHERE job = ? AND serial > ? ORDER BY serial LIMIT ?"
        rows = self._database.query(statement, job_id, after, _MOST_RELEASES_A_REPLY)
        return tuple(Release(serial=row["serial"], shares=unpack(dict[str, bytes], row["shares"])) for row in rows)


def _move(database: sqlite3.Connection, job_id: str, state: JobState, note: str) -> bool:
    (current,) = database.execute("SELECT state FROM jobs WHERE id = ?", (job_id,)).fetchone()
    if state not in NEXT_STATES[JobState(current)]:
        return False
    database.execute("UPDATE jobs SET state = ?, note = ? WHERE id = ?", (state, note, job_id))
    if state.ended:
        database.execute(
            "UPDATE tables SET doomed = 1 WHERE temporary AND id IN (SELECT table_id FROM uses WHERE job = ?)",
            (job_id,),
        )
        database.execute("DELETE FROM uses WHERE job = ?", (job_id,))
    return True
