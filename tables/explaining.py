"""A model's coefficients, centres, rules and effects, in the user's units and words. Each learner works out its own."""

from dataclasses import replace
from typing import TypeVar

from ..learning.learners.base import Explanation, Learner
from ..learning.learners.fuzzy import Fuzzy, Rule
from ..learning.learners.kmeans import KMeans
from ..learning.learners.linear import Coefficients, Linear
from ..learning.learners.registry import learners
from ..learning.learners.trees import Trees
from ..learning.learners.trees.effects import Forest
from ..learning.statistics.results import Table
from ..schemas.errors import InputError
from ..schemas.wording import phrase
from .model import Model
from .units import units_of

LearnerT = TypeVar("LearnerT", bound=Learner)


def _learner_of(model: Model, kind: type[LearnerT]) -> LearnerT:
    if not isinstance(model.learner, kind):
        names = " or ".join(name for name, each in learners().items() if issubclass(each, kind))
        raise InputError(phrase("This needs a model from {learner} {}, not {}.", names, model.learner.name))
    return model.learner


def coefficients(model: Model) -> dict[str, Coefficients]:
    """Return the `intercept` and each feature's `slopes`, for the target or each class's log-odds against the rest."""
    return _learner_of(model, Linear).coefficients(model.open_parameters(), units_of(model.encoding))


def centres(model: Model) -> list[dict[str, float]]:
    """Return each cluster's mean of each number, and its fraction of each category."""
    return _learner_of(model, KMeans).centres(model.open_parameters(), units_of(model.encoding))


def rules(model: Model) -> list[Rule]:
    """Return a fuzzy model's rules. Those that answer for most rows come first, and the default one last."""
    learner = _learner_of(model, Fuzzy)
    return learner.trained_rules(model.open_parameters(), model.report.shares, units_of(model.encoding))


def forest(model: Model) -> Forest:
    """Return trained trees, which give their `importance`, `effects` and `questions`."""
    units = replace(units_of(model.encoding), positive=model.report.positive)
    return Forest(_learner_of(model, Trees), model.open_parameters(), units)


def metrics_table(metrics: dict[str, float]) -> Table:
    """Return a model's metrics as they are printed."""
    rows = [
        (name.replace("_", " "), f"{value:,.0f}" if name.endswith("_rows") else f"{value:.4g}")
        for name, value in metrics.items()
    ]
    return Table(("metric", "value"), rows)


def explanation_table(explanation: Explanation) -> Table:
    """Return a model's coefficients, importances or centres as they are printed."""
    columns = explanation.table
    names = next(iter(columns.values()))
    rows = [(name, *(f"{column[name]:.5g}" for column in columns.values())) for name in names]
    return Table((explanation.title, *columns), rows)
