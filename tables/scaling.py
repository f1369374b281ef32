"""Scalings other than the standard one, for the learners that need them."""

from collections.abc import Callable

import numpy as np

from ..learning.learners.fuzzy import GRID_REACH, SCATTER_REACH
from ..schemas.jobs import Training
from .columns import Number
from .encoding import EncodedTable, Encoding

Extremes = Callable[[Number], tuple[float, float]]


def rescaled(encoding: Encoding, extremes: Extremes, training: Training, same_units: bool) -> Encoding:
    """`extremes` bounds a standardised column. No number grows beyond the bound of such a column."""
    numbers = {column.name: column for column in encoding.inputs if isinstance(column, Number) and column.spread}
    widest = max((column.unit for column in numbers.values()), default=0)
    for name, column in numbers.items():
        shift, stretch = 0.0, 1.0
        if training.rules:
            low, high = extremes(column)
            stretch = (high - low) / 2 / GRID_REACH if training.grid else max(1.0, max(high, -low) / SCATTER_REACH)
            shift = (high + low) / 2 if training.grid else 0.0
        elif same_units:
            stretch = widest / max(column.unit, widest * 1e-100)
        numbers[name] = column.replace(
            centre=float(column.centre + shift * column.spread), spread=float(column.spread * stretch)
        )
    return encoding.replace(inputs=tuple(numbers.get(column.name, column) for column in encoding.inputs))


def rescale(table: EncodedTable, training: Training, same_units: bool) -> EncodedTable:
    """The matrix is changed in place."""
    values, place = {}, 0
    for column in table.encoding.inputs:
        values[column.name], place = table.matrix[:, place], place + len(column.features)
    encoding = rescaled(
        table.encoding, lambda each: (values[each.name].min(), values[each.name].max()), training, same_units
    )
    for old, new in zip(table.encoding.inputs, encoding.inputs, strict=True):
        if isinstance(old, Number) and isinstance(new, Number) and old != new:
            values[old.name] *= old.spread / new.spread
            values[old.name] += (old.centre - new.centre) / new.spread
    return EncodedTable(encoding, table.matrix, table.summary)


def as_in_the_papers(table: EncodedTable, training: Training) -> EncodedTable:
    """Inputs over their largest size, or on a fuzzy system's grid. A target lies where a sigmoid can reach it."""
    if training.rules:
        table = rescale(table, training, False)
    columns, place = [*table.encoding.inputs, *filter(None, [table.encoding.target])], 0
    for at, old in enumerate(columns):
        values, place = table.matrix[:, place], place + len(old.features)
        if isinstance(old, Number) and old.spread and (old is table.encoding.target or not training.rules):
            raw = values * old.spread + old.centre
            spread = np.ptp(raw) / 0.8 if old is table.encoding.target else np.abs(raw).max()
            centre = raw.min() - 0.1 * spread if old is table.encoding.target else 0.0
            # A missing cell counts as the new centre, here as in prediction.
            known = table.matrix[:, place - 1] == 0 if old.flags_missing else True
            values[:], columns[at] = (
                (raw - centre) / spread * known,
                old.replace(centre=float(centre), spread=float(spread)),
            )
    inputs, target = columns[: len(table.encoding.inputs)], columns[-1] if table.encoding.target else None
    return EncodedTable(table.encoding.replace(inputs=tuple(inputs), target=target), table.matrix, table.summary)
