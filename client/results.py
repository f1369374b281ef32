"""Opens what a job releases, and turns it into a model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..brokers import contexts
from ..brokers.keys import Keyring
from ..learning.defaults import usual_rate
from ..schemas.control import Release
from ..schemas.errors import BadMessageError, WarifuError
from ..schemas.jobs import Training
from ..schemas.rounds import ReleasedShare
from ..sharing.ring import WORD, decode
from ..tables.columns import Number
from ..tables.encoding import Encoding
from ..tables.model import regression_metrics


@dataclass(frozen=True)
class Opened:
    step: int
    final: bool
    rounds: int
    values: dict[str, np.ndarray]

    @property
    def loss(self) -> float:
        return max(0.0, float(self.values["loss"].min() / self.values["rows"].item()))


def open_release(keyring: Keyring, job_digest: bytes, release: Release) -> Opened:
    shares = [
        ReleasedShare.unpack(keyring.unseal(worker, contexts.release(job_digest), release.shares.get(worker, b"")))
        for worker in keyring.workers
    ]
    first = shares[0]
    if any(share.but(arrays={}) != first.but(arrays={}) for share in shares):
        raise BadMessageError("The workers' parts of a result do not belong together. Submit the job again.")
    values = {}
    for name, words in first.arrays.items():
        total = np.sum([np.frombuffer(share.arrays[name].data, WORD) for share in shares], axis=0)
        values[name] = decode(total).reshape(words.shape)
    return Opened(first.step, first.final, first.rounds, values)


@dataclass(frozen=True)
class _Scores:
    loss: float
    variance: float
    """The loss of always answering with the targets' mean."""
    accuracy: float
    largest_class: float

    @classmethod
    def of(cls, values: dict[str, np.ndarray], prefix: str, folds: int | slice) -> "_Scores":
        def total(name: str) -> np.ndarray:
            chosen = values[f"{prefix}_{name}"][folds]
            return chosen.sum(0) if isinstance(folds, slice) else chosen

        rows = total("rows")
        variance = total("squares") / rows - np.square(total("sums") / rows).sum()
        accuracy = float(total("correct") / rows) if f"{prefix}_correct" in values else 0.0
        return cls(max(0.0, float(total("loss") / rows)), float(variance), accuracy, float(total("sums").max() / rows))

    def metrics(self, encoding: Encoding) -> dict[str, float]:
        if isinstance(encoding.target, Number):
            return regression_metrics(self.loss, self.variance, encoding.target) | {"loss": self.loss}
        return {"accuracy": self.accuracy, "largest_class": self.largest_class, "loss": self.loss}


def prefixed(prefix: str, metrics: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}_{name}": value for name, value in metrics.items()}


def checked_metrics(values: dict[str, np.ndarray], training: Training, encoding: Encoding) -> dict[str, Any]:
    """Refuses a model that training has left useless."""
    scores = _Scores.of(values, "train", 0)
    haste = training.learning_rate / usual_rate(training)
    remedy = "Lower --learning-rate." if haste > 2 else "Raise --learning-rate." if haste < 0.02 else None
    # At a usual rate, learning little is a finding about the data. At an odd one it is a failure.
    if scores.loss > (0.9 if remedy else 1.5) * scores.variance + 0.005:
        raise WarifuError(
            f"Training did not converge: the loss is {scores.loss:.3g}, and guessing the mean would give "
            f"{scores.variance:.3g}. {remedy or 'Train for more --epochs.'}"
        )
    return prefixed("train", scores.metrics(encoding))
