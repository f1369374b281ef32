"""An owner's consent to jobs on their table, and the messages that give, list and revoke it."""

import hashlib
from typing import Annotated

from pydantic import Field

from .cluster import PublicKey
from .jobs import MAX_STEPS, Count, Steps
from .people import User
from .wire import Id, Index, Message, Name, Record, Signed, Text, pack

_GAPS_DIGEST_BYTES = 12

Span = tuple[Index, Index]
"""Some stored columns: the first, and the one after the last."""


class Terms(Record):
    """The private training jobs that a standing grant allows."""

    learners: tuple[Name, ...] = ()
    """The learners that may be used, or empty for all."""
    most_steps: Steps = MAX_STEPS
    least_batch_size: Count = 1
    only_kept: bool = False
    """Whether the model must stay in shares."""
    columns: tuple[Span, ...] | None = None
    """The stored columns that a job may learn from, or None for all."""
    outcome: tuple[Span, ...] | None = None
    """The stored columns of the outcome that a job must predict, or None for any."""
    gaps: tuple[bytes, ...] | None = None
    """The `gaps_digest` of each list of rows that a job may leave out, or None for any."""


class Consent(Record, tag="Consent"):
    """One user's leave to use one version of a table, signed by the table's owner."""

    id: Id
    table: Id
    version: bytes
    user: Name
    user_key: PublicKey
    scope: bytes | Terms
    """The digest of one signed job, or the terms of a standing grant."""
    jobs: Annotated[int, Field(ge=1, le=1_000_000)]
    """How many jobs it is good for."""
    expires_at: float
    exact: bool = False
    """Whether the one job may have an exact result."""


def gaps_digest(sealed: dict[str, bytes]) -> bytes:
    """Return a short name for a list of rows, as an owner sealed it to the workers."""
    return hashlib.sha256(pack(sorted(sealed.items()))).digest()[:_GAPS_DIGEST_BYTES]


def request_suffix(job_digest: bytes, owner: str) -> str:
    """Return how the id of a request for consent ends. So an owner who names it approves the job that they read."""
    return hashlib.sha256(job_digest + owner.encode()).hexdigest()[:32]


class Grant(Message, tag="grant"):
    """Give a standing grant."""

    consent: Signed


class Revoke(Message, tag="revoke"):
    """End a consent, with its owner's signed order."""

    order: Signed


class ListGrants(Message, tag="list-grants"):
    """Ask for the grants that the user has given or received."""

    one_job_too: bool = False
    """Whether to list consents to single jobs as well."""


class GrantStatus(Record):
    """A grant, and how much of it is spent."""

    consent: Consent
    path: str
    owner: Name
    jobs_used: int


class GrantList(Message, tag="grant-list"):
    """The reply to `ListGrants`."""

    grants: tuple[GrantStatus, ...]


class ShowRequest(Message, tag="show-request"):
    """Ask for the job behind a request in the user's inbox."""

    id: Text


class ConsentRequest(Message, tag="consent-request"):
    """A job that waits for consent, with what an owner needs to check it."""

    job: Signed
    submitter: User
