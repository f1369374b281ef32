"""The job that trains one of the learners on one or several tables."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, NamedTuple, NoReturn, Self

import numpy as np
from pydantic import Field
from pydantic.fields import FieldInfo

from ...schemas.consent import Span
from ...schemas.errors import InputError, NotPermittedError, RangeError
from ...schemas.jobs import MAX_COLUMNS, MAX_ROWS, JobRecord, ReleasePolicy
from ...schemas.options import Help, given
from ...schemas.wording import option, phrase
from ...sharing.engine import Engine, Stored, Values
from ..columns import Extent, Rescaling, Selection, TableShape, Units
from ..learners.base import Fit, Learner
from ..learners.options import MODEL, TABLE, LearnerOptions, TargetOptions
from ..learners.registry import AnyLearner, learner_named, learners
from ..privacy.disclosure import MIN_GROUP_ROWS, disclosure_error
from ..privacy.gate import Gate
from ..privacy.thin_terms import TermCheck
from ..statistics.options import WHERE_HELP, CohortOptions
from ..training import loop, resolution
from ..training.folds import Folds, counted_rows
from ..training.metrics import checked_metrics, prefixed, row_fractions, unprefixed
from ..training.planning import plan_learner
from ..training.stacking import InputTable, guarded_rows, stack_tables
from ..training.stopping import THRESHOLD_ROWS
from .base import Analysis, Description, Released
from .inputs import Inputs

_MAX_THRESHOLD = 2.0**24
_MAX_NAMED_TERMS = 5


class TrainOptions(NamedTuple):
    """What a user chose: a learner, the column to predict, and that learner's options."""

    kind: type[Learner]
    target: str | None
    of_learner: LearnerOptions
    where: str = ""

    @property
    def positive(self) -> str | None:
        """The label that the user named as the event. It stays out of the spec."""
        return self.of_learner.positive if isinstance(self.of_learner, TargetOptions) else None


def check_rows(job: JobRecord, learner: Learner) -> None:
    """Refuse a job whose learner was planned for another number of rows."""
    if job.rows != learner.rows:
        raise InputError("The job's tables do not have the size that its settings need.")


def describe_training(learner: Learner) -> dict[str, str]:
    """Return what an owner reads about a learner and its settings."""
    settings = [f"{learner.max_steps:,} steps of {learner.min_batch_rows:,} rows at rate {learner.learning_rate:.3g}"]
    if learner.search:
        settings.append(f"search {learner.search}")
    if learner.copies > 1:
        settings.append(f"copies {learner.copies}")
    if learner.folds:
        settings.append(f"folds {learner.folds}")
    if learner.balanced:
        settings.append("balanced classes")
    return {"model": f"{learner.name}, {learner.describe()}", "training": ", ".join(settings)}


def departures(learner: Learner) -> tuple[str, ...]:
    """Return the settings that make a result lean harder on single rows than the defaults do."""
    found = []
    if learner.min_batch_rows < min(learner.default_batch_size(), learner.min_training_rows):
        found.append(f"batches of {learner.min_batch_rows:,} rows, not {learner.default_batch_size():,}")
    if learner.steps // learner.iterations != learner.default_steps():
        found.append(f"{learner.steps // learner.iterations:,} steps, not {learner.default_steps():,}")
    if not math.isclose(learner.learning_rate, learner.default_learning_rate()):
        found.append(f"a learning rate of {learner.learning_rate:.3g}, not {learner.default_learning_rate():.3g}")
    if learner.seed:
        found.append(f"seed {learner.seed}, which fixes other first weights and another order of the rows")
    return tuple(found)


