"""Turns a user's options and the gateways at hand into a federated plan that cannot deadlock."""

import math
import statistics
from typing import Any

from ...schemas import jobs
from ...schemas.errors import InputError
from ...schemas.federation import MAX_PARAMETERS, MIN_SUM_MEMBERS, FederatedPlan, ModelLayout, PrivateSteps, Strategy
from ...schemas.options import given
from ...schemas.wording import option, phrase
from ..columns import TableShape
from ..learners.base import Learner
from ..learners.linear import Linear
from ..learners.mlp import Network
from ..privacy import planning as private_planning
from ..privacy.disclosure import MIN_BATCH_ROWS, disclosure_error
from ..privacy.mechanisms.rows import input_scale
from .options import FederatedOptions

_TAKEN_BY: dict[str, tuple[Strategy, ...]] = {
    "fraction": ("fedavg", "infemo"),
    "per_merge": ("fedavg", "infemo"),
    "deadline": ("fedavg", "infemo"),
    "least_age": ("infemo", "co-op"),
    "most_age": ("infemo", "co-op"),
}
"""The options that only some strategies take."""

_DEFAULT_FRACTION = 0.5
_DEFAULT_PER_MERGE = 5
_DEFAULT_MERGES = 60
_DEFAULT_LINEAR_MERGES = 1000
"""A linear fit ends as soon as it has converged, which most do within a tenth of this."""
_DEFAULT_HIDDEN = (32,)
_INFEMO_MAX_AGE = 4
_CO_OP_MIN_AGE_PER_GATEWAY = 0.4
_CO_OP_AGE_RATIO = 3
_MAX_IMBALANCE = 10
"""A gateway counts as at most this many times as large as the members that hide its update."""


def taken_by(strategy: str, given: dict[str, Any]) -> dict[str, Any]:
    """Return those of the given options that a strategy takes."""
    return {name: value for name, value in given.items() if name not in _TAKEN_BY or strategy in _TAKEN_BY[name]}


def plan(options: FederatedOptions, rows: dict[str, int], default_rate: float = 0.1) -> FederatedPlan:
    """Fill in every default, or refuse options that cannot work. `rows` has each gateway's number of rows."""
    _check_strategy_takes(options)
    result = _linear_plan(options, rows) if options.learner == "linear" else _local_plan(options, rows, default_rate)
    check_plan(result)
    return result


def plan_private(
    options: FederatedOptions, rows: dict[str, int], shape: TableShape, rho: int
) -> tuple[FederatedPlan, Learner, PrivateSteps]:
    """Plan a private job: FedAvg of all gateways that answer, each taking one noisy step on all its rows."""
    strength = private_planning.signal(shape.people or shape.rows, rho, sources=len(rows))
    chosen = given({"hidden": options.hidden, "learning_rate": options.learning_rate, "steps": options.merges})
    learner = private_planning.with_private_defaults(table_learner(options, shape).replace(**chosen), chosen, strength)
    private_planning.check_private(learner)
    per_merge = min(options.per_merge or _DEFAULT_PER_MERGE, len(rows))
    counted_rows = max(rows.values())  # each update has its own noise, so none needs others to hide it
    result = _linear_plan(options, rows).replace(
        merges=learner.steps,
        per_merge=per_merge,
        most_rows=counted_rows,
        batch_size=counted_rows,
        learning_rate=learner.learning_rate,
        ending="settled",
    )
    check_plan(result)
    scale = input_scale(shape.columns or shape.features, shape.features)
    return (
        result,
        learner,
        PrivateSteps(rho=rho, clip=private_planning.default_clip(learner, strength), input_scale=scale),
    )


def without_effect(options: FederatedOptions, is_private: bool) -> list[str]:
    """Return the options that were given although a job that steps on all rows has no use for them."""
    if is_private:
        return sorted(options.model_fields_set - {"learner", "merges", "seed", "hidden", "learning_rate", "per_merge"})
    if options.learner != "linear":
        return []
    return sorted(options.model_fields_set - {"learner", "merges", "seed"})


