"""A worker's own judgement of whether a job may run. It takes the coordinator's word for nothing."""

import time
from dataclasses import dataclass

from ..learning.programs.admission import check_job, consent_covers
from ..learning.programs.inputs import rescaling_purpose
from ..learning.programs.registry import program_of
from ..learning.programs.sdcd import Sdcd
from ..party import contexts
from ..party.keys import Keyring, digest
from ..party.ledger import Account, Ledger
from ..party.roster import Roster
from ..schemas.budgets import Charge
from ..schemas.consent import Consent
from ..schemas.control import PrepareAttempt
from ..schemas.errors import InputError, NotPermittedError
from ..schemas.jobs import JobRecord, Table, TableUse, key_places
from ..schemas.wire import pack
from .store import ShareStore


@dataclass(frozen=True)
class Permission:
    """Checks a job's signature, its tables, its limits, and each owner's consent and budget."""

    keyring: Keyring
    roster: Roster
    store: ShareStore
    ledger: Ledger

    def admitted(self, request: PrepareAttempt) -> JobRecord:
        """Return the job of a request, or refuse it. Its consents and its tables' budgets are charged for it, once."""
        job, consents = self.verified(request, time.time())
        job_digest = digest(request.job.content)
        charge = Charge(
            job_digest=job_digest,
            job=job.id,
            submitter=job.submitter,
            at=time.time(),
            kind=program_of(job.spec).label,
            purpose=job.purpose,
            rho=job.release.rho,
            exact=not job.release.is_private,
        )
        self.ledger.charge(
            [
                (Account(use.owner, use.path), charge)
                if use.owner
                else (Account(job.submitter, use.path), charge.replace(rho=0))
                for use in job.inputs.tables
                if use.path
            ]
        )
        if job.release.keep_shared:
            for owner, consent in consents:
                self.store.models.tie(job, owner, consent)
        return job

    def verified(self, request: PrepareAttempt, at: float) -> tuple[JobRecord, list[tuple[str, Consent]]]:
        """Return the job of a request with each owner's consent to it, or refuse it.

        `at` is when the attempt began, since a consent that expires during a job does not end it.
        """
        job = self.keyring.verify(JobRecord, request.job)
        if job.submitter != request.job.signer:
            raise NotPermittedError("The job is not signed by its submitter.")
        self.roster.check(self.keyring.member(job.submitter))

        tables = [(use, self._table_of(job, use)) for use in job.inputs.tables]
        is_sdcd = isinstance(program_of(job.spec), Sdcd)
        for _, table in tables:
            if table.sdcd != is_sdcd:
                error = NotPermittedError("The papers' protocol runs only on a file that was divided for it.")
                raise error.concerning(table.owner)

        check_job(job, {table.id: table.owner for _, table in tables})
        consents = []
        for use, table in tables:
            if not use.owner:
                continue
            consent = self._spend_consent(request, job, use, table, at)
            if not consent:
                cause = f"{self.keyring.name} has no valid consent of {table.owner} to job {job.id} of {job.submitter}."
                raise NotPermittedError(cause).concerning(table.owner)
            self._check_rescaling(job, use)
            consents.append((table.owner, consent))
        return job, consents

    def _check_rescaling(self, job: JobRecord, use: TableUse) -> None:
        """Refuse a share of the rescaling other than the one that the table's owner is shown."""
        name = self.keyring.name
        context = contexts.attached(job.id, rescaling_purpose(use.table))
        share = self.keyring.unseal(job.submitter, context, (use.rescaling or {}).get(name, b""))
        sealed_salt = use.rescaling_salts.get(name, b"")
        salt = self.keyring.unseal(job.submitter, contexts.rescaling_salt(job.id, use.table), sealed_salt)
        if digest(pack((share, salt))) != use.rescaling_digests.get(name):
            cause = f"Job {job.id} rescales {use.path} otherwise than it shows the owner."
            raise NotPermittedError(cause).concerning(use.owner or job.submitter)

    def _table_of(self, job: JobRecord, use: TableUse) -> Table:
        """Return the stored table that a job names, after checking that the job describes it truly."""
        table, version = self.store.find(use.table)
        rows = table.rows - len(self.store.rows_without_target(table, use))
        has_columns = all(column < table.columns for column in use.stored_columns)
        key = key_places(table.key_column)
        keys_read = sum(column in key for column in use.stored_columns)
        if use.key_column not in (None, table.key_column) or keys_read != len(key_places(use.key_column)):
            raise NotPermittedError(f"Only a join may read the key of table {table.id}.").concerning(table.owner)
        people = table.people if job.release.is_private else None
        stored = (version, rows, table.bound, table.path, people)
        if stored != (use.version, use.rows, use.bound, use.path, use.people) or not has_columns:
            raise InputError(f"Table {table.id} is not the one that the job describes.")
        return table

    def _spend_consent(
        self, request: PrepareAttempt, job: JobRecord, use: TableUse, table: Table, at: float
    ) -> Consent | None:
        """Count the job against a consent of the table's owner, and return it, if there is one with room."""
        if not table.path or self.roster.is_removed(table.owner):
            return None
        job_digest = digest(request.job.content)
        submitter = self.keyring.member(job.submitter)
        consents = [self.keyring.verify(Consent, signed) for signed in request.consents if signed.signer == table.owner]
        spent = (
            consent
            for consent in consents
            if consent_covers(consent, job, job_digest, submitter, use, at)
            and not self.roster.is_revoked(consent.id, table.owner)
            and self.store.spend(table.id, consent.id, job_digest, consent.jobs)
        )
        return next(spent, None)
