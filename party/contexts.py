"""The contexts under which parties seal things to each other. Sealed bytes open only under the same context.

Stored data is sealed under these, so none may change. Bind a new one to stored bytes, never to a re-packed record.
"""

from ..schemas.jobs import KeptModel
from .keys import Context


def chunk(table_version: bytes, index: int) -> Context:
    """Return the context of a worker's share of one chunk of a table."""
    return "chunk", table_version, index


def attached(job: str, purpose: str) -> Context:
    """Return the context of something that a submitter attaches to a job."""
    return "attached", job, purpose


def kept_model(name: KeptModel, owner: str, settings: bytes) -> Context:
    """Return the context of a worker's share of a model, which binds it to its owner and its packed settings."""
    return "kept model", name.job, name.transcript, owner, settings


def description(job: str) -> Context:
    """Return the context of a job's description."""
    return "description", job


def release(job_digest: bytes) -> Context:
    """Return the context of a worker's share of a job's result."""
    return "release", job_digest


def handed_back(table_version: bytes, index: int) -> Context:
    """Return the context of a chunk's share on its way back to the table's owner."""
    return "handed back", table_version, index


def rows_without_target(table: str) -> Context:
    """Return the context of the numbers of a table's rows that lack the target."""
    return "rows without target", table


def card(table_version: bytes) -> Context:
    """Return the context of a stored table's card."""
    return "card", table_version


def checksum(table: str) -> Context:
    """Return the context of a secret table's checksum."""
    return "checksum", table


def statement(table: str) -> Context:
    """Return the context of a worker's account of a table's budget."""
    return "statement", table


def rescaling_salt(job: str, table: str) -> Context:
    """Return the context of the salt in the digest of a worker's share of a table's rescaling."""
    return "rescaling salt", job, table


def rescaling_shown(job: str, table: str) -> Context:
    """Return the context of the shares of a table's rescaling, on their way to an owner who checks them."""
    return "rescaling shown", job, table


def plan(job: str) -> Context:
    """Return the context of a job's plan, on its way to an owner who checks it."""
    return "plan", job


def session(session: str, user_key: bytes, gateway_key: bytes) -> Context:
    """Return the context of the key of a session between a user and a gateway."""
    return "session", session, user_key, gateway_key


def offering(order: bytes) -> Context:
    """Return the context of a gateway's answer to an order to describe a task."""
    return "offering", order


def encoding(job: str) -> Context:
    """Return the context of a federated job's common columns and scaling."""
    return "encoding", job


def checkpoint(job_digest: bytes, checkpoint: bytes) -> Context:
    """Return the context of a worker's shares at a checkpoint."""
    return "checkpoint", job_digest, checkpoint
