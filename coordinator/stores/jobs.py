"""The record of each job: its state and progress, the tables that it uses, and what it has released.

The signed job is kept as bytes and never read here, so a job in an older format stays on record like any other.
"""

import math
import time
from collections.abc import Mapping
from typing import NamedTuple

from ...party.database import Database, Row
from ...schemas.control import JobList, Release
from ...schemas.errors import InputError
from ...schemas.jobs import JobState, JobStatus
from ...schemas.refusals import Refusal
from ...schemas.wire import Signed, pack, unpack
from ...schemas.wording import action, for_command_line, phrase, worded
from . import retention

MAX_OPEN_JOBS_PER_USER = 100
MAX_RUNNING_JOBS = 2
MAX_RUNNING_FEDERATED_JOBS = 4
_MAX_LISTED = 1000
_MAX_RELEASES_PER_REPLY = 500

_OPEN_STATES = tuple(state for state in JobState if not state.ended)
_ENDED_STATES = tuple(state for state in JobState if state.ended)
_SELECT_STATUS = f"SELECT {', '.join(name for name in JobStatus.model_fields if name != 'seconds_left')} FROM jobs"
_MAY_START = (
    f"(queued.gives_way OR NOT EXISTS (SELECT 1 FROM jobs WHERE state = '{JobState.RUNNING}' AND NOT gives_way))"
)
"""Jobs that never give way may hold only one place between them."""


class JobSummary(NamedTuple):
    """What a list of jobs shows of one, apart from its progress."""

    id: str
    submitter: str
    learner: str
    rows: int
    steps: int
    federated: bool
    gives_way: bool = True


class CurrentState(NamedTuple):
    """A job's state, and whose job it is."""

    state: JobState
    submitter: str


class UsedTable(NamedTuple):
    """A table that an unfinished job reads."""

    id: str
    owner: str


class ForeignUse(NamedTuple):
    """An unfinished job's use of a table that is not its submitter's."""

    job: str
    submitter: str
    table: str
    consent_revoked: bool


