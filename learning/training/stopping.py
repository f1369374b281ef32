"""Stops training early. Each check opens one bit, for all folds together, and no loss."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypedDict

import numpy as np

from ...sharing import ops
from ...sharing.engine import Stored, Values
from ...sharing.ops import Array, PublicArray
from ..learners.base import Learner
from .folds import Folds
from .scoring import best_copy, total_losses

THRESHOLD_ROWS = 1024
"""A threshold is shared as the loss of this many rows, because one row's can be too small for 16 bits."""

_IMPROVEMENT_FACTOR = 0.999
_NO_LOSS_YET = 2.0**26


class Losses(NamedTuple):
    """A model's summed losses, each as [folds, 1], from a learner that has them at hand."""

    data: Folds
    """The rows that it trains on."""
    training: Stored
    held_out: Stored | None

    @property
    def rows(self) -> int:
        return self.data.min_rows

    def in_full(self) -> Stored:
        """Return the loss in training, as if all `rows` counted."""
        return self.data.in_full({"loss": self.training})["loss"]


class ShouldStop(Protocol):
    def __call__(self, parameters: Stored, losses: Losses | None = None, /) -> bool:
        """Check the current models. Without `losses`, that takes a prediction for some rows."""
        ...


class _BestSoFar(TypedDict):
    """Each fold's best model on the held-out rows."""

    parameters: Array
    losses: Array
    waited: Array
    """The number of checks since it was found."""


def _in_all_folds(bits: Array) -> Array:
    folds = bits.shape[0]
    return ops.lookup(np.arange(folds + 1) == folds, bits.sum(0))


@dataclass(frozen=True)
class _Patience:
    checks: int

    def update(self, best: _BestSoFar, parameters: Array, losses: Array) -> dict[str, Array]:
        """Return the new best, and as "exhausted" whether every fold has waited long enough."""
        improved = ops.negative(losses - best["losses"] * _IMPROVEMENT_FACTOR)
        waited = (best["waited"] + 1) * (1 - improved)
        return {
            "parameters": ops.where(improved[..., None], parameters, best["parameters"]),
            "losses": ops.where(improved, losses, best["losses"]),
            "waited": waited,
            "exhausted": _in_all_folds(ops.negative(self.checks - 0.5 - waited)),
        }


def _below_threshold(losses: Array, threshold: Array, scale: PublicArray) -> dict[str, Array]:
    return {"bit": _in_all_folds(ops.negative(losses - threshold * scale))}


def _either(one: Array, other: Array) -> dict[str, Array]:
    return {"bit": one + other}


class Stopper:
    """Decides when one stage of training ends, and which model comes of it.

    It stops when the loss on `sample` is below the threshold, or when that on `held_out` has stalled.
    """

    def __init__(self, learner: Learner, sample: Folds, held_out: Folds | None, threshold: Stored | None) -> None:
        self._learner = learner
        self._engine = sample.engine
        self._sample = sample
        self._held_out = held_out
        self._threshold = threshold
        self._best: Values = {}
        self._stopped = False

    def _best_copy(self, data: Folds, parameters: Stored) -> Values:
        losses = total_losses(self._learner, data, parameters)
        if parameters.shape[1] == 1:
            return {"parameters": parameters, "losses": losses}
        return self._engine.run(best_copy, parameters, losses)

    def _is_below_threshold(self, parameters: Stored, known: Losses | None = None) -> Stored:
        losses = known.in_full() if known else self._best_copy(self._sample, parameters)["losses"]
        scale = (known.data if known else self._sample).sizes / THRESHOLD_ROWS
        return self._engine.run(_below_threshold, losses, self._threshold, scale)["bit"]

    def _has_stalled(self, held_out: Folds, parameters: Stored, known: Losses | None) -> Stored:
        if known and known.held_out is not None:
            current = {"parameters": parameters, "losses": known.held_out}
        else:
            current = self._best_copy(held_out, parameters)
        if not self._best:
            shape = current["losses"].shape
            self._best = {
                "parameters": current["parameters"],
                "losses": self._engine.constant(np.full(shape, _NO_LOSS_YET)),
                "waited": self._engine.constant(np.zeros(shape)),
            }
        update = _Patience(self._learner.patience).update
        self._best = self._engine.run(update, self._best, current["parameters"], current["losses"])
        return self._best.pop("exhausted")

    def should_stop(self, parameters: Stored, losses: Losses | None = None) -> bool:
        """Check the current models, and tell every server whether training ends here."""
        bits = []
        if self._threshold is not None:
            bits.append(self._is_below_threshold(parameters, losses))
        if self._held_out is not None:
            bits.append(self._has_stalled(self._held_out, parameters, losses))
        if len(bits) == 2:
            bits = [self._engine.run(_either, *bits)["bit"]]
        if bits:
            self._stopped = self._engine.decide(bits[0])
        return self._stopped

    def reached_threshold(self, parameters: Stored) -> bool:
        """Return whether the stage that has ended needs no larger one."""
        if self._threshold is not None and self._held_out is not None:  # the stop may have come from either
            return self._engine.decide(self._is_below_threshold(self.choose(parameters)))
        return self._stopped

    def choose(self, parameters: Stored) -> Stored:
        """Return one model a fold: the best that the held-out rows have seen, or else the best copy."""
        if self._best:
            return self._best["parameters"]
        if parameters.shape[1] == 1:
            return parameters
        return self._best_copy(self._sample, parameters)["parameters"]
