"""What every learner is: its exact settings, a state, and a step from one state to the next.

A subclass adds its own settings as fields, and supplies four things:

    planning      the defaults that turn a user's options and a table's size into settings
    limits        what the servers refuse to run, and what an owner reads before consenting
    arithmetic    array code for a step, a prediction and a row's loss
    explanation   the trained model in the user's units

Methods that take an `Array` are traced on shares, so they must not branch on a value. Arrays have two leading axes,
folds and copies, so that many models cost the rounds of one. A batch of rows is [folds, 1, rows, columns], and
parameters are [folds, copies, count].
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, NotRequired, Self, TypedDict, TypeVar

import numpy as np
from pydantic import Field

from ...schemas import jobs
from ...schemas.errors import InputError
from ...schemas.jobs import ReleasePolicy, Task
from ...schemas.wire import Record
from ...schemas.wording import phrase
from ...sharing import logistic, ops
from ...sharing.engine import Stored, Values
from ...sharing.ops import Array, ArrayT, PublicArray, squared_length
from ...sharing.ring import PRECISION, Shape
from ..columns import Extent, Feature, Rescaling, TableShape, Units
from ..privacy.disclosure import MIN_BATCH_ROWS, MIN_GROUP_ROWS, MIN_STEPS, disclosure_error
from ..statistics.results import Match
from ..training.folds import Folds, min_training_rows
from ..training.logarithms import softplus
from .options import Copies, FoldCount, LearnerOptions, Search

if TYPE_CHECKING:
    from ..training.stepping import Stepper
    from ..training.stopping import ShouldStop

MAX_PARAMETERS = 2_000_000
MAX_UNITS_PER_STEP = 600_000

_BLOCK_WORK = 100_000
_MIN_SCORED_ROWS = 4096
_MIN_SCORING_WORK = 500_000
_TRAINED_ROWS_PER_SCORED = 8
_MAX_SCORED_CELLS = 1 << 25  # the sum of their squares must fit a stored number
_TIE = 2.0**-14

Schedule = Mapping[str, PublicArray]
"""The public numbers of one step, such as its rate."""


class State(TypedDict):
    """What a learner carries from one step to the next. A subclass may carry more."""

    parameters: Array


class RowScores(TypedDict):
    """What is summed over the rows for a model's metrics. Each array is [..., rows, n].

    The results of finished jobs are stored under these names.
    """

    loss: Array
    sums: NotRequired[Array]
    """The targets."""
    squares: NotRequired[Array]
    """The targets' squared length."""
    correct: NotRequired[Array]
    """1 where the predicted class is right."""
    shares: NotRequired[Array]
    """The fraction of the row that each cluster or rule answers for."""
    predictions: NotRequired[Array]
    """What `Learner.predict` gives. It is not summed: the further metrics of two classes come from it."""


@dataclass(frozen=True)
class Fit:
    """A trained model, as the submitter reads it from a job's result."""

    learner: "Learner"
    parameters: np.ndarray | None
    """None if they stay in shares at the workers."""
    metrics: dict[str, Any]
    fractions: tuple[float, ...] = ()
    """The fraction of the training rows that each cluster or rule answers for."""
    warnings: tuple[str, ...] = ()
    """What the user must know before they read the model, such as that a slope has no finite estimate."""
    cohort_rows: int | None = None
    """How many rows have passed a filter that the workers applied."""
    matches: tuple[Match, ...] = ()


@dataclass(frozen=True)
class Explanation:
    """What a model says about the data, in the user's units."""

    facts: dict[str, Any] = field(default_factory=dict)
    """For programs to read, as in the command's JSON."""
    title: str = ""
    table: dict[str, dict[str, float]] = field(default_factory=dict)
    """For people to read: named columns of named figures."""


OptionsT = TypeVar("OptionsT", bound=LearnerOptions)
StateT = TypeVar("StateT", bound=State)


