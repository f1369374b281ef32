"""The coordinator's record of jobs, and of what they released."""

import time
from collections.abc import Callable
from functools import partial

from ..brokers.database import Database
from ..schemas.control import Release
from ..schemas.errors import InputError
from ..schemas.jobs import NEXT_STATES, Job, JobState, JobStatus
from ..schemas.rounds import Released
from ..schemas.wire import Signed, pack, unpack
from .audit import Audit
from .inboxes import Inboxes
from .shelf import Shelf

MOST_OPEN_JOBS_A_USER = 100
_STATUS = ", ".join(JobStatus.model_fields)
_MOST_LISTED = 1000
_MOST_RELEASES_A_REPLY = 500


class Ledger:
    def __init__(self, database: Database, audit: Audit, inboxes: Inboxes, shelf: Shelf) -> None:
        self._database, self._audit, self._inboxes, self._shelf = database, audit, inboxes, shelf
        self.changed = database.condition()
        self.on_end: Callable[[str], None] = lambda _: None
        database.query("UPDATE jobs SET state = ? WHERE state = ?", JobState.QUEUED, JobState.RUNNING)

    def add_job(self, job: Job, signed: Signed, owners: dict[str, str]) -> None:
        """`owners` has each table's. The job starts by awaiting consent."""
        if self._database.first("SELECT 1 FROM jobs WHERE id = ?", job.id):
            raise InputError(f"Another job has the id {job.id}.")
        if len(self.open_jobs(job.submitter)) >= MOST_OPEN_JOBS_A_USER:
            raise InputError(f"{job.submitter} has {MOST_OPEN_JOBS_A_USER} unfinished jobs. Wait, or cancel some.")
        learner, steps = ("predict", 0) if job.model else (job.training.learner, job.training.most_steps)
        self._database.insert(
            "jobs", id=job.id, submitter=job.submitter, signed=signed.pack(), state=JobState.AWAITING_CONSENT,
            learner=learner, rows=job.rows, steps=steps, submitted_at=time.time(),
        )  # fmt: skip
        for table, owner in owners.items():
            self._database.insert("uses", job=job.id, table_id=table, owner=owner)

    def status(self, job_id: str, submitter: str) -> JobStatus:
        row = self._database.first(f"SELECT {_STATUS} FROM jobs WHERE id = ? AND submitter = ?", job_id, submitter)
        if not row:
            raise InputError(f"{submitter} has no job {job_id}. `warifu job list` shows the jobs.")
        return JobStatus(**row)

    def statuses(self, submitter: str) -> tuple[JobStatus, ...]:
        statement = f"SELECT {_STATUS} FROM jobs WHERE submitter = ? ORDER BY submitted_at DESC LIMIT ?"
        return tuple(JobStatus(**row) for row in self._database.query(statement, submitter, _MOST_LISTED))

    def signed_job(self, job_id: str) -> Signed:
        return Signed.unpack(self._database.column("SELECT signed FROM jobs WHERE id = ?", job_id)[0])

    def open_jobs(self, submitter: str) -> list[str]:
        statement = "SELECT DISTINCT job FROM uses JOIN jobs ON id = job WHERE submitter = ?"
        return self._database.column(statement, submitter)

    def open_jobs_on(self, table: str) -> list[str]:
        return self._database.column("SELECT job FROM uses WHERE table_id = ?", table)

    def in_state(self, state: JobState, before: float = float("inf")) -> list[str]:
        """Oldest first."""
        statement = "SELECT id FROM jobs WHERE state = ? AND submitted_at < ? ORDER BY submitted_at"
        return self._database.column(statement, state, before)

    def move(self, job_id: str, state: JobState, note: str = "", refused: bool = False) -> bool:
        """False if the job's state does not lead there."""
        with self._database.transaction():
            (job,) = self._database.query("SELECT state, submitter FROM jobs WHERE id = ?", job_id)
            if state not in NEXT_STATES[JobState(job["state"])]:
                return False
            self._database.query(
                "UPDATE jobs SET state = ?, note = ?, refused = ? WHERE id = ?", state, note, refused, job_id
            )
            self._inboxes.withdraw(job_id, "consent")
            if state.ended:
                uses = self._database.query("DELETE FROM uses WHERE job = ? RETURNING table_id, owner", job_id)
                for use in uses:
                    self._shelf.doom(use["table_id"], use["owner"])
                concerns = [job["submitter"], *(use["owner"] for use in uses)]
                self._audit.write(
                    job["submitter"], f"job {state}", f"job {job_id}", concerns, note if refused else None
                )
                self._database.on_commit(partial(self.on_end, job_id))
            self.changed.notify_all()
        return True

    def refuse(self, job_id: str, reason: str) -> None:
        self.move(job_id, JobState.FAILED, reason, refused=True)

    def note(self, job_id: str, note: str) -> None:
        self._database.query("UPDATE jobs SET note = ? WHERE id = ?", note, job_id)

    def restart(self, job_id: str, note: str) -> None:
        """Drop what an earlier attempt released."""
        with self._database.transaction():
            statement = "UPDATE jobs SET step = 0, note = ? WHERE id = ? AND state = ? RETURNING 1"
            if self._database.query(statement, note, job_id, JobState.RUNNING):
                self._database.query("DELETE FROM releases WHERE job = ?", job_id)

    def add_release(self, job_id: str, parts: dict[str, Released]) -> None:
        slowest = max(parts.values(), key=lambda part: part.seconds)
        with self._database.transaction():
            statement = "UPDATE jobs SET step = ?, train_seconds = ?, note = '' WHERE id = ? AND state = ? RETURNING 1"
            if self._database.query(statement, slowest.step, slowest.seconds, job_id, JobState.RUNNING):
                self._database.insert("releases", job=job_id, shares=pack({n: p.sealed for n, p in parts.items()}))
                if slowest.final:
                    self.move(job_id, JobState.DONE)

    def releases(self, job_id: str, after: int) -> tuple[Release, ...]:
        statement = "SELECT serial, shares FROM releases WHERE job = ? AND serial > ? ORDER BY serial LIMIT ?"
        rows = self._database.query(statement, job_id, after, _MOST_RELEASES_A_REPLY)
        return tuple(Release(serial=row["serial"], shares=unpack(dict[str, bytes], row["shares"])) for row in rows)
