"""Logistic regression."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from .....sharing import logistic, ops, precise
from .....sharing.engine import Stored, Values
from .....sharing.ops import Array, PublicArray
from ..blocks import ROWS, sums
from ..estimates import conclude
from ..newton import MAX_TRACE, Fit, maximise, scores
from ..terms import Estimates, number
from ..whitening import Constant, whiten
from .family import RESIDUAL_BITS, Block, Family, Model, RowLikelihood, Summary, bounded_offset, constant_scores


@dataclass(frozen=True)
class _Block(Block):
    max_weight = 0.51

    def sums(
        self, table: Array, coefficients: Array, damping: PublicArray, fixed: dict[str, Array]
    ) -> dict[str, Array]:
        whitened = self.whitened(table)
        outcomes = precise.fine(table[:, self.size : self.size + 2], 0, 1)
        is_event = outcomes[:, 0]
        log_odds = scores(whitened, coefficients) + self.offset(table)
        chances = logistic.chances(log_odds, RESIDUAL_BITS)
        surprise = is_event - (1 - chances.is_negative)
        residuals = surprise + precise.product(chances.smaller, 1 - 2 * chances.is_negative)
        values = precise.product(surprise, precise.rounded(log_odds, 16)) - chances.loss
        caution = precise.matmul(outcomes, precise.fine(fixed["caution"] * damping, 0, 0.26)[:, None], 0.26)[:, 0]
        weights = chances.smaller - precise.product(chances.smaller, chances.smaller) + caution
        derivatives = self.derivatives(whitened, residuals, precise.fine(weights, 0, self.max_weight))
        return derivatives | sums(value=precise.total(values[None], 1, MAX_TRACE))


def _tally(outcomes: Array, count: Array, mean_offset: Array) -> dict[str, Array]:
    rows = outcomes.shape[0]
    count = precise.fine(count, 0, rows)
    events = precise.total(outcomes, 0, rows)
    # The halves keep a cohort without events in range. Only the start depends on them.
    logs = precise.log(ops.concatenate([events, count - events]) + 0.5, 0.5, rows + 1, 16)
    share = precise.quotient(events, count, 1, rows, 1, 16)
    # Times a row's event and weight, this gives the rarer outcome a figure that is 1 if it is very rare.
    imbalance = 1 - 2 * share
    caution = ops.concatenate([imbalance, -(ops.negative(imbalance) * imbalance)])
    return {"events": events, "start": logs[:1] - logs[1:] - precise.fine(mean_offset, 0, 128), "caution": caution}


class Binomial(Family):
    name = "binomial"
    title = "logistic regression"
    ratio_name = "odds ratio"

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._offset = bounded_offset(model)
        self._tally = model.engine.run(_tally, model.response, model.count, self._offset["mean"])
        self.flags = {"far_offset": self._offset["far"]}

    @property
    def events(self) -> Stored:
        return self.model.response

    def _maximise(self, model: Model, refused: Stored) -> Fit:
        columns = [model.response, model.weights, *([] if model.offset is None else [self._offset[ROWS]])]
        likelihood = RowLikelihood(model, _Block, columns, {"caution": self._tally["caution"]})
        return maximise(model.engine, model.design, likelihood, constant_scores(model, self._tally["start"]), refused)

    def fit(self, refused: Stored) -> tuple[Values, Values]:
        model, engine = self.model, self.model.engine
        fit = self._maximise(model, refused)
        numbers, flags = conclude(engine, model.design, fit, refused)
        numbers |= {"value": fit.last["value"], "events": self._tally["events"]}
        if model.offset is not None and model.has_intercept:
            # With an offset, the null model has no closed form.
            constant = whiten(engine, model.response[:, :0], model.weights, model.count, Constant.FITTED)
            null = self._maximise(replace(model, design=constant), flags["failed"])
            numbers |= {"null_value": null.last["value"], "has_null": null.state["converged"]}
        return numbers, flags

    @staticmethod
    def read(released: Mapping[str, np.ndarray], estimates: Estimates, rows: int, has_intercept: bool) -> Summary:
        events = round(released["events"].item())
        value = number(released["value"])
        if "null_value" in released:
            null_value = number(released["null_value"]) if released["has_null"].item() else np.nan
        else:
            counts = np.array([events, rows - events])
            null_value = float(counts @ np.log(counts / rows))
        return Summary(estimates, -2 * value, -2 * null_value, value, events)
