"""The jobs that train on the rows that pass a filter or have a match, which the workers find on shares."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field

from ...schemas.errors import InputError
from ...schemas.jobs import MAX_COLUMNS, JobRecord, ReleasePolicy
from ...schemas.wording import phrase
from ...sharing.engine import Engine, Stored, Values
from ...sharing.ops import Array, PublicArray
from ..columns import Rescaling, Units
from ..learners.base import Fit
from ..learners.layers import Layers
from ..linking.joining import joined
from ..linking.layout import NO_LINKAGE, Linkage, linkage_of
from ..linking.limits import read_matches
from ..privacy import planning
from ..privacy.gate import Gate
from ..privacy.mechanisms.counting import NoisyCohort, noisy_size
from ..privacy.mechanisms.rows import PrivateRows
from ..privacy.thin_terms import TermCheck
from ..statistics.cohorts import Rows, apply_recipe, judge
from ..statistics.language.columns import Columns, few_matches
from ..statistics.language.drafts import Reads
from ..statistics.options import CohortOptions
from ..statistics.plans import Plan
from ..statistics.recipes import Recipe
from ..statistics.results import Match
from ..training import loop
from ..training.cohorts import gathering, preparing
from ..training.cohorts.limits import SizeCheck
from ..training.cohorts.standardising import Standardiser, number_flags, read_rescalings
from ..training.folds import Folds
from ..training.metrics import prefixed, unprefixed
from ..training.stacking import InputTable, guarded_rows
from .base import Description, Released
from .inputs import Inputs
from .private_train import PrivateTrain
from .train import Train, TrainOptions

_GUESSED_PART = 0.1
"""A private job's limit on a row is public, and suits a cohort of this part of the rows."""


class Selecting(NamedTuple):
    """How a job finds its cohort."""

    recipe: Recipe
    sources: int
    linking: Linkage


class _Filtered(Train):
    """What the exact and the private form have in common."""

    recipe: Recipe
    sources: Annotated[int, Field(ge=0, le=MAX_COLUMNS)]
    linking: Linkage = NO_LINKAGE

    @classmethod
    def of(cls, whole: Train, options: TrainOptions, policy: ReleasePolicy, selecting: Selecting) -> Self:
        """Return the program that does on a cohort what `whole` does on all rows."""
        return cls(**dict(whole), **selecting._asdict())

    @property
    def joins(self) -> Linkage:
        return self.linking

    @property
    def source_count(self) -> int:
        return self.sources

    @property
    def factor_count(self) -> int:
        return self.recipe.factor_count

    def check(self, job: JobRecord) -> None:
        super().check(job)
        self.recipe.check(self.sources)
        if self.recipe.outputs or not self.factor_count:
            raise InputError("The job's recipe is no filter.")

    def describe_plan(self, job: JobRecord, plan: Plan) -> tuple[Description, Reads]:
        where = plan.questions[0].read_options(CohortOptions).where
        reads = Reads()
        recipe = Columns(plan.variables, reads, where, plan.rows, plan.policy).finish()
        linkage = linkage_of(plan.variables.links, reads, self.linking.columns)
        if (recipe, len(reads.sources), linkage) != (self.recipe, self.sources, self.linking):
            raise InputError(f"Job {job.id} is not the one that its plan describes.", remedy="Reject it.")
        description = self.describe(job)
        facts = description.facts | ({"cohort": f"the rows where {' '.join(where.split())}"} if where else {})
        more = "a noisy count of the cohort" if self.is_private else "the cohort's size, means and standard deviations"
        return replace(description, facts=facts, result=f"{description.result}, with {more}"), reads

    def _selected(self, engine: Engine, tables: Sequence[InputTable]) -> Rows:
        """Return the weights, which are 1 for each row that passes the filter."""
        if not self.sources:  # it names only the site, and any column gives the number of rows
            tables = [table._replace(sources=table.rows[:, :1]) for table in tables]
        return apply_recipe(engine, self.recipe, tables, exclusive=() if self.is_private else None)

    def _matches(self, released: Released, units: Units) -> tuple[Match, ...]:
        assert units.plan
        return tuple(each.replace(with_target=self.target_count > 0) for each in read_matches(released, units.plan))

    def _joined(self, inputs: Inputs, gate: Gate) -> list[InputTable] | None:
        return joined(gate, inputs.tables(), self.linking, [self.recipe], self.target_count)


