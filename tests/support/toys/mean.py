"""A toy job, which a test copies into learning/programs/: the mean of one column."""

from typing import Annotated

from ...schemas.options import Help, Options
from ..columns import Selection
from ..training.stacking import stack_tables
from .base import Analysis, Description, Figures


class MeanOptions(Options):
    column: Annotated[str, Help("The table", "COLUMN", "The column to average.")]


def _mean(rows):
    return {"mean": rows.sum(0) / rows.shape[0]}


class Mean(Analysis, tag="mean/1"):
    """Give the mean of a column over several tables."""

    command = "mean"
    options = MeanOptions

    features: int

    @classmethod
    def select(cls, options):
        return Selection(only=(options.column,))

    @classmethod
    def plan(cls, options, shape, policy):
        return cls(features=shape.features)

    @property
    def column_count(self):
        return self.features

    def check(self, job):
        """The limits on all jobs are enough."""

    def check_disclosure(self, job):
        """The limits on all jobs are enough."""

    def describe(self, job):
        return Description({"statistic": "the mean of one column"}, "that mean")

    def run(self, engine, inputs, gate):
        gate.result(engine.run(_mean, stack_tables(engine, inputs.tables())))

    def read(self, released, units):
        column = units.features[0]
        return Figures({"column": [column.name], "mean": [column.decode(released["mean"][0])]})
