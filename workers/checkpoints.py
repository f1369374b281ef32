"""A worker's shares of its jobs' checkpoints, sealed to itself. They hold no mask and no seed."""

import time

import numpy as np

from ..party import contexts
from ..party.database import Database
from ..party.keys import Keyring
from ..schemas.errors import UnreachableError
from ..schemas.jobs import JobRecord
from ..schemas.rounds import Checkpoint, Words
from ..schemas.wire import pack, software_version, unpack
from ..sharing.ring import WORD
from ..sharing.runtime.resuming import ResumePoint

KEPT_DAYS = 7
"""For a job whose end this worker never heard of."""


class Checkpoints:
    def __init__(self, database: Database, keyring: Keyring) -> None:
        self._database, self._keyring = database, keyring

    def held(self, job_digest: bytes) -> tuple[Checkpoint, ...]:
        self._database.query("DELETE FROM checkpoints WHERE saved_at < ?", time.time() - KEPT_DAYS * 86400)
        held = map(
            Checkpoint.unpack, self._database.column("SELECT checkpoint FROM checkpoints WHERE job = ?", job_digest)
        )
        return tuple(each for each in held if each.version == software_version())

    def save(self, job: JobRecord, job_digest: bytes, transcript: bytes, progress: ResumePoint) -> None:
        """The one before stays, since another worker may not have this one yet."""
        name = Checkpoint(
            transcript=transcript,
            version=software_version(),
            circuits=progress.circuits,
            decisions=bytes(progress.decisions),
        ).pack()
        results = {key: {"shape": each.shape, "data": each.tobytes()} for key, each in (progress.results or {}).items()}
        sealed = self._keyring.seal(self._keyring.name, contexts.checkpoint(job_digest, name), pack(results))
        tables = [use.table for use in job.tables]
        with self._database.transaction():
            # A table may have been deleted a moment ago, and its checkpoints must not come back.
            if all(
                self._database.first("SELECT 1 FROM tables WHERE id = ? AND signed IS NOT NULL", each)
                for each in tables
            ):
                self._database.query(
                    "DELETE FROM checkpoints WHERE job = ?1 AND rowid < (SELECT max(rowid) FROM checkpoints WHERE "
                    "job = ?1)",
                    job_digest,
                )
                self._database.insert(
                    "checkpoints",
                    job=job_digest,
                    checkpoint=name,
                    tables=" ".join(tables),
                    saved_at=time.time(),
                    sealed=sealed,
                )

    def resume(self, job_digest: bytes, checkpoint: Checkpoint | None) -> ResumePoint:
        """All others are deleted, or a later one that not every worker holds could push this one out."""
        name = checkpoint.pack() if checkpoint else b""
        self._database.query("DELETE FROM checkpoints WHERE job = ? AND checkpoint != ?", job_digest, name)
        if not checkpoint:
            return ResumePoint()
        for sealed in self._database.column("SELECT sealed FROM checkpoints WHERE job = ?", job_digest):
            saved = unpack(
                dict[str, Words],
                self._keyring.unseal(self._keyring.name, contexts.checkpoint(job_digest, name), sealed),
            )
            results = {key: np.frombuffer(each.data, WORD).reshape(each.shape) for key, each in saved.items()}
            return ResumePoint(checkpoint.circuits, tuple(map(bool, checkpoint.decisions)), results)
        raise UnreachableError(f"{self._keyring.name} lost its checkpoint as the job resumed.")

    def delete_with(self, table: str) -> None:
        self._database.query("DELETE FROM checkpoints WHERE instr(tables, ?)", table)