class Train(Analysis, tag="train/1"):
    """Train a model on tables that no server can read. Several are pooled."""

    command = "train"

    learner: AnyLearner
    levels: Annotated[tuple[Span, ...], Field(max_length=MAX_COLUMNS)] = ()
    """Where the terms are checked, the features of each column of categories."""

    @classmethod
    def declared_options(cls) -> Mapping[str, FieldInfo]:
        """Return the choice of learner, and the options of every learner."""
        default, *others, last = learners()
        choice = Help(MODEL, "NAME", f"{default} (default), {', '.join(others)} or {last}.")
        declared = {"learner": FieldInfo.from_annotation(Annotated[str, choice])}  # pyright: ignore[reportArgumentType]
        declared["where"] = FieldInfo.from_annotation(Annotated[str, Help(TABLE, "FILTER", WHERE_HELP)])  # pyright: ignore[reportArgumentType]
        for kind in learners().values():
            declared |= kind.options.model_fields
        return declared

    @classmethod
    def parse_options(cls, keywords: dict[str, Any]) -> TrainOptions:
        if keywords.get("positive") is not None:  # a label may be a number, or False
            keywords = keywords | {"positive": str(keywords["positive"])}
        keywords = given(keywords)
        target = keywords.pop("target", None)
        where = CohortOptions.checked(where=keywords.pop("where", "")).where.strip()
        kind = learner_named(keywords.pop("learner", next(iter(learners()))))
        for name in keywords:
            takers = [each.name for each in learners().values() if name in each.options.model_fields]
            if takers and kind.name not in takers:
                cause = phrase("{} is for {learner} {}.", option(name), " or ".join(takers))
                raise InputError(cause, field=name, remedy="Leave it out.")
        return TrainOptions(kind, None if target is None else str(target), kind.options.checked(**keywords), where)

    @classmethod
    def select(cls, options: TrainOptions) -> Selection:
        if not options.kind.needs_target:
            # Labels that the user has must not shape the clusters.
            return Selection(leave_out=(options.target,) if options.target else (), where=options.where)
        if not options.target:
            raise InputError(phrase("Name the column to predict, with {target}."), field="target")
        task = options.of_learner.task if isinstance(options.of_learner, TargetOptions) else None
        return Selection(options.target, task, where=options.where)

    @classmethod
    def policy(cls, options: TrainOptions, limited: bool, rho: int) -> ReleasePolicy:
        return ReleasePolicy(limited=limited, keep_shared=options.of_learner.keep_shared, rho=rho)

    @classmethod
    def private_form(cls) -> type[Analysis]:
        from .private_train import PrivateTrain  # it imports this module

        return PrivateTrain

    @classmethod
    def plan(cls, options: TrainOptions, shape: TableShape, policy: ReleasePolicy) -> Self:
        learner = plan_learner(options.kind, options.of_learner, shape, policy)
        return cls(learner=learner, levels=shape.levels if policy.limited and learner.has_terms else ())

    def rescaling(self, options: TrainOptions, extent: Extent) -> Rescaling:
        return self.learner.rescaling(options.of_learner, extent)

    def constants(self, options: TrainOptions, units: Units) -> dict[str, np.ndarray]:
        """Return the loss to stop at, if there is one. In the clear it would give the target's spread away."""
        if not (stop_at := options.of_learner.stop_at):
            return {}
        # A number's squared error is given in the user's units, and the workers have it standardised.
        unit = units.target.unit if units.target else 1.0
        return {"threshold": np.array([min(stop_at / unit / unit * THRESHOLD_ROWS, _MAX_THRESHOLD)])}

    @property
    def label(self) -> str:
        return self.learner.name

    @property
    def purpose(self) -> str:
        return f"train a model ({self.learner.name})"

    @property
    def max_steps(self) -> int:
        return self.learner.max_steps * (1 + self.learner.fold_passes)

    @property
    def column_count(self) -> int:
        return self.learner.features + self.learner.outputs

    @property
    def target_count(self) -> int:
        return self.learner.outputs

    def check(self, job: JobRecord) -> None:
        ends = [place for span in self.levels for place in span]
        if ends != sorted(ends) or any(not start < end <= self.learner.features for start, end in self.levels):
            raise InputError("The job's settings do not fit its learner.")
        if self.learner.is_sdcd_variant:
            raise InputError("Only the papers' protocol can train the papers' own models.")
        check_rows(job, self.learner)
        self.learner.check()

    def check_disclosure(self, job: JobRecord) -> None:
        self.learner.check_disclosure()
        if self.learner.centre_count * MIN_GROUP_ROWS > sum(use.rows for use in job.foreign_tables):
            raise disclosure_error(
                phrase("Each of the {clusters} or {rules} must have {} of their rows", MIN_GROUP_ROWS)
            )

    def describe(self, job: JobRecord) -> Description:
        learner = self.learner
        model = "the answers of a model that stays in shares" if job.release.keep_shared else "the model"
        return Description(
            facts=describe_training(learner),
            result=f"{model}, and how well it fits",
            departures=departures(learner),
            levels=self.levels if learner.has_terms and not self.is_private else None,
        )

    def run(self, engine: Engine, inputs: Inputs, gate: Gate) -> None:
        try:
            self._train(engine, inputs, gate)
        except RangeError as error:
            raise RangeError(error.cause, remedy=self.learner.range_remedy) from None

    def _train(self, engine: Engine, inputs: Inputs, gate: Gate) -> None:
        table, has_stored_rows, foreign_rows = self._stacked(engine, inputs.tables())
        thin = self._thin_terms(Folds(engine, table, [foreign_rows])) if len(foreign_rows) else None
        if thin is not None:
            gate.result({"thin": thin})
            return
        gaps = self._measure_gaps(engine, table, has_stored_rows)
        table = loop.prepare_table(engine, self.learner, table)
        rows = Folds(engine, table, [np.arange(len(table))], counted=counted_rows(engine, len(table), foreign_rows))
        foreign = rows.with_rows([foreign_rows]) if len(foreign_rows) else None
        if rows.counted is not None:
            rows = replace(rows, others=foreign)
        loop.train(gate, self.learner, rows, inputs.constant("threshold", (1,)), gaps, foreign)

    def _stacked(self, engine: Engine, tables: Sequence[InputTable]) -> tuple[Stored, bool, np.ndarray]:
        """Return the job's rows, whether any come from a stored table, and the numbers of other people's."""
        has_stored_rows = any(table.rescaling is not None for table in tables)
        # Joined columns have the scaling of a table that may be far larger.
        rows = MAX_ROWS if tables[0].linked_owners else 0
        stacked = stack_tables(engine, tables, self.learner.features, self.learner.input_limit, rows)
        return stacked, has_stored_rows, np.flatnonzero(guarded_rows(tables)[0])

    @property
    def _first_term(self) -> int:
        """The first column that must not be thin. The targets never may be."""
        return 0 if self.learner.has_terms else self.learner.features

    def _thin_terms(self, foreign: Folds) -> Stored | None:
        return TermCheck(self._first_term, self.levels).thin(foreign) if self.learner.outputs else None

    def _refuse_thin_terms(self, is_thin: np.ndarray, units: Units) -> NoReturn:
        features = [repr(feature.name) for feature in units.features]
        targets = [f"the target {name!r}" for name in units.outputs]
        blanks = [f"the rows without a category beside {features[start]}" for start, _ in self.levels]
        names = [*features, *targets][self._first_term :] + blanks
        shown = ", ".join(itertools.islice(itertools.compress(names, is_thin > 0.5), _MAX_NAMED_TERMS))
        raise NotPermittedError(
            f"An exact result would rest on under {MIN_GROUP_ROWS} of other people's rows, for {shown}.",
            field="ignore",
            remedy=phrase("Leave that column out with {ignore}, or ask for a private result."),
        )

    def _measure_gaps(self, engine: Engine, table: Stored, has_stored_rows: bool) -> Values:
        """Return what `check_rounding` needs. The client has checked its own rows already."""
        names = ["crowded"] if self.learner.compares_distances else []
        if has_stored_rows and self.learner.finest_gap:
            names += ["squeezed", "flat"]
        return prefixed("gaps", resolution.measure_gaps(engine, table, self.learner.finest_gap, names)) if names else {}

    def check_own_rows(self, matrix: np.ndarray, units: Units) -> None:
        if self.learner.finest_gap:
            resolution.check_own_rows(matrix, units, self.learner.finest_gap)

    def check_plain_rows(self, matrix: np.ndarray, units: Units) -> None:
        if self.learner.rounds_in_floats:
            self.check_own_rows(matrix, units)

    def check_rounding(self, released: Released, units: Units) -> None:
        flags = unprefixed("gaps", released)
        resolution.check_measured(flags, units)
        if "crowded" in flags:
            fit = self.read(released, units)
            fit.learner.check_distances(fit, resolution.flagged(flags["crowded"], units))

    def read(self, released: Released, units: Units) -> Fit:
        if "thin" in released:
            self._refuse_thin_terms(released["thin"], units)
        return self._fit(released, units)

    def _fit(self, released: Released, units: Units, cohort_rows: int | None = None) -> Fit:
        learner = self.learner.stages()[round(released["stage"].item())]
        # The learner goes first, because it knows better than the metrics why a fit is useless.
        fit = learner.amend(Fit(learner, released.get("parameters"), {}, row_fractions(released)), released, units)
        return replace(
            fit, metrics=checked_metrics(released, learner, units, cohort_rows) | fit.metrics, cohort_rows=cohort_rows
        )