class JobStore:
    """Owns the tables `jobs`, `uses`, `troubles` and `releases`. Only `JobLifecycle` changes a job's state."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.changed = database.condition()
        """Notified when a job changes its state."""
        self._first_reports: dict[str, tuple[float, int]] = {}
        """For each running job, the time and the step of its first report since it began to run."""

    # Jobs and their states.

    def add(self, job: JobSummary, signed: Signed) -> None:
        """Record a new job as awaiting consent, or refuse it if its id is taken or its submitter has too many."""
        if self._database.first("SELECT 1 FROM jobs WHERE id = ?", job.id):
            raise InputError(f"Another job has the id {job.id}.")
        if len(self.open_jobs_of(job.submitter)) >= MAX_OPEN_JOBS_PER_USER:
            raise InputError(
                f"{job.submitter} has {MAX_OPEN_JOBS_PER_USER} unfinished jobs.", remedy="Wait, or cancel some."
            )
        self._database.insert(
            "jobs",
            id=job.id,
            submitter=job.submitter,
            signed=signed.pack(),
            state=JobState.AWAITING_CONSENT,
            learner=job.learner,
            rows=job.rows,
            steps=job.steps,
            submitted_at=time.time(),
            federated=job.federated,
            gives_way=job.gives_way,
        )

    def signed_job(self, job_id: str) -> Signed:
        (packed,) = self._database.column("SELECT signed FROM jobs WHERE id = ?", job_id)
        return Signed.unpack(packed)

    def status(self, job_id: str, submitter: str) -> JobStatus:
        """Return a job's status, or refuse unless this user submitted it."""
        row = self._database.first(f"{_SELECT_STATUS} WHERE id = ? AND submitter = ?", job_id, submitter)
        if row is None:
            raise InputError(
                f"{submitter} has no job {job_id}.", remedy=phrase("{} shows the jobs.", action("job list"))
            )
        return self._status(row)

    def page(self, submitter: str | None, after: str | None) -> JobList:
        """Return a user's jobs, or without one all users' unfinished jobs, from the one after this on."""
        whose = "submitter = ?" if submitter else "state IN (?, ?, ?)"
        later = "AND (submitted_at, id) < (SELECT submitted_at, id FROM jobs WHERE id = ?)" if after else ""
        values = [*([submitter] if submitter else _OPEN_STATES), *([after] if after else []), _MAX_LISTED + 1]
        statement = f"{_SELECT_STATUS} WHERE {whose} {later} ORDER BY submitted_at DESC, id DESC LIMIT ?"
        rows = self._database.query(statement, *values)
        return JobList(jobs=tuple(map(self._status, rows[:_MAX_LISTED])), more=len(rows) > _MAX_LISTED)

    def _status(self, row: Row) -> JobStatus:
        fields = dict(row)
        if fields["refusal"] is not None:
            fields["refusal"] = Refusal.unpack(fields["refusal"])
        status = JobStatus(**fields)
        if status.state is JobState.QUEUED:
            return status.replace(note=self._why_queued(status))
        reported_at, first_step = self._first_reports.get(status.id, (0.0, status.step))
        if status.step <= first_step:
            return status
        pace = (time.monotonic() - reported_at) / (status.step - first_step)
        return status.replace(seconds_left=pace * max(status.steps - status.step, 0))

    def _why_queued(self, status: JobStatus) -> str:
        """Return what a queued job waits for, or nothing if it is about to start."""
        if not self._database.first(f"SELECT 1 FROM jobs AS queued WHERE id = ? AND {_MAY_START}", status.id):
            return "Waits for another job under the papers' protocol. Only one runs at a time."
        statement = "SELECT count(*) FROM jobs WHERE state = ? AND federated = ?"
        running, queued = (
            self._database.column(statement, state, status.is_federated)[0]
            for state in (JobState.RUNNING, JobState.QUEUED)
        )
        if running < (MAX_RUNNING_FEDERATED_JOBS if status.is_federated else MAX_RUNNING_JOBS):
            return ""
        begun = "It has given way to another user's job. " if status.step and not status.is_federated else ""
        return f"{begun}Waits for a place: all {running} are taken, and the queue has {queued:,}."

    def submitter_of(self, job_id: str) -> str | None:
        """Return whose a job is, if there is such a job."""
        return next(iter(self._database.column("SELECT submitter FROM jobs WHERE id = ?", job_id)), None)

    def current_state(self, job_id: str) -> CurrentState:
        (row,) = self._database.query("SELECT state, submitter FROM jobs WHERE id = ?", job_id)
        return CurrentState(JobState(row["state"]), row["submitter"])

    def set_state(self, job_id: str, state: JobState, refusal: Refusal | None) -> None:
        """Record a job's new state, with the reason if it has failed, and wake those who wait for a change."""
        note = worded(refusal.text, for_command_line) if refusal else ""
        refused = refusal is not None and refusal.category == "not-permitted"
        packed = refusal.pack() if refusal else None
        statement = "UPDATE jobs SET state = ?, note = ?, refused = ?, refusal = ?, moved_at = ? WHERE id = ?"
        with self.changed:
            self._database.query(statement, state, note, refused, packed, time.time(), job_id)
            self._first_reports.pop(job_id, None)
            self.changed.notify_all()

    def requeue_running(self) -> None:
        """Queue again the jobs that were running when the coordinator last stopped."""
        self._database.query("UPDATE jobs SET state = ? WHERE state = ?", JobState.QUEUED, JobState.RUNNING)

    def expire(self) -> None:
        """Delete the jobs that ended long ago, with their results."""
        old_jobs = "SELECT id FROM jobs WHERE state IN (?, ?, ?) AND moved_at < ?"
        values = (*_ENDED_STATES, retention.days_ago(retention.JOB_DAYS))
        with self._database.transaction():
            self._database.query(f"DELETE FROM releases WHERE job IN ({old_jobs})", *values)
            self._database.query(f"DELETE FROM troubles WHERE job IN ({old_jobs})", *values)
            self._database.query(f"DELETE FROM jobs WHERE id IN ({old_jobs})", *values)

    # Finding jobs.

    def open_jobs_of(self, submitter: str) -> list[str]:
        """Return the ids of a user's unfinished jobs."""
        statement = "SELECT id FROM jobs WHERE submitter = ? AND state IN (?, ?, ?)"
        return self._database.column(statement, submitter, *_OPEN_STATES)

    def open_jobs_on(self, table_id: str) -> list[str]:
        """Return the ids of the unfinished jobs that use a table."""
        return self._database.column("SELECT job FROM uses WHERE table_id = ?", table_id)

    def awaiting_consent(self, submitted_before: float = math.inf) -> list[str]:
        """Return the ids of the jobs that await consent, oldest first."""
        statement = "SELECT id FROM jobs WHERE state = ? AND submitted_at < ? ORDER BY submitted_at"
        return self._database.column(statement, JobState.AWAITING_CONSENT, submitted_before)

    def outdated(self) -> list[str]:
        """Return the ids of the unfinished jobs that a migration has marked as being in an older format."""
        statement = "SELECT id FROM jobs WHERE state IN (?, ?, ?) AND outdated ORDER BY submitted_at"
        return self._database.column(statement, *_OPEN_STATES)

    def ended_federated(self) -> dict[str, float]:
        """Return when each finished federated job ended, by its id."""
        statement = "SELECT id, moved_at FROM jobs WHERE federated AND state IN (?, ?, ?)"
        return {row["id"]: row["moved_at"] for row in self._database.query(statement, *_ENDED_STATES)}

    def next_queued(self, federated: bool) -> str | None:
        """Return the id of the queued job whose turn it is.

        The turn goes to the submitter with the fewest running jobs, and among equals to the one who has waited longest
        since their last turn. Of that submitter's jobs, the oldest goes first.
        """
        statement = (
            f"SELECT id FROM jobs AS queued WHERE state = ?1 AND federated = ?2 AND {_MAY_START} ORDER BY "
            "(SELECT count(*) FROM jobs WHERE submitter = queued.submitter AND state = ?3), "
            "(SELECT max(moved_at) FROM jobs WHERE submitter = queued.submitter AND (state != ?1 OR step)), "
            "submitted_at LIMIT 1"
        )
        row = self._database.first(statement, JobState.QUEUED, federated, JobState.RUNNING)
        return row["id"] if row else None

    def holds_others_up(self, job_id: str) -> bool:
        """Return whether a job on shares is queued whose submitter has fewer running than this one's."""
        running = "(SELECT count(*) FROM jobs WHERE state = ?1 AND NOT federated AND submitter = {}.submitter)"
        statement = (
            "SELECT 1 FROM jobs AS queued, jobs AS own WHERE queued.state = ?2 AND NOT queued.federated "
            f"AND {_MAY_START} AND own.id = ?3 AND {running.format('queued')} < {running.format('own')} LIMIT 1"
        )
        return self._database.first(statement, JobState.RUNNING, JobState.QUEUED, job_id) is not None

    def counts(self) -> dict[JobState, int]:
        """Return how many jobs are in each state."""
        counts = dict.fromkeys(JobState, 0)
        for state, count in self._database.query("SELECT state, count(*) FROM jobs GROUP BY state"):
            counts[JobState(state)] = count
        return counts

    # The tables that unfinished jobs use.

    def add_use(self, job_id: str, table: UsedTable) -> None:
        self._database.insert("uses", job=job_id, table_id=table.id, owner=table.owner)

    def set_consent(self, job_id: str, table_id: str, consent_id: str) -> None:
        """Record the consent under which a job uses a table."""
        self._database.query("UPDATE uses SET consent = ? WHERE job = ? AND table_id = ?", consent_id, job_id, table_id)

    def end_uses(self, job_id: str) -> list[UsedTable]:
        """Record that a job needs its tables no longer, and return them."""
        with self._database.transaction():
            rows = self._database.query("SELECT table_id, owner FROM uses WHERE job = ?", job_id)
            self._database.query("DELETE FROM uses WHERE job = ?", job_id)
        return [UsedTable(row["table_id"], row["owner"]) for row in rows]

    def foreign_uses(self) -> list[ForeignUse]:
        """Return every use of a table by an unfinished job of someone other than its owner."""
        statement = (
            "SELECT job, submitter, uses.table_id, revoked FROM uses JOIN jobs ON jobs.id = job "
            "LEFT JOIN consents ON consents.id = consent WHERE uses.owner != submitter"
        )
        return [
            ForeignUse(row["job"], row["submitter"], row["table_id"], bool(row["revoked"]))
            for row in self._database.query(statement)
        ]

    # Progress.

    def set_note(self, job_id: str, note: str) -> None:
        """Show whom a running job, or one that awaits consent, is waiting for."""
        statement = "UPDATE jobs SET note = ? WHERE id = ? AND state IN (?, ?)"
        text = worded(note, for_command_line)
        self._database.query(statement, text, job_id, JobState.AWAITING_CONSENT, JobState.RUNNING)

    def step(self, job_id: str) -> int:
        """Return the last step that a job has reported."""
        return self._database.column("SELECT step FROM jobs WHERE id = ?", job_id)[0]

    def set_step(self, job_id: str, step: int, train_seconds: float) -> bool:
        """Record a job's progress if it is still running, and return whether it is."""
        statement = "UPDATE jobs SET step = ?, train_seconds = ?, note = '' WHERE id = ? AND state = ?"
        return self._report(job_id, statement, step, train_seconds)

    def set_version(self, job_id: str, version: int) -> None:
        """Record the progress of a federated job, whose steps are the versions of its model."""
        statement = "UPDATE jobs SET step = ?, note = '', train_seconds = ? - moved_at WHERE id = ? AND state = ?"
        self._report(job_id, statement, version, time.time())

    def _report(self, job_id: str, statement: str, step: int, seconds: float) -> bool:
        with self._database.transaction():
            is_running = self._database.change(statement, step, seconds, job_id, JobState.RUNNING)
            if is_running:
                self._first_reports.setdefault(job_id, (time.monotonic(), step))
        return is_running

    def add_trouble(self, job_id: str, gateway: str, text: str) -> bool:
        """Record the first trouble that a gateway reports in a job, and return whether this was the first."""
        with self._database.transaction():
            is_first = self._database.insert("troubles", "IGNORE", job=job_id, gateway=gateway, text=text)
            if is_first:
                self._database.query("UPDATE jobs SET troubles = troubles + 1 WHERE id = ?", job_id)
        return is_first

    def troubles(self, job_id: str) -> dict[str, str]:
        """Return the first trouble that each gateway reported in a job."""
        rows = self._database.query("SELECT gateway, text FROM troubles WHERE job = ?", job_id)
        return {row["gateway"]: row["text"] for row in rows}

    # Releases.

    def add_release(self, job_id: str, shares: Mapping[str, bytes]) -> None:
        """Keep each worker's share of one release, which is sealed to the submitter."""
        self._database.insert("releases", job=job_id, shares=pack(shares))

    def releases(self, job_id: str, after: int) -> tuple[Release, ...]:
        """Return a job's next releases after a serial."""
        statement = "SELECT serial, shares FROM releases WHERE job = ? AND serial > ? ORDER BY serial LIMIT ?"
        rows = self._database.query(statement, job_id, after, _MAX_RELEASES_PER_REPLY)
        return tuple(Release(serial=row["serial"], shares=unpack(dict[str, bytes], row["shares"])) for row in rows)
