"""The contexts under which users and servers seal things to each other."""

from ..schemas.jobs import JobRecord, KeptModel
from .keys import Context


def chunk(table_version: bytes, index: int) -> Context:
    return "chunk", table_version, index


def attached(job: str, purpose: str) -> Context:
    return "attached", job, purpose


def kept_model(kept: KeptModel, job: JobRecord) -> Context:
    """`job` is the one that trained it, or one that asks it. So it cannot be run as another kind of model."""
    return "kept model", kept.job, kept.transcript, job.submitter, job.training.replace(rules=()).pack()


def description(job: str) -> Context:
    return "description", job


def release(job_digest: bytes) -> Context:
    return "release", job_digest


def handed_back(table_version: bytes, index: int) -> Context:
    return "handed back", table_version, index


def rows_without_target(table: str) -> Context:
    return "rows without target", table


def card(table_version: bytes) -> Context:
    return "card", table_version


def checksum(table: str) -> Context:
    return "checksum", table


def session(session: str, user_key: bytes, gateway_key: bytes) -> Context:
    return "session", session, user_key, gateway_key


def offering(order: bytes) -> Context:
    return "offering", order


def encoding(job: str) -> Context:
    return "encoding", job


def checkpoint(job_digest: bytes, checkpoint: bytes) -> Context:
    return "checkpoint", job_digest, checkpoint
