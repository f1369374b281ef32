"""The Python API's entry point: `connect` gives a `Client`, which acts as one user."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from ..learning.federated.options import FederatedOptions
from ..learning.privacy.options import Privacy, needs_exact
from ..learning.programs.registry import analyses
from ..learning.programs.sdcd import WHAT_SERVERS_LEARN, Sdcd
from ..learning.programs.train import Train
from ..learning.statistics.registry import STATISTICS
from ..learning.statistics.results import Result
from ..schemas import control
from ..schemas.cluster import ADMIN
from ..schemas.control import PartyStatus
from ..schemas.errors import InputError
from ..schemas.jobs import JobStatus
from ..schemas.log import Event
from ..schemas.options import given
from ..schemas.wire import full_id
from ..schemas.wording import action, option, phrase
from ..tables.codebooks.drafting import Draft, draft_codebook
from ..tables.columns import Warn
from ..tables.linking.options import Joining
from ..tables.model import Model, python_warning
from ..tables.pooling.carding import Choices
from ..tables.pooling.options import Pooling
from ..tables.reading.options import Reading
from ..tables.reading.sources import Source
from ..tables.scoring import TestRows
from ..tables.studies.plan_files import WrittenPlan, read_plan, written_plan
from ..tables.studies.report import StudyReport
from .connection import Connection
from .consent.grants import Grants
from .data import DataCatalogue
from .inbox import Inbox
from .jobs.evaluating import asked_to_evaluate, stored_test
from .jobs.federated import FederatedJob
from .jobs.federating import StartedFederatedJob, submit_federated
from .jobs.filtering import cohort_to_test
from .jobs.following import USUAL_REPORTING, Job, PlainJob, Reporting, SecureJob
from .jobs.handles import JobHandle
from .jobs.kept_models import connected
from .jobs.plans import asked_in
from .jobs.prepared import PreparedJob
from .jobs.preparing import prepare
from .jobs.sdcd import prepare_sdcd
from .jobs.sources import is_stored, split_reading, table_name
from .jobs.studies import Asked, asked, prepare_study
from .log import read_log
from .people import Gateways, Spaces, Users

DEFAULT_WORKERS = 3


class Client:
    """One user's way to a cluster, or to the embedded default. Use it in a `with` block, or `close` it."""

    def __init__(self, profile: str | os.PathLike[str] | None = None, workers: int | None = None) -> None:
        if profile is not None and workers is not None:
            raise InputError(
                "A cluster has its own number of workers.", field="workers", remedy=phrase("Leave out {workers}.")
            )
        self.profile = profile
        self._workers = DEFAULT_WORKERS if workers is None else workers
        self._connection: Connection | None = None

    @classmethod
    def over(cls, connection: Connection) -> Self:
        """Return a client that acts through a connection which is open already, and closes it at its end."""
        client = cls()
        client._connection = connection
        return client

    @property
    def connection(self) -> Connection:
        """The connection, which is made at first use, so that a plain job or a bad file needs no servers."""
        if self._connection is None and self.profile is not None:
            self._connection = Connection.to_cluster(self.profile)
        elif self._connection is None:
            self._connection = Connection.embedded(self._workers)
        return self._connection

    @property
    def _has_servers(self) -> bool:
        """Whether there are servers that could hold something already."""
        return self.profile is not None or self._connection is not None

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
        """Sign out. Jobs on a cluster go on, and those on the embedded default end here."""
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
        allow_rare: Sequence[str] = (),
        test: Source | None = None,
        warn: Warn = python_warning,
        **settings: Any,
    ) -> Job[Model]:
        """Start training on a file, a DataFrame, a `warifu://SPACE/NAME`, or a list of those.

        Rows from this machine are uploaded as shares. `settings` are `where`, `learner`, that learner's options, and
        those of `Reading`, `Joining` and `Privacy`.
        """
        reading = Reading.taken_from(settings)
        joining = Joining.taken_from(settings)
        privacy = Privacy.taken_from(settings)
        options = Train.parse_options(settings | {"target": target})
        keep_shared = options.of_learner.keep_shared
        sources = self._sources(data, joining, protocol, ("secure", "sdcd", "plain"))
        has_test_file = test is not None and not is_stored(test)
        reading, test_reading = split_reading(reading, [*sources, *joining.tables], has_test_file)
        choices = _choices(ignore, categorical, reading, allow_rare)
        if keep_shared and protocol != "secure":
            raise InputError(phrase("{keep_shared} needs the secure protocol."), field="keep_shared")
        if protocol == "sdcd" and privacy.epsilon:
            raise needs_exact(phrase("{}", option("protocol", "sdcd")), "protocol")
        if protocol == "sdcd":
            prepared = prepare_sdcd(options, sources[0], choices)
            warn(WHAT_SERVERS_LEARN)
        else:
            prepared = prepare(Train, options, sources, choices, lambda: self.connection, joining, privacy)

        test_rows = evaluate = None
        if test is not None and is_stored(test) and isinstance(prepared.program, Train | Sdcd):
            self._sources(test, joining, "secure", ("secure",))
            learner = prepared.program.learner
            joins = joining.model_copy(update={"sites_differ": ()})
            evaluate = stored_test(test, learner, prepared.encoding, options.where, joins, privacy, self.connection)
        elif test is not None and isinstance(prepared.program, Train | Sdcd):
            if keep_shared and not prepared.encoding.target:
                raise InputError(
                    phrase("Centres that stay in shares cannot be scored on {test}."),
                    field="test",
                    remedy=phrase("Use {folds}."),
                )
            learner = prepared.program.learner
            sheet, _ = prepared.encoding.read(test, test_reading)
            if options.where:
                sheet = cohort_to_test(sheet, options.where, choices, warn)
            test_rows = TestRows.of(sheet, learner, prepared.encoding, warn, keep_shared)
            test_rows = replace(test_rows, sheet=sheet) if prepared.plan else test_rows
        return self._start(prepared, protocol, Reporting(test_rows, options.positive, warn, evaluate))

    def submit(
        self,
        command: str,
        data: Source,
        *,
        protocol: str = "secure",
        ignore: Sequence[str] = (),
        categorical: Sequence[str] = (),
        allow_rare: Sequence[str] = (),
        **settings: Any,
    ) -> Job[Any]:
        """Start any kind of job on tables, by the name of its command. `settings` are that command's own options."""
        if command in STATISTICS:
            table_options = {"ignore": ignore, "categorical": categorical, "allow_rare": allow_rare}
            question = asked(command, settings)
            return self._start_study([question], data, protocol=protocol, **table_options, **settings)
        if command not in analyses():
            commands = ", ".join([*analyses(), *STATISTICS])
            raise InputError(f"There is no job {command!r}.", remedy=f"Choose one of: {commands}.")
        analysis = analyses()[command]
        reading = Reading.taken_from(settings)
        joining = Joining.taken_from(settings)
        privacy = Privacy.taken_from(settings)
        options = analysis.parse_options(settings)
        sources = self._sources(data, joining, protocol, ("secure", "plain"))
        reading, _ = split_reading(reading, [*sources, *joining.tables], has_test=False)
        choices = _choices(ignore, categorical, reading, allow_rare)
        return self._start(
            prepare(analysis, options, sources, choices, lambda: self.connection, joining, privacy), protocol
        )

    def describe(self, data: Source, by: str | None = None, **settings: Any) -> Job[Result]:
        """Start a Table 1, overall and `by` a column's categories. `settings` are as in `submit`, such as `where`."""
        return self.submit("describe", data, by=by, **settings)

    def glm(self, data: Source, formula: str, family: str | None = None, **settings: Any) -> Job[Result]:
        """Start a linear, logistic or Poisson regression, such as "death ~ age + sex"."""
        return self.submit("glm", data, formula=formula, family=family, **settings)

    def survival(self, data: Source, time: str, event: str, by: str | None = None, **settings: Any) -> Job[Result]:
        """Start Kaplan-Meier curves, and with `by` the log-rank test."""
        return self.submit("survival", data, time=time, event=event, by=by, **settings)

    def cox(
        self, data: Source, time: str, event: str, formula: str, strata: str | None = None, **settings: Any
    ) -> Job[Result]:
        """Start a Cox regression on the terms of a formula, such as "age + sex"."""
        return self.submit("cox", data, time=time, event=event, formula=formula, strata=strata, **settings)

    def study(
        self,
        plan: str | os.PathLike[str] | Mapping[str, Any] | WrittenPlan,
        tables: Source | None = None,
        **settings: Any,
    ) -> Job[StudyReport]:
        """Start all analyses of a plan as one job. The plan is a TOML file, or a dict of the same shape.

        `tables` and `settings` take the place of the plan's own, except that a `where` narrows the plan's.
        """
        if not isinstance(plan, WrittenPlan):
            plan = written_plan(plan) if isinstance(plan, Mapping) else read_plan(Path(plan))
        analyses, common = asked_in(plan, given(settings))
        return self._start_study(analyses, plan.tables if tables is None else tables, plan.title, **common)

    def evaluate(
        self, model: Model | str | os.PathLike[str], data: Source, by: str | None = None, **settings: Any
    ) -> Job[Result]:
        """Start testing a model, or the one in a file, on all rows and at each site, or `by` other groups."""
        settings["by"] = by
        question = asked_to_evaluate(model, settings)
        return self._start_study([question], data, **settings)

    def _start_study(
        self,
        questions: Sequence[Asked],
        data: Source,
        title: str | None = None,
        *,
        protocol: str = "secure",
        ignore: Sequence[str] = (),
        categorical: Sequence[str] = (),
        allow_rare: Sequence[str] = (),
        **settings: Any,
    ) -> Job[Any]:
        """Start some analyses as one job. With a `title` it gives a report, and without one the only result."""
        reading = Reading.taken_from(settings)
        joining = Joining.taken_from(settings)
        privacy = Privacy.checked(**settings)
        sources = self._sources(data, joining, protocol, ("secure", "plain"))
        reading, _ = split_reading(reading, [*sources, *joining.tables], has_test=False)
        choices = _choices(ignore, categorical, reading, allow_rare)
        prepared = prepare_study(questions, sources, choices, lambda: self.connection, joining, privacy, title)
        return self._start(prepared, protocol)

    def _sources(self, data: Source, joining: Joining, protocol: str, protocols: Sequence[str]) -> list[Source]:
        """Return a job's stacked tables as a list, or refuse those that its protocol cannot take."""
        sources = list(data) if isinstance(data, list | tuple) else [data]
        if protocol not in protocols:
            cause = phrase("{protocol} must be {} or {}.", ", ".join(protocols[:-1]), protocols[-1])
            raise InputError(cause, field="protocol")
        if protocol == "sdcd" and (len(sources) != 1 or is_stored(sources[0]) or joining.tables):
            cause = phrase(
                "{} hides nothing from the servers, so it takes only one file of your own.", option("protocol", "sdcd")
            )
            raise InputError(cause, field="protocol")
        if any(map(is_stored, [*sources, *joining.tables])) and not (protocol == "secure" and self._has_servers):
            raise InputError(
                "A stored table needs the secure protocol and a cluster.",
                field="profile" if protocol == "secure" else "protocol",
                remedy=phrase("Give a cluster's {profile}."),
            )
        return sources

    def _start(self, prepared: PreparedJob, protocol: str, reporting: Reporting = USUAL_REPORTING) -> Job[Any]:
        if protocol == "plain":
            return PlainJob(prepared, reporting)
        return SecureJob.submit(self.connection, prepared, reporting)

    def federate(
        self, task: str, *, ignore: Sequence[str] = (), warn: Warn = python_warning, **settings: Any
    ) -> StartedFederatedJob:
        """Start training at the gateways that offer a task.

        `settings` are `FederatedOptions`, `Pooling` and `Privacy`.
        """
        pooling = Pooling.taken_from(settings)
        privacy = Privacy.taken_from(settings)
        options = FederatedOptions.checked(**settings)
        return submit_federated(self.connection, task, options, _names(ignore), pooling, privacy, warn)

    def codebook(
        self, data: Source, *, ignore: Sequence[str] = (), categorical: Sequence[str] = (), **settings: Any
    ) -> Draft:
        """Draft a codebook from a file, a DataFrame, or a list of those. `settings` are `Reading` and `Pooling`."""
        choices = _choices(ignore, categorical, Reading.taken_from(settings))
        pooling = Pooling.checked(**settings)
        sources = list(data) if isinstance(data, list | tuple) else [data]
        if not sources or any(map(is_stored, sources)):
            raise InputError("A codebook is drafted from tables on this machine.")
        named = {table_name(source, place): source for place, source in enumerate(sources)}
        return draft_codebook(named, choices, pooling.sites_differ)

    def load(self, path: str | os.PathLike[str]) -> Model:
        """Read a model's file. If the model stays in shares, it predicts through this client."""
        model = Model.load(path)
        return connected(model, self.connection) if model.kept_as and self._has_servers else model

    def job(self, job_id: str, warn: Warn = python_warning) -> SecureJob[Any] | FederatedJob:
        """Return a job that this user submitted earlier, from any machine, so as to collect its result."""
        handle = self.handle(job_id)
        if handle.status().is_federated:
            return FederatedJob(self.connection, handle.signed())
        return SecureJob(self.connection, handle.signed(), Reporting(warn=warn))

    def handle(self, job_id: str) -> JobHandle:
        """Return a way to look at or cancel a job, without reading what it is. The start of its id is enough."""
        if re.fullmatch(r"[0-9a-f]{1,15}", job_id):
            of_others = self.jobs(everyone=True) if self.connection.keyring.name == ADMIN else []
            job_id = full_id(job_id, {job.id for job in (*self.jobs(), *of_others)})
        if not re.fullmatch(r"[0-9a-f]{16}", job_id):
            raise InputError(f"{job_id!r} is not a job's id.", remedy=phrase("{} shows the jobs.", action("job list")))
        return JobHandle(self.connection, job_id)

    def jobs(self, everyone: bool = False) -> list[JobStatus]:
        """Return this user's jobs, newest first. With `everyone`, the admin gets all users' unfinished ones."""
        jobs: list[JobStatus] = []
        while True:
            after = jobs[-1].id if jobs else None
            page = self.connection.ask(control.ListJobs(everyone=everyone, after=after), control.JobList)
            jobs += page.jobs
            if not page.more:
                return jobs

    def log(self, last: int | None = None) -> list[Event]:
        """Return the events that concern this user, oldest first. It fails if the log has been rewritten."""
        return read_log(self.connection, last)

    def status(self) -> list[PartyStatus]:
        """Return each server's health."""
        return list(self.connection.status().parties)


def _choices(
    ignore: Sequence[str], categorical: Sequence[str], reading: Reading, allow_rare: Sequence[str] = ()
) -> Choices:
    return Choices(None, _names(ignore), _names(categorical), _names(allow_rare), reading)


def _names(names: str | Sequence[str]) -> list[str]:
    """Return columns' names as a list, also where the user gave just one."""
    return [names] if isinstance(names, str) else [str(name) for name in names]


def connect(profile: str | os.PathLike[str] | None = None, *, workers: int | None = None) -> Client:
    """Act as the user of a profile, or without one on the embedded default with `workers` workers."""
    return Client(profile, workers)
