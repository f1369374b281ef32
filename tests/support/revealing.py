"""An analysis that releases every row's values, so that tests can compare filters and formulas with pandas."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from warifu.learning.statistics import registry
from warifu.learning.statistics.base import Planned, Statistic
from warifu.learning.statistics.language.formulas import parse_formula
from warifu.learning.statistics.options import CohortOptions
from warifu.learning.statistics.results import Result


class RevealOptions(CohortOptions):
    formula: str = "1"
    key: str = ""


@dataclass(frozen=True)
class Revealed(Result):
    design: Any
    weights: Any
    matrix: Any
    """The cohort's rows of the design, as the workers have them."""
    keys: Any

    title = "Every value"
    records_name = "values"

    def records(self):
        return pd.DataFrame(self.matrix, columns=self.design.names).to_dict("records")

    def tables(self):
        return []

    def method(self):
        return "Every value was shown."


class Reveal(Statistic, tag="reveal/1"):
    command = "reveal"
    options = RevealOptions

    @classmethod
    def plan(cls, options, columns):
        design = columns.design(parse_formula(options.formula))
        key = columns.fine(columns.expression(options.key)) if options.key else None

        def read(released, basis):
            weights = released["weights"][:, 0]
            values = released["values"][weights > 0.5]
            keys = key and [key.decode(value) for value in values[:, key.place]]
            return Revealed(basis, design, weights, values[:, list(design.places)], keys)

        return Planned(cls(), read, f"all values of {options.formula}", "every row")

    def check(self, width, rows):
        pass

    def compute(self, cohort):
        return {"values": cohort.values, "weights": cohort.weights}


def register(monkeypatch):
    monkeypatch.setitem(registry.STATISTICS, "reveal", "base:Reveal")
    monkeypatch.setattr("warifu.learning.statistics.base.Reveal", Reveal, raising=False)
