"""Scores trained models on shares, for the sums from which the submitter works out the metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from ...sharing import ops
from ...sharing.engine import Stored, Values
from ...sharing.ops import Array, PublicArray
from ..learners.base import Learner
from . import ranking
from .folds import Folds, joined
from .two_classes import Pooling, has_two_classes, log_losses

POOLED = "pooled"
"""The prefix of the sums over all folds. The other sums have a row for each."""


class Trial(NamedTuple):
    """One model for each fold, and the rows to score it on."""

    learner: Learner
    parameters: Stored
    data: Folds


@dataclass(frozen=True)
class _Evaluator:
    learner: Learner

    def add_up(self, data: Folds, parameters: Stored) -> Values:
        """Return each fold's sums. For two classes, "bins" and "hits" are among them, and must not be released."""
        is_ranked = has_two_classes(self.learner)
        block_rows = self.learner.rows_per_block(1)
        if is_ranked:
            block_rows = min(block_rows, ranking.MAX_BLOCK_ROWS)
        totals: Values = {}
        blocks = []
        for rows, is_real in data.blocks(max(1, block_rows // len(data))):
            totals = data.engine.run(self._add_block, totals, parameters, rows, is_real, 1 / data.sizes[..., None])
            if is_ranked:
                blocks.append(ranking.RankedBlock(totals.pop("risks"), totals.pop("labels"), is_real))
        if is_ranked:
            mean_risks = data.in_full({"mean": totals.pop("mean_risk")})["mean"]
            totals["bins"] = ranking.binned_counts(data.engine, blocks, mean_risks)
        return {name: total[:, 0] for name, total in totals.items()} | {"rows": data.counts()}

    def _add_block(
        self, totals: dict[str, Array], parameters: Array, rows: Array, is_real: Array, one_over_rows: PublicArray
    ) -> dict[str, Array]:
        learner = self.learner
        x, y = learner.split_columns(rows)
        parameters = ops.within(parameters, learner.parameter_limit)
        scores = dict(cast(Mapping[str, Array], learner.score_rows(parameters, x, y)))
        predictions = scores.pop("predictions", None)
        unsummed = {}
        if predictions is not None and has_two_classes(learner):
            labels = y[..., 1:]
            log_odds = learner.log_odds(predictions)
            risks = learner.risks(predictions, log_odds)
            scores |= {"log_loss": log_losses(log_odds, labels), "hits": scores["correct"] * y, "mean_risk": risks}
            unsummed = {"risks": risks, "labels": labels}
        sums = {name: (score * is_real).sum(-2) for name, score in scores.items()}
        if unsummed:
            sums["mean_risk"] = sums["mean_risk"] * one_over_rows
        return {name: total + totals.get(name, 0) for name, total in sums.items()} | unsummed


def evaluate(trials: Sequence[Trial], limited: bool) -> Values:
    """Return the sums of `Learner.score_rows` and the number of rows, each as [folds, n], and any `POOLED` sums."""
    engine = trials[0].data.engine
    by_trial = [_Evaluator(trial.learner).add_up(trial.data, trial.parameters) for trial in trials]
    if len({trial.learner.size for trial in trials}) > 1:  # their clusters or rules cannot be matched
        by_trial = [{name: total for name, total in each.items() if name != "shares"} for each in by_trial]
    sums = joined(engine, by_trial)
    if "bins" not in sums:
        return sums
    unit = ranking.count_unit(max(int(trial.data.sizes.max()) for trial in trials))
    pooled = engine.run(Pooling(unit, limited).add_up, sums.pop("bins"), sums.pop("hits"), sums["sums"])
    pooled["unit"] = engine.constant(np.array([unit]))
    return sums | {f"{POOLED}_{name}": total for name, total in pooled.items()}
