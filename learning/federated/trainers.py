"""Training at one gateway: the interface that an operator's own class follows, and the trainer for tables."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

import numpy as np

from ...schemas.errors import InputError
from ...schemas.federation import FederatedPlan
from ...schemas.wording import phrase
from ...sharing.engine import PlainEngine
from ..learners.base import Learner
from ..learners.layers import Layers
from ..learners.mlp import Network
from ..learners.relu import ReluNetwork
from ..training.folds import Folds
from . import rules
from .arrays import Arrays, BadUpdateError

HELD_OUT_FRACTION = 0.2
SCORES = ("accuracy", "loss", "log_loss")
"""Finished jobs hold their sums in this order, and those of 0.1.0 only the first two."""
# Within these limits, the score sums of a hundred gateways fit the ring.
_MAX_HELD_OUT_ROWS = 2**24
_MAX_SCORE = 2**15
_MIN_PROBABILITY = float(np.finfo(float).eps)
"""As in scikit-learn's log loss, which one confident mistake would otherwise make infinite."""


class Lesson:
    """One turn of local training: its settings, and the batches to train on."""

    def __init__(
        self, plan: FederatedPlan, version: int, rows: int, go_on: Callable[[int], bool], random: np.random.Generator
    ) -> None:
        """Prepare to train on `rows` rows. Before each batch, `go_on` gets the steps so far and may end the lesson."""
        self.version = version
        self.epochs = plan.epochs
        self.batch_size = plan.batch_size
        self.learning_rate = rules.learning_rate(plan, version)
        self.steps = 0
        self._rows = rows
        self._go_on = go_on
        self._random = random

    def batches(self) -> Iterator[np.ndarray]:
        """Yield each step's row numbers. They end early at the deadline, and go on while the gateway is overactive."""
        batches_per_epoch = math.ceil(self._rows / self.batch_size)
        while True:
            # Even batches, since a last one of a single row would break batch normalisation.
            for batch in np.array_split(self._random.permutation(self._rows), batches_per_epoch):
                if not self._go_on(self.steps):
                    return
                self.steps += 1
                yield batch


class Trainer(Protocol):
    """Trains a model on one gateway's data.

    It may also have `evaluate(arrays)`, which returns a dict with "rows" and some of `SCORES`, and `averaged`, the
    names of the arrays that are statistics.
    """

    rows: int
    """How many rows it trains on."""

    def parameters(self) -> Arrays:
        """Return the first model."""
        ...

    def fit(self, arrays: Arrays, lesson: Lesson) -> Arrays:
        """Take a step from `arrays` for each of the lesson's batches, and return the trained model."""
        ...


def score_sums(scores: object) -> np.ndarray:
    """Check what `evaluate` returned. Return a row for each of `SCORES`: the rows covered, and the sum over them."""
    if not isinstance(scores, Mapping) or not 0 <= scores.get("rows", -1) <= _MAX_HELD_OUT_ROWS:
        raise BadUpdateError("evaluate must return a dict with rows, and accuracy or loss.")
    if not all(abs(scores.get(name, 0)) <= _MAX_SCORE for name in SCORES):
        raise BadUpdateError(
            "Its held-out score is not finite, or is huge.",
            field="learning_rate",
            remedy=phrase("Lower {learning_rate}."),
        )
    rows = scores["rows"]
    return np.array([[rows, rows * scores[name]] if name in scores else [0, 0] for name in SCORES], float)


def split_held_out(rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers of the rows to train on, and of those to hold out. They are the same in every job."""
    order = np.random.RandomState(0).permutation(rows)
    held_out = int(HELD_OUT_FRACTION * rows)
    return order[held_out:], order[:held_out]


def scores_on(learner: Learner, arrays: Arrays, rows: np.ndarray) -> dict[str, float]:
    """Return a model's mean squared error on some rows, and a classifier's accuracy and log loss."""
    if not len(rows):
        return {"rows": 0}
    parameters = learner.pack_arrays(arrays)
    x, y = learner.split_columns(rows)
    per_row = learner.score_rows(parameters, x, y)
    scores = {"rows": len(rows), "loss": float(np.asarray(per_row["loss"]).mean())}
    if "correct" in per_row:
        scores["accuracy"] = float(np.asarray(per_row["correct"]).mean())
        probabilities = learner.probabilities(np.asarray(learner.predict(parameters, x)))
        of_true_class = (probabilities * y).sum(-1)
        scores["log_loss"] = float(-np.log(np.maximum(of_true_class, _MIN_PROBABILITY)).mean())
    return scores


def _as_network(learner: Learner) -> Network:
    """Return the network with a learner's layers. A linear model is one without a hidden layer."""
    if not isinstance(learner, Layers):
        raise InputError(f"Gateways train networks and linear models, not {learner.name}.")
    if isinstance(learner, ReluNetwork):
        raise InputError("Gateways train networks of sigmoid units only.")
    settings = learner.model_dump(include=set(Network.model_fields))
    return Network.model_validate(settings | {"hidden": learner.hidden_sizes})


class NetworkTrainer:
    """Trains a network on an encoded table with plain SGD, as in the paper's Algorithm 1."""

    def __init__(self, learner: Learner, rows: np.ndarray, held_out: np.ndarray) -> None:
        self.rows = len(rows)
        self._network = _as_network(learner)
        self._table = rows
        self._held_out = held_out

    def parameters(self) -> Arrays:
        network = self._network
        one_fold = Folds(PlainEngine(), self._table, [np.empty(0)])
        starts = network.initial_parameters(one_fold, 1, np.random.RandomState(network.seed))
        return network.unpack_arrays(np.asarray(starts[0, 0]))

    def fit(self, arrays: Arrays, lesson: Lesson) -> Arrays:
        network = self._network
        parameters = network.pack_arrays(arrays)
        with np.errstate(over="ignore", invalid="ignore"):  # a run that diverges is refused as a bad update
            for batch in lesson.batches():
                gradient, _ = network.gradient(parameters, *network.split_columns(self._table[batch]))
                parameters -= lesson.learning_rate / len(batch) * np.asarray(gradient)
        return network.unpack_arrays(parameters)

    def evaluate(self, arrays: Arrays) -> dict[str, float]:
        return scores_on(self._network, arrays, self._held_out)
