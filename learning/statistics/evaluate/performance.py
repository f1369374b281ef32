"""An evaluation as its user gets it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...privacy.disclosure import MIN_GROUP_ROWS
from ..results import NORMAL_QUANTILE, WITHHELD, Chart, Curves, Line, Result, Table, figure
from .options import ModelFacts

_MEANS = {"mean_predicted": "Mean predicted", "mean_observed": "Observed"}
_OF_TWO = {"events": "Events", "auc": "AUC", "brier": "Brier", "accuracy": "Accuracy"} | _MEANS
_OF_SEVERAL = {"accuracy": "Accuracy", "brier": "Brier", "mean_confidence": "Mean confidence"}
_OF_NUMBER = {"r2": "R²", "rmse": "RMSE"} | _MEANS
_MAX_LINES = 8
_ALL = "All"


def is_flipped(model: ModelFacts) -> bool:
    """Return whether the event is the first class. The servers count the second, so they do not learn that."""
    return model.positive == model.target.categories[0]


def rate_interval(rate: float, rows: float, noise: float = 0.0) -> tuple[float, float]:
    """Return Wilson's interval for a proportion, widened by the margin of any noise."""
    pull = NORMAL_QUANTILE**2 / rows
    middle = (rate + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * (rate * (1 - rate) + pull / 4)) / (1 + pull)
    below, above = math.hypot(rate - middle + reach, noise), math.hypot(middle + reach - rate, noise)
    return max(rate - below, 0), min(rate + above, 1)


class Bin(NamedTuple):
    """Rows of similar predicted risk."""

    rows: int
    events: int
    predicted: float
    observed: float
    conf_low: float
    conf_high: float


@dataclass(frozen=True)
class Performance:
    """The figures of one group, or of all rows. One that is withheld or undefined is absent."""

    group: str | None
    rows: int | None
    figures: Mapping[str, float]
    intervals: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    bins: Sequence[Bin] = ()
    is_withheld: bool = False
    """Whether it lacks figures for privacy's sake."""

    @property
    def label(self) -> str:
        return _ALL if self.group is None else self.group


@dataclass(frozen=True)
class Evaluation(Result):
    """How well a model predicts."""

    model: ModelFacts
    by: str | None
    slots: Sequence[Performance]
    """All rows, and then each group."""
    cautions: Sequence[str] = ()

    records_name = "groups"

    @property
    def title(self) -> str:
        return f"Evaluation of the {self.model.learner.name} model of {self.model.target.name}"

    @property
    def rows(self) -> int | None:
        return self.slots[0].rows

    @property
    def _headings(self) -> dict[str, str]:
        classes = len(self.model.target.categories)
        return _OF_TWO if classes == 2 else _OF_SEVERAL if classes else _OF_NUMBER

    def _metrics(self, slot: Performance) -> dict[str, float | None]:
        metrics = {}
        for key in self._headings:
            metrics[key] = slot.figures.get(key)
            if key == "auc" or self.basis.privacy:
                metrics[f"{key}_low"], metrics[f"{key}_high"] = slot.intervals.get(key, (None, None))
        return metrics

    @property
    def metrics(self) -> dict[str, float | None]:
        """The figures of all rows."""
        return self._metrics(self.slots[0])

    def records(self) -> list[dict[str, Any]]:
        return [{"group": slot.group, "rows": slot.rows} | self._metrics(slot) for slot in self.slots]

    def figures(self) -> dict[str, Any]:
        bins = [{"group": slot.group} | each._asdict() for slot in self.slots for each in slot.bins]
        return {"metrics": self.metrics, "positive": self.model.positive, "by": self.by, "calibration": bins}

    def _shown(self, slot: Performance, key: str) -> str:
        value = slot.rows if key == "rows" else slot.figures.get(key)
        if value is None:
            return WITHHELD if slot.is_withheld and not self.basis.privacy else "-"
        numbers = [value, *slot.intervals.get(key, ())]
        text, *ends = (f"{each:,.0f}" if key in ("rows", "events") else figure(each) for each in numbers)
        return f"{text} ({' to '.join(ends)})" if ends else text

    def tables(self) -> list[Table]:
        rows = [[slot.label, *(self._shown(slot, key) for key in ("rows", *self._headings))] for slot in self.slots]
        tables = [Table([self.by or "", "Rows", *self._headings.values()], rows)]
        if bins := self.slots[0].bins:
            rows = [
                [figure(each.predicted), f"{each.rows:,}", f"{each.events:,}", figure(each.observed), _interval(each)]
                for each in bins
            ]
            header = ["Predicted", "Rows", "Events", "Observed", "95% interval"]
            tables.append(Table(header, rows, "Calibration, in all rows"))
        return tables

    def charts(self) -> list[Chart]:
        slots = [slot for slot in self.slots[:_MAX_LINES] if len(slot.bins) > 1]
        calibration, roc = [], []
        for slot in slots:
            rows, events, *columns = np.array(slot.bins).T
            calibration.append(Line(slot.label, *(column.tolist() for column in columns)))
            if "auc" in slot.figures and 0 < events.sum() < rows.sum():
                rates = (np.r_[0, each[::-1].cumsum() / each.sum()].tolist() for each in (rows - events, events))
                roc.append(Line(slot.label, *rates))
        charts = [
            Curves("Calibration", "Predicted risk", "Observed rate", calibration, diagonal=True),
            Curves("ROC curve, at the bins' ends", "1 - specificity", "Sensitivity", roc, diagonal=True),
        ]
        return [chart for chart in charts if chart.lines]

    def method(self) -> str:
        if self._headings is _OF_TWO:
            words = (
                "Discrimination was measured by the AUC, with DeLong's interval, and calibration by the predicted and "
                "observed rates in bins of predicted risk. The Brier score and the accuracy were computed too."
            )
        elif self._headings is _OF_SEVERAL:
            words = "The model was judged by its accuracy, and by the Brier score summed over the classes."
        else:
            words = "The model was judged by its root mean squared error, and by R² against each group's own mean."
        return words + " The figures came from histograms and clipped sums with Gaussian noise." * bool(
            self.basis.privacy
        )

    def notes(self) -> list[str]:
        notes = [f"The event is {self.model.target.name} = {self.model.positive}."] if self.model.positive else []
        if self.basis.privacy:
            notes.append("The figures have noise, which their 95% intervals include.")
        return [*notes, *self.cautions]

    def withheld(self) -> list[str]:
        names = ", ".join(slot.label for slot in self.slots if slot.is_withheld)
        if self.basis.privacy:
            return [f"Some figures are left out, as the noise would swamp them: {names}."] if names else []
        cause = f"they would rest on 1 to {MIN_GROUP_ROWS - 1} rows"
        return (
            [f"Figures are withheld where {cause}, with others that would give those back: {names}."] if names else []
        )


def _interval(each: Bin) -> str:
    return f"{figure(each.conf_low)} to {figure(each.conf_high)}"
