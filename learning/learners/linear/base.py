"""What least squares and logistic regression have in common. Both are laid out as networks without a hidden layer."""

import math
from typing import Self, TypedDict

import numpy as np

from ....schemas.errors import InputError
from ....schemas.jobs import Task
from ....schemas.wording import phrase
from ....sharing import logistic
from ....sharing.engine import Stored
from ....sharing.ops import Array
from ...columns import Units
from ...training.folds import Folds
from ..base import Explanation, Fit, Learner
from ..descent import DescentStateT
from ..layers import Layers
from ..options import ClassWeightOptions, DecayOptions
from .row_space import RowSpace

MAX_FEATURES = 1000
_MIN_REDUCED_FEATURES = 128


class LinearOptions(DecayOptions, ClassWeightOptions):
    """The options of both linear models."""


class Coefficients(TypedDict):
    """A linear model of one output, in the user's units."""

    intercept: float
    slopes: dict[str, float]


class Linear(Layers[LinearOptions, DescentStateT]):
    """A linear model. `for_task` says which."""

    name = "linear"
    options = LinearOptions
    range_remedy = phrase("Check the table for extreme values, or raise {decay}. Lower any {learning_rate}.")

    multinomial: bool = False
    """Whether the classes' scores go through one softmax. Otherwise each is a class's log-odds against the rest."""

    @classmethod
    def for_task(cls, task: Task) -> type[Learner]:
        # Both modules import this one.
        from .least_squares import LeastSquares
        from .logistic import Logistic

        return LeastSquares if task == "regression" else Logistic

    @property
    def takes_all_rows(self) -> bool:
        """Whether each step reads every row. `batch_size` then limits nothing."""
        return True

    @property
    def sums_all_rows(self) -> bool:
        return self.takes_all_rows

    @property
    def is_returned(self) -> bool:
        """Whether these settings train the returned model, and not only those that cross-validate it."""
        return not self.fold_passes

    @property
    def works_in_row_space(self) -> bool:
        """Whether the table is so wide that it is fitted in the smaller space of its rows."""
        return self.takes_all_rows and self.features > max(self.rows, _MIN_REDUCED_FEATURES)

    def in_row_space(self, space: RowSpace) -> Self:
        """Return the settings that give a reduced table the same fit."""
        return self.replace(features=space.basis.shape[1], decay=self.decay * space.shrink * space.shrink)

    def default_batch_size(self) -> int:
        return self.rows

    @property
    def steps_per_epoch(self) -> int:
        return 1 if self.takes_all_rows else super().steps_per_epoch

    def default_learning_rate(self) -> float:
        """A step on all rows finds its own length, so one rate is as good as another."""
        return self.learning_rate

    @property
    def min_batch_rows(self) -> int:
        return self.min_training_rows if self.takes_all_rows else super().min_batch_rows

    def rows_per_block(self, models: int) -> int:
        return Learner.rows_per_block(self.replace(batch_size=1) if self.takes_all_rows else self, models)

    def check(self) -> None:
        super().check()
        if self.search is not None:
            raise InputError("A linear model is fitted directly, not by a search.", field="search")
        if self.models * self.features**2 > MAX_FEATURES**2:
            raise InputError(
                f"A linear model may have {int(MAX_FEATURES / self.models**0.5):,} features here.",
                field="ignore",
                remedy=self.or_fewer_models(phrase("Leave some out with {ignore}")),
            )

    @property
    def has_terms(self) -> bool:
        return True

    def describe(self) -> str:
        return self.task

    def initial_parameters(self, data: Folds, copies: int, random: np.random.RandomState) -> Stored:
        return data.engine.constant(np.zeros((len(data), copies, self.size)))

    @property
    def _title(self) -> str:
        if self.task == "regression":
            return "change in"
        return "score of" if self.multinomial else "log-odds of"

    def log_weights(self, scores: Array) -> Array:
        return scores if self.multinomial else super().log_weights(scores)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return logistic.softmax(scores) if self.multinomial else super().probabilities(scores)

    def coefficients(self, parameters: np.ndarray, units: Units) -> dict[str, Coefficients]:
        """Return the model of the target, or of each class's score."""
        arrays = self.unpack_arrays(parameters)
        scales = np.array([feature.unit if feature.varies else math.inf for feature in units.features])
        origins = np.array([feature.origin for feature in units.features])
        slopes = arrays["weights_0"] / scales[:, None]
        intercepts = arrays["bias_0"][0] - origins @ slopes
        if units.target:
            slopes = slopes * units.target.unit
            intercepts = [units.target.decode(intercepts[0])]
        names = [feature.name for feature in units.features]
        return {
            output: Coefficients(intercept=float(intercept), slopes=dict(zip(names, column.tolist(), strict=True)))
            for output, intercept, column in zip(units.outputs, intercepts, slopes.T, strict=True)
        }

    def explain(self, fit: Fit, units: Units) -> Explanation:
        if fit.parameters is None:
            return Explanation()
        coefficients = self.coefficients(fit.parameters, units)
        shown = list(coefficients.items())
        if len(shown) == 2:
            shown = [shown[units.event]]  # the other class is this one negated
        return Explanation(
            facts={"coefficients": coefficients},
            title=self._title,
            table={output: {"(intercept)": each["intercept"]} | each["slopes"] for output, each in shown},
        )
