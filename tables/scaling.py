"""Scalings other than the standard one, for the learners that need them."""

import numpy as np

from ..learning.fuzzy import GRID_REACH, SCATTER_REACH
from ..schemas.jobs import Training
from .columns import Number
from .encoding import EncodedTable


def rescale(table: EncodedTable, training: Training, same_units: bool) -> EncodedTable:
    """The matrix is changed in place. No number grows beyond the bound of a standardised column."""
    numbers = [column for column in table.encoding.inputs if isinstance(column, Number) and column.spread]
    widest = max((column.unit for column in numbers), default=0)
    inputs, place = [], 0
    for column in table.encoding.inputs:
        values = table.matrix[:, place]
        place += len(column.features)
        if isinstance(column, Number) and column.spread:
            shift, stretch = 0.0, 1.0
            if training.grid:
                shift, stretch = (values.max() + values.min()) / 2, np.ptp(values) / 2 / GRID_REACH
            elif training.rules:
                stretch = max(1.0, np.abs(values).max() / SCATTER_REACH)
            elif same_units:
                stretch = widest / max(column.unit, widest * 1e-100)
            values[:] = (values - shift) / stretch
            column = column.but(
                centre=float(column.centre + shift * column.spread), spread=float(column.spread * stretch)
            )
        inputs.append(column)
    return EncodedTable(table.encoding.but(inputs=tuple(inputs)), table.matrix, table.summary)
