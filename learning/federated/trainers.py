"""What trains at one gateway: the interface of an operator's own class, and the one for tables."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from ...schemas.federation import FederatedPlan
from ...schemas.jobs import Training
from ...sharing.engine import PlainEngine
from ..learners.mlp import Network
from ..training.folds import Folds
from . import rules
from .arrays import Arrays, BadUpdateError

HELD_OUT_FRACTION = 0.2
SCORES = ("accuracy", "loss")
_MAX_HELD_OUT_ROWS, _MAX_SCORE = 2**24, 2**15  # a hundred such sums fit the ring


class Lesson:
    """One turn of local training."""

    def __init__(
        self, plan: FederatedPlan, version: int, rows: int, go_on: Callable[[int], bool], random: np.random.Generator
    ) -> None:
        self.version, self.epochs, self.batch_size = version, plan.epochs, plan.batch_size
        self.learning_rate = rules.learning_rate(plan, version)
        self.steps = 0
        self._rows, self._go_on, self._random = rows, go_on, random

    def batches(self) -> Iterator[np.ndarray]:
        """The row numbers of each step. It ends early at the deadline, and goes on while the gateway is overactive."""
        while True:
            # Even batches, since a last one of a single row would break batch normalisation.
            for batch in np.array_split(self._random.permutation(self._rows), math.ceil(self._rows / self.batch_size)):
                if not self._go_on(self.steps):
                    return
                self.steps += 1
                yield batch


class Trainer(Protocol):
    """It may also have `evaluate(arrays)`, and `averaged`: the names of arrays that are statistics."""

    rows: int

    def parameters(self) -> Arrays:
        """The first model."""
        ...

    def fit(self, arrays: Arrays, lesson: Lesson) -> Arrays: ...


def score_sums(scores: Any) -> np.ndarray:
    """For each of `SCORES`, the rows that it covers and its sum over them."""
    if not isinstance(scores, Mapping) or not 0 <= scores.get("rows", -1) <= _MAX_HELD_OUT_ROWS:
        raise BadUpdateError("evaluate must return a dict with rows, and accuracy or loss.")
    if not all(abs(scores.get(name, 0)) <= _MAX_SCORE for name in SCORES):
        raise BadUpdateError("Its held-out score is not finite, or is huge. Lower --learning-rate.")
    return np.array(
        [[scores["rows"] * (name in scores), scores["rows"] * scores.get(name, 0)] for name in SCORES], float
    )


def split_held_out(rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train on, and the others. They are the same in every job."""
    held_out, rest = np.split(np.random.RandomState(0).permutation(rows), [int(HELD_OUT_FRACTION * rows)])
    return rest, held_out


class NetworkTrainer:
    """Plain SGD on an encoded table, as in the paper's Algorithm 1."""

    def __init__(self, training: Training, rows: np.ndarray, held_out: np.ndarray) -> None:
        self._network, self._table, self._held_out, self.rows = Network(training), rows, held_out, len(rows)

    def parameters(self) -> Arrays:
        network, data = self._network, Folds(PlainEngine(), self._table, [np.empty(0)])
        return network.unpack(network.start(data, 1, np.random.RandomState(network.training.seed))[0, 0])

    def fit(self, arrays: Arrays, lesson: Lesson) -> Arrays:
        network, parameters = self._network, self._network.pack(arrays)
        with np.errstate(over="ignore", invalid="ignore"):  # a run that diverges is refused as a bad update
            for batch in lesson.batches():
                gradient, _ = network.gradient(parameters, *network.columns(self._table[batch]))
                parameters -= lesson.learning_rate / len(batch) * gradient
        return network.unpack(parameters)

    def evaluate(self, arrays: Arrays) -> dict[str, float]:
        if not len(self._held_out):
            return {"rows": 0}
        verdict = self._network.judge(self._network.pack(arrays), *self._network.columns(self._held_out))
        accuracy = {"accuracy": float(verdict["correct"].mean())} if "correct" in verdict else {}
        return {"rows": len(self._held_out), "loss": float(verdict["loss"].mean())} | accuracy
