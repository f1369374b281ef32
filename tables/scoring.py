"""Scores a trained model on rows that it has not seen."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..learning.learners.base import Learner
from ..learning.training.metrics import event_metrics, regression_metrics
from ..schemas.errors import InputError
from ..schemas.wording import phrase
from .columns import Category, Number, Warn, category_key, likeness_key
from .encoding import Encoding, drop_rows_without, encode
from .extrapolation import check_near_training
from .model import Model, check_for_shares, clipped
from .reading.numbers import NumberReader
from .reading.sheet import Sheet, present, quoted

_FAR_REMEDY = phrase("Correct or remove the row, or name the value with {missing} if it marks a missing one.")


def event_label(encoding: Encoding, positive: str | None) -> str | None:
    """Return which of two classes is the event: the one that the user named, or else the later. Otherwise None."""
    target = encoding.target
    if not isinstance(target, Category) or len(target.categories) != 2:
        if positive is None:
            return None
        raise InputError(phrase("{positive} needs a target of two classes."), field="positive", remedy="Leave it out.")
    if positive is None:
        return target.categories[1]
    for key in (category_key, likeness_key):
        named = [label for label in target.categories if key(label) == key(positive)]
        if len(named) == 1:
            return named[0]
    raise InputError(
        f"{quoted(target.name)} has no class {quoted(positive)}.",
        field="positive",
        remedy=phrase("Give {positive} as {} or {}.", *map(quoted, target.categories)),
    )


def _drop_empty_rows(sheet: Sheet, names: list[str]) -> None:
    """Drop the rows that have nothing in these columns. They get a prediction, but are no test of one."""
    sheet.keep_rows(np.any([present(sheet.cells(name)) for name in names], axis=0))


@dataclass(frozen=True)
class TestRows:
    """Encoded rows to score a model on."""

    features: np.ndarray
    targets: np.ndarray
    sheet: Sheet | None = None
    """Where the job may change the encoding, the rows as they were read."""

    @classmethod
    def of(cls, sheet: Sheet, learner: Learner, encoding: Encoding, warn: Warn, for_shares: bool) -> Self:
        """Encode a sheet's rows that have a target. `for_shares` says that the model will stay in shares."""
        if encoding.target:
            drop_rows_without(sheet, encoding.target.name)
        else:
            _drop_empty_rows(sheet, [sheet.find(column.name) for column in encoding.inputs])
        numbers = NumberReader(sheet)
        features = encode(encoding.inputs, sheet, numbers, warn)
        try:
            check_near_training(features, encoding, learner.rows, sheet)
        except InputError as error:
            raise InputError(error.cause, field="test", remedy=_FAR_REMEDY) from None
        features = clipped(learner, features)
        if for_shares:
            check_for_shares(features, encoding, sheet)
        return cls(features, encode([encoding.target] if encoding.target else [], sheet, numbers, warn))


def score(model: Model, test: TestRows) -> dict[str, float]:
    """Return a model's metrics on other rows."""
    target = model.encoding.target
    if not target:
        squared_distances = np.square(test.features).sum(1) - model.scores(test.features).max(1)
        return {"loss": float(squared_distances.mean())}
    decided = model.decide(test.features)
    if isinstance(target, Number):
        squared_error = np.square(decided - test.targets[:, 0]).mean()
        return regression_metrics(squared_error, test.targets.var(), target.unit)
    is_right = test.targets[np.arange(len(decided)), decided]
    metrics = {"accuracy": float(is_right.mean())}
    positive = event_label(model.encoding, model.report.positive)
    if positive is None:
        return metrics
    event = model.encoding.outputs.index(positive)
    is_known = test.targets.any(1)  # a class that training never saw is neither the event nor its absence
    is_event = test.targets[is_known, event] > 0
    if model.parameters is not None and is_known.any():  # a model in shares gives out no probabilities
        metrics |= _probability_metrics(model.probabilities(test.features)[is_known], is_event, event)
    is_predicted = decided[is_known] == event
    return metrics | event_metrics(int((is_event & is_predicted).sum()), int(is_event.sum()), int(is_predicted.sum()))


def _probability_metrics(probabilities: np.ndarray, is_event: np.ndarray, event: int) -> dict[str, float]:
    """Return the log loss, and the AUC if both classes occur."""
    risks = probabilities[:, event]
    of_own_class = np.where(is_event, risks, probabilities[:, 1 - event])
    metrics = {"log_loss": float(-np.log(of_own_class.clip(np.finfo(float).eps)).mean())}
    others = np.sort(risks[~is_event])
    if is_event.any() and len(others):
        # The mean of the two counts gives a tie half.
        beaten = [np.searchsorted(others, risks[is_event], side) for side in ("left", "right")]
        metrics["auc"] = float(np.mean(beaten) / len(others))
    return metrics
