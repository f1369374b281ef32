"""A worker's own judgement of a job. It takes the coordinator's word for nothing."""

import time

from ..learning.limits import check_job
from ..party.keys import Keyring, digest
from ..party.roster import Roster
from ..schemas.consent import Consent
from ..schemas.control import PrepareAttempt
from ..schemas.errors import InputError, NotPermittedError
from ..schemas.jobs import JobRecord, Table, TableUse
from .store import ShareStore


class Permission:
    def __init__(self, keyring: Keyring, roster: Roster, store: ShareStore) -> None:
        self._keyring, self._roster, self._store = keyring, roster, store

    def verified(self, request: PrepareAttempt, at: float | None = None) -> JobRecord:
        """`at` is when the attempt began, since a consent that expires during a job does not end it."""
        job = self._keyring.verify(JobRecord, request.job)
        if job.submitter != request.job.signer:
            raise NotPermittedError("The job is not signed by its submitter.")
        self._roster.check(self._keyring.member(job.submitter))
        tables = [(use, self._described(use)) for use in job.tables]
        if any(table.divided != job.training.divided for _, table in tables):
            raise NotPermittedError("The papers' protocol runs only on a file that was divided for it.").concerning(
                tables[0][1].owner
            )
        foreign = [(use, table) for use, table in tables if table.owner != job.submitter]
        check_job(job, [use for use, _ in foreign])
        consents = [(signed.signer, self._keyring.verify(Consent, signed)) for signed in request.consents]
        job_digest, submitter = digest(request.job.content), self._keyring.member(job.submitter)
        for use, table in foreign:
            if (
                not table.path
                or self._roster.is_removed(table.owner)
                or not any(
                    signer == table.owner
                    and consent.covers(job, job_digest, submitter, use, at or time.time())
                    and not self._roster.is_revoked(consent.id, signer)
                    and self._store.spend(table.id, consent.id, job_digest, consent.jobs)
                    for signer, consent in consents
                )
            ):
                raise NotPermittedError(
                    f"{self._keyring.name} has no valid consent of {table.owner} to job {job.id} of {job.submitter}."
                ).concerning(table.owner)
        return job

    def _described(self, use: TableUse) -> Table:
        table, version = self._store.find(use.table)
        rows = table.rows - len(self._store.rows_without_target(table, use))
        if (version, rows, table.bound) != (use.version, use.rows, use.bound) or max(
            use.columns, default=0
        ) >= table.columns:
            raise InputError(f"Table {table.id} is not the one that the job describes.")
        return table
