"""The learners by name. To add one, write its file and add its line here."""

from collections.abc import Mapping
from functools import cache
from pkgutil import resolve_name
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from ...schemas.errors import InputError
from ...schemas.jobs import LearnerSettings
from ...schemas.wording import phrase
from ..format_1 import TRAINING_DEFAULTS
from .base import Learner

_LEARNERS = [
    "mlp:Network",
    "linear:Linear",
    "trees:Trees",
    "fuzzy:Fuzzy",
    "kmeans:KMeans",
    "neural_gas:NeuralGas",
]


@cache
def learners() -> Mapping[str, type[Learner]]:
    """Return every learner's class by its name. The first is the default."""
    classes = [resolve_name(f"{__package__}.{entry}") for entry in _LEARNERS]
    return {each.name: each for each in classes}


def learner_named(name: object) -> type[Learner]:
    """Return the class of the learner that a user named."""
    if not isinstance(name, str) or name not in learners():
        *others, last = map(repr, learners())
        cause = phrase("{learner} cannot be {!r:.80}. Input should be {} or {}.", name, ", ".join(others), last)
        raise InputError(cause, field="learner")
    return learners()[name]


def settings_of(learner: Learner) -> LearnerSettings:
    """Return a learner as jobs and model files store it."""
    return {"learner": learner.name} | learner.model_dump()


def read_learner(settings: Mapping[str, Any]) -> Learner:
    """Validate stored settings, and return their learner. It raises `ValueError`.

    Format 1 gives every learner the settings of all the others too. Those are dropped.
    """
    kind = learner_named(settings.get("learner")).for_task(settings.get("task", "")).for_settings(settings)
    own = {field.serialization_alias or name for name, field in kind.model_fields.items()}
    return kind(**{name: value for name, value in settings.items() if name in own or name not in TRAINING_DEFAULTS})


def _validated(value: object) -> Learner:
    if isinstance(value, Learner):
        return value
    if not isinstance(value, dict):
        raise ValueError("A learner's settings must be a map.")
    return read_learner(value)


AnyLearner = Annotated[Learner, PlainValidator(_validated), PlainSerializer(settings_of)]
"""The type of a record's field that holds any learner."""
