"""The options that a user can give, and which learner takes which."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ..schemas import jobs
from ..schemas.errors import InputError
from ..schemas.wire import checked
from ..schemas.wording import for_command_line, option

_DESCENT = ("mlp", "linear", "fuzzy")
CLUSTERING = ("kmeans", "neural-gas")
_TAKEN_BY = {
    "task": _DESCENT,
    "momentum": _DESCENT,
    "hidden": ("mlp",),
    "decay": ("mlp", "linear"),
    "rules": ("fuzzy",),
    "clusters": CLUSTERING,
    "same_units": CLUSTERING,
    "search": ("mlp", *CLUSTERING),
    "restarts": ("mlp", "fuzzy", *CLUSTERING),
}


class Options(BaseModel):
    """None leaves the choice to `defaults.settle`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    learner: jobs.LearnerName = "mlp"
    task: Literal["classification", "regression"] | None = None
    hidden: Annotated[jobs.Hidden, Field(min_length=1)] | None = None
    clusters: jobs.Clusters | None = None
    same_units: bool = False
    rules: jobs.Rules | None = None
    search: jobs.Search | None = None
    particles: jobs.Copies | None = None
    iterations: jobs.Steps | None = None
    restarts: jobs.Copies | None = None
    epochs: jobs.Count | None = None
    steps: jobs.Steps | None = None
    batch_size: jobs.Count | None = None
    learning_rate: jobs.Rate | None = None
    momentum: jobs.Momentum | None = None
    decay: jobs.Decay | None = None
    stop_at: jobs.Rate | None = None
    patience: jobs.Steps | None = None
    folds: jobs.Folds | None = None
    keep_shared: bool = False
    seed: jobs.Seed = 0

    @classmethod
    def checked(cls, **given: Any) -> "Options":
        given = {name: value for name, value in given.items() if value is not None and value is not False}
        if isinstance(given.get("hidden"), int):
            given["hidden"] = (given["hidden"],)
        options = checked(cls, **given)
        for name, learners in _TAKEN_BY.items():
            if name in given and options.learner not in learners:
                raise InputError(f"{_flag(name)} is for --learner {' or '.join(learners)}. Leave it out.")
        for one, other in (("epochs", "steps"), ("restarts", "search")):
            if one in given and other in given:
                raise InputError(f"Give {_flag(one)} or {_flag(other)}, not both.")
        for name in ("particles", "iterations"):
            if name in given and not options.search:
                raise InputError(f"{_flag(name)} needs --search pso or --search hpso.")
        for name in ("epochs", "steps", "learning_rate", "momentum", "decay"):
            if name in given and options.search == "pso":
                raise InputError(f"--search pso takes no steps of descent. Leave out {_flag(name)}, or use hpso.")
        if options.learner in CLUSTERING and not options.clusters:
            raise InputError("Say how many clusters to find, with --clusters.")
        if options.learner in CLUSTERING and (options.learning_rate or 1) > 1:
            raise InputError("A centre can move at most all the way. Give a --learning-rate of 1 or less.")
        return options


def _flag(name: str) -> str:
    return for_command_line(option(name))
