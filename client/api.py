"""The producer API."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from ..learning.federated import planning
from ..learning.options import Options
from ..learning.sdcd.jobs import WHAT_SERVERS_LEARN
from ..learning.training.stopping import THRESHOLD_ROWS
from ..party import contexts
from ..schemas import control, jobs
from ..schemas.control import PartyStatus
from ..schemas.errors import InputError
from ..schemas.log import Event
from ..sharing.ring import encode
from ..tables.columns import Number, Warn
from ..tables.encoding import Encoding, Reading
from ..tables.model import Model, TestRows, python_warning
from ..tables.pooling.carding import Choices
from ..tables.reading.sources import Source
from .connection import Connection, new_job_id
from .data import DataCatalogue
from .inbox import Inbox
from .jobs import federated
from .jobs.federated import FederatedJob
from .jobs.following import Description, Job, JobHandle, PlainJob, SecureJob, ask_workers
from .jobs.preparing import is_stored, prepare
from .jobs.sdcd import prepare_divided
from .log import read_log
from .people import Gateways, Spaces, Users
from .permissions import Grants
from .transfers import sealed_shares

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

    @property
    def users(self) -> Users:
        return Users(self.connection)

    @property
    def gateways(self) -> Gateways:
        return Gateways(self.connection)

    @property
    def spaces(self) -> Spaces:
        return Spaces(self.connection)

    @property
    def data(self) -> DataCatalogue:
        return DataCatalogue(self.connection)

    @property
    def inbox(self) -> Inbox:
        return Inbox(self.connection)

    @property
    def grants(self) -> Grants:
        return Grants(self.connection)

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
        warn: Warn = python_warning,
        **settings: Any,
    ) -> Job:
        """Publish a job on a file, a DataFrame, a `warifu://SPACE/NAME`, or a list of those.

        Rows from this machine are uploaded as shares. `settings` are `Options`.
        """
        sources = list(data) if isinstance(data, list | tuple) else [data]
        options, reading = Options.checked(**settings), Reading(decimal, sheet)
        if protocol not in ("secure", "sdcd", "plain"):
            raise InputError("--protocol must be secure, sdcd or plain.")
        if protocol == "sdcd" and (len(sources) != 1 or is_stored(sources[0])):
            raise InputError("--protocol sdcd hides nothing from the servers, so it takes only one file of your own.")
        if options.keep_shared and protocol != "secure":
            raise InputError("--keep-shared needs the secure protocol.")
        if any(map(is_stored, sources)) and (protocol != "secure" or not (self.profile or self._connection)):
            raise InputError(
                "A stored table needs the secure protocol and a cluster. Put --profile DIR before the command."
            )
        columns = Choices(None if target is None else str(target), _names(ignore), _names(categorical), (), reading)
        if protocol == "sdcd":
            table = prepare_divided(sources[0], columns, options)
            warn(WHAT_SERVERS_LEARN)
        else:
            table = prepare(sources, columns, options, lambda: self.connection)
        training = table.training
        if test is not None and options.keep_shared and not table.encoding.target:
            raise InputError("Centres that stay in shares cannot be scored on --test. Use --folds.")
        test_rows = None if test is None else TestRows.read(test, training, table.encoding, reading, warn)
        description = Description(encoding=table.encoding, summary=table.summary)
        threshold = _threshold(options.stop_at, table.encoding) if options.stop_at and not training.divided else None
        if protocol == "plain" and table.matrix is not None:
            return PlainJob(training, description, test_rows, table.matrix, threshold)
        connection, job_id = self.connection, new_job_id()
        keyring, context = connection.keyring, contexts.attached(job_id, "threshold")
        job = jobs.JobRecord(
            id=job_id,
            submitter=keyring.name,
            training=training,
            tables=table.uses(connection, job_id),
            threshold=None if threshold is None else sealed_shares(keyring, encode(threshold), context),
            description=keyring.seal(keyring.name, contexts.description(job_id), description.pack()),
        )
        signed = connection.submit(job)
        for stored, _, _ in table.stored:
            connection.note_use(stored.path)
        return SecureJob(connection, signed, test_rows)

    def federate(
        self, task: str, *, ignore: Sequence[str] = (), warn: Warn = python_warning, **settings: Any
    ) -> FederatedJob:
        """Publish a job for the gateways that offer a task. `settings` are `FederatedOptions`."""
        signed = federated.submit(self.connection, task, planning.options(**settings), _names(ignore), warn)
        return FederatedJob(self.connection, signed)

    def load(self, path: str | os.PathLike[str]) -> Model:
        """A model's file. If the model stays in shares, it predicts through this client."""
        model = Model.load(path)
        if model.kept_as and (self.profile is not None or self._connection):
            return replace(model, oracle=partial(ask_workers, self.connection))
        return model

    def job(self, job_id: str) -> SecureJob | FederatedJob:
        """A training job that this user submitted earlier, from anywhere."""
        handle = self.handle(job_id)
        return (FederatedJob if handle.status().is_federated else SecureJob)(self.connection, handle.signed())

    def handle(self, job_id: str) -> JobHandle:
        if not re.fullmatch(r"[0-9a-f]{16}", job_id):
            raise InputError(f"{job_id!r} is not a job's id. `warifu job list` shows the jobs.")
        return JobHandle(self.connection, job_id)

    def jobs(self) -> list[jobs.JobStatus]:
        """Newest first."""
        return list(self.connection.ask(control.ListJobs(), control.JobList).jobs)

    def log(self, last: int | None = None) -> list[Event]:
        """What concerns this user, oldest first. It fails if the log was rewritten since this profile last read it."""
        return read_log(self.connection, last)

    def status(self) -> list[PartyStatus]:
        return list(self.connection.status().parties)


def _threshold(stop_at: float, encoding: Encoding) -> np.ndarray:
    """A number's squared error is given in the user's units, and the workers have it standardised."""
    unit = encoding.target.unit if isinstance(encoding.target, Number) else 1.0
    return np.array([min(stop_at / unit / unit * THRESHOLD_ROWS, 2.0**24)])


def _names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else [str(name) for name in names]


def connect(profile: str | os.PathLike[str] | None = None, *, workers: int | None = None) -> Client:
    """Act as the user of a profile, or without one on the embedded default with `workers` workers."""
    return Client(profile, workers)
