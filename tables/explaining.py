"""A model's coefficients, centres and rules, in the user's units and words."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..schemas.errors import InputError
from .columns import Category, Number
from .model import Model

_LEVELS = ("very low", "low", "medium", "high", "very high")


@dataclass(frozen=True)
class _Feature:
    """In the user's units a feature is `origin` + `unit` * its encoded value."""

    name: str
    origin: float = 0.0
    unit: float = 1.0
    is_number: bool = False
    matters: bool = True


def _features(model: Model) -> list[_Feature]:
    features = []
    for column in model.encoding.inputs:
        if isinstance(column, Number):
            features.append(_Feature(column.name, column.origin, column.unit, True, bool(column.spread)))
            features += map(_Feature, column.features[1:])
        else:
            features += [_Feature(name, matters=isinstance(column, Category)) for name in column.features]
    return features


def _arrays_of(model: Model, *learners: str) -> dict[str, np.ndarray]:
    if model.training.learner not in learners:
        raise InputError(f"This needs a model from --learner {' or '.join(learners)}, not {model.training.learner}.")
    return model.arrays


def coefficients(model: Model) -> dict[str, dict[str, Any]]:
    """The `intercept` and each feature's `slopes`, for the target or for each class's log-odds against the rest."""
    arrays, features, target = _arrays_of(model, "linear"), _features(model), model.encoding.target
    units = np.array([feature.unit if feature.matters else math.inf for feature in features])
    slopes = arrays["weights_0"] / units[:, None]
    intercepts = arrays["bias_0"][0] - np.array([feature.origin for feature in features]) @ slopes
    if isinstance(target, Number):
        slopes, intercepts = slopes * target.unit, target.decode(intercepts)
    names = [feature.name for feature in features]
    return {
        output: {"intercept": float(intercept), "slopes": dict(zip(names, column.tolist(), strict=True))}
        for output, intercept, column in zip(model.encoding.outputs, intercepts, slopes.T, strict=True)
    }


def centres(model: Model) -> list[dict[str, float]]:
    """Each cluster's mean of each number, and its share of each category."""
    features = _features(model)
    return [
        {f.name: f.origin + f.unit * value for f, value in zip(features, centre.tolist(), strict=True) if f.matters}
        for centre in _arrays_of(model, "kmeans", "neural-gas")["centres"]
    ]


@dataclass(frozen=True)
class Condition:
    """A Gaussian membership function. For a category, 1 stands for yes and 0 for no."""

    feature: str
    words: str
    centre: float
    width: float
    weight: float
    """How far the rule's strength falls between its centre and an average row."""


@dataclass(frozen=True)
class Rule:
    conditions: list[Condition]
    """Empty for the rule that answers where no other applies."""
    answer: float | str
    """What the whole model says at this rule's centre. Overlapping rules offset each other's consequents,
    so a consequent read alone can mislead."""
    consequent: dict[str, float]
    """The value, or each class's score, that goes into the weighted mean."""
    share: float
    """Of the training rows."""


def rules(model: Model) -> list[Rule]:
    """Those that answer for most rows come first, and the default one last."""
    arrays, features, target = _arrays_of(model, "fuzzy"), _features(model), model.encoding.target

    def rule(conditions: list[Condition], scores: np.ndarray, own: np.ndarray, share: float) -> Rule:
        outputs = model.encoding.outputs
        if isinstance(target, Number):
            return Rule(conditions, float(target.decode(scores)[0]), {target.name: float(target.decode(own)[0])}, share)
        return Rule(conditions, outputs[scores.argmax()], dict(zip(outputs, own.tolist(), strict=True)), share)

    def condition(feature: _Feature, u: float, v: float) -> Condition:
        centre, width = feature.origin + feature.unit * v / u, feature.unit / (abs(u) * math.sqrt(2))
        if not feature.is_number:
            return Condition(
                feature.name, feature.name if centre > 0.5 else f"not ({feature.name})", centre, width, v * v
            )
        # A grid's inputs run from -1 to 1, and the others are in standard deviations.
        edges = (-1.0, -0.3, 0.3, 1.0) if model.training.grid else (-1.5, -0.5, 0.5, 1.5)
        words = f"{feature.name} is {_LEVELS[np.searchsorted(edges, v / u)]} ({centre:.4g} ± {width:.2g})"
        return Condition(feature.name, words, centre, width, v * v)

    default, shares = arrays["default"][0], model.report.shares
    all_u, all_v = np.copysign(np.abs(arrays["u"]).clip(1e-6), arrays["u"]).T, arrays["v"].T
    at_centres, found = model.scores(all_v / all_u), []
    for number in np.argsort(np.negative(shares), kind="stable"):
        by_feature = zip(features, all_u[number].tolist(), all_v[number].tolist(), strict=True)
        conditions = [condition(feature, u, v) for feature, u, v in by_feature if feature.matters]
        found.append(rule(conditions, at_centres[number], arrays["consequents"][number] + default, shares[number]))
    return [*found, rule([], default, default, max(0.0, 1 - sum(shares)))]
