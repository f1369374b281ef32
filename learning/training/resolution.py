"""Finds the columns whose ordinary differences fixed point cannot hold.

Shares have 16 fractional bits, and a column is scaled by its spread. One far value can make that spread so large that
all other rows round to the same number. The sign of this is in the *gaps* between randomly paired rows: many that are
not zero, and yet tiny. A column that is mostly zero, or has a heavy tail, does not show it.

The client measures the gaps of its own rows before it uploads them. The workers measure those of stored tables, and
release a few bits for each column.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...schemas.errors import InputError
from ...schemas.wording import phrase
from ...sharing import ops
from ...sharing.engine import Engine, Stored, Values
from ...sharing.ops import Array
from ..columns import Feature, Units

FINEST_GAP = 2.0**-13
"""A smaller gap keeps under three bits."""
NARROW_GAP = 2.0**-5
"""The square of a smaller gap keeps under six bits."""
MAX_STRETCH = 2.0**12
"""A job that magnifies a stored column by more than this would see it in steps of over 1/16."""
MIN_HIDDEN_GAP = 0.25
"""In the user's units. Rounding may hide smaller gaps in a column that seems constant."""

_NOISE_ON_SHARES = 2.0**-14  # pooling rescales a table, which rounds equal values apart
_NOISE_IN_FLOATS = 2.0**-46
_FLAT_FRACTION = 0.04
_FLAT_GAPS = 8  # those of four rows
_MAX_PAIRS = 1024
_FEW_PAIRS = 64
_MAX_CELLS = 1 << 15
_MAX_NAMES = 3


@dataclass(frozen=True)
class _Gauge:
    noise: float
    """Gaps up to this count as zero."""
    finest: float

    def flags(self, rows: Array) -> dict[str, Array]:
        """Return three bits for each column.

        squeezed    a third of the gaps that are not zero are below `finest`
        crowded     a tenth of them are below `NARROW_GAP`
        flat        nearly all gaps are zero
        """
        pairs = rows.shape[0]
        differences = rows - rows[np.roll(np.arange(pairs), 1)]
        gaps = differences - 2 * (ops.negative(differences) * differences)
        limits = np.array([self.noise, self.finest, NARROW_GAP])[:, None, None]
        above = ops.negative(limits - gaps).sum(1)
        differing, resolved, wide = above[0], above[1], above[2]
        few = min(max(_FLAT_GAPS, int(_FLAT_FRACTION * pairs)), pairs // 3)
        return {
            "squeezed": ops.negative(3 * resolved - 2 * differing),
            "crowded": ops.negative(10 * wide - 9 * differing),
            "flat": ops.negative(differing - few - 1),
        }


def gap_sample(table: Stored, count: int = _MAX_PAIRS) -> Stored:
    """Return the rows that gaps are measured in."""
    return table[np.random.RandomState(0).permutation(len(table))[:count]]


def measure_gaps(engine: Engine, table: Stored, finest: float, names: Sequence[str]) -> Values:
    """Return the named flags of a table's columns, measured on shares."""
    pairs = _FEW_PAIRS
    if "flat" in names:
        pairs = min(max(_MAX_CELLS // table.shape[1], 4 * _FEW_PAIRS), _MAX_PAIRS)
    columns = table.shape[1]
    sample = gap_sample(table, pairs)
    width = max(1, 2 * _MAX_CELLS // len(sample))
    gauge = _Gauge(_NOISE_ON_SHARES, finest)
    blocks = [engine.run(gauge.flags, sample[:, start : start + width]) for start in range(0, columns, width)]
    return {name: engine.join([block[name] for block in blocks], axis=0) for name in names}


def flagged(flags: np.ndarray, units: Units) -> list[Feature]:
    """Return the columns of numbers that have a flag."""
    columns = [*units.features, *filter(None, [units.target])]
    return [column for column, flag in zip(columns, flags, strict=False) if flag > 0.5 and column.is_number]


def _lost(flags: Mapping[str, np.ndarray], units: Units, noise: float) -> list[Feature]:
    # A flat column may really be one value nearly throughout. It is taken as that, unless a gap that rounding could
    # hide is a sizeable one in the user's units.
    hidden = [column for column in flagged(flags["flat"], units) if column.unit * noise >= MIN_HIDDEN_GAP]
    return [*dict.fromkeys([*flagged(flags["squeezed"], units), *hidden])]


def check_own_rows(matrix: np.ndarray, units: Units, finest: float) -> None:
    """Refuse encoded rows that shares could not hold. The column with the farthest value is named first."""
    sample = np.asarray(gap_sample(matrix), np.float64)
    flags = {name: np.asarray(flag) for name, flag in _Gauge(_NOISE_IN_FLOATS, finest).flags(sample).items()}
    if lost := _lost(flags, units, _NOISE_IN_FLOATS):
        columns = [*units.features, units.target]
        lost.sort(key=lambda column: -np.abs(matrix[:, columns.index(column)]).max())
        raise rounding_error(lost)


def check_measured(flags: Mapping[str, np.ndarray], units: Units) -> None:
    """Refuse a result if the workers found that shares could not hold a stored table."""
    if "flat" in flags and (lost := _lost(flags, units, _NOISE_ON_SHARES)):
        raise rounding_error(lost)


def rounding_error(columns: Sequence[Feature]) -> InputError:
    """Return the error for columns whose differences are lost on shares."""
    names = ", ".join(repr(column.name) for column in columns[:_MAX_NAMES])
    if len(columns) > _MAX_NAMES:
        names += f" and {len(columns) - _MAX_NAMES} more"
    return InputError(
        f"Most values of {names} lie so close together, beside the table's farthest ones, that arithmetic on shares "
        "cannot tell them apart.",
        field="ignore",
        remedy=phrase("Correct or remove the far rows, take the column's logarithm, or leave it out with {ignore}."),
    )
