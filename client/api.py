"""The producer API."""

import os
import re
import warnings
from collections.abc import Sequence
from typing import Any, Self

from ..brokers import contexts
from ..brokers.keys import new_id
from ..learning.defaults import Options, settle
from ..schemas import control, jobs
from ..schemas.control import PartyStatus
from ..schemas.errors import InputError
from ..tables.columns import Warn
from ..tables.encoding import Reading, encode_table
from ..tables.model import TestRows
from ..tables.reading import Source
from .connection import Connection
from .jobs import Description, Job, PlainJob, SecureJob

DEFAULT_WORKERS = 3


class Client:
    def __init__(self, profile: str | os.PathLike[str] | None = None, workers: int | None = None) -> None:
        if profile is not None and workers is not None:
            raise InputError("A cluster has its own number of workers. Leave out --workers.")
        self.profile, self._workers = profile, DEFAULT_WORKERS if workers is None else workers
        self._connection: Connection | None = None

    @property
    def connection(self) -> Connection:
        """Made at first use, so that a plain job or a bad file needs no servers."""
        if self._connection is None:
            profile = self.profile
            self._connection = Connection.embedded(self._workers) if profile is None else Connection.to_cluster(profile)
        return self._connection

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Jobs on a cluster go on. Those on the embedded default end here."""
        if self._connection:
            self._connection.close()
            self._connection = None

    def train(
        self,
        data: Source,
        target: str | None = None,
        *,
        protocol: str = "secure",
        ignore: Sequence[str] = (),
        categorical: Sequence[str] = (),
        test: Source | None = None,
        decimal: str | None = None,
        sheet: str | None = None,
        warn: Warn = warnings.warn,
        **settings: Any,
    ) -> Job:
        """Upload a file or a DataFrame as shares, and publish a job on it. `settings` are `Options`."""
        options, reading = Options.checked(**settings), Reading(decimal, sheet)
        if protocol not in ("secure", "plain"):
            raise InputError("--protocol must be secure or plain.")
        if target is None:
            raise InputError("Name the column to predict, with --target.")
        table = encode_table(data, str(target), options.task, _names(ignore), _names(categorical), reading)
        encoding = table.encoding
        training = settle(
            options, encoding.task, len(table.matrix), len(encoding.features), len(encoding.target.features)
        )
        test_rows = None if test is None else TestRows.read(test, encoding, reading, warn)
        description = Description(encoding=encoding, summary=table.summary)
        if protocol == "plain":
            return PlainJob(training, description, test_rows, table.matrix)
        connection, job_id = self.connection, new_id()[:16]
        keyring = connection.keyring
        job = jobs.Job(
            id=job_id,
            submitter=keyring.name,
            training=training,
            tables=(connection.upload(table.matrix),),
            description=keyring.seal(keyring.name, contexts.description(job_id), description.pack()),
        )
        connection.ask(control.SubmitJob(job=keyring.sign(job)), control.Done)
        return SecureJob(connection, job_id, test_rows)

    def job(self, job_id: str) -> SecureJob:
        """A job that this user submitted earlier, from anywhere."""
        if not re.fullmatch(r"[0-9a-f]{16}", job_id):
            raise InputError(f"{job_id!r} is not a job's id. `warifu job list` shows the jobs.")
        return SecureJob(self.connection, job_id)

    def jobs(self) -> list[jobs.JobStatus]:
        """Newest first."""
        return list(self.connection.ask(control.ListJobs(), control.JobList).jobs)

    def status(self) -> list[PartyStatus]:
        return self.connection.status()


def _names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else [str(name) for name in names]


def connect(profile: str | os.PathLike[str] | None = None, *, workers: int | None = None) -> Client:
    """Act as the user of a profile, or without one on the embedded default with `workers` workers."""
    return Client(profile, workers)