def _numbers_and_terms(is_number: Array, is_no_term: PublicArray) -> dict[str, Array]:
    return {"judged": 1 - (1 - is_number) * is_no_term}


class FilteredTrain(_Filtered, tag="filtered-train/1"):
    """Trains exactly as on a table of the cohort alone."""

    def constants(self, options: TrainOptions, units: Units) -> dict[str, np.ndarray]:
        keeps_units = getattr(options.of_learner, "same_units", False)
        return super().constants(options, units) | {"numbers": number_flags(units, rescales=not keeps_units)}

    def check(self, job: JobRecord) -> None:
        super().check(job)
        if job.rows > gathering.MAX_ROWS:
            raise InputError(
                phrase("An exact job with {where} or {join} may read {:,} rows.", gathering.MAX_ROWS),
                field="where",
                remedy="Store the cohort as a table of its own.",
            )
        if "numbers" not in job.inputs.constants:
            raise InputError("The job does not say which of its columns are numbers.")

    def _train(self, engine: Engine, inputs: Inputs, gate: Gate) -> None:
        learner = self.learner
        tables = self._joined(inputs, gate)
        if tables is None:
            return
        selected = self._selected(engine, tables)
        weights = preparing.true_bits(engine, selected.weights)
        table, _, foreign_rows = self._stacked(engine, tables)
        guarded = [np.flatnonzero(each) for each in guarded_rows(tables)]
        verdict = judge(engine, self.recipe, selected, True, guarded_rows(tables)[:1]) if self.recipe.levels else None
        del tables
        shortfall = SizeCheck(learner, gate.policy.limited).shortfall(engine, weights, guarded[-1])
        if shortfall is not None:
            gate.result({"shortfall": shortfall})
            return
        if verdict and engine.decide(verdict["refused"]):
            gate.result({"few_matches": verdict["flags"][1:]})
            return

        flags = inputs.constant("numbers", (2, self.column_count))
        assert flags is not None
        standardiser = Standardiser(learner)
        columns = standardiser.measure(engine, table, weights, flags)
        scaled = standardiser.apply(engine, table, weights, columns)
        # A thin column can hide in the table's scaling if it is narrow, and in the cohort's by a false flag.
        for each, counted in itertools.product((table, scaled), guarded if len(foreign_rows) else ()):
            thin = self._thin_columns(Folds(engine, each, [counted], weights=weights), columns["is_number"])
            if thin is not None:
                gate.result({"thin": thin})
                return
        del table
        rows, foreign = preparing.prepare_cohort(engine, learner, scaled, weights, foreign_rows)
        del scaled

        further = self._measure_gaps(engine, preparing.sample_for_gaps(rows, columns), has_stored_rows=True)
        further |= prefixed("cohort", {"rows": rows.counts(), "mean": columns["mean"], "factor": columns["factor"]})
        threshold = preparing.rescaled_threshold(engine, learner, inputs.constant("threshold", (1,)), columns)
        loop.train(gate, learner, rows, threshold, further, foreign)

    @property
    def _first_term(self) -> int:
        return 0

    def _thin_columns(self, foreign: Folds, is_number: Stored) -> Stored | None:
        """Check the terms, and also the columns whose mean and deviation are released."""
        engine = foreign.engine
        is_no_term = np.arange(self.column_count + len(self.levels)) < super()._first_term
        padded = engine.join([is_number, engine.constant(np.zeros(len(self.levels)))], axis=0)
        judged = engine.run(_numbers_and_terms, padded, is_no_term.astype(np.int64))["judged"]
        return TermCheck(0, self.levels).thin(foreign, judged)

    def rescalings(self, released: Released, units: Units) -> Sequence[Rescaling]:
        of_cohort = unprefixed("cohort", released)
        return read_rescalings(of_cohort, units) if of_cohort else ()

    def read(self, released: Released, units: Units) -> Fit:
        assert units.plan
        matches = self._matches(released, units)
        if "shortfall" in released:
            raise SizeCheck(self.learner, units.plan.policy.limited).error(released["shortfall"])
        if "few_matches" in released:
            guarded = [link for link in units.plan.variables.links if link.needs_matches and link.is_left]
            raise few_matches(guarded[int(np.argmax(released["few_matches"]))])
        if "thin" in released:
            self._refuse_thin_terms(released["thin"], units)
        if self.learner.task == "classification" and np.count_nonzero(released["train_sums"].round()) < 2:
            raise InputError("The cohort has only one class.", field="where", remedy=phrase("Widen {where}."))
        fit = self._fit(released, units, round(released["cohort_rows"].item()))
        is_constant = released["cohort_factor"] == 0
        notes = [
            f"{feature.name!r} has one value throughout the cohort, so it has no effect."
            for feature, flag in zip(units.features, is_constant, strict=False)
            if flag
        ]
        return replace(fit, warnings=(*fit.warnings, *notes), matches=matches)


