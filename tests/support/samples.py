"""Public data sets, as DataFrames whose last column is `target`."""

import os
from pathlib import Path

import pandas as pd
from sklearn import datasets
from sklearn.model_selection import KFold, StratifiedKFold

BUNDLED = ["iris", "wine", "digits", "breast_cancer", "diabetes"]
"""Those that ship with scikit-learn. The others, bcw and sonar, are CSV files in the folder WARIFU_TEST_DATA."""


def available(*names):
    """Return those of the data sets that this machine has."""
    return [name for name in names if name in BUNDLED or "WARIFU_TEST_DATA" in os.environ]


def dataset(name):
    """Return a data set. Iris has its species' names as the target."""
    if name not in BUNDLED:
        frame = pd.read_csv(Path(os.environ["WARIFU_TEST_DATA"]) / f"{name}.csv")
        return frame.rename(columns={frame.columns[-1]: "target"})
    bunch = getattr(datasets, f"load_{name}")(as_frame=True)
    if name == "iris":
        return bunch.frame.assign(target=bunch.target_names[bunch.target])
    return bunch.frame


def folds(name):
    """Yield five pairs of training rows and test rows, stratified where the target is a class."""
    table = dataset(name)
    splitter = KFold if name == "diabetes" else StratifiedKFold
    for train, test in splitter(5, shuffle=True, random_state=0).split(table, table.target):
        yield table.iloc[train], table.iloc[test]
