"""Keeps a federated job's global versions, and the age of each gateway's model."""

import threading
from dataclasses import dataclass, field
from typing import Protocol

from ..schemas.federation import Version

MAX_VERSIONS = 20
MAX_BYTES = 256 << 20
_MIN_VERSIONS = 2
KEPT_DAYS = 30
"""How long the versions stay after their job has ended."""


def versions_kept(model_bytes: int) -> int:
    """Return how many versions of a model of this size are kept."""
    fitting = MAX_BYTES // max(1, model_bytes)
    return min(MAX_VERSIONS, max(_MIN_VERSIONS, fitting))


class ModelStore(Protocol):
    """Where the coordinator keeps global models.

    Any call may raise `UnreachableError`, and may then have taken effect or not.
    """

    def commit(self, job: str, version: Version, model: bytes) -> bool:
        """Store a version unless there is one as late, and return whether it is stored.

        Committing the same version again changes nothing, and returns True.
        """
        ...

    def versions(self, job: str) -> list[Version]:
        """Return the versions that are kept, oldest first."""
        ...

    def model(self, job: str, number: int) -> bytes | None:
        """Return a version's model, or None if it is not kept."""
        ...

    def set_bases(self, job: str, bases: dict[str, int]) -> None:
        """Note the version that each of these gateways now starts from."""
        ...

    def bases(self, job: str) -> dict[str, int]:
        """Return the version that each gateway starts from."""
        ...

    def end(self, job: str, ended_at: float) -> None:
        """Mark a job as ended, so that its versions expire. Doing so again changes nothing."""
        ...

    def warnings(self) -> list[str]:
        """Return what the operator should know about the store's health."""
        ...

    def close(self) -> None: ...


@dataclass
class _Job:
    versions: dict[int, Version] = field(default_factory=dict)
    models: dict[int, bytes] = field(default_factory=dict)
    bases: dict[str, int] = field(default_factory=dict)


class MemoryStore:
    """A `ModelStore` for the embedded default, whose jobs end with its process."""

    def __init__(self) -> None:
        self._jobs: dict[str, _Job] = {}
        self._lock = threading.Lock()

    def _job(self, job: str) -> _Job:
        return self._jobs.setdefault(job, _Job())

    def commit(self, job: str, version: Version, model: bytes) -> bool:
        with self._lock:
            kept = self._job(job)
            if version.number <= max(kept.versions, default=-1):
                return kept.versions.get(version.number) == version
            kept.versions[version.number] = version
            kept.models[version.number] = model
            last_dropped = version.number - versions_kept(len(model))
            for number in list(kept.versions):
                if number <= last_dropped:
                    del kept.versions[number]
                    del kept.models[number]
            return True

    def versions(self, job: str) -> list[Version]:
        with self._lock:
            return list(self._job(job).versions.values())

    def model(self, job: str, number: int) -> bytes | None:
        return self._job(job).models.get(number)

    def set_bases(self, job: str, bases: dict[str, int]) -> None:
        self._job(job).bases.update(bases)

    def bases(self, job: str) -> dict[str, int]:
        return dict(self._job(job).bases)

    def end(self, job: str, ended_at: float) -> None:
        pass

    def warnings(self) -> list[str]:
        return []

    def close(self) -> None:
        self._jobs.clear()
