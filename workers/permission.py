"""A worker's own judgement of whether a job may run. It takes the coordinator's word for nothing."""

import time
from dataclasses import dataclass

from ..learning.programs.admission import check_job, consent_covers
from ..learning.programs.registry import program_of
from ..learning.programs.sdcd import Sdcd
from ..party.keys import Keyring, digest
from ..party.roster import Roster
from ..schemas.consent import Consent
from ..schemas.control import PrepareAttempt
from ..schemas.errors import InputError, NotPermittedError
from ..schemas.jobs import JobRecord, Table, TableUse
from .store import ShareStore


@dataclass(frozen=True)
class Permission:
    """Checks a job's signature, its tables, its limits, and each owner's consent."""

    keyring: Keyring
    roster: Roster
    store: ShareStore

    def verified(self, request: PrepareAttempt, at: float | None = None) -> JobRecord:
        """Return the job of a request, or refuse it. A consent that allows it is charged for it, once.

        `at` is when the attempt began, since a consent that expires during a job does not end it.
        """
        job = self.keyring.verify(JobRecord, request.job)
        if job.submitter != request.job.signer:
            raise NotPermittedError("The job is not signed by its submitter.")
        self.roster.check(self.keyring.member(job.submitter))

        tables = [(use, self._table_of(use)) for use in job.inputs.tables]
        is_sdcd = isinstance(program_of(job.spec), Sdcd)
        for _, table in tables:
            if table.sdcd != is_sdcd:
                error = NotPermittedError("The papers' protocol runs only on a file that was divided for it.")
                raise error.concerning(table.owner)

        foreign = [(use, table) for use, table in tables if table.owner != job.submitter]
        check_job(job, [use for use, _ in foreign])
        for use, table in foreign:
            if not self._spend_consent(request, job, use, table, at or time.time()):
                cause = f"{self.keyring.name} has no valid consent of {table.owner} to job {job.id} of {job.submitter}."
                raise NotPermittedError(cause).concerning(table.owner)
        return job

    def _table_of(self, use: TableUse) -> Table:
        """Return the stored table that a job names, after checking that the job describes it truly."""
        table, version = self.store.find(use.table)
        rows = table.rows - len(self.store.rows_without_target(table, use))
        has_columns = all(column < table.columns for column in use.columns)
        if (version, rows, table.bound) != (use.version, use.rows, use.bound) or not has_columns:
            raise InputError(f"Table {table.id} is not the one that the job describes.")
        return table

    def _spend_consent(self, request: PrepareAttempt, job: JobRecord, use: TableUse, table: Table, at: float) -> bool:
        """Charge the job to a consent of the table's owner, and return whether there was one with room for it."""
        if not table.path or self.roster.is_removed(table.owner):
            return False
        job_digest = digest(request.job.content)
        submitter = self.keyring.member(job.submitter)
        consents = [self.keyring.verify(Consent, signed) for signed in request.consents if signed.signer == table.owner]
        return any(
            consent_covers(consent, job, job_digest, submitter, use, at)
            and not self.roster.is_revoked(consent.id, table.owner)
            and self.store.spend(table.id, consent.id, job_digest, consent.jobs)
            for consent in consents
        )
