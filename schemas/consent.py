"""An owner's consent to training on their table. The coordinator and each worker judge it by the same rules."""

import hashlib
from typing import Annotated

from pydantic import Field

from .cluster import Member, PublicKey
from .jobs import MAX_STEPS, Count, JobRecord, LearnerName, Steps, TableUse
from .people import User
from .wire import Id, Message, Name, Record, Signed, Text


class Terms(Record):
    """The settings that a standing grant allows."""

    learners: tuple[LearnerName, ...] = ()
    """Any, if empty."""
    most_steps: Steps = MAX_STEPS
    least_batch_size: Count = 1
    only_kept: bool = False
    """The model must stay in shares."""

    def allow(self, job: JobRecord) -> bool:
        training = job.training
        return (
            training.learner in (self.learners or [training.learner])
            and training.most_steps <= self.most_steps
            and training.batch_size >= self.least_batch_size
            and (training.keep_shared or not self.only_kept)
        )


class Consent(Record, tag="Consent"):
    """Signed by the table's owner."""

    id: Id
    table: Id
    version: bytes
    user: Name
    user_key: PublicKey
    scope: bytes | Terms
    """The digest of one signed job, or the terms of a standing grant."""
    jobs: Annotated[int, Field(ge=1, le=1_000_000)]
    expires_at: float

    def covers(self, job: JobRecord, job_digest: bytes, submitter: Member, use: TableUse, now: float) -> bool:
        """Whether it is spent or revoked is for the caller to know."""
        return (
            (self.table, self.version) == (use.table, use.version)
            and (self.user, self.user_key) == (submitter.name, submitter.signing_key)
            and now < self.expires_at
            and (self.scope.allow(job) if isinstance(self.scope, Terms) else self.scope == job_digest)
        )


def request_id(job_digest: bytes, owner: str) -> str:
    """It follows from the job, so the request that an owner approves is the one that they read."""
    return hashlib.sha256(job_digest + owner.encode()).hexdigest()[:32]


class Grant(Message, tag="grant"):
    consent: Signed


class Revoke(Message, tag="revoke"):
    order: Signed


class ListGrants(Message, tag="list-grants"):
    one_job_too: bool = False


class GrantStatus(Record):
    consent: Consent
    path: str
    owner: Name
    jobs_used: int


class GrantList(Message, tag="grant-list"):
    grants: tuple[GrantStatus, ...]


class ShowRequest(Message, tag="show-request"):
    id: Text


class ConsentRequest(Message, tag="consent-request"):
    """A job that waits for consent, with what its owner needs to check it."""

    job: Signed
    submitter: User
    paths: tuple[str, ...]
    """Of each of the job's tables that is the owner's."""
