"""The coordinator's record of jobs, and of what they released."""

import time
from collections.abc import Callable
from functools import partial

from ...party.database import Database
from ...schemas.control import Release
from ...schemas.errors import InputError
from ...schemas.federation import Federation
from ...schemas.jobs import NEXT_STATES, JobRecord, JobState, JobStatus
from ...schemas.rounds import Released
from ...schemas.wire import Signed, pack, unpack
from .audit import Audit
from .inboxes import Inboxes
from .tables import Shelf

MAX_OPEN_JOBS_PER_USER = 100
KEPT_DAYS = 90
"""A job and its result, after its end."""
_STATUS = ", ".join(name for name in JobStatus.model_fields if name != "refusal")
_MAX_LISTED = 1000
_MAX_RELEASES_PER_REPLY = 500


class Ledger:
    def __init__(self, database: Database, audit: Audit, inboxes: Inboxes, shelf: Shelf) -> None:
        self._database, self._audit, self._inboxes, self._shelf = database, audit, inboxes, shelf
        self.changed = database.condition()
        self.on_end: Callable[[str], None] = lambda _: None
        database.query("UPDATE jobs SET state = ? WHERE state = ?", JobState.QUEUED, JobState.RUNNING)

    def _add(self, job: JobRecord | Federation, signed: Signed, learner: str, steps: int) -> None:
        if self._database.first("SELECT 1 FROM jobs WHERE id = ?", job.id):
            raise InputError(f"Another job has the id {job.id}.")
        if len(self.open_jobs(job.submitter)) >= MAX_OPEN_JOBS_PER_USER:
            raise InputError(f"{job.submitter} has {MAX_OPEN_JOBS_PER_USER} unfinished jobs. Wait, or cancel some.")
        self._database.insert(
            "jobs", id=job.id, submitter=job.submitter, signed=signed.pack(), state=JobState.AWAITING_CONSENT,
            learner=learner, rows=job.rows, steps=steps, submitted_at=time.time(),
            federated=isinstance(job, Federation),
        )  # fmt: skip

    def add_job(self, job: JobRecord, signed: Signed, owners: dict[str, str]) -> None:
        """`owners` has each table's. The job starts by awaiting consent."""
        self._add(job, signed, *(("predict", 0) if job.model else (job.training.learner, job.training.most_steps)))
        for table, owner in owners.items():
            self._database.insert("uses", job=job.id, table_id=table, owner=owner)

    def add_federation(self, job: Federation, signed: Signed) -> None:
        self._add(job, signed, job.plan.strategy, job.plan.merges)
        self.move(job.id, JobState.QUEUED)

    def status(self, job_id: str, submitter: str) -> JobStatus:
        row = self._database.first(f"SELECT {_STATUS} FROM jobs WHERE id = ? AND submitter = ?", job_id, submitter)
        if not row:
            raise InputError(f"{submitter} has no job {job_id}. `warifu job list` shows the jobs.")
        return JobStatus(**row)

    def statuses(self, submitter: str) -> tuple[JobStatus, ...]:
        statement = f"SELECT {_STATUS} FROM jobs WHERE submitter = ? ORDER BY submitted_at DESC LIMIT ?"
        return tuple(JobStatus(**row) for row in self._database.query(statement, submitter, _MAX_LISTED))

    def signed_job(self, job_id: str) -> Signed:
        return Signed.unpack(self._database.column("SELECT signed FROM jobs WHERE id = ?", job_id)[0])

    def open_jobs(self, submitter: str) -> list[str]:
        statement = "SELECT id FROM jobs WHERE submitter = ? AND state IN (?, ?, ?)"
        return self._database.column(statement, submitter, *(state for state in JobState if not state.ended))

    def open_jobs_on(self, table: str) -> list[str]:
        return self._database.column("SELECT job FROM uses WHERE table_id = ?", table)

    def in_state(self, state: JobState, before: float = float("inf")) -> list[str]:
        """Oldest first."""
        statement = "SELECT id FROM jobs WHERE state = ? AND submitted_at < ? ORDER BY submitted_at"
        return self._database.column(statement, state, before)

    def next_queued(self, federated: bool) -> str | None:
        """The oldest of those whose submitter has the fewest running, and then has waited longest for a turn."""
        row = self._database.first(
            "SELECT id FROM jobs AS queued WHERE state = ?1 AND federated = ?2 ORDER BY "
            "(SELECT count(*) FROM jobs WHERE submitter = queued.submitter AND state = ?3), "
            "(SELECT max(moved_at) FROM jobs WHERE submitter = queued.submitter AND state != ?1), submitted_at LIMIT 1",
            JobState.QUEUED, federated, JobState.RUNNING,
        )  # fmt: skip
        return row["id"] if row else None

    def move(self, job_id: str, state: JobState, note: str = "", refused: bool = False) -> bool:
        """False if the job's state does not lead there."""
        with self._database.transaction():
            (job,) = self._database.query("SELECT state, submitter FROM jobs WHERE id = ?", job_id)
            if state not in NEXT_STATES[JobState(job["state"])]:
                return False
            self._database.query(
                "UPDATE jobs SET state = ?, note = ?, refused = ?, moved_at = ? WHERE id = ?",
                state,
                note,
                refused,
                time.time(),
                job_id,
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
        self._database.query(
            "UPDATE jobs SET note = ? WHERE id = ? AND state IN (?, ?)",
            note,
            job_id,
            JobState.AWAITING_CONSENT,
            JobState.RUNNING,
        )

    def progress(self, job_id: str, version: int) -> None:
        """Of a federated job."""
        statement = "UPDATE jobs SET step = ?, note = '', train_seconds = ? - moved_at WHERE id = ? AND state = ?"
        self._database.query(statement, version, time.time(), job_id, JobState.RUNNING)

    def add_trouble(self, job: Federation, gateway: str, text: str) -> None:
        with self._database.transaction():
            if self._database.insert("troubles", "IGNORE", job=job.id, gateway=gateway, text=text):
                self._database.query("UPDATE jobs SET troubles = troubles + 1 WHERE id = ?", job.id)
                self._audit.write(gateway, "update", f"job {job.id}", [job.submitter], text, gateway)

    def troubles(self, job_id: str) -> dict[str, str]:
        """Each gateway's first."""
        return dict(map(tuple, self._database.query("SELECT gateway, text FROM troubles WHERE job = ?", job_id)))

    def add_shares(self, job_id: str, shares: dict[str, bytes]) -> None:
        self._database.insert("releases", job=job_id, shares=pack(shares))

    def step(self, job_id: str) -> int:
        return self._database.column("SELECT step FROM jobs WHERE id = ?", job_id)[0]

    def counts(self) -> dict[JobState, int]:
        found = dict(map(tuple, self._database.query("SELECT state, count(*) FROM jobs GROUP BY state")))
        return {state: found.get(state, 0) for state in JobState}

    def expire(self) -> None:
        ended = "SELECT id FROM jobs WHERE state IN (?, ?, ?) AND moved_at < ?"
        values = *(state for state in JobState if state.ended), time.time() - KEPT_DAYS * 86400
        with self._database.transaction():
            for table, column in (("releases", "job"), ("troubles", "job"), ("jobs", "id")):
                self._database.query(f"DELETE FROM {table} WHERE {column} IN ({ended})", *values)

    def add_release(self, job_id: str, parts: dict[str, Released]) -> None:
        slowest = max(parts.values(), key=lambda part: part.seconds)
        with self._database.transaction():
            statement = "UPDATE jobs SET step = ?, train_seconds = ?, note = '' WHERE id = ? AND state = ? RETURNING 1"
            if self._database.query(statement, slowest.step, slowest.seconds, job_id, JobState.RUNNING):
                self.add_shares(job_id, {worker: part.sealed for worker, part in parts.items()})
                if slowest.final:
                    self.move(job_id, JobState.DONE)

    def releases(self, job_id: str, after: int) -> tuple[Release, ...]:
        statement = "SELECT serial, shares FROM releases WHERE job = ? AND serial > ? ORDER BY serial LIMIT ?"
        rows = self._database.query(statement, job_id, after, _MAX_RELEASES_PER_REPLY)
        return tuple(Release(serial=row["serial"], shares=unpack(dict[str, bytes], row["shares"])) for row in rows)
