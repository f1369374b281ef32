"""Splits one table's rows among simulated gateways, evenly or so that they see different classes."""

import math
from typing import Literal

import numpy as np

from ..schemas.errors import InputError
from ..schemas.wording import option, phrase

Split = Literal["iid", "dirichlet", "two-classes"]

_DIRICHLET_CONCENTRATION = 0.3
_MIN_ROWS_A_GATEWAY = 2
_MAX_DRAWS = 1000


def split_rows(
    labels: np.ndarray | None, rows: int, gateways: int, split: str, random: np.random.Generator
) -> list[np.ndarray]:
    """Return the numbers of each gateway's rows. `labels` has each row's class, or is None for a regression."""
    if split == "iid":
        return np.array_split(random.permutation(rows), gateways)
    if labels is None:
        raise InputError(phrase("{} needs a target of classes.", option("split", split)), field="split")
    classes = random.permutation(np.unique(labels))
    rows_by_class = [random.permutation(np.flatnonzero(labels == label)) for label in classes]
    for _ in range(_MAX_DRAWS):
        if split == "dirichlet":
            weights = random.dirichlet([_DIRICHLET_CONCENTRATION] * gateways, len(classes))
        else:
            weights = _two_classes_each(len(classes), gateways)
        parts = _deal(rows_by_class, weights)
        if min(map(len, parts)) >= _MIN_ROWS_A_GATEWAY:
            return parts
    raise InputError(
        phrase("The table has too few rows for {} over {} gateways.", option("split", split), gateways), field="split"
    )


def _two_classes_each(classes: int, gateways: int) -> np.ndarray:
    """Return 1 where a gateway holds a class and else 0, as [classes, gateways].

    Two neighbours hold the same two classes. So the last two gateways, which may be the slow ones, can be the only
    ones to hold theirs.
    """
    pairs = math.ceil(gateways / 2)
    holds = np.zeros((classes, gateways))
    for place in range(max(2 * pairs, classes)):
        first_of_pair = 2 * (place // 2 % pairs)
        holds[place % classes, first_of_pair : first_of_pair + 2] = 1
    return holds


def _deal(rows_by_class: list[np.ndarray], weights: np.ndarray) -> list[np.ndarray]:
    """Give each gateway a part of each class, in proportion to `weights` of [classes, gateways]."""
    cumulative_fractions = weights.cumsum(1) / weights.sum(1, keepdims=True)
    parts_by_class = [
        np.split(rows, np.rint(len(rows) * fractions[:-1]).astype(int))
        for rows, fractions in zip(rows_by_class, cumulative_fractions, strict=True)
    ]
    return [np.concatenate(parts) for parts in zip(*parts_by_class, strict=True)]