class Learner(Record, ABC, Generic[OptionsT, StateT]):
    """A kind of model with a job's exact settings. The client fills in every default, so a signature covers them."""

    name: ClassVar[str]
    """What users call it, and what stored jobs and model files do."""
    options: ClassVar[type[LearnerOptions]]
    needs_target: ClassVar[bool] = True
    range_remedy: ClassVar[str] = phrase("Lower {learning_rate}, and check the table for extreme values.")
    """What to do when a value leaves its range in training."""
    rounds_in_floats: ClassVar[bool] = False
    """Whether differences below `finest_gap` are lost to it in floats too."""
    has_quantiles: ClassVar[bool] = False
    """Whether its model shows quantiles of the columns."""
    trains_folds_alongside: ClassVar[bool] = False
    """Whether the returned model comes out the same when the folds' models train in its rounds. For that, all random
    numbers must come through `Folds`, and no size or decision may depend on the other folds."""

    task: Task
    rows: jobs.Rows
    features: Annotated[int, Field(ge=1, le=jobs.MAX_COLUMNS)]
    outputs: Annotated[int, Field(ge=0, le=jobs.MAX_COLUMNS)]
    search: Search | None = None
    copies: Copies = 1
    """The number of particles, or else of restarts."""
    iterations: jobs.Steps = 1
    steps: jobs.Steps = 1
    """The steps of one stage. With a search, those of all its iterations."""
    batch_size: jobs.Count = 1
    learning_rate: jobs.Rate = 1.0
    patience: Annotated[int, Field(ge=0, le=jobs.MAX_STEPS)] = 0
    folds: FoldCount | None = None
    fold_passes: Annotated[int, Field(ge=0)] = 0
    """In how many groups the folds' models are trained after the returned one. With 0 they train alongside it."""
    seed: jobs.Seed = 0
    balanced: bool = False
    """Whether each class weighs as much in training as any other. `training/class_weights.py` gives the weights."""

    # Planning. `training/planning.py` calls these in this order, each on the settings that are known by then.

    @classmethod
    def for_task(cls, task: Task) -> type["Learner"]:
        """Return the class that implements this learner for a task."""
        return cls

    @classmethod
    def own_settings(cls, options: OptionsT, shape: TableShape, policy: ReleasePolicy) -> dict[str, Any]:
        """Return the values of the fields that the subclass adds."""
        return {}

    @classmethod
    def for_settings(cls, settings: Mapping[str, Any]) -> type["Learner"]:
        """Return the class that has these values of its own fields, where a learner has several forms."""
        return cls

    def default_copies(self) -> int:
        """Return how many restarts to train."""
        return 1

    def default_batch_size(self) -> int:
        return 128

    @property
    def steps_per_epoch(self) -> int:
        return self.rows // self.batch_size

    def default_steps(self) -> int:
        """Return how many steps to take. With a search, those of one iteration."""
        # Small tables need many passes and large ones few, but every row should be seen once.
        return max(self.steps_per_epoch, min(40 * self.steps_per_epoch, 2000))

    @abstractmethod
    def default_learning_rate(self) -> float: ...

    def rescaling(self, options: OptionsT, extent: Extent) -> Rescaling:
        """Return how to scale a column of numbers, where standardising it is not what the learner needs."""
        return Rescaling()

    # Sizes and limits.

    @property
    @abstractmethod
    def layout(self) -> dict[str, Shape]:
        """The named arrays that lie end to end in the parameters."""

    @property
    def size(self) -> int:
        """The number of parameters of one model."""
        return sum(map(math.prod, self.layout.values()))

    @property
    @abstractmethod
    def work_per_row(self) -> int:
        """What one model's step costs for each row, counted in sigmoids."""

    def stages(self) -> Sequence[Self]:
        """Return the sizes of model to try in turn, until one's loss is low enough. Most learners have one."""
        return [self]

    @property
    def max_steps(self) -> int:
        """The steps of all stages."""
        return self.steps * len(self.stages())

    @property
    def models(self) -> int:
        """How many models are trained at once. A hybrid swarm trains each particle and its best."""
        per_fold = self.copies * (2 if self.search == "hpso" else 1)
        folds = self.folds or 0
        return per_fold * (math.ceil(folds / self.fold_passes) if self.fold_passes else 1 + folds)

    def without_folds(self) -> Self:
        """Return the settings of the returned model alone."""
        return self.replace(folds=None, fold_passes=0)

    @property
    def scored_rows(self) -> int:
        """The most rows that a model's metrics come from, so that scoring stays a small part of the job."""
        trained_rows = self.steps * self.batch_size * self.copies
        affordable = max(trained_rows // _TRAINED_ROWS_PER_SCORED, _MIN_SCORING_WORK // self.work_per_row)
        if self.min_batch_rows == self.min_training_rows:  # each step reads every row, so scoring costs less than one
            affordable = self.rows
        return max(_MIN_SCORED_ROWS, min(affordable, _MAX_SCORED_CELLS // (self.features + self.outputs)))

    @property
    def batch_work_per_row(self) -> int:
        """What a step of all models costs for each row, at the largest stage."""
        return self.models * self.stages()[-1].work_per_row

    @property
    def min_training_rows(self) -> int:
        """The fewest rows that any of the models trains on."""
        return min_training_rows(self.rows, self.folds, self.patience)

    @property
    def min_batch_rows(self) -> int:
        """The rows that a step really takes, which a small table, folds or held-out rows can put below `batch_size`."""
        return min(self.batch_size, self.min_training_rows)

    @property
    def fewest_rows(self) -> int:
        """The smallest table that these settings can work on."""
        needed = max(self.centre_count, 2) * (2 if self.folds else 1) * (2 if self.patience else 1)
        return max(needed, self.folds or 0)

    @property
    def sums_all_rows(self) -> bool:
        """Whether it trains on exact sums over the rows, and not on batches."""
        return False

    @property
    def cohort_spread(self) -> float:
        """The standard deviation that the workers give a cohort's features, where those are numbers."""
        return 1.0

    @property
    def is_sdcd_variant(self) -> bool:
        """Whether it predicts as the papers' own protocol does, in a way that its steps here do not train."""
        return False

    @property
    def centre_count(self) -> int:
        """How many of the parameters' vectors start on a row, and so could give that row away."""
        return 0

    @property
    def parameter_limit(self) -> float:
        """On standardised data, only a diverging run has a parameter this large. A swarm's strays get room."""
        return 512.0 if self.search else 64.0

    @property
    def swarm_limit(self) -> float:
        """A swarm keeps its particles within this, because one that left the range would fail the job for all."""
        return 16.0

    @property
    def input_limit(self) -> float:
        """A feature beyond this is taken as this."""
        return math.inf

    @property
    def finest_gap(self) -> float:
        """On shares, a job stops if many rows differ in a scaled column by less than this. 0 leaves out that check."""
        return 0.0

    @property
    def compares_distances(self) -> bool:
        """Whether it compares squared distances, which keep half the bits. `check_distances` then judges the fit."""
        return False

    def check(self) -> None:
        """Refuse settings that cannot work, or that no server should be asked to hold. A subclass adds its own."""
        if (self.task != "clustering") != self.needs_target:
            raise InputError("The job's settings do not fit its learner.")
        if self.balanced and self.task != "classification":
            raise InputError(
                phrase("{class_weight} needs a target of classes."), field="class_weight", remedy="Leave it out."
            )
        if self.steps % self.iterations:  # or a swarm could fly for longer than its steps say
            raise InputError("The job's steps are not a multiple of its iterations.")
        if self.fold_passes > (self.folds or 0):
            raise InputError("The job has more passes than folds.")
        parameters = self.models * self.stages()[-1].size
        if parameters > MAX_PARAMETERS:
            raise InputError(
                f"The job would train {parameters:,} parameters, and the limit is {MAX_PARAMETERS:,}.",
                remedy=self.or_fewer_models("Choose a smaller model"),
            )
        units = self.batch_size * self.batch_work_per_row
        if units > MAX_UNITS_PER_STEP:
            raise InputError(
                f"One step would compute {units:,} units, and the limit is {MAX_UNITS_PER_STEP:,}.",
                field="batch_size",
                remedy=self.or_fewer_models(phrase("Lower {batch_size}")),
            )
        if self.rows < self.fewest_rows:
            raise InputError(f"These settings need at least {self.fewest_rows} rows, and the table has {self.rows}.")

    def or_fewer_models(self, advice: str) -> str:
        """Finish a remedy for a job that is too large, with the other way out if it has one."""
        if self.models == 1:
            return phrase("{}.", advice)
        return phrase("{}, or use fewer restarts or particles.", advice)

    def check_disclosure(self) -> None:
        """Refuse settings under which a result would rest on too few of other people's rows."""
        if self.min_batch_rows < MIN_BATCH_ROWS:
            raise disclosure_error(phrase("{batch_size} must be at least {}", MIN_BATCH_ROWS), "batch_size")
        if self.rows // (self.folds or 1) < MIN_BATCH_ROWS:
            raise disclosure_error(phrase("Each of the {folds} must have at least {} rows", MIN_BATCH_ROWS), "folds")
        if self.steps < min(MIN_STEPS, self.default_steps()):
            fewest = min(MIN_STEPS, self.default_steps())
            raise disclosure_error(phrase("{steps} must be at least {}", fewest), "steps")
        if self.steps * self.batch_size < min(self.min_training_rows, MIN_STEPS * self.default_batch_size()):
            raise disclosure_error(phrase("{epochs} must be at least 1"), "epochs")
        # Only the returned model's centres leave the job.
        if max(1, self.centre_count) * MIN_GROUP_ROWS > self.without_folds().min_training_rows:
            raise disclosure_error(
                phrase("There must be at least {} rows for each of the {clusters} or {rules}", MIN_GROUP_ROWS)
            )

    @property
    def has_terms(self) -> bool:
        """Whether each feature has a coefficient of its own, which can fit a few rows exactly."""
        return False

    @abstractmethod
    def describe(self) -> str:
        """Return the model's shape in a few words, for an owner who is asked for consent."""

    # Arithmetic.

    @abstractmethod
    def initial_parameters(self, data: Folds, copies: int, random: np.random.RandomState) -> Stored:
        """Return the parameters to start from. Draw public numbers from `random`, so that all parties agree."""

    def initial_state(self, data: Folds, parameters: Stored) -> Values:
        """Return a stored value for each key of the learner's state."""
        return {"parameters": parameters}

    @abstractmethod
    def schedule(self, step: int, steps: int, batch_size: int) -> Schedule:
        """Return the public numbers of one step."""

    @abstractmethod
    def step(self, state: StateT, rows: Array, schedule: Schedule) -> tuple[StateT, Array]:
        """Return the next state, and the batch's summed loss."""

    def optimise(self, stepper: "Stepper", should_stop: "ShouldStop") -> Values:
        """Return the trained "parameters", and any further values to release, which `amend` then reads.

        Each has the folds as its first axis. `amend` gets those of all passes joined, the returned model's first.
        """
        initial = self.initial_parameters(stepper.data, self.copies, stepper.random)
        return {"parameters": stepper.train(self, initial, should_stop).parameters}

    @abstractmethod
    def predict(self, parameters: Array, x: Array) -> Array:
        """Return each row's value, or a score for each class or cluster, of which the highest wins."""

    @abstractmethod
    def score_rows(self, parameters: Array, x: Array, y: Array) -> RowScores:
        """Return each row's loss, and whatever else the metrics need."""

    def score_against_targets(self, predictions: Array, errors: Array, y: Array) -> RowScores:
        """Return what `score_rows` must for a learner with a target."""
        scores = RowScores(loss=squared_length(errors), sums=y, squares=squared_length(y), predictions=predictions)
        if self.task == "classification":
            scores["correct"] = self.is_right(predictions, y)
        return scores

    def is_right(self, predictions: Array, y: Array) -> Array:
        """Return 1 for each row whose own class has the highest score, and 0 for the others."""
        lead_of_true_class = (predictions * y).sum(-1, keepdims=True) - predictions + y - _TIE
        beaten_by = ops.negative(lead_of_true_class).sum(-1, keepdims=True)
        return ops.lookup(np.arange(y.shape[-1] + 1) == 0, beaten_by)

    def log_odds(self, scores: Array) -> Array:
        """Return the log-odds of the second of two classes, as `probabilities` has them, as [..., rows, 1]."""
        minus_logarithms = softplus(-scores)
        return minus_logarithms[..., :1] - minus_logarithms[..., 1:]

    def risks(self, scores: Array, log_odds: Array) -> Array:
        """Return what the AUC ranks rows by: numbers in the order of the log-odds, and on about their scale."""
        return log_odds

    def limit_disclosure(self, data: Folds, parameters: Stored, random: np.random.RandomState) -> Values:
        """Return the "parameters" of an exact job on other people's rows, which are `data`, and any further values."""
        return {"parameters": parameters}

    def rows_per_block(self, models: int) -> int:
        """Return how many rows to score at once. Small models take many, which saves rounds."""
        return max(self.batch_size, _BLOCK_WORK // (models * self.work_per_row))

    def split_columns(self, rows: ArrayT) -> tuple[ArrayT, ArrayT]:
        """Return the rows' features and their targets."""
        return rows[..., : self.features], rows[..., self.features :]

    def unpack_arrays(self, parameters: ArrayT) -> dict[str, ArrayT]:
        """Cut flat parameters into the arrays of the layout."""
        arrays = {}
        start = 0
        for name, shape in self.layout.items():
            end = start + math.prod(shape)
            arrays[name] = parameters[..., start:end].reshape(*parameters.shape[:-1], *shape)
            start = end
        return arrays

    def pack_arrays(self, arrays: Mapping[str, ArrayT]) -> ArrayT:
        """Lay the arrays of the layout end to end."""
        flat = []
        for name, shape in self.layout.items():
            leading_axes = arrays[name].shape[: -len(shape)]
            flat.append(arrays[name].reshape(*leading_axes, math.prod(shape)))
        return ops.concatenate(flat)  # pyright: ignore[reportReturnType]

    # The trained model, on the submitter's side.

    def amend(self, fit: Fit, released: Mapping[str, np.ndarray], units: Units) -> Fit:
        """Return a fit after taking in what `optimise` and `limit_disclosure` released, or refuse it."""
        return fit

    def check_distances(self, fit: Fit, crowded: Sequence[Feature]) -> None:
        """Refuse a fit on shares that turned on distances too small for them. Many rows lie close in `crowded`."""

    def log_weights(self, scores: Array) -> Array:
        """Return numbers whose softmax is `probabilities`, on shares too."""
        chances = logistic.chances(scores, PRECISION)
        return chances.is_negative * scores - chances.loss

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Turn the classes' scores into probabilities: each one's sigmoid, scaled so that they add up to one."""
        logarithms = -np.logaddexp(0, -scores)
        weights = np.exp(logarithms - logarithms.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)

    def explain(self, fit: Fit, units: Units) -> Explanation:
        """Return what to show of a trained model beside its metrics."""
        return Explanation()
