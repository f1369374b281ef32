"""Holds a job back until each owner has consented. The workers then check that for themselves."""

import time

from ...party.database import Database
from ...party.keys import Keyring, digest
from ...schemas.consent import Consent, Terms, request_id
from ...schemas.errors import InputError, NotPermittedError
from ...schemas.jobs import JobRecord, JobState, TableUse
from ...schemas.wire import Signed, short
from .catalogue import Catalogue
from .inboxes import QUESTION_DAYS, Inboxes
from .jobs import Ledger


class Consents:
    def __init__(
        self, database: Database, keyring: Keyring, catalogue: Catalogue, inboxes: Inboxes, ledger: Ledger
    ) -> None:
        self._database, self._keyring, self._catalogue = database, keyring, catalogue
        self._inboxes, self._ledger = inboxes, ledger

    def add(self, owner: str, signed: Signed) -> Consent:
        consent = self._keyring.verify(Consent, short(signed))
        if signed.signer != owner or not self._catalogue.where(
            owner, "secret AND id = ?2 AND owner = ?1", consent.table
        ):
            raise NotPermittedError("Only its owner can consent to training on a table.")
        if not self._database.insert(
            "consents", "IGNORE", id=consent.id, table_id=consent.table, owner=owner, user=consent.user,
            signed=signed.pack(), standing=isinstance(consent.scope, Terms),
        ):  # fmt: skip
            raise InputError(f"Another consent has the id {consent.id}.")
        return consent

    def revoke(self, owner: str, consent: str) -> str:
        """Returns whom it was given to."""
        statement = "UPDATE consents SET revoked = 1 WHERE id = ? AND owner = ? RETURNING user, table_id"
        if not (row := self._database.first(statement, consent, owner)):
            raise InputError(f"{owner} has given no grant {consent[:40]!r}. `warifu grant list` shows the grants.")
        self.settle_waiting(row["table_id"])
        return row["user"]

    def of_job(self, job_id: str) -> tuple[Signed, ...]:
        statement = "SELECT signed FROM uses JOIN consents ON id = consent WHERE job = ?"
        return tuple(map(Signed.unpack, self._database.column(statement, job_id)))

    def settle(self, job_id: str) -> None:
        """Queue the job if every table is covered, and else ask the owners who have yet to answer."""
        signed = self._ledger.signed_job(job_id)
        job, job_digest = JobRecord.unpack(signed.content), digest(signed.content)
        covering: dict[str, str | None] = {}
        lacking: dict[str, list[str]] = {}
        for use in job.tables:
            for found in self._catalogue.where(job.submitter, "secret AND id = ?2 AND owner != ?1", use.table):
                covering[use.table] = self._covering(job, job_digest, use)
                if not covering[use.table]:
                    lacking.setdefault(found["owner"], []).append(found["path"])
        for owner in set(self._inboxes.asked(job_id, "consent")) - set(lacking):
            self._inboxes.remove(request_id(job_digest, owner))
        for owner, paths in lacking.items():
            text = f"{job.submitter} asks to train a model ({job.training.learner}) on {', '.join(paths)}."
            self._inboxes.post(owner, "consent", job.submitter, paths[0], text, job_id, request_id(job_digest, owner))
        if lacking:
            self._ledger.note(job_id, f"Waiting for the consent of {', '.join(sorted(lacking))}.")
        elif self._ledger.move(job_id, JobState.QUEUED):
            # A grant is spent only now, so that a job which another owner declines costs nothing.
            for table, consent in covering.items():
                self._database.query(
                    "UPDATE uses SET consent = ? WHERE job = ? AND table_id = ?", consent, job_id, table
                )
                self._database.query("UPDATE consents SET jobs_used = jobs_used + 1 WHERE id = ?", consent)

    def _covering(self, job: JobRecord, job_digest: bytes, use: TableUse) -> str | None:
        statement = (
            "SELECT signed, jobs_used FROM consents WHERE table_id = ? AND user = ? AND NOT revoked ORDER BY standing"
        )
        submitter = self._keyring.member(job.submitter)
        for row in self._database.query(statement, use.table, job.submitter):
            consent = Consent.unpack(Signed.unpack(row["signed"]).content)
            if row["jobs_used"] < consent.jobs and consent.covers(job, job_digest, submitter, use, time.time()):
                return consent.id
        return None

    def settle_waiting(self, table: str) -> None:
        on_table = self._ledger.open_jobs_on(table)
        for job_id in self._ledger.in_state(JobState.AWAITING_CONSENT):
            if job_id in on_table:
                self.settle(job_id)

    def end_lost_access(self, reason: str) -> None:
        """Stop each job whose submitter can no longer see one of its tables, or whose consent was revoked."""
        for use in self._database.query(
            "SELECT job, uses.table_id, submitter, revoked FROM uses JOIN jobs ON jobs.id = job "
            "LEFT JOIN consents ON consents.id = consent WHERE uses.owner != submitter"
        ):
            found = self._catalogue.where(use["submitter"], "secret AND id = ?2", use["table_id"])
            if use["revoked"] or not (found and found[0].access):
                self._ledger.refuse(use["job"], reason)

    def expire(self) -> None:
        for job_id in self._ledger.in_state(JobState.AWAITING_CONSENT, time.time() - QUESTION_DAYS * 86400):
            self._ledger.refuse(job_id, f"Not every owner answered within {QUESTION_DAYS} days.")
