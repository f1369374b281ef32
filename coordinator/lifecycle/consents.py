"""Holds a job back until each owner has consented, and stops it when a consent or an access ends.

The workers do not rely on this. Each checks the consents again for itself.
"""

import time

from ...learning.programs.admission import consent_covers
from ...learning.programs.registry import program_of
from ...party.keys import Keyring, digest
from ...schemas.consent import Consent, request_suffix
from ...schemas.errors import NotPermittedError
from ...schemas.jobs import JobRecord, JobState, TableUse
from ...schemas.wire import Signed, refuse_if_padded
from ..rights import Access
from ..stores import retention
from ..stores.consents import ConsentStore
from ..stores.inboxes import InboxStore
from ..stores.items import ItemStore
from ..stores.jobs import JobStore
from .jobs import JobLifecycle

_UNPREDICTABLE_BYTES = 4


class ConsentSettler:
    """Matches the jobs that use other people's tables with their owners' consents."""

    def __init__(
        self,
        keyring: Keyring,
        consents: ConsentStore,
        items: ItemStore,
        inboxes: InboxStore,
        jobs: JobStore,
        job_lifecycle: JobLifecycle,
    ) -> None:
        self._keyring = keyring
        self._consents = consents
        self._items = items
        self._inboxes = inboxes
        self._jobs = jobs
        self._job_lifecycle = job_lifecycle

    def add(self, owner: str, signed: Signed) -> Consent:
        """Record and return a consent, or refuse unless this user signed it and owns its table."""
        consent = self._keyring.verify(Consent, refuse_if_padded(signed))
        table = self._items.secret_table(owner, consent.table)
        if signed.signer != owner or table is None or table.owner != owner:
            raise NotPermittedError("Only its owner can consent to training on a table.")
        self._consents.add(consent, signed)
        return consent

    def revoke(self, owner: str, consent_id: str) -> str:
        """Revoke a consent, and return the user it was given to. Jobs that counted on it ask the owner again."""
        revoked = self._consents.revoke(owner, consent_id)
        self.settle_jobs_on(revoked.table)
        return revoked.user

    def settle(self, job_id: str) -> None:
        """Queue a waiting job if all its tables are covered, and otherwise ask the owners who have yet to answer."""
        signed = self._jobs.signed_job(job_id)
        job = JobRecord.unpack(signed.content)
        job_digest = digest(signed.content)
        consent_by_table: dict[str, str] = {}
        uncovered_paths: dict[str, list[str]] = {}
        for use in job.inputs.tables:
            table = self._items.secret_table(job.submitter, use.table)
            if table is None or table.owner == job.submitter:
                continue
            consent = self._covering_consent(job, job_digest, use)
            if consent:
                consent_by_table[use.table] = consent.id
            else:
                uncovered_paths.setdefault(table.owner, []).append(table.path)

        self._ask_owners(job, job_digest, uncovered_paths)
        if uncovered_paths:
            self._jobs.set_note(job_id, f"Waiting for the consent of {', '.join(sorted(uncovered_paths))}.")
        elif self._job_lifecycle.move(job_id, JobState.QUEUED):
            # A grant is spent only now, so that a job which another owner declines costs nothing.
            for table_id, consent_id in consent_by_table.items():
                self._jobs.set_consent(job_id, table_id, consent_id)
                self._consents.spend(consent_id)

    def _covering_consent(self, job: JobRecord, job_digest: bytes, use: TableUse) -> Consent | None:
        submitter = self._keyring.member(job.submitter)
        for consent in self._consents.unspent(use.table, job.submitter):
            if consent_covers(consent, job, job_digest, submitter, use, time.time()):
                return consent
        return None

    def _ask_owners(self, job: JobRecord, job_digest: bytes, paths_by_owner: dict[str, list[str]]) -> None:
        """See to it that these owners, and no others, have a request about the job in their inbox."""
        for owner in self._inboxes.awaited_users(job.id, "consent"):
            if owner not in paths_by_owner:
                self._inboxes.remove(self._request_id(job_digest, owner))
        for owner, paths in paths_by_owner.items():
            self._inboxes.post(
                owner,
                "consent",
                sender=job.submitter,
                subject=paths[0],
                text=f"{job.submitter} asks to {program_of(job.spec).purpose} on {', '.join(paths)}.",
                about=job.id,
                entry_id=self._request_id(job_digest, owner),
            )

    def _request_id(self, job_digest: bytes, owner: str) -> str:
        """Return a request's id. Owners type only its start, so a submitter must not be able to choose that."""
        start = self._keyring.secret_with(self._keyring.name, ("request", job_digest, owner))
        return start[:_UNPREDICTABLE_BYTES].hex() + request_suffix(job_digest, owner)

    def settle_jobs_on(self, table_id: str) -> None:
        """Settle each waiting job that uses a table, oldest first."""
        jobs_on_table = self._jobs.open_jobs_on(table_id)
        for job_id in self._jobs.awaiting_consent():
            if job_id in jobs_on_table:
                self.settle(job_id)

    def stop_jobs_without_access(self, reason: str) -> None:
        """Stop each job whose submitter can no longer see one of its tables, or whose consent was revoked."""
        for use in self._jobs.foreign_uses():
            table = self._items.secret_table(use.submitter, use.table)
            if use.consent_revoked or table is None or table.access is Access.NONE:
                self._job_lifecycle.refuse(use.job, reason)

    def stop_jobs_revoked_by(self, owner: str) -> None:
        """Stop the jobs that run under a grant which this owner has just revoked."""
        self.stop_jobs_without_access(f"{owner} revoked the grant that it ran under.")

    def expire(self) -> None:
        """Refuse the jobs that have waited too long for an answer."""
        days = retention.QUESTION_DAYS
        for job_id in self._jobs.awaiting_consent(submitted_before=retention.days_ago(days)):
            self._job_lifecycle.refuse(job_id, f"Not every owner answered within {days} days.")
