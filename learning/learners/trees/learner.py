"""The settings of boosted trees, their limits, and how they predict.

A model has a bias and some *rounds*, each with one tree for each *lane*. A number and two classes have one lane, and
more classes have one each. Level d of a tree adds 2^d to a row's leaf if its feature is below the threshold.
"""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from ....schemas.errors import InputError
from ....schemas.jobs import ReleasePolicy
from ....schemas.options import Help
from ....schemas.wire import Index
from ....schemas.wording import option, phrase
from ....sharing import logistic, ops, selecting
from ....sharing.engine import Stored, Values
from ....sharing.ops import Array
from ....sharing.ring import Shape
from ...columns import Extent, Rescaling, TableShape, Units
from ...training.folds import Folds
from ...training.resolution import FINEST_GAP
from ..base import Explanation, Fit, Learner, RowScores, Schedule, State
from ..options import MODEL, ClassWeightOptions

if TYPE_CHECKING:
    from ...training.stepping import Stepper
    from ...training.stopping import ShouldStop

MAX_TREES = 5000
MAX_DEPTH = 8
MAX_SPLITS = 4096
"""The most candidates that a level of a tree may choose from. It halves with each level beyond the usual depth."""
MAX_ROWS = 200_000
"""The most rows that trees are grown on. It halves likewise."""
MAX_CELLS = 140_000_000
"""The most rows times candidates. Each party keeps four bytes for one."""
USUAL_DEPTH = 6
TREE_ARRAYS = ("features", "thresholds", "leaves", "cover")

_BINS = (64, 32, 16, 8, 4)
_SPLITS_WITH_MOST_BINS = 512
_ROWS_FOR_MOST_BINS = 1000
_SQUEEZED_GAP = 2.0**-8
_MAGNIFIED_GAP = 2.0**-6
_USUAL_TREES = 100
_FINAL_RATE = 0.4
_FIRST_RATE = 0.05
_MAX_MULTINOMIAL_RATE = 0.5
"""All lanes step at once, and together can go twice as far as Newton's method would."""
_ROWS_PER_LEAF = 8
_MAX_LOOKUP_CELLS = 1 << 23
_MIN_SCORED_ROWS = 4096
_TRAINED_ROWS_PER_SCORED = 8

Depth = Annotated[int, Field(ge=1, le=MAX_DEPTH)]
Bins = Literal[4, 8, 16, 32, 64]


class TreeOptions(ClassWeightOptions):
    """The options of boosted trees."""

    trees: Annotated[
        Annotated[int, Field(ge=1, le=MAX_TREES)] | None,
        Help(MODEL, "N", "How many, for each class if there are over two. Default: 100, or 200 if private."),
    ] = None
    depth: Annotated[Depth | None, Help(MODEL, "D", "The levels of each tree. Default: by the size, up to 6.")] = None
    bins: Annotated[
        int | None, Help(MODEL, "N", "4, 8, 16, 32 or 64: the steps of a column of numbers. Default: by the size.")
    ] = None

    @property
    def step_count(self) -> int | None:
        return self.trees

    @model_validator(mode="after")
    def _check_trees(self) -> Self:
        for name in ("epochs", "steps", "batch_size"):
            if name in self.model_fields_set:
                raise InputError(
                    phrase("Trees are grown on all rows at once, and take no {}.", option(name)),
                    field=name,
                    remedy=phrase("Leave it out. {trees} says how many to grow."),
                )
        if self.bins is not None and self.bins not in _BINS:
            raise InputError(phrase("{bins} must be 4, 8, 16, 32 or 64."), field="bins")
        if self.learning_rate and self.learning_rate > 1:
            raise InputError(phrase("The {learning_rate} of trees must be at most 1."), field="learning_rate")
        return self


def _limit_at(limit: int, depth: int) -> int:
    return limit >> max(0, depth - USUAL_DEPTH)


def _split_count(features: int, numbers: int, bins: int) -> int:
    """Return the candidates of a level: none at all, each number's edges, and each indicator."""
    return 1 + numbers * (bins - 1) + features - numbers


def _default_bins(shape: TableShape, numbers: int, depth: int) -> int:
    """Return the most bins that fit. The very most are for a few columns, each of which then matters more."""
    most, *usual = _BINS
    if shape.rows >= _ROWS_FOR_MOST_BINS and _split_count(shape.features, numbers, most) <= _SPLITS_WITH_MOST_BINS:
        return most
    limit = _limit_at(MAX_SPLITS, depth)
    return next((bins for bins in usual if _split_count(shape.features, numbers, bins) <= limit), usual[-1])


