"""Describes an encoded table to a program, which knows nothing of how tables are read."""

from dataclasses import replace

from ..learning.columns import Feature, TableShape, Units
from .columns import Category, Constant, Number
from .encoding import Encoding
from .scaling import Extremes, first_places


def shape_of(encoding: Encoding, rows: int) -> TableShape:
    """Return the size of a table in this encoding."""
    places = first_places(encoding)
    categorical = [column for column in encoding.inputs if isinstance(column, Category)]
    return TableShape(
        task=encoding.task,
        rows=rows,
        features=len(encoding.features),
        outputs=len(encoding.outputs),
        numeric=encoding.is_numeric,
        columns=sum(not isinstance(column, Constant) for column in encoding.inputs),
        levels=tuple((places[each.name], places[each.name] + len(each.categories)) for each in categorical),
        numbers=tuple(places[column.name] for column in encoding.inputs if not isinstance(column, Category)),
    )


def units_of(encoding: Encoding, extremes: Extremes | None = None) -> Units:
    """Return the names and units of an encoding's features and outputs."""
    features = []
    for column in encoding.inputs:
        if isinstance(column, Number):
            number = _number(column)
            if extremes and column.spread:
                low, high = extremes(column)
                number = replace(number, low=low, high=high)
            features.append(number)
            features += [
                Feature(name, column=column.name) for name in column.features[1:]
            ]  # whether the cell is missing
        else:
            feature = Feature("", varies=isinstance(column, Category), column=column.name)
            feature = replace(feature, has_blanks=isinstance(column, Category) and column.has_blanks)
            features += [replace(feature, name=name) for name in column.features]
    target = _number(encoding.target) if isinstance(encoding.target, Number) else None
    return Units(tuple(features), tuple(encoding.outputs), target)


def _number(column: Number) -> Feature:
    return Feature(
        column.name,
        column.origin,
        column.unit,
        is_number=True,
        varies=bool(column.spread),
        flags_missing=column.flags_missing,
        column=column.name,
        unit_name=column.unit_name,
    )
