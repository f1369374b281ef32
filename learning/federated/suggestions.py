"""Which item a user will want next, from what they used before (section 4.2 of the InFeMo paper)."""

from collections.abc import Sequence

import numpy as np

from .arrays import Arrays
from .trainers import Lesson, split_held_out

Access = tuple[str, float]
"""An item, and when it was used."""

MAX_ACCESSES = 1000
"""That are kept of one user."""
_MAX_EXAMPLES_PER_USER = 100
_HALF_LIVES_SECONDS = np.array([3600.0, 86400.0, 14 * 86400.0])
FIRST_WEIGHTS = np.array([0.5, 0.5, 0.5, 0.5, 1.0, 0.0])
"""For the features of `describe`."""


def describe(items: Sequence[str], history: Sequence[Access], now: float) -> np.ndarray:
    """For each item: its uses, those fading at three rates, how often it followed the last item, and being that."""
    places, features = {item: place for place, item in enumerate(items)}, np.zeros((len(items), len(FIRST_WEIGHTS)))
    if history:
        used = np.array([places.get(item, -1) for item, _ in history])
        ages = np.maximum(0, now - np.array([at for _, at in history]))
        is_last = np.array([item == history[-1][0] for item, _ in history])
        fading, followed = 0.5 ** (ages[:, None] / _HALF_LIVES_SECONDS), np.r_[False, is_last[:-1]]
        counts = np.column_stack([np.ones(len(used)), fading, followed, np.arange(len(used)) == len(used) - 1])
        np.add.at(features, used[used >= 0], counts[used >= 0])
    return np.log1p(features)


def rank(items: Sequence[str], history: Sequence[Access], now: float, weights: np.ndarray) -> list[str]:
    """The likeliest first. Equals keep their order."""
    scores = dict(zip(items, describe(items, history, now) @ weights, strict=True))
    return sorted(items, key=lambda item: -scores[item])


class HabitTrainer:
    """A softmax over the items that a user has used before, trained to pick the one that they used next."""

    def __init__(self, histories: Sequence[Sequence[Access]]) -> None:
        examples: list[tuple[np.ndarray, int]] = []
        for history in histories:
            for place in range(len(history))[-_MAX_EXAMPLES_PER_USER:]:
                (chosen, at), known = history[place], list(dict.fromkeys(item for item, _ in history[:place]))
                if chosen in known and len(known) > 1:
                    examples.append((describe(known, history[:place], at), known.index(chosen)))
        self._examples, self._held_out = ([examples[at] for at in part] for part in split_held_out(len(examples)))
        self.rows = len(self._examples)

    def parameters(self) -> Arrays:
        return {"weights": FIRST_WEIGHTS.copy()}

    def fit(self, arrays: Arrays, lesson: Lesson) -> Arrays:
        for batch in lesson.batches():
            examples = [self._examples[at] for at in batch]
            pulls = [each[chosen] - _chances(each, arrays["weights"]) @ each for each, chosen in examples]
            arrays["weights"] += lesson.learning_rate * np.mean(pulls, axis=0)
        return arrays

    def evaluate(self, arrays: Arrays) -> dict[str, float]:
        hits = [(each @ arrays["weights"]).argmax() == chosen for each, chosen in self._held_out]
        return {"rows": len(hits), "accuracy": sum(hits) / max(1, len(hits))}


def _chances(features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    scores = features @ weights
    return np.exp(scores - np.logaddexp.reduce(scores))