def _linear_plan(options: FederatedOptions, rows: dict[str, int]) -> FederatedPlan:
    """Plan a fit to the pooled coefficients: FedAvg of all gateways, each taking one step on all its rows.

    A gateway that was left out, late or on steps of its own would move the answer. So the options for those do nothing.
    """
    gateways = len(rows)
    counted_rows = _max_counted_rows("fedavg", sorted(rows.values()), gateways)
    return FederatedPlan(
        strategy="fedavg",
        gateways=tuple(rows),
        merges=options.merges or _DEFAULT_LINEAR_MERGES,
        per_merge=gateways,
        cohort=gateways,
        most_rows=counted_rows,
        epochs=1,
        batch_size=counted_rows,
        learning_rate=1.0,
        rate_decay=0.0,
        least_age=0,
        most_age=0,
        deadline_seconds=None,
        seed=options.seed,
        ending="converged",
    )


def _local_plan(options: FederatedOptions, rows: dict[str, int], default_rate: float) -> FederatedPlan:
    """Plan a job in which the gateways take steps of their own, and a strategy merges them."""
    gateways = len(rows)
    per_merge, cohort = _merge_sizes(options, gateways)
    min_age, max_age = _age_bounds(options, gateways)
    return FederatedPlan(
        strategy=options.strategy,
        gateways=tuple(rows),
        merges=options.merges or _default_merges(options.strategy, gateways),
        per_merge=per_merge,
        cohort=cohort,
        most_rows=_max_counted_rows(options.strategy, sorted(rows.values()), per_merge),
        epochs=options.epochs or _default_epochs(statistics.median(rows.values())),
        batch_size=options.batch_size,
        learning_rate=options.learning_rate or default_rate,
        rate_decay=options.rate_decay,
        least_age=min_age,
        most_age=max_age,
        deadline_seconds=options.deadline,
        seed=options.seed,
        ending="settled",
    )


def _check_strategy_takes(options: FederatedOptions) -> None:
    """Refuse an option that the chosen strategy has no use for."""
    for name, strategies in _TAKEN_BY.items():
        if getattr(options, name) is not None and options.strategy not in strategies:
            cause = phrase("{} is for {strategy} {}.", option(name), " or ".join(strategies))
            raise InputError(cause, field=name, remedy="Leave it out.")


def _merge_sizes(options: FederatedOptions, gateways: int) -> tuple[int, int]:
    """Return the fewest updates in a merge, and how many gateways work at once."""
    if options.strategy == "co-op":
        return 1, gateways
    fraction = options.fraction or _DEFAULT_FRACTION
    by_fraction = math.ceil(round(fraction * gateways, 9))  # rounded first, or a float's error could add one
    sampled = min(gateways, max(MIN_SUM_MEMBERS, options.per_merge or 0, by_fraction))
    if options.strategy == "fedavg":
        return options.per_merge or min(_DEFAULT_PER_MERGE, sampled), sampled
    default_per_merge = sampled if options.fraction else min(_DEFAULT_PER_MERGE, gateways)
    per_merge = options.per_merge or default_per_merge
    return per_merge, min(gateways, 2 * per_merge)


def _age_bounds(options: FederatedOptions, gateways: int) -> tuple[int, int]:
    """Return how many merges a gateway sits out after its own, and after how many its work is outdated."""
    if options.strategy == "fedavg":
        return 0, 0
    if options.strategy == "infemo":
        min_age = 1 if options.least_age is None else options.least_age
        default_max_age = max(_INFEMO_MAX_AGE, min_age)
    else:
        min_age = round(_CO_OP_MIN_AGE_PER_GATEWAY * gateways) if options.least_age is None else options.least_age
        default_max_age = max(1, _CO_OP_AGE_RATIO * min_age)
    return min_age, default_max_age if options.most_age is None else options.most_age


def _max_counted_rows(strategy: Strategy, ascending_rows: list[int], per_merge: int) -> int:
    """Return the most rows that one gateway counts as, so that the others in a sum can hide its update."""
    if strategy == "co-op":  # it has no sums
        return ascending_rows[-1]
    # The worst merge is of the largest gateway with the smallest ones. Its third largest member sets the limit, so that
    # even that merge has three members of comparable size.
    third_largest = min(len(ascending_rows) - 1, max(0, per_merge - MIN_SUM_MEMBERS))
    return _MAX_IMBALANCE * max(1, ascending_rows[third_largest])


def _default_merges(strategy: Strategy, gateways: int) -> int:
    if strategy == "co-op":  # it merges one update at a time
        return _DEFAULT_MERGES * min(_DEFAULT_PER_MERGE, gateways)
    return _DEFAULT_MERGES


