"""A worker's shares of its jobs' checkpoints, sealed to itself. They hold no mask and no seed."""

import time
from collections.abc import Mapping

import numpy as np

from ..party import contexts
from ..party.database import Database
from ..party.keys import Keyring
from ..schemas.errors import NotPermittedError, UnreachableError
from ..schemas.jobs import JobRecord
from ..schemas.rounds import Checkpoint, Words
from ..schemas.wire import pack, software_version, unpack
from ..sharing.ring import WORD
from ..sharing.runtime.resuming import ResumePoint

KEPT_DAYS = 7
"""How long the checkpoints stay of a job whose end this worker never heard of."""


class Checkpoints:
    """The tables `checkpoints` and `answers` of a worker's store.

    The first holds the latest two of each running job. The second names, for good, the one that was a job's answer.
    """

    def __init__(self, database: Database, keyring: Keyring) -> None:
        self._database = database
        self._keyring = keyring

    def held(self, job_digest: bytes) -> tuple[Checkpoint, ...]:
        """Return the checkpoints of a job that this version of warifu can resume from."""
        self._database.query("DELETE FROM checkpoints WHERE saved_at < ?", time.time() - KEPT_DAYS * 86400)
        stored = self._database.column("SELECT checkpoint FROM checkpoints WHERE job = ?", job_digest)
        checkpoints = map(Checkpoint.unpack, stored)
        return tuple(checkpoint for checkpoint in checkpoints if checkpoint.version == software_version())

    def save(self, job: JobRecord, job_digest: bytes, transcript: bytes, progress: ResumePoint) -> Checkpoint:
        """Store a checkpoint. The one before it stays, since another worker may not have this one yet."""
        checkpoint = Checkpoint(
            transcript=transcript,
            version=software_version(),
            circuits=progress.circuits,
            decisions=bytes(progress.decisions),
        )
        name = checkpoint.pack()
        context = contexts.checkpoint(job_digest, name)
        sealed = self._keyring.seal(self._keyring.name, context, _pack_results(progress.results or {}))
        tables = [use.table for use in job.inputs.tables]
        with self._database.transaction():
            # A table may have been deleted a moment ago, and its checkpoints must not come back.
            if not all(self._holds_table(table) for table in tables):
                return checkpoint
            self._database.query(
                "DELETE FROM checkpoints WHERE job = ?1 "
                "AND rowid < (SELECT max(rowid) FROM checkpoints WHERE job = ?1)",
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
        return checkpoint

    def settle(self, job_digest: bytes, checkpoint: Checkpoint) -> None:
        """Record that the values at a checkpoint are a job's answer, also if it fails there. The first one stands."""
        self._database.insert("answers", "IGNORE", job=job_digest, checkpoint=checkpoint.pack())

    def resume(self, job_digest: bytes, checkpoint: Checkpoint | None) -> ResumePoint:
        """Return the state at a checkpoint, or the start if there is none.

        The job's other checkpoints are deleted. Otherwise a later one that not every worker holds could push this out.
        """
        answer = self._database.first("SELECT checkpoint FROM answers WHERE job = ?", job_digest)
        if answer and (checkpoint is None or answer["checkpoint"] != checkpoint.pack()):
            raise NotPermittedError(
                f"{self._keyring.name} has answered this job, and computes no second answer.",
                remedy="Submit a new job.",
            )
        if checkpoint is None:
            self.delete_job(job_digest)
            return ResumePoint()
        # Packing again gives the stored bytes, because only the version that saved a checkpoint resumes from it.
        name = checkpoint.pack()
        self._database.query("DELETE FROM checkpoints WHERE job = ? AND checkpoint != ?", job_digest, name)
        row = self._database.first("SELECT sealed FROM checkpoints WHERE job = ?", job_digest)
        if row is None:
            raise UnreachableError(f"{self._keyring.name} lost its checkpoint as the job resumed.")
        packed = self._keyring.unseal(self._keyring.name, contexts.checkpoint(job_digest, name), row["sealed"])
        decisions = tuple(map(bool, checkpoint.decisions))
        return ResumePoint(checkpoint.circuits, decisions, _unpack_results(packed))

    def delete_job(self, job_digest: bytes) -> None:
        """Delete all of a job's checkpoints."""
        self._database.query("DELETE FROM checkpoints WHERE job = ?", job_digest)

    def delete_with(self, table: str) -> None:
        """Delete the checkpoints of every job that uses a table."""
        self._database.query("DELETE FROM checkpoints WHERE instr(tables, ?)", table)

    def _holds_table(self, table: str) -> bool:
        return bool(self._database.first("SELECT 1 FROM tables WHERE id = ? AND signed IS NOT NULL", table))


def _pack_results(results: Mapping[str, np.ndarray]) -> bytes:
    return pack({key: {"shape": words.shape, "data": words.tobytes()} for key, words in results.items()})


def _unpack_results(packed: bytes) -> dict[str, np.ndarray]:
    results = unpack(dict[str, Words], packed)
    return {key: np.frombuffer(words.data, WORD).reshape(words.shape) for key, words in results.items()}
