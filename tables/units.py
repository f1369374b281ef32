"""Describes an encoded table to a program, which knows nothing of how tables are read."""

from ..learning.columns import Feature, TableShape, Units
from .columns import Category, Number
from .encoding import Encoding


def shape_of(encoding: Encoding, rows: int) -> TableShape:
    """Return the size of a table in this encoding."""
    return TableShape(encoding.task, rows, len(encoding.features), len(encoding.outputs), encoding.is_numeric)


def units_of(encoding: Encoding) -> Units:
    """Return the names and units of an encoding's features and outputs."""
    features = []
    for column in encoding.inputs:
        if isinstance(column, Number):
            features.append(_number(column))
            features += [Feature(name) for name in column.features[1:]]  # whether the cell is missing
        else:
            features += [Feature(name, varies=isinstance(column, Category)) for name in column.features]
    target = _number(encoding.target) if isinstance(encoding.target, Number) else None
    return Units(tuple(features), tuple(encoding.outputs), target)


def _number(column: Number) -> Feature:
    return Feature(column.name, column.origin, column.unit, is_number=True, varies=bool(column.spread))
