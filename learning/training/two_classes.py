"""The figures that only a model of two classes has: log loss, AUC, recall and precision.

The servers treat both classes alike, so they do not learn which is the event. The submitter picks it afterwards.
"""

from dataclasses import dataclass

from ...sharing import ops
from ...sharing.ops import Array
from ..learners.base import Learner
from ..privacy.disclosure import MIN_GROUP_ROWS
from .logarithms import softplus
from .ranking import ordered_pairs


def log_losses(log_odds: Array, labels: Array) -> Array:
    """Return minus the logarithm of each row's probability of its own class."""
    return softplus(log_odds) - labels * log_odds


def has_two_classes(learner: Learner) -> bool:
    return learner.task == "classification" and learner.outputs == 2


def _is_few(counts: Array) -> Array:
    return ops.negative(counts - (MIN_GROUP_ROWS - 0.5))


@dataclass(frozen=True)
class Pooling:
    """Adds up the folds' counts, because one fold may have only a row or two of a rare class."""

    unit: float
    limited: bool

    def add_up(self, bins: Array, hits: Array, sizes: Array) -> dict[str, Array]:
        """Return the pairs in the right order, and each class's rows that were predicted rightly.

        Under the disclosure limits, a figure that rests on too few rows is zero, and a flag says so.
        """
        pairs = ordered_pairs(bins, self.unit).sum(0)
        hits = hits.sum(0)
        if not self.limited:
            return {"pairs": pairs, "hits": hits}
        sizes = sizes.sum(0)
        predicted = hits + (sizes - hits)[::-1]
        # With the accuracy, either of recall and precision gives the other, so they are withheld together.
        small_classes = _is_few(sizes).sum(0, keepdims=True)
        small_predictions = (_is_few(predicted) - ops.negative(predicted - 0.5)).sum(0, keepdims=True)
        shows_pairs = ops.negative(small_classes - 0.5)
        shows_hits = ops.negative(small_classes + small_predictions - 0.5)
        return {
            "pairs": pairs * shows_pairs,
            "hits": hits * shows_hits,
            "pairs_withheld": 1 - shows_pairs,
            "hits_withheld": 1 - shows_hits,
        }
