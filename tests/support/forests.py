"""Looks inside trained trees, without their own code for prediction."""

import numpy as np

from warifu.tables.reading.options import DEFAULT_READING


def leaf_numbers(model, table):
    """Return each row's leaf in each tree, as [rows, rounds, lanes]."""
    x = model.features(table, DEFAULT_READING, warn=lambda _: None, extrapolate=True)
    picked = np.c_[x, np.zeros(len(x))][:, model.arrays["features"].round().astype(int)]
    return (picked < model.arrays["thresholds"]) @ (1 << np.arange(model.learner.depth))


def rows_behind_leaves(model, table):
    """Return how many of a table's rows lie in each leaf that has a value or a cover."""
    counts = (leaf_numbers(model, table)[..., None] == np.arange(1 << model.learner.depth)).sum(0)
    return counts[(model.arrays["leaves"] != 0) | (model.arrays["cover"] != 0)]
