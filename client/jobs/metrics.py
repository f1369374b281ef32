"""A model's metrics, from the sums that its job released."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...learning.defaults import usual_rate
from ...schemas.errors import WarifuError
from ...schemas.jobs import Training
from ...tables.columns import Number
from ...tables.encoding import Encoding
from ...tables.model import regression_metrics


@dataclass(frozen=True)
class _Means:
    """What `Learner.judge` gives, averaged over rows."""

    means: dict[str, np.ndarray]

    @classmethod
    def of(cls, values: dict[str, np.ndarray], prefix: str, folds: slice = slice(None)) -> "_Means":
        sums = {
            name.removeprefix(prefix): each[folds].sum(0) for name, each in values.items() if name.startswith(prefix)
        }
        return cls({name: total / sums["rows"] for name, total in sums.items()})

    @property
    def loss(self) -> float:
        return max(0.0, self.means["loss"].item())

    @property
    def variance(self) -> float:
        """The loss of always answering with the targets' mean."""
        return self.means["squares"].item() - float(np.square(self.means["sums"]).sum())

    def metrics(self, encoding: Encoding) -> dict[str, float]:
        if isinstance(encoding.target, Number):
            return regression_metrics(self.loss, self.variance, encoding.target) | {"loss": self.loss}
        return ({"accuracy": self.means["correct"].item()} if encoding.target else {}) | {"loss": self.loss}


def prefixed(prefix: str, metrics: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}_{name}": value for name, value in metrics.items()}


def row_shares(values: dict[str, np.ndarray]) -> tuple[float, ...]:
    return tuple(_Means.of(values, "train_").means.get("shares", np.empty(0)).clip(0).tolist())


def checked_metrics(values: dict[str, np.ndarray], training: Training, encoding: Encoding) -> dict[str, Any]:
    """Refuses a model that training has left useless."""
    trained = _Means.of(values, "train_")
    if encoding.target:
        _check_converged(trained, training)
    metrics = prefixed("train", trained.metrics(encoding))
    if training.task == "classification":
        metrics["train_largest_class"] = float(trained.means["sums"].max())
    if training.folds:
        by_fold = [_Means.of(values, "cv_", slice(at, at + 1)).metrics(encoding) for at in range(training.folds)]
        for name, value in _Means.of(values, "cv_").metrics(encoding).items():
            metrics[f"cv_{name}"] = value
            if name != "loss" and all(name in fold for fold in by_fold):
                metrics[f"cv_{name}_error"] = float(np.std([fold[name] for fold in by_fold], ddof=1)) / math.sqrt(
                    len(by_fold)
                )
    return metrics


def divided_metrics(values: dict[str, np.ndarray], encoding: Encoding) -> dict[str, Any]:
    """From Server 0's means under the papers' own protocol."""
    metrics = {"loss": values["error"].item()}
    if isinstance(encoding.target, Number):
        metrics |= regression_metrics(metrics["loss"], 0, encoding.target)
    elif encoding.target:
        metrics["accuracy"] = values["correct"].item()
    return prefixed("train", metrics)


def _check_converged(trained: _Means, training: Training) -> None:
    haste = training.learning_rate / usual_rate(training)
    remedy = "Lower --learning-rate." if haste > 2 else "Raise --learning-rate." if haste < 0.02 else None
    # At a usual rate, learning little is a finding about the data. At an odd one it is a failure.
    if trained.loss > (0.9 if remedy else 1.5) * trained.variance + 0.005:
        raise WarifuError(
            f"Training did not converge: the loss is {trained.loss:.3g}, and guessing the mean would give "
            f"{trained.variance:.3g}. {remedy or 'Train for more --epochs.'}"
        )
