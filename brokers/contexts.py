"""The contexts under which users and workers seal things to each other."""

from .keys import Context


def chunk(table_version: bytes, index: int) -> Context:
    return "chunk", table_version, index


def attached(job: str, purpose: str) -> Context:
    return "attached", job, purpose


def kept_model(job: str, transcript: bytes) -> Context:
    return "kept model", job, transcript


def description(job: str) -> Context:
    return "description", job


def release(job_digest: bytes) -> Context:
    return "release", job_digest
