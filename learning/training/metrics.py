"""Works out a model's metrics on the submitter's side, from the sums that its job released."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np

from ...schemas.errors import WarifuError
from ...schemas.wording import phrase
from ..columns import Units
from ..learners.base import Learner

T = TypeVar("T")


def prefixed(prefix: str, values: Mapping[str, T]) -> dict[str, T]:
    """Name values for the rows that they describe: "train", "cv" or "test"."""
    return {f"{prefix}_{name}": value for name, value in values.items()}


def regression_metrics(squared_error: float, variance: float, unit: float) -> dict[str, float]:
    """Return the RMSE, and R² if the target varies. The arguments are in standard deviations of size `unit`."""
    metrics = {"rmse": math.sqrt(max(squared_error, 0)) * unit}
    if variance > 1e-9:
        metrics["r2"] = float(1 - squared_error / variance)
    return metrics


@dataclass(frozen=True)
class _MeanScores:
    """What `Learner.score_rows` gives, averaged over rows."""

    means: dict[str, np.ndarray]

    @classmethod
    def of(cls, released: Mapping[str, np.ndarray], prefix: str, folds: slice = slice(None)) -> Self:
        sums = {
            name.removeprefix(f"{prefix}_"): by_fold[folds].sum(0)
            for name, by_fold in released.items()
            if name.startswith(f"{prefix}_")
        }
        return cls({name: total / sums["rows"] for name, total in sums.items()})

    @property
    def loss(self) -> float:
        return max(0.0, self.means["loss"].item())

    @property
    def variance(self) -> float:
        """The loss of always predicting the targets' mean."""
        return self.means["squares"].item() - float(np.square(self.means["sums"]).sum())

    def metrics(self, units: Units) -> dict[str, float]:
        metrics = {}
        if units.target:
            metrics = regression_metrics(self.loss, self.variance, units.target.unit)
        elif units.outputs:
            metrics = {"accuracy": self.means["correct"].item()}
        return metrics | {"loss": self.loss}


def row_fractions(released: Mapping[str, np.ndarray]) -> tuple[float, ...]:
    """Return the fraction of the training rows that each cluster or rule answers for, if the model has any."""
    fractions = _MeanScores.of(released, "train").means.get("shares", np.empty(0))
    return tuple(fractions.clip(0).tolist())


def checked_metrics(released: Mapping[str, np.ndarray], learner: Learner, units: Units) -> dict[str, float]:
    """Return a model's metrics, or refuse a model that training has left useless."""
    trained = _MeanScores.of(released, "train")
    if learner.needs_target:
        _check_converged(trained, learner)
    metrics = prefixed("train", trained.metrics(units))
    if learner.task == "classification":
        metrics["train_largest_class"] = float(trained.means["sums"].max())
    if learner.folds:
        metrics |= prefixed("cv", _cross_validated(released, learner.folds, units))
    return metrics


def _cross_validated(released: Mapping[str, np.ndarray], folds: int, units: Units) -> dict[str, float]:
    """Return the metrics over all test folds, each but the loss with its standard error."""
    by_fold = [_MeanScores.of(released, "cv", slice(fold, fold + 1)).metrics(units) for fold in range(folds)]
    metrics = {}
    for name, value in _MeanScores.of(released, "cv").metrics(units).items():
        metrics[name] = value
        if name != "loss" and all(name in fold for fold in by_fold):
            deviation = float(np.std([fold[name] for fold in by_fold], ddof=1))
            metrics[f"{name}_error"] = deviation / math.sqrt(folds)
    return metrics


def _check_converged(trained: _MeanScores, learner: Learner) -> None:
    relative_rate = learner.learning_rate / learner.default_learning_rate()
    # At a usual rate, learning little is a finding about the data. At an odd one it is a failure.
    is_usual = 0.02 <= relative_rate <= 2
    if trained.loss <= (1.5 if is_usual else 0.9) * trained.variance + 0.005:
        return
    if is_usual:
        remedy = phrase("Train for more {epochs}.")
    elif relative_rate > 1:
        remedy = phrase("Lower {learning_rate}.")
    else:
        remedy = phrase("Raise {learning_rate}.")
    raise WarifuError(
        f"Training did not converge: the loss is {trained.loss:.3g}, and guessing the mean would give "
        f"{trained.variance:.3g}.",
        field="epochs" if is_usual else "learning_rate",
        remedy=remedy,
    )
