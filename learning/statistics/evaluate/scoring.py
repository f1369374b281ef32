"""What both forms of an evaluation have: the model, and what it gives for each row."""

import math
from abc import ABC
from typing import Annotated, Any, Self

from pydantic import Field

from ....schemas.errors import InputError
from ....schemas.jobs import MAX_COLUMNS, KeptModel
from ....schemas.wire import Index
from ....sharing import logistic, ops
from ....sharing.engine import Stored, Values
from ....sharing.ops import Array
from ...learners.registry import AnyLearner
from ...programs.predict import MAX_QUERIES, QUERY_BOUND
from ..base import Cohort, Statistic
from ..cells.blocks import map_rows
from ..cells.noise import OWN_BIT, clipped
from ..language.columns import Columns, Factor
from .options import MAX_GROUPS, EvaluateOptions, evaluated_groups, feature_places, target_places

PARAMETERS = "parameters"
MAX_SCORE = 1024.0
"""The bound on a log-odds, and on a standardised number."""

_MIN_PARAMETER_LIMIT = 256.0
_WORK_OF_A_SIGMOID = 6
_WORK_OF_A_CLASS = 30


class Validation(Statistic, ABC):
    command = "evaluate"
    options = EvaluateOptions

    learner: AnyLearner
    kept: KeptModel | None = None
    """The model's name at the workers, if it stays in shares. Otherwise its parameters come with the job."""
    features: Annotated[tuple[Index, ...], Field(max_length=MAX_COLUMNS)]
    targets: Annotated[tuple[Index, ...], Field(min_length=1, max_length=MAX_COLUMNS)]
    groups: Annotated[tuple[Index, ...], Field(max_length=MAX_GROUPS)]

    @classmethod
    def of(cls, options: EvaluateOptions, columns: Columns) -> tuple[Self, Factor | None, str]:
        """Return the analysis, its groups, and what an owner reads of it."""
        model = options.model
        groups = evaluated_groups(options.by, columns)
        statistic = cls(
            learner=model.learner,
            kept=model.kept,
            features=feature_places(model, columns),
            targets=target_places(model, columns),
            groups=groups.places if groups else (),
        )
        return statistic, groups, model.in_words() + (f", by {groups.name}" if groups else "")

    @property
    def is_number(self) -> bool:
        return self.learner.task == "regression"

    @property
    def has_two_classes(self) -> bool:
        return not self.is_number and self.learner.outputs == 2

    @property
    def exclusive(self) -> tuple[tuple[int, ...], ...]:
        return (self.groups,) if self.groups else ()

    def check(self, width: int, rows: int) -> None:
        learner = self.learner
        learner.check()
        shape = learner.features, 1 if self.has_two_classes else learner.outputs
        places = *self.features, *self.targets, *self.groups
        if learner.task == "clustering" or (len(self.features), len(self.targets)) != shape or max(places) >= width:
            raise InputError("The model does not fit its recipe.")
        if self.kept and rows > MAX_QUERIES:
            raise InputError(f"A shared model answers for {MAX_QUERIES:,} rows at a time.")

    def members(self, cohort: Cohort) -> Stored:
        """Return each row's bit for each group. Without groups, the cohort is the only one."""
        return cohort.values[:, list(self.groups)] if self.groups else cohort.weights

    def scored(self, cohort: Cohort) -> Values:
        """Return [rows, n] of what the figures add up. A row outside the cohort has any values.

        a number       "numbers": its error and the target
        two classes    "losses": wrong, the squared error and the second class's probability; "risk", "label"
        more           "losses": wrong, half the squared error and the highest probability
        """
        learner = self.learner
        parameters = cohort.inputs.kept_model(self.kept, learner) if self.kept else None
        if parameters is None and (parameters := cohort.constant(PARAMETERS, (learner.size,))) is None:
            raise InputError("The job lacks its model's parameters.")
        work = _WORK_OF_A_SIGMOID * learner.work_per_row + _WORK_OF_A_CLASS * learner.outputs + learner.features
        return map_rows(cohort.engine, self._score, [cohort.values], parameters, work=work)

    def _contained(self, function: Any, *arguments: Array, limit: float) -> Array:
        """Return a function's values within a limit. In a private job no row can make it fail, whatever the model."""
        if self.is_private:
            return ops.contained(function, *arguments, limit=limit)
        return clipped(ops.rounded(function(*arguments)), limit)

    def _score(self, values: Array, parameters: Array) -> dict[str, Array]:
        learner = self.learner
        parameters = ops.within(parameters, max(learner.parameter_limit, _MIN_PARAMETER_LIMIT))
        x, y = values[:, list(self.features)], values[:, list(self.targets)]
        if self.is_private:
            ops.forbid_range_checks(values)
        limit = min(learner.input_limit, QUERY_BOUND if self.is_private else math.inf)
        x = clipped(x, limit) if math.isfinite(limit) else x
        if self.is_number:
            y = clipped(y, MAX_SCORE)
            errors = self._contained(learner.predict, parameters, x, limit=MAX_SCORE) - y
            return {"numbers": ops.concatenate([errors, y])}
        scores = self._contained(learner.predict, parameters, x, limit=logistic.SCORE_LIMIT)
        y = ops.known_within(y, OWN_BIT)
        return self._of_two(scores, y) if self.has_two_classes else self._of_several(scores, y)

    def _of_two(self, scores: Array, label: Array) -> dict[str, Array]:
        def log_odds(scores: Array) -> Array:
            weights = self.learner.log_weights(scores)
            return weights[:, 1:] - weights[:, :1]

        risk = self._contained(log_odds, scores, limit=MAX_SCORE)
        chance = self._contained(logistic.probability, risk, limit=1)
        is_second = ops.negative(scores[:, :1] - scores[:, 1:])
        wrong, squared = ((each - label) * (each - label) for each in (is_second, chance))
        return {"losses": ops.concatenate([wrong, squared, chance]), "risk": risk, "label": label}

    def _of_several(self, scores: Array, labels: Array) -> dict[str, Array]:
        def losses(scores: Array, labels: Array) -> Array:
            chances = logistic.softmax(self.learner.log_weights(scores))
            is_highest = ops.smallest(-scores)
            # A class that the model does not know has had the probability 0.
            squared = ops.squared_length(chances - labels) + 1 - labels.sum(-1, keepdims=True)
            right, highest = ((is_highest * each).sum(-1, keepdims=True) for each in (labels, chances))
            return ops.concatenate([1 - right, squared * 0.5, highest])

        return {"losses": self._contained(losses, scores, labels, limit=1)}
