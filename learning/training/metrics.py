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
from .evaluation import POOLED

T = TypeVar("T")


def prefixed(prefix: str, values: Mapping[str, T]) -> dict[str, T]:
    """Name values for the rows that they describe: "train", "cv" or "test"."""
    return {f"{prefix}_{name}": value for name, value in values.items()}


def unprefixed(prefix: str, values: Mapping[str, T]) -> dict[str, T]:
    """Return the values that have a prefix, without it."""
    return {name.removeprefix(f"{prefix}_"): value for name, value in values.items() if name.startswith(f"{prefix}_")}


def event_metrics(hits: float, events: float, predicted: float) -> dict[str, float]:
    """Return recall and precision. As in scikit-learn, the precision of never predicting the event is 0."""
    if not events:
        return {}
    return {"recall": hits / events, "precision": hits / predicted if predicted else 0.0}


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
            name: by_fold[folds].sum(0)
            for name, by_fold in unprefixed(prefix, released).items()
            if not name.startswith(POOLED)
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
        if "log_loss" in self.means:
            metrics["log_loss"] = max(0.0, self.means["log_loss"].item())
        return metrics | {"loss": self.loss}


def row_fractions(released: Mapping[str, np.ndarray]) -> tuple[float, ...]:
    """Return the fraction of the training rows that each cluster or rule answers for, if the model has any."""
    fractions = _MeanScores.of(released, "train").means.get("shares", np.empty(0))
    return tuple(fractions.clip(0).tolist())


def checked_metrics(
    released: Mapping[str, np.ndarray], learner: Learner, units: Units, cohort_rows: int | None = None
) -> dict[str, float]:
    """Return a model's metrics, or refuse a model that training has left useless."""
    trained = _MeanScores.of(released, "train")
    if learner.needs_target:
        _check_converged(trained, learner)
    metrics = _metrics(released, "train", learner, units, cohort_rows)
    if learner.task == "classification":
        metrics["train_largest_class"] = float(trained.means["sums"].max())
    if learner.folds:
        metrics |= _metrics(released, "cv", learner, units, cohort_rows)
    return metrics


def _metrics(
    released: Mapping[str, np.ndarray], prefix: str, learner: Learner, units: Units, cohort_rows: int | None
) -> dict[str, float]:
    """Return the metrics on some rows. If those come in parts, as folds and samples do, they have standard errors."""
    sums = unprefixed(prefix, released)
    parts = len(sums["rows"])
    rows = round(sums["rows"].sum())
    is_sample = rows < cohort_rows if cohort_rows else parts > 1 and rows < learner.rows
    by_part = [_MeanScores.of(released, prefix, slice(part, part + 1)).metrics(units) for part in range(parts)]
    metrics: dict[str, float] = {"sample_rows": rows} if is_sample else {}
    for name, value in _MeanScores.of(released, prefix).metrics(units).items():
        metrics[name] = value
        if parts > 1 and (is_sample or name != "loss") and all(name in part for part in by_part):
            deviation = float(np.std([part[name] for part in by_part], ddof=1))
            metrics[f"{name}_error"] = deviation / math.sqrt(parts)
    if pooled := unprefixed(POOLED, sums):
        two_classes = _two_class_metrics(pooled, sums["sums"].round(), units.event)
        metrics |= {name: value for name, value in two_classes.items() if parts > 1 or not name.endswith("_error")}
    return prefixed(prefix, metrics)


def _two_class_metrics(pooled: Mapping[str, np.ndarray], sizes: np.ndarray, event: int) -> dict[str, float]:
    """Return the AUC, recall and precision with their standard errors. `sizes` are the classes' rows in each part."""
    metrics = {}
    events, others = sizes.sum(0)[[event, 1 - event]].tolist()
    pairs = sizes.prod(1).sum()  # rows are paired within a part, because each fold has another model
    if pairs and not pooled.get("pairs_withheld"):
        auc = float(np.clip(pooled["pairs"].item() * pooled["unit"].item() ** 2 / pairs, 0, 1))
        metrics |= {"auc": auc, "auc_error": _auc_error(auc, min(events, others), max(events, others))}
    if not pooled.get("hits_withheld"):
        hits, other_hits = pooled["hits"].round()[[event, 1 - event]].tolist()
        rows_behind = {"recall": events, "precision": hits + others - other_hits}
        for name, value in event_metrics(hits, *rows_behind.values()).items():
            metrics[name] = value
            if rows_behind[name]:
                metrics[f"{name}_error"] = _proportion_error(hits, rows_behind[name])
    return metrics


def _proportion_error(hits: float, rows: float) -> float:
    """Return Agresti and Coull's standard error, which unlike the usual one is not 0 for no hits among a few rows."""
    proportion = (hits + 2) / (rows + 4)
    return math.sqrt(proportion * (1 - proportion) / (rows + 4))


def _auc_error(auc: float, rare: float, common: float) -> float:
    """Return Hanley and McNeil's standard error of an AUC, from the sizes of the two classes."""
    rare_term = (rare - 1) * (1 - auc) / (2 - auc)
    common_term = (common - 1) * auc / (1 + auc)
    return math.sqrt(auc * (1 - auc) * (1 + rare_term + common_term) / (rare * common))


def _check_converged(trained: _MeanScores, learner: Learner) -> None:
    relative_rate = learner.learning_rate / learner.default_learning_rate()
    # At a usual rate, learning little is a finding about the data. At an odd one it is a failure.
    is_usual = 0.02 <= relative_rate <= 2
    # A balanced model that learns nothing gives every class the same probability.
    guessing = 1 - 1 / learner.outputs if learner.balanced else trained.variance
    if trained.loss <= (1.5 if is_usual else 0.9) * guessing + 0.005:
        return
    if is_usual:
        remedy = phrase("Train for more {epochs}.")
    elif relative_rate > 1:
        remedy = phrase("Lower {learning_rate}.")
    else:
        remedy = phrase("Raise {learning_rate}.")
    raise WarifuError(
        f"Training did not converge: the loss is {trained.loss:.3g}, and guessing the mean would give {guessing:.3g}.",
        field="epochs" if is_usual else "learning_rate",
        remedy=remedy,
    )
