"""Refuses to predict for a value that lies absurdly far from all that a model was trained on.

Such a value is nearly always a code for a missing one, a slip, or in another unit. A model would turn it into a
confident number.
"""

import math

import numpy as np

from ..schemas.errors import InputError
from ..schemas.wording import phrase
from .columns import Number
from .encoding import Encoding
from .reading.sheet import Sheet

_FACTOR = 8.0
"""How many times further out than the training rows a value may lie. Heavy tails need the room."""
_MIN_REACH = 4.0


def reach_of(low: float, high: float) -> float:
    """Return how far out a standardised column's values lie, rounded up so coarsely that it shows no single one."""
    return 2.0 ** math.ceil(math.log2(max(_MIN_REACH, -low, high)))


def far_limit(column: Number, training_rows: int) -> float:
    """Return the size from which an encoded value is refused."""
    # Where a model does not say, this holds: no value among n rows is over √n standard deviations from their mean.
    return _FACTOR * column.reach if column.reach else max(_FACTOR * _MIN_REACH, 2 * math.sqrt(training_rows))


def check_near_training(features: np.ndarray, encoding: Encoding, training_rows: int, sheet: Sheet) -> None:
    """Refuse encoded rows with a value that is far outside the training rows, naming the first such cell."""
    place = 0
    for column in encoding.inputs:
        if isinstance(column, Number):
            is_far = np.abs(features[:, place]) > far_limit(column, training_rows)
            if is_far.any():
                raise InputError(
                    f"{sheet.describe_first(sheet.find(column.name), is_far)} lies far outside all that the model was "
                    f"trained on, where this column was near {column.origin:.4g}.",
                    field="extrapolate",
                    remedy=phrase(
                        "Correct it, name it with {missing} if it marks a missing value, or give {extrapolate} to "
                        "predict for it anyway."
                    ),
                )
        place += len(column.features)