class Trees(Learner[TreeOptions, State]):
    """Symmetric trees, boosted by Newton's method. A step grows one tree for each lane."""

    name = "trees"
    options = TreeOptions
    rounds_in_floats = True
    has_quantiles = True
    range_remedy = phrase("Check the target for extreme values, or use its logarithm.")

    learning_rate: Annotated[float, Field(gt=0, le=1)] = _FINAL_RATE
    first_rate: Annotated[float, Field(gt=0, le=1)] | None = None
    """If set, the rate begins here, and comes nearer to `learning_rate` as the trees explain more."""
    depth: Depth = USUAL_DEPTH
    bins: Bins = 32
    numbers: Annotated[tuple[Index, ...], Field(max_length=MAX_SPLITS)] = ()
    """The features that are cut into bins. The others are indicators, and are split at one half."""
    multinomial: bool = False
    """Whether the classes' scores go through one softmax. Otherwise each is a class's log-odds against the rest."""

    # Planning.

    @classmethod
    def own_settings(cls, options: TreeOptions, shape: TableShape, policy: ReleasePolicy) -> dict[str, Any]:
        affordable_depth = (shape.rows // _ROWS_PER_LEAF).bit_length() - 1
        depth = options.depth or min(max(affordable_depth, 2), USUAL_DEPTH)
        if policy.is_private:  # its thresholds are drawn, and not searched for
            return {"depth": depth}
        if shape.outputs > 2 and (options.learning_rate or 0) > _MAX_MULTINOMIAL_RATE:
            cause = phrase("With over two classes, a {learning_rate} above {} overshoots.", _MAX_MULTINOMIAL_RATE)
            raise InputError(cause, field="learning_rate", remedy="Lower it.")
        numbers = tuple(range(shape.features)) if shape.numbers is None else shape.numbers
        bins = options.bins or _default_bins(shape, len(numbers), depth)
        _check_splits(_split_count(shape.features, len(numbers), bins), depth, bins)
        # Fewer trees must begin with longer steps, to get as far.
        first_rate = _FIRST_RATE * max(1, _USUAL_TREES / (options.trees or _USUAL_TREES))
        return {
            "depth": depth,
            "bins": bins,
            "numbers": numbers,
            "multinomial": shape.outputs > 2,
            "first_rate": None if options.learning_rate or first_rate >= _FINAL_RATE else first_rate,
        }

    def default_batch_size(self) -> int:
        return 1

    def default_steps(self) -> int:
        return _USUAL_TREES

    def default_learning_rate(self) -> float:
        """No rate that is allowed can diverge, so none is odd."""
        return self.learning_rate

    def rescaling(self, options: TreeOptions, extent: Extent) -> Rescaling:
        """Magnify a column that far values have squeezed. Only the outermost four are clipped, which no split sees."""
        if extent.sample is None:
            return Rescaling()
        gaps = np.abs(np.diff(extent.sample))
        usual_gap = float(np.quantile(gaps[gaps > 0], 1 / 3)) if gaps.any() else 1.0
        if usual_gap >= _SQUEEZED_GAP:
            return Rescaling()
        median = float(np.median(extent.sample))
        reach = max(abs(end - median) for end in extent.ordinary)
        return Rescaling(shift=median, stretch=float(max(usual_gap / _MAGNIFIED_GAP, reach / extent.bound)))

    # Sizes and limits.

    @property
    def lanes(self) -> int:
        return self.outputs if self.outputs > 2 else 1

    @property
    def splits(self) -> int:
        """How many candidates each level chooses from."""
        return _split_count(self.features, len(self.numbers), self.bins)

    @property
    def max_rows(self) -> int:
        """The most rows that trees are grown on. Of a larger table they get a sample."""
        return min(self.rows, _limit_at(MAX_ROWS, self.depth), MAX_CELLS // self.splits)

    @property
    def layout(self) -> dict[str, Shape]:
        """A level without a split has the number after the last feature's. `cover` is roughly each leaf's weight."""
        levels = (self.steps, self.lanes, self.depth)
        leaves = (self.steps, self.lanes, 1 << self.depth)
        return {"bias": (self.lanes,), **dict(zip(TREE_ARRAYS, (levels, levels, leaves, leaves), strict=True))}

    @property
    def work_per_row(self) -> int:
        """What predicting costs. A tree is worth about a sigmoid."""
        return self.steps * self.lanes << max(0, self.depth - USUAL_DEPTH)

    @property
    def scored_rows(self) -> int:
        sample = max(_MIN_SCORED_ROWS, self.max_rows // _TRAINED_ROWS_PER_SCORED)
        return self.rows if self.rows <= 2 * sample else sample

    @property
    def min_batch_rows(self) -> int:
        return self.min_training_rows

    @property
    def sums_all_rows(self) -> bool:
        return True

    @property
    def parameter_limit(self) -> float:
        return 2.0 * MAX_SPLITS

    @property
    def finest_gap(self) -> float:
        return FINEST_GAP

    def check(self) -> None:
        is_ordered = list(self.numbers) == sorted(set(self.numbers))
        fits_task = (self.outputs == 1) == (self.task == "regression") and (self.outputs > 2 or not self.multinomial)
        is_plain = self.search is None and self.models == self.batch_size == 1 and self.steps <= MAX_TREES
        is_plain &= (self.first_rate or 0) <= self.learning_rate
        if not (is_ordered and max(self.numbers, default=0) < self.features and fits_task and is_plain):
            raise InputError("The job's settings do not fit its learner.")
        _check_splits(self.splits, self.depth, self.bins if self.numbers else _BINS[-1])
        if self.steps * self.lanes * self.depth << self.features.bit_length() > _MAX_LOOKUP_CELLS:
            raise InputError(
                f"{self.steps * self.lanes:,} trees are too many for a table of {self.features:,} features.",
                field="trees",
                remedy=phrase("Lower {trees} or {depth}, or leave columns out with {ignore}."),
            )
        super().check()

    def or_fewer_models(self, advice: str) -> str:
        return phrase("Lower {trees} or {depth}.")

    def check_disclosure(self) -> None:
        """Each tree rests on all rows, so a few of them tell no more than the first of many would."""
        Learner.check_disclosure(self.replace(steps=self.default_steps()))

    def describe(self) -> str:
        return f"{self.steps * self.lanes:,} of depth {self.depth}"

    # Arithmetic.

    def initial_parameters(self, data: Folds, copies: int, random: np.random.RandomState) -> Stored:
        raise NotImplementedError("trees have no starting point")

    def schedule(self, step: int, steps: int, batch_size: int) -> Schedule:
        raise NotImplementedError("trees take no steps on batches")

    def step(self, state: State, rows: Array, schedule: Schedule) -> tuple[State, Array]:
        raise NotImplementedError("trees take no steps on batches")

    def optimise(self, stepper: "Stepper", should_stop: "ShouldStop") -> Values:
        from .boosting import boost  # it imports this module

        return {"parameters": boost(self, stepper, should_stop)}

    def lane_scores(self, parameters: Array, x: Array) -> Array:
        """Return each row's sum of leaves, as [..., rows, lanes]."""
        arrays = self.unpack_arrays(parameters)
        leading = parameters.shape[:-1]
        picked = selecting.columns_at(x, arrays["features"].reshape(*leading, -1))
        is_below = ops.negative(picked - arrays["thresholds"].reshape(*leading, 1, -1))
        return selecting.sum_of_entries(arrays["leaves"], is_below) + arrays["bias"][..., None, :]

    def predict(self, parameters: Array, x: Array) -> Array:
        scores = self.lane_scores(parameters, x)
        return ops.concatenate([-scores, scores]) if self.outputs == 2 else scores

    def score_rows(self, parameters: Array, x: Array, y: Array) -> RowScores:
        scores = self.predict(parameters, x)
        if self.task == "regression":
            return self.score_against_targets(scores, scores - y, y)
        chances = logistic.softmax(scores) if self.multinomial else ops.sigmoid(scores)
        return self.score_against_targets(scores, chances - y, y)

    def log_odds(self, scores: Array) -> Array:
        return scores[..., 1:]

    # The trained model.

    def log_weights(self, scores: Array) -> Array:
        return scores if self.multinomial else super().log_weights(scores)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return logistic.softmax(scores) if self.multinomial else super().probabilities(scores)

    def amend(self, fit: Fit, released: Any, units: Units) -> Fit:
        rows = self.without_folds().min_training_rows
        if rows <= self.max_rows:
            return fit
        warning = phrase(
            "The trees were grown on a random sample of {:,} of the {:,} rows, which is as many as fit in memory. "
            "Fewer {bins} or columns leave room for up to {:,}.",
            self.max_rows,
            rows,
            _limit_at(MAX_ROWS, self.depth),
        )
        return Fit(**vars(fit) | {"warnings": (*fit.warnings, warning), "metrics": {"grown_on_rows": self.max_rows}})

    def explain(self, fit: Fit, units: Units) -> Explanation:
        from .effects import Forest  # it imports this module

        if fit.parameters is None:
            return Explanation()
        forest = Forest(self, fit.parameters, units)
        importance = forest.importance()
        facts = {"importance": importance, "thresholds": forest.thresholds()}
        return Explanation(facts=facts, title="column", table={"importance": importance})


def _check_splits(splits: int, depth: int, bins: int) -> None:
    limit = _limit_at(MAX_SPLITS, depth)
    if splits > limit:
        lower = [option("bins")] if bins > _BINS[-1] else []
        lower += [option("depth")] if depth > USUAL_DEPTH else []
        leave_out = phrase("Leave columns out with {ignore}")
        raise InputError(
            f"The trees would choose among {splits:,} splits, and the limit is {limit:,}.",
            field="ignore",
            remedy=phrase("{}, or lower {}.", leave_out, lower[0]) if lower else phrase("{}.", leave_out),
        )
