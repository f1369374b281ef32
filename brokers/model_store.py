"""Keeps a federated job's global versions, and the age of each gateway's model."""

import threading
from dataclasses import dataclass, field
from typing import Protocol

from ..schemas.federation import Version

MAX_VERSIONS, MAX_BYTES = 20, 256 << 20
KEPT_DAYS = 30
"""After a job's end."""


def versions_kept(model_bytes: int) -> int:
    return min(MAX_VERSIONS, max(2, MAX_BYTES // max(1, model_bytes)))


class ModelStore(Protocol):
    """Any call may raise `UnreachableError`, and may then have taken effect or not."""

    def commit(self, job: str, version: Version, model: bytes) -> bool:
        """Make it the latest, unless there is one as late. For the same one again it is true, and does nothing."""
        ...

    def versions(self, job: str) -> list[Version]:
        """Those that are kept, oldest first."""
        ...

    def model(self, job: str, number: int) -> bytes | None: ...

    def set_bases(self, job: str, bases: dict[str, int]) -> None:
        """Note the version that each of these gateways now starts from."""
        ...

    def bases(self, job: str) -> dict[str, int]: ...

    def end(self, job: str) -> None:
        """Its retention begins."""
        ...

    def warnings(self) -> list[str]: ...

    def close(self) -> None: ...


@dataclass
class _Job:
    versions: dict[int, tuple[Version, bytes]] = field(default_factory=dict)
    bases: dict[str, int] = field(default_factory=dict)


class MemoryStore:
    """For the embedded default, whose jobs end with its process."""

    def __init__(self) -> None:
        self._jobs: dict[str, _Job] = {}
        self._lock = threading.Lock()

    def _job(self, job: str) -> _Job:
        return self._jobs.setdefault(job, _Job())

    def commit(self, job: str, version: Version, model: bytes) -> bool:
        with self._lock:
            kept = self._job(job).versions
            if version.number <= max(kept, default=-1):
                return version.number in kept and kept[version.number][0] == version
            kept[version.number] = version, model
            for number in [number for number in kept if number <= version.number - versions_kept(len(model))]:
                del kept[number]
            return True

    def versions(self, job: str) -> list[Version]:
        with self._lock:
            return [version for version, _ in self._job(job).versions.values()]

    def model(self, job: str, number: int) -> bytes | None:
        return self._job(job).versions.get(number, (None, None))[1]

    def set_bases(self, job: str, bases: dict[str, int]) -> None:
        self._job(job).bases.update(bases)

    def bases(self, job: str) -> dict[str, int]:
        return dict(self._job(job).bases)

    def end(self, job: str) -> None:
        pass

    def warnings(self) -> list[str]:
        return []

    def close(self) -> None:
        self._jobs.clear()
