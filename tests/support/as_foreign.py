"""Runs an analysis on DataFrames as if they were other people's tables, without servers, and keeps what is released."""

from typing import Any, NamedTuple

import numpy as np
from parties import run_parties

from warifu.client.jobs.studies import asked, prepare_study
from warifu.learning.columns import Units
from warifu.learning.privacy.gate import Gate
from warifu.learning.privacy.options import Privacy
from warifu.learning.programs.inputs import PlainInputs
from warifu.learning.statistics.base import Cohort
from warifu.learning.training.metrics import unprefixed
from warifu.schemas.jobs import ReleasePolicy
from warifu.sharing.engine import PlainEngine
from warifu.sharing.tracing.circuits import STORED_BOUND
from warifu.tables.linking.options import Joining
from warifu.tables.pooling.carding import Choices


class Outcome(NamedTuple):
    result: Any
    released: dict
    """The raw values of the analysis."""
    rounds: int


class ForeignJob:
    """The first `own` of the frames are the submitter's. With an `epsilon` the job is private."""

    def __init__(self, question, frames, own=0, epsilon=None, **options):
        question = asked(question, options) if isinstance(question, str) else question
        assert not options
        pooling = Joining(sites_differ=tuple(frames[0].columns))
        job = prepare_study([question], frames, Choices(None), None, pooling, Privacy.checked(epsilon=epsilon), None)
        self.program, self.constants = job.program, job.constants
        self.plan = job.plan.replace(policy=job.policy.replace(limited=own < len(frames)))
        self.tables = [table._replace(is_foreign=place >= own) for place, table in enumerate(job.plain_tables())]

    def _run(self, engine, tables, constants):
        self.program.run(engine, PlainInputs(tables, constants), Gate(engine, self.plan.policy))

    def _read(self, released, rounds):
        (section,) = self.program.read(released, Units((), (), None, plan=self.plan))
        return Outcome(section.result(), unprefixed("result", unprefixed("0", released)), rounds)

    def in_floats(self, noise_sources=1):
        releases = []
        engine = PlainEngine(lambda _, values, final: releases.append(values))
        add_one = engine.add_noise

        def add_noise(values, deviation):
            for _ in range(noise_sources):
                values = add_one(values, deviation)
            return values

        engine.noise_sources, engine.add_noise = noise_sources, add_noise
        self._run(engine, self.tables, self.constants)
        return self._read(releases[-1], 0)

    def on_shares(self, workers=2):
        arrays = [array for table in self.tables for array in (table.sources, table.factors)]
        bounds = [bound for table in self.tables for bound in (table.bound, 2.0**28)]

        def program(engine, *shared):
            pairs = zip(self.tables, shared[::2], shared[1::2], strict=False)
            tables = [table._replace(sources=sources, factors=factors) for table, sources, factors in pairs]
            self._run(engine, tables, dict(zip(self.constants, shared[len(arrays) :], strict=True)))

        secrets = [np.asarray(each, float) for each in (*arrays, *self.constants.values())]
        run = run_parties(program, secrets, bounds + [2.0**28] * len(self.constants), workers)
        return self._read(run.opened(), run.rounds)


def three_sites(frame):
    return [frame.iloc[site::3] for site in range(3)]


def sums_of_one_person(sums, values, weights=None, constants=None):
    """Return a private analysis's exact sums(cohort) on shares, for some rows that are all in the cohort."""
    constants = constants or {}

    def program(engine, values, ones, weights_of_rows, *shared):
        inputs = PlainInputs([], dict(zip(constants, shared, strict=True)))
        gate = Gate(engine, ReleasePolicy(limited=True))
        of_person = None if weights is None else weights_of_rows
        cohort = Cohort(engine, values, ones, ones[0], of_person, np.ones(len(ones), bool), inputs, gate, 1, "")
        engine.release(0, sums(cohort))

    ones = np.ones((len(values), 1))
    arrays = [values, ones, ones if weights is None else weights, *constants.values()]
    return run_parties(program, arrays, [STORED_BOUND] * len(arrays), workers=2).opened()
