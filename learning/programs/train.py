"""The job that trains one of the learners on one or several tables."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic.fields import FieldInfo

from ...schemas.consent import Terms
from ...schemas.errors import InputError, RangeError
from ...schemas.jobs import JobRecord, ReleasePolicy
from ...schemas.options import Help, given
from ...schemas.wording import option, phrase
from ...sharing.engine import Engine, Stored, Values
from ..columns import Extent, Rescaling, Selection, TableShape, Units
from ..learners.base import Fit, Learner
from ..learners.options import MODEL, LearnerOptions, TargetOptions
from ..learners.registry import AnyLearner, learner_named, learners
from ..privacy.gate import Gate
from ..training import loop, resolution
from ..training.metrics import checked_metrics, row_fractions, unprefixed
from ..training.planning import plan_learner
from ..training.stacking import stack_tables
from ..training.stopping import THRESHOLD_ROWS
from .base import Analysis, Description, Released
from .inputs import Inputs

_MAX_THRESHOLD = 2.0**24


class TrainOptions(NamedTuple):
    """What a user chose: a learner, the column to predict, and that learner's options."""

    kind: type[Learner]
    target: str | None
    of_learner: LearnerOptions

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


class Train(Analysis, tag="train/1"):
    """Train a model on tables that no server can read. Several are pooled."""

    command = "train"

    learner: AnyLearner

    @classmethod
    def declared_options(cls) -> Mapping[str, FieldInfo]:
        """Return the choice of learner, and the options of every learner."""
        default, *others, last = learners()
        choice = Help(MODEL, "NAME", f"{default} (default), {', '.join(others)} or {last}.")
        declared = {"learner": FieldInfo.from_annotation(Annotated[str, choice])}  # pyright: ignore[reportArgumentType]
        for kind in learners().values():
            declared |= kind.options.model_fields
        return declared

    @classmethod
    def parse_options(cls, keywords: dict[str, Any]) -> TrainOptions:
        if keywords.get("positive") is not None:  # a label may be a number, or False
            keywords = keywords | {"positive": str(keywords["positive"])}
        keywords = given(keywords)
        target = keywords.pop("target", None)
        kind = learner_named(keywords.pop("learner", next(iter(learners()))))
        for name in keywords:
            takers = [each.name for each in learners().values() if name in each.options.model_fields]
            if takers and kind.name not in takers:
                cause = phrase("{} is for {learner} {}.", option(name), " or ".join(takers))
                raise InputError(cause, field=name, remedy="Leave it out.")
        return TrainOptions(kind, None if target is None else str(target), kind.options.checked(**keywords))

    @classmethod
    def select(cls, options: TrainOptions) -> Selection:
        if not options.kind.needs_target:
            # Labels that the user has must not shape the clusters.
            return Selection(leave_out=(options.target,) if options.target else ())
        if not options.target:
            raise InputError(phrase("Name the column to predict, with {target}."), field="target")
        task = options.of_learner.task if isinstance(options.of_learner, TargetOptions) else None
        return Selection(options.target, task)

    @classmethod
    def policy(cls, options: TrainOptions, limited: bool) -> ReleasePolicy:
        return ReleasePolicy(limited=limited, keep_shared=options.of_learner.keep_shared)

    @classmethod
    def plan(cls, options: TrainOptions, shape: TableShape, policy: ReleasePolicy) -> Self:
        return cls(learner=plan_learner(options.kind, options.of_learner, shape, policy))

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

    def check(self, job: JobRecord) -> None:
        if self.learner.is_sdcd_variant:
            raise InputError("Only the papers' protocol can train the papers' own models.")
        check_rows(job, self.learner)
        self.learner.check()

    def check_disclosure(self, job: JobRecord) -> None:
        self.learner.check_disclosure()

    def is_granted(self, terms: Terms, policy: ReleasePolicy) -> bool:
        return (
            (not terms.learners or self.learner.name in terms.learners)
            and self.learner.max_steps <= terms.most_steps
            and self.learner.min_batch_rows >= terms.least_batch_size
            and (policy.keep_shared or not terms.only_kept)
        )

    def describe(self, job: JobRecord) -> Description:
        result = "the answers of a model that stays in shares" if job.release.keep_shared else "the model"
        return Description(describe_training(self.learner), result, self.learner.outputs)

    def run(self, engine: Engine, inputs: Inputs, gate: Gate) -> None:
        learner = self.learner
        try:
            table, has_stored_rows = self._stacked(engine, inputs)
            gaps = self._measure_gaps(engine, table, has_stored_rows)
            table = loop.prepare_table(engine, learner, table)
            loop.train(engine, gate, learner, table, inputs.constant("threshold", (1,)), gaps)
        except RangeError as error:
            raise RangeError(error.cause, remedy=learner.range_remedy) from None

    def _stacked(self, engine: Engine, inputs: Inputs) -> tuple[Stored, bool]:
        """Return the job's rows, and whether any come from a stored table."""
        tables = inputs.tables()
        has_stored_rows = any(table.rescaling is not None for table in tables)
        return stack_tables(engine, tables, self.learner.features, self.learner.input_limit), has_stored_rows

    def _measure_gaps(self, engine: Engine, table: Stored, has_stored_rows: bool) -> Values:
        """Return what `check_rounding` needs. The client has checked its own rows already."""
        names = ["crowded"] if self.learner.compares_distances else []
        if has_stored_rows and self.learner.finest_gap:
            names += ["squeezed", "flat"]
        return resolution.measure_gaps(engine, table, self.learner.finest_gap, names) if names else {}

    def check_own_rows(self, matrix: np.ndarray, units: Units) -> None:
        if self.learner.finest_gap:
            resolution.check_own_rows(matrix, units, self.learner.finest_gap)

    def check_rounding(self, released: Released, units: Units) -> None:
        flags = unprefixed("gaps", released)
        resolution.check_measured(flags, units)
        if "crowded" in flags:
            fit = self.read(released, units)
            fit.learner.check_distances(fit, resolution.flagged(flags["crowded"], units))

    def read(self, released: Released, units: Units) -> Fit:
        learner = self.learner.stages()[round(released["stage"].item())]
        # The learner goes first, because it knows better than the metrics why a fit is useless.
        fit = learner.amend(Fit(learner, released.get("parameters"), {}, row_fractions(released)), released, units)
        return replace(fit, metrics=checked_metrics(released, learner, units) | fit.metrics)
