"""Made-up tables with a known structure, and how well a model's predictions find it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.csv

TARGET = "y"
_TEST_ROWS = 2000
_DECIMALS = 5
_NOISE = 0.3
_CENTRE_SPREAD = 2.0


@dataclass(frozen=True)
class Table:
    """The recipe for a table. Its training and test rows are the same in every run."""

    kind: Literal["classes", "number", "clusters"]
    rows: int
    columns: int
    groups: int = 2
    """How many classes or clusters there are."""
    curved: bool = False
    """Whether the target also depends on products of columns, which a linear model cannot find."""

    @property
    def target(self) -> str | None:
        return None if self.kind == "clusters" else TARGET

    @property
    def measure(self) -> str:
        """The name of what `quality` returns."""
        return {"classes": "accuracy", "number": "R²", "clusters": "variance explained"}[self.kind]

    def write(self, file: Path, test: bool = False) -> None:
        """Write the training rows, or the test rows, as CSV."""
        x, y = self._draw(test)
        columns = {f"x{number}": cells for number, cells in enumerate(x.T)}
        if self.target:
            columns[self.target] = y
        pyarrow.csv.write_csv(pa.table(columns), file)

    def quality(self, predicted: np.ndarray, test: bool = True) -> float:
        """Score predictions for the test rows, or for the training rows. Higher is better, and 1 is the most."""
        x, y = self._draw(test)
        if self.kind == "classes":
            return float(np.mean(predicted == y))
        if self.kind == "number":
            return float(1 - np.mean((predicted - y) ** 2) / y.var())
        clusters = [x[predicted == label] for label in np.unique(predicted)]
        within = sum(len(members) * members.var(axis=0).sum() for members in clusters)
        return float(1 - within / (len(x) * x.var(axis=0).sum()))

    def _draw(self, test: bool) -> tuple[np.ndarray, np.ndarray]:
        truth = np.random.default_rng(0)
        chance = np.random.default_rng(2 if test else 1)
        rows = _TEST_ROWS if test else self.rows
        x = chance.standard_normal((rows, self.columns))
        if self.kind == "clusters":
            centres = truth.normal(0, _CENTRE_SPREAD, (self.groups, self.columns))
            labels = chance.integers(self.groups, size=rows)
            return (x + centres[labels]).round(_DECIMALS), labels
        weights = truth.standard_normal((self.columns, self.groups)) / np.sqrt(self.columns)
        scores = x @ weights + chance.normal(0, _NOISE, (rows, self.groups))
        if self.curved:
            scores[:, 0] += x[:, 0] * x[:, 1]
        y = scores.argmax(axis=1) if self.kind == "classes" else scores[:, 0].round(_DECIMALS)
        return x.round(_DECIMALS), y
