"""Decides whether a job may run. The coordinator and each worker apply these rules for themselves."""

from collections.abc import Mapping

from ...schemas.cluster import Member
from ...schemas.consent import Consent, Span, Terms, gaps_digest
from ...schemas.errors import InputError
from ...schemas.jobs import MAX_CELLS, JobRecord, TableUse
from ..privacy.accounting import MAX_RHO, MIN_RHO
from ..privacy.disclosure import MIN_TABLE_ROWS, disclosure_error
from .base import Program
from .registry import program_of


def check_job(job: JobRecord, owners: Mapping[str, str]) -> Program:
    """Return a job's program, or refuse the job before anything is allocated for it. `owners` has each table's."""
    program = program_of(job.spec)
    tables = job.inputs.tables
    if len({use.table for use in tables}) < len(tables):
        raise InputError("A job names one table twice.")
    for use in tables:
        if use.owner != (None if owners[use.table] == job.submitter else owners[use.table]):
            raise InputError("The job names another owner than its table has.")
    policy = job.release
    if program.is_private != policy.is_private or (policy.is_private and not MIN_RHO <= policy.rho <= MAX_RHO):
        raise InputError("The job's program does not fit its privacy.")
    if foreign := job.foreign_tables:
        if not job.release.limited:
            raise disclosure_error("A job must keep to the disclosure limits")
        if min(use.rows for use in foreign) < MIN_TABLE_ROWS:
            raise disclosure_error(f"Each table must give at least {MIN_TABLE_ROWS} rows")
        program.check_disclosure(job)
    widths = program.column_count, program.source_count
    program.joins.check(job, *widths)
    for use in tables:
        sizes = len(use.columns), len(use.sources)
        if sizes != program.joins.sizes(use.side, *widths) or use.factors != program.factor_count:
            raise InputError("The job's tables do not have the size that its settings need.")
    if program.factor_count and any(use.rescaling is None for use in tables):
        raise InputError("The job lacks the constants of its recipes.")
    if sum(use.rows for use in tables) * sum(widths) > MAX_CELLS:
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
        return _is_within_terms(consent.scope, job, use)
    return consent.scope == job_digest and (job.release.is_private or consent.exact)


def _is_within_terms(terms: Terms, job: JobRecord, use: TableUse) -> bool:
    """Return whether a grant covers a job. None covers an exact one."""
    program = program_of(job.spec)
    first_target = len(use.columns) - program.target_count
    inputs, targets = use.columns[:first_target], use.columns[first_target:]
    return (
        job.release.is_private
        and not use.factors  # only an owner's client can verify a recipe, and every join has one
        and program.is_granted(terms, job.release)
        and _are_within(inputs, terms.columns)
        and _are_within(targets, terms.outcome or terms.columns)
        and (bool(targets) or not terms.outcome)
        and (terms.gaps is None or use.without is None or gaps_digest(use.without) in terms.gaps)
    )


def _are_within(columns: tuple[int, ...], spans: tuple[Span, ...] | None) -> bool:
    return spans is None or all(any(start <= column < end for start, end in spans) for column in columns)
