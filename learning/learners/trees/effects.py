"""What trained trees say about the columns, in the user's units. It needs no row.

The rows are stood in for by each leaf's cover. A symmetric tree asks every row the same questions, so the leaves hold
all that the tree can tell about them.
"""

import itertools
import math
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np

from ...columns import DAYS, Feature, Units
from ...training.resolution import FINEST_GAP
from .learner import Trees

_MISSING = "missing"
_NO_CATEGORY = "missing or rare"


@dataclass(frozen=True)
class Effect:
    """The model's mean score if every row had one value in a column: its partial dependence."""

    column: str
    importance: float
    is_number: bool
    is_date: bool
    """Whether its thresholds are days since 1970."""
    thresholds: tuple[float, ...]
    """Where the score of a number changes. A value that equals one belongs below it."""
    values: tuple[str, ...]
    """The intervals between the thresholds and any "missing", or else the categories."""
    scores: dict[str, tuple[float, ...]]
    """For each output, its score at each of the values: the target itself, or a class's log-odds."""


def _shortest(value: float, tolerance: float) -> float:
    """Return the number with the fewest digits that is this near to a value."""
    places = itertools.count(-math.ceil(math.log10(abs(value) + tolerance)))
    return next(rounded + 0.0 for each in places if abs((rounded := round(value, each)) - value) <= tolerance)


def _in_units(feature: Feature, threshold: float) -> float:
    """Return a threshold in the user's units, less the margin that keeps it clear of ties."""
    return _shortest(feature.decode(threshold - FINEST_GAP), feature.unit * FINEST_GAP / 2)


def _written(feature: Feature, value: float) -> str:
    if feature.unit_name == DAYS:
        return str(date(1970, 1, 1) + timedelta(math.floor(value)))
    return f"{value:.12g}"


class Forest:
    """A trained model."""

    def __init__(self, learner: Trees, parameters: np.ndarray, units: Units) -> None:
        self.learner = learner
        self.units = units
        self.arrays = learner.unpack_arrays(parameters)
        self.features = self.arrays["features"].round().astype(int)

    @property
    def _places_by_column(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, feature in enumerate(self.units.features):
            places.setdefault(feature.column, []).append(place)
        return places

    def importance(self) -> dict[str, float]:
        """Return each column's part of the squared changes that all splits make to the rows' scores, highest first."""
        leaves, cover = self.arrays["leaves"], self.arrays["cover"].clip(0)
        by_feature = np.zeros(self.learner.features + 1)
        for level in range(self.learner.depth):
            sibling = np.arange(leaves.shape[-1]) ^ (1 << level)
            weights = cover * cover[..., sibling] / (cover + cover[..., sibling]).clip(1e-12)
            np.add.at(by_feature, self.features[..., level], (weights * (leaves - leaves[..., sibling]) ** 2).sum(-1))
        total = by_feature[:-1].sum() or 1.0
        parts = {column: float(by_feature[places].sum() / total) for column, places in self._places_by_column.items()}
        return dict(sorted(parts.items(), key=lambda item: -item[1]))

    def thresholds(self) -> dict[str, tuple[float, ...]]:
        """Return the values at which the trees split each column of numbers. One that equals them goes below."""
        numbers = [(place, each) for place, each in enumerate(self.units.features) if each.is_number and each.varies]
        return {number.name: self._intervals(number, place)[0] for place, number in numbers}

    def effects(self) -> list[Effect]:
        """Return the effect of each column that varies, the most important first."""
        places = self._places_by_column
        return [
            self._effect(column, importance, places[column])
            for column, importance in self.importance().items()
            if any(self.units.features[place].varies for place in places[column])
        ]

    def _effect(self, column: str, importance: float, places: list[int]) -> Effect:
        first = self.units.features[places[0]]
        if first.is_number:
            thresholds, values, cells = self._intervals(first, places[0])
        else:
            thresholds = ()
            values = [self.units.features[place].name.removeprefix(f"{column} is ") for place in places]
            values += [_NO_CATEGORY] if first.has_blanks else []
            cells = np.eye(len(values), len(places))
        scores = np.array([self._mean_scores(places, each) for each in cells])
        return Effect(
            column, importance, first.is_number, first.unit_name == DAYS, thresholds, tuple(values), self._named(scores)
        )

    def _intervals(self, number: Feature, place: int) -> tuple[tuple[float, ...], list[str], np.ndarray]:
        """Return a number's thresholds, the names of its intervals, and the column's features in each."""
        is_used = (self.features == place) & self.arrays["leaves"].any(-1, keepdims=True)
        encoded = np.unique(self.arrays["thresholds"][is_used])
        # Rounding on shares gives one threshold several neighbouring values.
        encoded = encoded[np.diff(encoded, append=math.inf) > FINEST_GAP]
        thresholds = tuple(_in_units(number, each) for each in encoded.tolist())
        written = [_written(number, each) for each in thresholds]
        names = [f"up to {written[0]}"] if written else ["any"]
        names += [f"over {low}, up to {high}" for low, high in itertools.pairwise(written)]
        names += [f"over {last}" for last in written[-1:]]
        cells = np.r_[-math.inf, encoded][:, None]
        if number.flags_missing:
            return thresholds, [*names, _MISSING], np.block([[cells, np.zeros_like(cells)], [0, 1]])
        return thresholds, names, cells

    def _mean_scores(self, places: list[int], cells: np.ndarray) -> np.ndarray:
        """Return each lane's mean score, if all rows had these cells at these places."""
        row = np.full(self.learner.features + 1, math.nan)
        row[places] = cells
        picked = row[self.features]
        powers = 1 << np.arange(self.learner.depth)
        kept = np.isnan(picked) @ powers
        forced = (picked < self.arrays["thresholds"]) @ powers
        leaves, cover = self.arrays["leaves"], self.arrays["cover"].clip(0)
        moved = np.arange(leaves.shape[-1]) & kept[..., None] | forced[..., None]
        means = (cover * np.take_along_axis(leaves, moved, -1)).sum(-1) / cover.sum(-1).clip(1e-12)
        return self.arrays["bias"] + means.sum(0)

    @property
    def score_name(self) -> str:
        """What the scores of an effect are."""
        units = self.units
        if units.target:
            return units.target.name
        if len(units.outputs) == 2:
            return f"log-odds of {units.outputs[units.event]}"
        return "score" if self.learner.multinomial else "log-odds"

    def _named(self, scores: np.ndarray) -> dict[str, tuple[float, ...]]:
        """Return scores of [values, lanes] by their output."""
        units = self.units
        if units.target:
            return {units.target.name: tuple(map(units.target.decode, scores[:, 0]))}
        if len(units.outputs) == 2:
            return {units.outputs[units.event]: tuple((scores[:, 0] * (2 * units.event - 1)).tolist())}
        return {output: tuple(lane.tolist()) for output, lane in zip(units.outputs, scores.T, strict=True)}

    def questions(self) -> list[list[list[str | None]]]:
        """Return what each level asks, as [rounds][lanes][levels]. A yes adds 2^level to the leaf's number."""
        return [
            [list(map(self._question, *of_tree)) for of_tree in zip(*of_round, strict=True)]
            for of_round in zip(self.features.tolist(), self.arrays["thresholds"].tolist(), strict=True)
        ]

    def _question(self, place: int, threshold: float) -> str | None:
        if place == self.learner.features or not self.units.features[place].varies:
            return None
        feature = self.units.features[place]
        if feature.is_number:
            return f"{feature.name} ≤ {_written(feature, _in_units(feature, threshold))}"
        return f"{feature.column} is not {feature.name.removeprefix(f'{feature.column} is ')}"
