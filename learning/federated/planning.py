"""From a user's options and the gateways at hand to a plan that cannot deadlock."""

import math
import statistics
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ...schemas import federation, jobs
from ...schemas.errors import InputError
from ...schemas.federation import MAX_PARAMETERS, MIN_SUM_MEMBERS, FederatedPlan, ModelLayout
from ...schemas.wire import checked
from ...schemas.wording import for_command_line, option
from ..limits import check_size

_TAKEN_BY = {
    "fraction": ("fedavg", "infemo"),
    "per_merge": ("fedavg", "infemo"),
    "deadline": ("fedavg", "infemo"),
    "least_age": ("infemo", "co-op"),
    "most_age": ("infemo", "co-op"),
}
_USUAL_PER_MERGE, _USUAL_MERGES = 5, 60
_MAX_IMBALANCE = 10


class FederatedOptions(BaseModel):
    """None leaves the choice to `plan`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    strategy: federation.Strategy = "infemo"
    merges: federation.Merges | None = None
    fraction: Annotated[float, Field(gt=0, le=1)] | None = None
    per_merge: federation.Gateways | None = None
    epochs: federation.Epochs | None = None
    batch_size: jobs.Count = 20
    learning_rate: jobs.Rate | None = None
    rate_decay: federation.Fading = 0.0
    least_age: federation.Age | None = None
    most_age: federation.Age | None = None
    deadline: jobs.Rate | None = None
    seed: jobs.Seed = 0
    learner: Literal["mlp", "linear"] | None = None
    hidden: Annotated[jobs.Hidden, Field(min_length=1)] | None = None


def options(**given: Any) -> FederatedOptions:
    given = {name: value for name, value in given.items() if value is not None}
    return checked(
        FederatedOptions, **given | ({"hidden": (given["hidden"],)} if isinstance(given.get("hidden"), int) else {})
    )


def taken_by(strategy: str, given: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if strategy in _TAKEN_BY.get(name, [strategy])}


def plan(options: FederatedOptions, rows: dict[str, int], usual_rate: float = 0.1) -> FederatedPlan:
    """`rows` has each gateway's."""
    strategy, count = options.strategy, len(rows)
    for name, strategies in _TAKEN_BY.items():
        if getattr(options, name) is not None and strategy not in strategies:
            raise InputError(f"{_flag(name)} is for --strategy {' or '.join(strategies)}. Leave it out.")
    sampled = min(
        count, max(MIN_SUM_MEMBERS, options.per_merge or 0, math.ceil(round((options.fraction or 0.5) * count, 9)))
    )
    if strategy == "co-op":
        per_merge, cohort, least = 1, count, round(0.4 * count)
    elif strategy == "fedavg":
        per_merge, cohort, least = options.per_merge or min(_USUAL_PER_MERGE, sampled), sampled, 0
    else:
        per_merge = options.per_merge or (sampled if options.fraction else min(_USUAL_PER_MERGE, count))
        cohort, least = min(count, 2 * per_merge), 1
    least = least if options.least_age is None else options.least_age
    most = {"fedavg": 0, "infemo": max(4, least), "co-op": max(1, 3 * least)}[strategy]
    # Even a merge of the largest with the smallest then has three members of comparable size.
    third = sorted(rows.values())[min(count - 1, max(0, per_merge - MIN_SUM_MEMBERS))]
    most_rows = max(rows.values()) if strategy == "co-op" else _MAX_IMBALANCE * max(1, third)
    typical_rows = statistics.median(rows.values())
    result = FederatedPlan(
        strategy=strategy, gateways=tuple(rows), per_merge=per_merge, cohort=cohort, most_rows=most_rows,
        merges=options.merges or _USUAL_MERGES * (min(_USUAL_PER_MERGE, count) if strategy == "co-op" else 1),
        epochs=options.epochs or (5 if typical_rows <= 300 else 2 if typical_rows <= 5000 else 1),
        batch_size=options.batch_size, learning_rate=options.learning_rate or usual_rate, rate_decay=options.rate_decay,
        least_age=least, most_age=most if options.most_age is None else options.most_age,
        deadline_seconds=options.deadline, seed=options.seed,
    )  # fmt: skip
    check_plan(result)
    return result


def check_plan(plan: FederatedPlan) -> None:
    count = len(set(plan.gateways))
    if plan.strategy == "co-op":
        if plan.least_age >= count or plan.most_age < 2 * plan.least_age:
            raise InputError(
                f"CO-OP can deadlock unless --least-age is below the number of gateways, {count}, "
                "and --most-age is at least twice --least-age."
            )
    elif min(count, plan.per_merge) < MIN_SUM_MEMBERS:
        raise InputError(
            f"A sum hides an update only among at least {MIN_SUM_MEMBERS} gateways. {count} take part, with "
            f"--per-merge {plan.per_merge}."
        )
    elif plan.most_age < plan.least_age:
        raise InputError("No update could ever be merged. --most-age must be at least --least-age.")
    if not plan.per_merge <= plan.cohort <= count:
        raise InputError(
            f"A merge of {plan.per_merge} would wait for ever, as {count} gateways take part. Lower --per-merge."
        )


def check_layout(layout: ModelLayout) -> None:
    if not 0 < (size := sum(slot.size for slot in layout)) <= MAX_PARAMETERS:
        raise InputError(f"The model has {size:,} parameters, and a federated one may have 1 to {MAX_PARAMETERS:,}.")


def network(options: FederatedOptions, task: jobs.Task, rows: int, features: int, outputs: int) -> jobs.Training:
    """The model for tables. Of these settings only the shape counts, and the rate as the plan's default."""
    if options.learner == "linear" and options.hidden:
        raise InputError("--hidden is for --learner mlp. Leave it out.")
    hidden = () if options.learner == "linear" else options.hidden or (32,)
    # The loss curves more sharply the more units or columns feed an output.
    width = max(hidden) / 32 if hidden else features / 8
    rate = (0.5 if task == "classification" else 0.05) / max(1.0, width)
    training = jobs.Training(
        learner=options.learner or "mlp", task=task, rows=min(rows, jobs.MAX_ROWS), features=features, outputs=outputs,
        hidden=hidden, steps=1, batch_size=1, learning_rate=rate, momentum=0.0, seed=options.seed,
    )  # fmt: skip
    check_size(training)
    return training


def _flag(name: str) -> str:
    return for_command_line(option(name))
