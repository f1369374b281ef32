"""Predicts which item a user will want next, from what they used before (section 4.2 of the InFeMo paper).

Each item gets a few features of the user's history, and a linear model scores them. The weights are trained across the
gateways, like any other federated model.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .arrays import Arrays
from .trainers import Lesson, split_held_out

Access = tuple[str, float]
"""An item, and when it was used."""

MAX_ACCESSES = 1000
"""How many accesses of one user are kept."""
_MAX_EXAMPLES_PER_USER = 100
_HALF_LIVES_SECONDS = np.array([3600.0, 86400.0, 14 * 86400.0])
FIRST_WEIGHTS = np.array([0.5, 0.5, 0.5, 0.5, 1.0, 0.0])
"""The weights before any training, for the features of `describe`."""


def describe(items: Sequence[str], history: Sequence[Access], now: float) -> np.ndarray:
    """Return a row of features for each item, each the logarithm of 1 plus a count.

    They count its uses, its uses fading at three rates, how often it came right after the item that was used last, and
    whether it is that item.
    """
    counts = np.zeros((len(items), len(FIRST_WEIGHTS)))
    if not history:
        return counts
    last_item, _ = history[-1]
    ages = np.maximum(0, now - np.array([at for _, at in history]))
    fading = 0.5 ** (ages[:, None] / _HALF_LIVES_SECONDS)
    is_last_item = np.array([item == last_item for item, _ in history])
    follows_last_item = np.r_[False, is_last_item[:-1]]
    is_last_access = np.arange(len(history)) == len(history) - 1
    per_access = np.column_stack([np.ones(len(history)), fading, follows_last_item, is_last_access])

    row_of = {item: row for row, item in enumerate(items)}
    rows = np.array([row_of.get(item, -1) for item, _ in history])
    is_listed = rows >= 0
    np.add.at(counts, rows[is_listed], per_access[is_listed])
    return np.log1p(counts)


def rank(items: Sequence[str], history: Sequence[Access], now: float, weights: np.ndarray) -> list[str]:
    """Return the items with the likeliest first. Equals keep their order."""
    scores = dict(zip(items, describe(items, history, now) @ weights, strict=True))
    return sorted(items, key=lambda item: -scores[item])


class _Choice(NamedTuple):
    """A user's return to one of the items that they had used before."""

    features: np.ndarray
    """A row for each of those items."""
    chosen: int

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        """Return the gradient of the choice's log-likelihood under a softmax."""
        scores = self.features @ weights
        probabilities = np.exp(scores - np.logaddexp.reduce(scores))
        return self.features[self.chosen] - probabilities @ self.features


def _choices(history: Sequence[Access]) -> Iterator[_Choice]:
    """Yield the recent accesses at which a user chose among several items that they knew."""
    for position in range(max(0, len(history) - _MAX_EXAMPLES_PER_USER), len(history)):
        chosen, at = history[position]
        earlier = history[:position]
        known = list(dict.fromkeys(item for item, _ in earlier))
        if chosen in known and len(known) > 1:
            yield _Choice(describe(known, earlier, at), known.index(chosen))


class HabitTrainer:
    """Trains a softmax over the items that a user has used before, to pick the one that they used next."""

    def __init__(self, histories: Sequence[Sequence[Access]]) -> None:
        choices = [choice for history in histories for choice in _choices(history)]
        training, held_out = split_held_out(len(choices))
        self._choices = [choices[index] for index in training]
        self._held_out = [choices[index] for index in held_out]
        self.rows = len(self._choices)

    def parameters(self) -> Arrays:
        return {"weights": FIRST_WEIGHTS.copy()}

    def fit(self, arrays: Arrays, lesson: Lesson) -> Arrays:
        for batch in lesson.batches():
            gradients = [self._choices[index].gradient(arrays["weights"]) for index in batch]
            arrays["weights"] += lesson.learning_rate * np.mean(gradients, axis=0)
        return arrays

    def evaluate(self, arrays: Arrays) -> dict[str, float]:
        """Return how often the best-scored item was the chosen one, among the held-out choices."""
        hits = [(features @ arrays["weights"]).argmax() == chosen for features, chosen in self._held_out]
        return {"rows": len(hits), "accuracy": sum(hits) / max(1, len(hits))}
