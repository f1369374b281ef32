"""The contexts under which users and workers seal things to each other."""

from .keys import Context


def chunk(table_version: bytes, index: int) -> Context:
    return "chunk", table_version, index


def rescaling(job: str, table: str) -> Context:
    return "rescaling", job, table


def description(job: str) -> Context:
    return "description", job


def release(job_digest: bytes) -> Context:
    return "release", job_digest
