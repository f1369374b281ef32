"""Shows owners a job's filters and formulas, and lets their clients verify that those are what runs."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from ...learning.statistics.language.drafts import Reads
from ...learning.statistics.plans import Plan
from ...party import contexts
from ...party.keys import Keyring, digest
from ...schemas.errors import BadMessageError
from ...schemas.jobs import JobInputs, JobRecord, TableUse
from ...sharing.ring import PRECISION
from ...tables.pooling.cards import Card
from ...tables.studies.sourcing import sourcing_of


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
        has_sites = all(use.path in plan.sites for use in job.foreign_tables)
        if (digest(packed), plan.rows, plan.policy) == (job.inputs.plan_digest, job.rows, job.release) and has_sites:
            return plan
    raise BadMessageError(f"Job {job.id} hides its filters and formulas.", remedy="Reject it.")


def verified_sources(
    job: JobRecord, use: TableUse, factors: np.ndarray, card: Card, plan: Plan, reads: Reads
) -> list[str]:
    """Return the columns that a plan reads of an owner's table, or refuse a job that does anything else with it."""
    expected = sourcing_of(reads, card, use.path or "", plan.sites)
    # The constants of a logarithm may differ in the last place between machines.
    is_same = expected.places == use.sources and len(expected.factors) == len(factors)
    if not is_same or (np.abs(expected.factors - factors) > 2.0**-PRECISION).any():
        raise BadMessageError(f"Job {job.id} reads {use.path} otherwise than its plan says.", remedy="Reject it.")
    return list(dict.fromkeys(source.variable for source in reads.sources))
