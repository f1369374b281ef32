"""A worker's shares of the models that stay secret, sealed to itself.

Each seal is bound to the model's name, its owner, and the stored spec of the job that trained it. So a model answers
only its owner, and cannot be run as another kind of model.

A model that was trained on other people's tables ends when one of those does, or one of the consents to its job.
"""

import time
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ..learning.format_1 import TRAINING_DEFAULTS
from ..learning.learners.base import Learner
from ..learning.learners.registry import read_learner, settings_of
from ..learning.programs.registry import program_of
from ..learning.programs.train import Train
from ..party import contexts
from ..party.database import Database
from ..party.keys import Keyring
from ..schemas.consent import Consent
from ..schemas.errors import BadMessageError, InputError, NotPermittedError
from ..schemas.jobs import JobRecord, KeptModel, Spec
from ..schemas.wire import pack
from ..sharing.ring import WORD


class KeptModels:
    """The tables `models` and `model_consents` of a worker's database."""

    def __init__(self, database: Database, keyring: Keyring) -> None:
        self._database = database
        self._keyring = keyring

    def tie(self, job: JobRecord, owner: str, consent: Consent) -> None:
        """Have any model that a job leaves here end with an owner's consent to it, and with their table."""
        self._database.insert(
            "model_consents",
            job=job.id,
            submitter=job.submitter,
            table_id=consent.table,
            owner=owner,
            consent=consent.id,
            expires_at=consent.expires_at,
        )

    def keep(self, name: KeptModel, job: JobRecord, words: np.ndarray) -> None:
        """Store this worker's share of the parameters that a job has trained."""
        spec = job.spec.pack()
        sealed = self._keyring.seal(self._keyring.name, contexts.kept_model(name, job.submitter, spec), words.tobytes())
        with self._database.transaction():
            statement = "SELECT DISTINCT table_id FROM model_consents WHERE job = ? AND submitter = ?"
            if len(self._database.column(statement, job.id, job.submitter)) < len(job.foreign_tables):
                raise NotPermittedError("A consent to the job ended while it ran.")
            self._database.insert(
                "models", job=name.job, transcript=name.transcript, owner=job.submitter, spec=spec, sealed=sealed
            )

    def read(self, name: KeptModel, owner: str, learner: Learner) -> np.ndarray:
        """Return this worker's share of a model's parameters, if that owner trained it as that learner."""
        worker = self._keyring.name
        self._end("expires_at <= ?", time.time())
        statement = "SELECT spec, sealed FROM models WHERE job = ? AND transcript = ?"
        if row := self._database.first(statement, name.job, name.transcript):
            for settings in _settings_of_seal(row["spec"], learner):
                with suppress(BadMessageError):
                    words = self._keyring.unseal(worker, contexts.kept_model(name, owner, settings), row["sealed"])
                    if len(words) == learner.size * WORD.itemsize:
                        return np.frombuffer(words, WORD)
        raise InputError(
            f"{worker} keeps no such model for {owner}. It was forgotten, it ended with a table or a consent that it "
            "rested on, or it is on another cluster."
        )

    def rests_on_others(self, name: KeptModel, owner: str) -> bool:
        """Return whether a model was trained on other people's tables."""
        return bool(
            self._database.first("SELECT 1 FROM model_consents WHERE job = ? AND submitter = ?", name.job, owner)
        )

    def delete(self, owner: str, job_id: str | None = None) -> None:
        """Delete the model of one of an owner's jobs, or of all."""
        self._database.query("DELETE FROM models WHERE owner = ? AND job = coalesce(?, job)", owner, job_id)

    def delete_with(self, table_id: str) -> None:
        """Delete the models that other users have trained on a table."""
        self._end("table_id = ?", table_id)

    def delete_under(self, owner: str, consent: str | None) -> None:
        """Delete the models that rest on one of an owner's consents, or on any."""
        self._end("model_consents.owner = ? AND consent = coalesce(?, consent)", owner, consent)

    def _end(self, condition: str, *values: object) -> None:
        ended = f"SELECT job, submitter FROM model_consents WHERE {condition}"
        with self._database.transaction():
            self._database.query(f"DELETE FROM models WHERE (job, owner) IN ({ended})", *values)
            self._database.query(f"DELETE FROM model_consents WHERE (job, submitter) IN ({ended})", *values)


def _settings_of_seal(stored_spec: bytes | None, learner: Learner) -> Iterator[bytes]:
    """Yield the bytes that a model's seal is bound to, if the model is this learner's."""
    if stored_spec is None:
        yield from _format_1_settings(learner)
        return
    program = program_of(Spec.unpack(stored_spec))
    if isinstance(program, Train) and learner in program.learner.stages():
        yield stored_spec


def _format_1_settings(learner: Learner) -> Iterator[bytes]:
    """Yield the settings that format 1 could have sealed this learner's model under. It did not store them."""
    for on_others_tables in (False, True):
        settings = TRAINING_DEFAULTS | settings_of(learner) | {"keep_shared": True, "guarded": on_others_tables}
        known = {name: settings[name] for name in TRAINING_DEFAULTS}
        if read_learner(known) == learner:
            yield pack(known | {"rules": ()})  # the number of rules could grow, so the seal left it out
