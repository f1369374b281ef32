"""Shows owners a job's filters and formulas, and lets their clients verify that those are what runs."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from ...learning.linking.limits import weighs_by_key
from ...learning.programs.base import Description, Program
from ...learning.statistics.language.drafts import Reads
from ...learning.statistics.plans import Plan
from ...party import contexts
from ...party.keys import Keyring, digest
from ...schemas.errors import BadMessageError, InputError
from ...schemas.jobs import JobInputs, JobRecord, TableUse
from ...schemas.wording import phrase
from ...sharing.ring import encode
from ...tables.linking.sides import check_key_is_person, side_of
from ...tables.pooling.cards import Card
from ...tables.studies.sourcing import sourcing_of, stored_sources
from ...tables.studies.vouching import check_variables


def with_plan(inputs: JobInputs, keyring: Keyring, job_id: str, plan: Plan, owners: Iterable[str]) -> JobInputs:
    """Return a job's inputs with its plan sealed to these owners."""
    packed = plan.pack()
    sealed = {owner: keyring.seal(owner, contexts.plan(job_id), packed) for owner in owners}
    return inputs.replace(plan=sealed, plan_digest=digest(packed))


def shown_plan(job: JobRecord, keyring: Keyring) -> Plan:
    """Return the plan that every owner of a job's tables is shown, or refuse the job."""
    with suppress(BadMessageError, KeyError):
        packed = keyring.unseal(job.submitter, contexts.plan(job.id), job.inputs.plan[keyring.name])
        plan = Plan.unpack(packed)
        links = plan.variables.links
        has_sites = all(
            side_of(use.path or "", links) == use.side and (use.side or use.path in plan.sites)
            for use in job.foreign_tables
        )
        if (digest(packed), plan.rows, plan.policy) == (job.inputs.plan_digest, job.rows, job.release) and has_sites:
            return plan
    raise BadMessageError(f"Job {job.id} hides its filters and formulas.", remedy="Reject it.")


@contextmanager
def _refusing(job: JobRecord) -> Iterator[None]:
    """Take any failure to follow a plan as the job's fault. An honest client would not have submitted it."""
    try:
        yield
    except (ValueError, ArithmeticError) as error:
        cause = error.cause if isinstance(error, InputError) else "Its numbers do not fit."
        raise BadMessageError(phrase("Job {} cannot be verified. {}", job.id, cause), remedy="Reject it.") from None


def described(program: Program, job: JobRecord, plan: Plan) -> tuple[Description, Reads]:
    """Return what an owner reads about a job with a plan, and what the job reads of each table."""
    with _refusing(job):
        return program.describe_plan(job, plan)


def verified_sources(
    job: JobRecord, use: TableUse, factors: np.ndarray, card: Card, plan: Plan, reads: Reads
) -> list[str]:
    """Return the columns that a plan reads of an owner's table, or refuse a job that does anything else with it."""
    with _refusing(job):
        check_variables(plan, card, use.path or "", use.side)
        expected = sourcing_of(reads, card, use.path or "", plan.sites, use.side)
        has_own_rows = any(not each.side and each.owner is None for each in job.inputs.tables)
        if (
            use.side
            and has_own_rows
            and not (job.release.is_private or plan.variables.links[use.side - 1].needs_matches)
        ):
            raise InputError("It would let made-up rows stand for yours.")
        are_foreign = [each.owner is not None for each in job.inputs.tables if each.side]
        if are_foreign and job.release.is_private and weighs_by_key(job.release.limited, are_foreign):
            check_key_is_person(use.path or "", card)
    # Even one last place would do harm: it would add a count of any category to the fraction of another.
    if expected.places != use.sources or not np.array_equal(encode(expected.factors), encode(factors)):
        raise BadMessageError(f"Job {job.id} reads {use.path} otherwise than its plan says.", remedy="Reject it.")
    return list(dict.fromkeys(source.variable for source in stored_sources(reads, use.side)))
