"""Decides whether a job may run. The coordinator and each worker apply these rules for themselves."""

from collections.abc import Sequence

from ...schemas.cluster import Member
from ...schemas.consent import Consent, Terms
from ...schemas.errors import InputError
from ...schemas.jobs import MAX_CELLS, JobRecord, TableUse
from ..privacy.disclosure import MIN_TABLE_ROWS, disclosure_error
from .base import Program
from .registry import program_of


def check_job(job: JobRecord, foreign: Sequence[TableUse]) -> Program:
    """Return a job's program, or refuse the job before anything is allocated for it.

    `foreign` are the tables that are not the submitter's own.
    """
    program = program_of(job.spec)
    tables = job.inputs.tables
    if len({use.table for use in tables}) < len(tables):
        raise InputError("A job names one table twice.")
    if foreign:
        if not job.release.limited:
            raise disclosure_error("A job must keep to the disclosure limits")
        if min(use.rows for use in foreign) < MIN_TABLE_ROWS:
            raise disclosure_error(f"Each table must give at least {MIN_TABLE_ROWS} rows")
        program.check_disclosure(job)
    if any(len(use.columns) != program.column_count for use in tables):
        raise InputError("The job's tables do not have the size that its settings need.")
    if job.rows * program.column_count > MAX_CELLS:
        raise InputError(f"A job's tables may hold {MAX_CELLS:,} numbers in all.")
    program.check(job)
    return program


def consent_covers(
    consent: Consent, job: JobRecord, job_digest: bytes, submitter: Member, use: TableUse, now: float
) -> bool:
    """Return whether a consent allows a job's use of a table. Whether it is spent or revoked is the caller's matter."""
    if (consent.table, consent.version) != (use.table, use.version):
        return False
    if (consent.user, consent.user_key) != (submitter.name, submitter.signing_key):
        return False
    if now >= consent.expires_at:
        return False
    if isinstance(consent.scope, Terms):
        return program_of(job.spec).is_granted(consent.scope, job.release)
    return consent.scope == job_digest
