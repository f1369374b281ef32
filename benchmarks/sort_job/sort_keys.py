"""A job that only sorts, for `benchmarks/sorting.py`. Users have no need of one."""

from typing import Self

from warifu.learning.columns import Selection, TableShape, Units
from warifu.learning.privacy.gate import Gate
from warifu.learning.programs.base import Analysis, Description, Figures, Released
from warifu.learning.programs.inputs import Inputs
from warifu.schemas.jobs import JobRecord, ReleasePolicy
from warifu.schemas.options import Options
from warifu.sharing.engine import Engine
from warifu.sharing.sorting import sort_rows
from warifu.sharing.tracing.circuits import STORED_BOUND

KEY_BOUND = 2.0**25
"""With the sign and the fractional bits, keys are sorted on 42 bits, however small they are."""
SAMPLES = 1000


class SortKeys(Analysis, tag="sort-keys/1"):
    """Sort one column, and give evenly spaced samples of the result."""

    command = "sort-keys"
    options = Options

    @classmethod
    def select(cls, options: Options) -> Selection:
        return Selection()

    @classmethod
    def plan(cls, options: Options, shape: TableShape, policy: ReleasePolicy) -> Self:
        return cls()

    @property
    def column_count(self) -> int:
        return 1

    def check(self, job: JobRecord) -> None:
        """The limits on all jobs are enough."""

    def describe(self, job: JobRecord) -> Description:
        return Description({"statistic": "a sorted column"}, "samples of it")

    def run(self, engine: Engine, inputs: Inputs, gate: Gate) -> None:
        (table,) = inputs.tables()
        # The wide bound makes the sort pay for its range check.
        keys = engine.join([table.rows[:, 0]], 0, bound=STORED_BOUND)
        in_order = sort_rows(engine, keys, keys, KEY_BOUND)
        gate.result({"samples": in_order[:: max(1, len(keys) // SAMPLES)]})

    def read(self, released: Released, units: Units) -> Figures:
        return Figures({"key": [units.features[0].decode(each) for each in released["samples"]]})