class PrivateFilteredTrain(_Filtered, PrivateTrain, tag="private-filtered-train/1"):
    """Trains by noisy steps on all rows, of which only the cohort's have any weight."""

    is_rate_default: bool
    """Whether the learning rate is to follow the cohort's noisy size."""

    @classmethod
    def of(cls, whole: Train, options: TrainOptions, policy: ReleasePolicy, selecting: Selecting) -> Self:
        assert isinstance(whole, PrivateTrain)
        learner = whole.learner
        strength = planning.signal(whole.people, policy.rho)
        clip = planning.default_clip(learner, _GUESSED_PART * strength)
        is_rate_default = isinstance(learner, Layers) and not options.of_learner.learning_rate
        if isinstance(learner, Layers) and is_rate_default:
            learner = learner.replace(learning_rate=planning.default_rate(learner, strength, clip))
        settings = dict(whole) | {"learner": learner, "clip": clip, "is_rate_default": is_rate_default}
        return cls(**settings, **selecting._asdict())

    @property
    def _is_filtered(self) -> bool:
        return True

    def _pace(self, rho: int, people: int) -> float:
        if not (self.is_rate_default and isinstance(self.learner, Layers)):
            return 1.0
        rate = planning.default_rate(self.learner, planning.signal(people, rho), self.clip)
        return min(1.0, rate / self.learner.learning_rate)

    def _trained(self, engine: Engine, inputs: Inputs, gate: Gate) -> tuple[PrivateRows, Stored, Values]:
        tables = self._joined(inputs, gate)
        assert tables  # a private job is never refused for its rows
        selected = self._selected(engine, tables).weights
        rows = PrivateRows.of(engine, tables, self.learner.features, self.input_scale, selected)
        del tables
        engine.begin_checkpoints()
        count, size = noisy_size(rows, gate, self.people, planning.COUNTING_PART)
        cohort = NoisyCohort(size, lambda people: self._pace(gate.policy.rho, people))
        part = planning.TRAINING_PART - planning.COUNTING_PART
        return *self._train_on(rows, inputs, gate, part, cohort), {"cohort_rows": count}

    def read(self, released: Released, units: Units) -> Fit:
        count = min(max(round(released["cohort_rows"].item()), 0), self.people)
        return replace(super().read(released, units), cohort_rows=count, matches=self._matches(released, units))
