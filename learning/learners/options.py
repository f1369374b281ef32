"""The options that several learners share. A learner's own options are in its file.

A learner's options class inherits the groups that it takes. The command and the estimators offer them all.
"""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ...schemas import jobs
from ...schemas.errors import InputError
from ...schemas.options import Help, Options
from ...schemas.wording import option, phrase

TABLE = "The table"
MODEL = "The model"
LEARNING = "Learning"
TESTING = "Testing and stopping"
RUNNING = "Running"

Search = Literal["pso", "hpso"]
Copies = Annotated[int, Field(ge=1, le=100)]
FoldCount = Annotated[int, Field(ge=2, le=20)]
Momentum = Annotated[float, Field(ge=0, lt=1)]
Decay = Annotated[float, Field(ge=0, le=100)]


class LearnerOptions(Options):
    """The options that every learner takes."""

    epochs: Annotated[jobs.Count | None, Help(LEARNING, "N", "Passes over the rows. Default: by the size.")] = None
    steps: Annotated[jobs.Steps | None, Help(LEARNING, "N", "Batches to train on, in place of --epochs.")] = None
    batch_size: Annotated[jobs.Count | None, Help(LEARNING, "N", "Rows a step. Default: by the size.")] = None
    learning_rate: Annotated[jobs.Rate | None, Help(LEARNING, "R", "Default: by the learner.")] = None
    seed: Annotated[jobs.Seed, Help(LEARNING, "N", "Fixes first weights and batch order. Default: 0.")] = 0
    folds: Annotated[FoldCount | None, Help(TESTING, "K", "Cross-validate in the same run.")] = None
    stop_at: Annotated[jobs.Rate | None, Help(TESTING, "LOSS", "Stop at this mean squared error.")] = None
    patience: Annotated[jobs.Steps | None, Help(TESTING, "N", "Stop when held-out loss stalls for N checks.")] = None
    keep_shared: Annotated[bool, Help(RUNNING, None, "Leave the model split among the workers.")] = False

    @property
    def step_count(self) -> int | None:
        """How many steps the user has asked for, under whichever name."""
        return self.steps

    @model_validator(mode="after")
    def _check_length(self) -> Self:
        if self.epochs and self.steps:
            raise InputError(phrase("Give {epochs} or {steps}, not both."), field="steps")
        return self


class TargetOptions(LearnerOptions):
    """The options of a learner that predicts a target."""

    task: Annotated[
        Literal["classification", "regression"] | None,
        Help(TABLE, "TASK", "classification or regression. Default: by the target."),
    ] = None
    positive: Annotated[
        str | None, Help(TESTING, "LABEL", "Which of two classes is the event. Default: the later in sorted order.")
    ] = None


class ClassWeightOptions(TargetOptions):
    """The options of a learner that can weight its rows by their class."""

    class_weight: Annotated[
        Literal["balanced"] | None, Help(LEARNING, "balanced", "Let each class weigh as much as any other.")
    ] = None


class DescentOptions(TargetOptions):
    """The options of a learner that follows a gradient."""

    momentum: Annotated[Momentum, Help(LEARNING, "M", "Default: 0.9, or 0.8 for mlp with over two classes.")] = 0.9


class DecayOptions(DescentOptions):
    """The options of a learner whose weights are penalised."""

    decay: Annotated[Decay | None, Help(LEARNING, "D", "Weight decay. Default: by the learner.")] = None


class RestartOptions(LearnerOptions):
    """The options of a learner whose result depends on where it starts."""

    restarts: Annotated[Copies | None, Help(LEARNING, "N", "Train this many at once, and keep the best.")] = None


class SearchOptions(RestartOptions):
    """The options of a learner that a particle swarm can train."""

    search: Annotated[Search | None, Help(LEARNING, "NAME", "pso or hpso: search with a particle swarm.")] = None
    particles: Annotated[Copies | None, Help(LEARNING, "N", "The size of the swarm. Default: 10.")] = None
    iterations: Annotated[
        jobs.Steps | None, Help(LEARNING, "N", "Moves of the swarm. Default: 10, or 200 for pso.")
    ] = None

    @model_validator(mode="after")
    def _check_search(self) -> Self:
        if self.restarts and self.search:
            raise InputError(phrase("Give {restarts} or {search}, not both."), field="restarts")
        pso = option("search", "pso")
        for name in ("particles", "iterations"):
            if name in self.model_fields_set and not self.search:
                raise InputError(phrase("{} needs {} or {}.", option(name), pso, option("search", "hpso")), field=name)
        for name in ("epochs", "steps", "learning_rate", "momentum", "decay"):
            if name in self.model_fields_set and self.search == "pso":
                raise InputError(
                    phrase("{} takes no steps of descent.", pso),
                    field=name,
                    remedy=phrase("Leave out {}, or use hpso.", option(name)),
                )
        return self
