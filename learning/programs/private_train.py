"""The job that trains a model with differential privacy."""

from dataclasses import replace
from fractions import Fraction
from typing import Annotated, Self, cast

import numpy as np
from pydantic import Field

from ...schemas.consent import Terms
from ...schemas.errors import InputError, RangeError
from ...schemas.jobs import JobRecord, ReleasePolicy, Rows
from ...schemas.wording import option, phrase
from ...sharing.engine import Engine, Stored, Values
from ..columns import TableShape, Units
from ..learners.base import Fit
from ..learners.kmeans import KMeans
from ..learners.layers import Layers
from ..learners.linear import Linear
from ..learners.trees import Trees
from ..privacy import planning
from ..privacy.gate import Gate
from ..privacy.mechanisms.boosting import NoisyBoosting, draw_lots, lots_of
from ..privacy.mechanisms.counting import NoisyCohort
from ..privacy.mechanisms.descent import NoisyDescent
from ..privacy.mechanisms.lloyd import NoisyLloyd
from ..privacy.mechanisms.rows import PrivateRows, RowLayout, input_scale, max_input_scale
from ..privacy.mechanisms.scores import Spread, noisy_scores, read_scores, scores_of
from ..privacy.options import needs_exact
from ..training.metrics import prefixed
from ..training.planning import plan_learner
from .base import Description, Released
from .inputs import Inputs
from .train import Train, TrainOptions

_WITHOUT_PRIVATE_FORM = ("batch_size", "stop_at", "restarts", "bins")
NOT_FOR_INFERENCE = (
    "The slopes have noise, and are drawn towards zero. They serve for prediction, and are no estimates to report."
)
TOO_FEW_ROWS = "There are too few rows for this epsilon: the noise hides how well the model fits, and may spoil it."


class PrivateTrain(Train, tag="private-train/1"):
    """Trains by noisy steps on all rows. Its learner's batch size has no meaning."""

    is_private = True

    clip: Annotated[float, Field(ge=0.1, le=planning.MAX_CLIP)]
    """The longest that one row's contribution to a step may be."""
    input_scale: Annotated[float, Field(ge=2**-7, le=1)]
    people: Rows

    @classmethod
    def plan(cls, options: TrainOptions, shape: TableShape, policy: ReleasePolicy) -> Self:
        chosen = options.of_learner
        for name in _WITHOUT_PRIVATE_FORM:
            if name in chosen.model_fields_set:
                raise needs_exact(phrase("{}", option(name)), name)
        # A step reads every row, so it is an epoch.
        if chosen.epochs:
            chosen = chosen.model_copy(update={"steps": chosen.epochs, "epochs": None})
        people = shape.people or shape.rows
        strength = planning.signal(people, policy.rho)
        learner = plan_learner(options.kind, chosen, shape, policy)
        if not learner.search:
            learner = planning.with_private_defaults(learner, chosen.model_fields_set, strength)
        planning.check_private(learner)
        scale = input_scale(shape.columns or shape.features, shape.features)
        return cls(learner=learner, clip=planning.default_clip(learner, strength), input_scale=scale, people=people)

    def constants(self, options: TrainOptions, units: Units) -> dict[str, np.ndarray]:
        return draw_lots(self.learner, units) if isinstance(self.learner, Trees) else {}

    @property
    def max_steps(self) -> int:
        return self.learner.steps

    def check(self, job: JobRecord) -> None:
        planning.check_private(self.learner)
        if self.input_scale > max_input_scale(self.learner.features):
            raise InputError("The job's settings do not fit its learner.")
        super().check(job)

    def check_disclosure(self, job: JobRecord) -> None:
        """The noise covers whatever `check` lets through."""

    def is_granted(self, terms: Terms, policy: ReleasePolicy) -> bool:
        return (
            (not terms.learners or self.learner.name in terms.learners)
            and self.learner.steps <= terms.most_steps
            and self.learner.rows >= terms.least_batch_size
            and (policy.keep_shared or not terms.only_kept)
        )

    def describe(self, job: JobRecord) -> Description:
        description = super().describe(job)
        facts = description.facts | {"training": f"{self.learner.steps:,} noisy steps on all rows"}
        return replace(description, facts=facts, departures=())

    @property
    def _is_filtered(self) -> bool:
        return False

    def _mechanism(self, layout: RowLayout) -> NoisyDescent | NoisyBoosting | NoisyLloyd:
        if isinstance(self.learner, Trees):
            return NoisyBoosting(self.learner, layout, self.clip)
        if isinstance(self.learner, Layers):
            return NoisyDescent(self.learner, layout, self.clip)
        return NoisyLloyd(cast(KMeans, self.learner), layout, self.clip)

    def run(self, engine: Engine, inputs: Inputs, gate: Gate) -> None:
        try:
            rows, trained, further = self._trained(engine, inputs, gate)
            mechanism = self._mechanism(rows.layout)
            part = 1 - planning.TRAINING_PART
            scores = noisy_scores(
                scores_of(mechanism, self._is_filtered), rows, gate, trained, part, mechanism.work_per_row
            )
            gate.result(scores | further, self.learner.steps, engine.run(mechanism.as_model, trained)["parameters"])
        except RangeError as error:
            raise RangeError(error.cause, remedy=phrase("Lower {learning_rate}, or raise {epsilon}.")) from None

    def _trained(self, engine: Engine, inputs: Inputs, gate: Gate) -> tuple[PrivateRows, Stored, Values]:
        """Return the rows, the mechanism's parameters, and any further noisy values to release."""
        rows = PrivateRows.of(engine, inputs.tables(), self.learner.features, self.input_scale)
        engine.begin_checkpoints()
        return *self._train_on(rows, inputs, gate, planning.TRAINING_PART), {}

    def _train_on(
        self, rows: PrivateRows, inputs: Inputs, gate: Gate, part: Fraction, cohort: NoisyCohort | None = None
    ) -> tuple[PrivateRows, Stored]:
        """Return the rows as the mechanism scores them, and its parameters."""
        mechanism = self._mechanism(rows.layout)
        if isinstance(mechanism, NoisyBoosting):
            return mechanism.train(rows, gate, lots_of(mechanism.learner, inputs), part)
        return rows, mechanism.train(rows, gate, self.people, part, cohort)

    def check_own_rows(self, matrix: object, units: Units) -> None:
        """Far values are clipped, so they squeeze no others."""

    def read(self, released: Released, units: Units) -> Fit:
        learner = self.learner
        layout = RowLayout(learner.features, learner.outputs, self.input_scale, weighted=False)
        metrics = read_scores(scores_of(self._mechanism(layout), self._is_filtered), released, units)
        warnings = [NOT_FOR_INFERENCE] if isinstance(learner, Linear) else []
        if not metrics:
            warnings.append(TOO_FEW_ROWS)
        fractions = Spread.fractions(released[Spread.name]) if Spread.name in released else ()
        return Fit(learner, released.get("parameters"), prefixed("train", metrics), fractions, tuple(warnings))
