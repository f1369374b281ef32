"""Stops training early. Each check opens one bit, for all folds together, and no loss."""

from dataclasses import dataclass

import numpy as np

from ...sharing import ops
from ...sharing.engine import Stored, Values
from ...sharing.ops import Array
from ..learners.base import Learner, State
from .folds import Folds
from .scoring import best_copy, total_losses

THRESHOLD_ROWS = 1024
"""A threshold is shared as the loss of this many rows, because one row's can be too small for 16 bits."""

_WORTHWHILE = 0.999
_NO_LOSS_YET = 2.0**26


def _all_folds(bits: Array) -> Array:
    return ops.lookup(np.arange(bits.shape[0] + 1) == bits.shape[0], bits.sum(0))


@dataclass(frozen=True)
class _Patience:
    checks: int

    def look(self, record: State, parameters: Array, losses: Array) -> State:
        better = ops.negative(losses - record["losses"] * _WORTHWHILE)
        waited = (record["waited"] + 1) * (1 - better)
        return {
            "parameters": ops.where(better[..., None], parameters, record["parameters"]),
            "losses": ops.where(better, losses, record["losses"]),
            "waited": waited,
            "spent": _all_folds(ops.negative(self.checks - 0.5 - waited)),
        }


def _low_enough(losses: Array, threshold: Array, scale: Array) -> State:
    return {"bit": _all_folds(ops.negative(losses - threshold * scale))}


def _either(one: Array, other: Array) -> State:
    return {"bit": one + other}


class Stopper:
    def __init__(self, learner: Learner, sample: Folds, held_out: Folds | None, threshold: Stored | None) -> None:
        self._learner, self._sample, self._held_out, self._threshold = learner, sample, held_out, threshold
        self._record: Values = {}
        self._stopped = False

    def _best(self, data: Folds, parameters: Stored) -> Values:
        losses = total_losses(self._learner, data, parameters)
        if parameters.shape[1] == 1:
            return {"parameters": parameters, "losses": losses}
        return data.engine.run(best_copy, parameters, losses)

    def _is_low_enough(self, parameters: Stored) -> Stored:
        losses, scale = self._best(self._sample, parameters)["losses"], self._sample.sizes / THRESHOLD_ROWS
        return self._sample.engine.run(_low_enough, losses, self._threshold, scale)["bit"]

    def reached_threshold(self, parameters: Stored) -> bool:
        if self._threshold is not None and self._held_out:  # the stop may have come from either
            return self._sample.engine.decide(self._is_low_enough(self.choose(parameters)))
        return self._stopped

    def should_stop(self, parameters: Stored) -> bool:
        engine, bits = self._sample.engine, []
        if self._threshold is not None:
            bits.append(self._is_low_enough(parameters))
        if self._held_out:
            best = self._best(self._held_out, parameters)
            ones = np.ones(best["losses"].shape)
            first = best | {"losses": engine.constant(ones * _NO_LOSS_YET), "waited": engine.constant(ones * 0)}
            look = _Patience(self._learner.training.patience).look
            self._record = engine.run(look, self._record or first, best["parameters"], best["losses"])
            bits.append(self._record.pop("spent"))
        if bits:
            self._stopped = engine.decide(engine.run(_either, *bits)["bit"] if bits[1:] else bits[0])
        return self._stopped

    def choose(self, parameters: Stored) -> Stored:
        """One model a fold: the best that the held-out rows have seen, or else the best copy."""
        if self._record:
            return self._record["parameters"]
        return parameters if parameters.shape[1] == 1 else self._best(self._sample, parameters)["parameters"]
