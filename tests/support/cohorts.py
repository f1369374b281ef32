"""Made-up people of all ages, and training on some of them."""

import numpy as np
import pandas as pd
from scipy.stats import norm

INPUTS = ["age", "a", "b", "c"]
TARGETS = ["value", "ill", "grade"]


def people(rows, seed=0, oldest=1.0):
    """Return made-up people, from the oldest part of all."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(rows, 4)), columns=INPUTS)
    table["age"] = (60 + 12 * norm.isf(oldest * random.random(rows))).round()
    signal = table.a + table.b * table.c - 0.5 * table.c
    return table.assign(
        value=signal + table.age / 10 + random.normal(size=rows),
        ill=(signal + random.logistic(size=rows) > 0).astype(int),
        grade=np.array(["low", "mid", "top"])[np.digitize(signal + random.normal(size=rows), [-0.7, 0.7])],
    )


def halves(table):
    """The workers apply the filter to several tables, and so does the plain engine in their place."""
    return [table[: len(table) // 2], table[len(table) // 2 :]]


def without_others(target):
    return [name for name in TARGETS if name != target]


def train(client, data, target, where, protocol="plain", **options):
    ignore = [*without_others(target), *options.pop("ignore", [])]
    return client.train(data, target, where=where, protocol=protocol, ignore=ignore, **options).result()