def _default_epochs(typical_rows: float) -> int:
    if typical_rows <= 300:
        return 5
    return 2 if typical_rows <= 5000 else 1


def check_plan(plan: FederatedPlan) -> None:
    """Refuse a plan that could deadlock, or whose sums would not hide an update."""
    gateways = len(set(plan.gateways))
    if plan.strategy == "co-op":
        if plan.least_age >= gateways or plan.most_age < 2 * plan.least_age:
            cause = phrase(
                "CO-OP can deadlock unless {least_age} is below the number of gateways, {}, "
                "and {most_age} is at least twice {least_age}.",
                gateways,
            )
            raise InputError(cause, field="least_age" if plan.least_age >= gateways else "most_age")
    elif gateways < MIN_SUM_MEMBERS:
        raise InputError(
            f"A sum hides an update only among at least {MIN_SUM_MEMBERS} gateways, and this job has {gateways}.",
            remedy="Have another gateway offer data for it, or pool the tables and train on shares.",
        )
    elif plan.per_merge < MIN_SUM_MEMBERS:
        cause = phrase("A sum hides an update only among at least {} gateways. Raise {per_merge}.", MIN_SUM_MEMBERS)
        raise InputError(cause, field="per_merge")
    elif plan.most_age < plan.least_age:
        raise InputError(
            "No update could ever be merged.",
            field="most_age",
            remedy=phrase("{most_age} must be at least {least_age}."),
        )
    if plan.ending == "converged" and (plan.strategy, plan.per_merge, plan.most_age) != ("fedavg", gateways, 0):
        raise InputError("A linear fit needs a fresh update from every gateway in every merge.")
    if not plan.per_merge <= plan.cohort <= gateways:
        raise InputError(
            f"A merge of {plan.per_merge} would wait for ever, as {gateways} gateways take part.",
            field="per_merge",
            remedy=phrase("Lower {per_merge}."),
        )


def check_disclosure(plan: FederatedPlan) -> None:
    """Refuse an exact job whose updates could each rest on a few rows."""
    if min(plan.batch_size, plan.most_rows) < MIN_BATCH_ROWS:
        raise disclosure_error(phrase("{batch_size} must be at least {}", MIN_BATCH_ROWS), "batch_size")


def check_layout(layout: ModelLayout) -> None:
    """Refuse a model that is empty or too large."""
    size = sum(slot.size for slot in layout)
    if not 0 < size <= MAX_PARAMETERS:
        raise InputError(f"The model has {size:,} parameters, and a federated one may have 1 to {MAX_PARAMETERS:,}.")


def table_learner(options: FederatedOptions, shape: TableShape) -> Learner:
    """Return the model for gateways that offer tables.

    Of its settings only the shape, the seed and a linear model's loss count, and the rate as the plan's default.
    """
    if options.learner == "linear" and options.hidden:
        cause = phrase("{hidden} is for {}.", option("learner", "mlp"))
        raise InputError(cause, field="hidden", remedy="Leave it out.")
    hidden = () if options.learner == "linear" else options.hidden or _DEFAULT_HIDDEN
    settings: dict[str, Any] = {
        "task": shape.task,
        "rows": min(shape.rows, jobs.MAX_ROWS),
        "features": shape.features,
        "outputs": shape.outputs,
        "learning_rate": _default_rate(shape.task, hidden, shape.features),
        "momentum": 0.0,
        "seed": options.seed,
    }
    if hidden:
        learner = Network(**settings, hidden=hidden)
    else:
        if shape.task == "classification":
            # The penalty is scikit-learn's C = 1, as in pooled training. It keeps separable classes' slopes finite.
            settings |= {"decay": 1 / shape.rows, "multinomial": shape.outputs > 2}
        learner = Linear.for_task(shape.task)(**settings)
    learner.check()
    return learner


def _default_rate(task: jobs.Task, hidden: tuple[int, ...], features: int) -> float:
    """Return a rate that suits the model. The loss curves more sharply the more units or columns feed an output."""
    narrow_rate = 0.5 if task == "classification" else 0.05
    relative_width = max(hidden) / 32 if hidden else features / 8
    return narrow_rate / max(1.0, relative_width)
