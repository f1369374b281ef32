"""Gives standardised columns another scaling, for the programs that ask for one."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from ..learning.columns import Extent, Rescaling
from ..learning.privacy.disclosure import MIN_GROUP_ROWS
from ..learning.training.resolution import gap_sample
from ..learning.training.stacking import cell_bound
from .columns import Number
from .encoding import EncodedTable, Encoding
from .extrapolation import reach_of

Extremes = Callable[[Number], tuple[float, float]]
"""Gives the lowest and the highest value of a standardised column."""
Detail = Callable[[Number, Extent], Extent]
"""Adds what only a column's own values can tell."""
Rescale = Callable[[Extent], Rescaling]
"""A program's choice. A number that it takes beyond the bound of a standardised column is clipped."""
ColumnT = TypeVar("ColumnT")

_TARGET_MARGIN = 0.1


def rescaled_encoding(
    encoding: Encoding, extremes: Extremes, rescale: Rescale, detail: Detail = lambda _, extent: extent
) -> Encoding:
    """Return the encoding with each column of numbers scaled as a program asks."""
    numbers = {column.name: column for column in encoding.inputs if isinstance(column, Number) and column.spread}
    widest = max((column.unit for column in numbers.values()), default=0)
    for name, column in numbers.items():
        low, high = extremes(column)
        shift, stretch = rescale(detail(column, Extent(low, high, widest / max(column.unit, widest * 1e-100))))
        numbers[name] = column.replace(
            centre=float(column.centre + shift * column.spread),
            spread=float(column.spread * stretch),
            reach=float((reach_of(low, high) + abs(shift)) / stretch),
        )
    return encoding.replace(inputs=tuple(numbers.get(column.name, column) for column in encoding.inputs))


def with_rescalings(encoding: Encoding, rescalings: Sequence[Rescaling]) -> Encoding:
    """Return the encoding after a job has scaled its matrix anew. There is a rescaling for each place in that."""
    places = first_places(encoding)

    def rescaled(column: ColumnT) -> ColumnT:
        if not isinstance(column, Number):
            return column
        shift, stretch = rescalings[places[column.name]]
        return column.replace(
            centre=column.centre + shift * column.spread,
            spread=column.spread * stretch,
            reach=(column.reach + abs(shift)) / stretch if column.reach and stretch else None,
        )

    return encoding.replace(inputs=tuple(map(rescaled, encoding.inputs)), target=rescaled(encoding.target))


def first_places(encoding: Encoding) -> dict[str, int]:
    """Return where each column's first feature stands in the matrix. The target follows the inputs."""
    places = {}
    place = 0
    for column in (*encoding.inputs, *filter(None, [encoding.target])):
        places[column.name] = place
        place += len(column.features)
    return places


def rescaled_table(table: EncodedTable, rescale: Rescale) -> EncodedTable:
    """Return the table with each column of numbers scaled as a program asks. Its matrix is changed in place."""
    places = first_places(table.encoding)
    sampled = np.asarray(gap_sample(np.arange(len(table.matrix))))
    values = {name: table.matrix[:, place] for name, place in places.items()}

    def extremes(column: Number) -> tuple[float, float]:
        return values[column.name].min(), values[column.name].max()

    def is_known(column: Number, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        if column.flags_missing:
            return table.matrix[rows, places[column.name] + 1] == 0
        return np.ones_like(values[column.name][rows], bool)

    def detail(column: Number, extent: Extent) -> Extent:
        known = values[column.name][is_known(column)]
        outermost = min(MIN_GROUP_ROWS - 1, (len(known) - 1) // 2)
        places = [outermost, -1 - outermost]
        low, high = np.partition(known, places)[places]
        sample = values[column.name][sampled][is_known(column, sampled)]
        return extent._replace(sample=sample, ordinary=(low, high), bound=bound)

    bound = cell_bound(len(table.matrix))
    encoding = rescaled_encoding(table.encoding, extremes, rescale, detail)
    for old, new in zip(table.encoding.inputs, encoding.inputs, strict=True):
        if isinstance(old, Number) and isinstance(new, Number) and (old.centre, old.spread) != (new.centre, new.spread):
            values[old.name] *= old.spread / new.spread
            values[old.name] += (old.centre - new.centre) / new.spread * is_known(old)
            values[old.name].clip(-bound, bound, out=values[old.name])
    return EncodedTable(encoding, table.matrix, table.summary)


def as_in_the_papers(table: EncodedTable, rescale_inputs: Rescale | None) -> EncodedTable:
    """Return the table in the scaling of the papers' protocol. Its matrix is changed in place.

    Each input is divided by its largest size, unless `rescale_inputs` says otherwise. A numeric target is put between
    0.1 and 0.9, where a sigmoid can reach it.
    """
    places = first_places(table.encoding)

    def scaled(column: Number, is_target: bool) -> Number:
        place = places[column.name]
        raw = table.matrix[:, place] * column.spread + column.centre
        spread = np.ptp(raw) / (1 - 2 * _TARGET_MARGIN) if is_target else np.abs(raw).max()
        centre = raw.min() - _TARGET_MARGIN * spread if is_target else 0.0
        # A missing cell counts as the new centre, here as in prediction.
        is_known = table.matrix[:, place + 1] == 0 if column.flags_missing else True
        table.matrix[:, place] = (raw - centre) / spread * is_known
        return column.replace(centre=float(centre), spread=float(spread))

    if rescale_inputs:
        inputs = rescaled_table(table, rescale_inputs).encoding.inputs
    else:
        inputs = tuple(
            scaled(column, is_target=False) if isinstance(column, Number) and column.spread else column
            for column in table.encoding.inputs
        )
    target = table.encoding.target
    if isinstance(target, Number) and target.spread:
        target = scaled(target, is_target=True)
    return EncodedTable(table.encoding.replace(inputs=inputs, target=target), table.matrix, table.summary)
