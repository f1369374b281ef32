"""Turns a trained model into an analysis that tests it."""

import os
from collections.abc import Callable
from typing import Any

from ...learning.learners.base import Learner
from ...learning.learners.registry import settings_of
from ...learning.privacy.options import Privacy
from ...learning.statistics.evaluate.options import NO_GROUPS, EvaluateOptions, ModelColumn, ModelFacts
from ...learning.statistics.evaluate.scoring import MAX_SCORE, PARAMETERS
from ...learning.statistics.results import Result
from ...schemas.errors import InputError
from ...schemas.wording import phrase
from ...tables.columns import Category, Constant, Number
from ...tables.encoding import Encoding
from ...tables.extrapolation import far_limit
from ...tables.linking.options import Joining
from ...tables.model import Model
from ...tables.pooling.carding import Choices
from ...tables.pooling.cards import rare_code
from ...tables.reading.sources import Source
from ...tables.scoring import event_label
from ..connection import Connection
from .following import Job, SecureJob
from .prepared import PreparedJob
from .studies import Asked, prepare_study


def asked_to_evaluate(model: Model | str | os.PathLike[str], keywords: dict[str, Any], title: str = "") -> Asked:
    """Remove an evaluation's own options from a user's keywords, and return it for a model or a model's file."""
    if isinstance(model, str | os.PathLike):
        model = Model.load(model)
    if not isinstance(model, Model):
        raise InputError("Only a model that warifu can predict with can be evaluated.", field="model")
    positive = keywords.pop("positive", None) or model.report.positive
    facts = _facts(model.learner, model.encoding, positive)
    if model.kept_as:
        facts = facts.replace(job=model.report.job, kept_as=model.kept_as)
    own = {name: keywords.pop(name) for name in ("by", "where") if name in keywords}
    constants = {} if model.parameters is None else {PARAMETERS: model.parameters}
    return Asked("evaluate", EvaluateOptions.checked(model=facts, **own), title, constants, model.encoding.missing)


def stored_test(
    table: Source,
    learner: Learner,
    encoding: Encoding,
    where: str,
    joins: Joining,
    privacy: Privacy,
    connection: Connection,
) -> Callable[[Model], Job[Result]]:
    """Return what starts the test of a model on a stored table. An unfit table is refused before training."""

    def prepared(question: Asked) -> PreparedJob:
        return prepare_study([question], [table], Choices(None), lambda: connection, joins, privacy, None)

    options = {"by": NO_GROUPS, "where": where}
    prepared(Asked("evaluate", EvaluateOptions.checked(model=_facts(learner, encoding, None), **options)))
    return lambda model: SecureJob.submit(connection, prepared(asked_to_evaluate(model, dict(options))))


def _facts(learner: Learner, encoding: Encoding, positive: str | None) -> ModelFacts:
    if encoding.target is None:
        raise InputError(
            "This model finds clusters, so there is no outcome to evaluate it against.",
            remedy=phrase("Evaluate a model that was trained with a {target}."),
        )
    return ModelFacts(
        training=settings_of(learner),
        inputs=tuple(_described(column, learner.rows) for column in encoding.inputs),
        # A target may lie as far out as the workers can hold it.
        target=_described(encoding.target, learner.rows).replace(limit=MAX_SCORE),
        positive=event_label(encoding, positive),
    )


def _described(column: Number | Category | Constant, training_rows: int) -> ModelColumn:
    match column:
        case Number():
            return ModelColumn(
                name=column.name,
                origin=column.origin,
                unit=column.unit,
                limit=far_limit(column, training_rows),
                unit_name=column.unit_name,
                flags_missing=column.flags_missing,
            )
        case Category():
            codes = tuple(map(rare_code, column.categories))
            return ModelColumn(name=column.name, categories=column.categories, rare_codes=codes)
        case Constant():
            return ModelColumn(name=column.name)
