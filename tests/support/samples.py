"""Public data sets, as DataFrames whose last column is `target`."""

import os
from pathlib import Path

import pandas as pd
from sklearn import datasets
from sklearn.model_selection import KFold, StratifiedKFold

BUNDLED = ["iris", "wine", "digits", "breast_cancer", "diabetes"]


def available(*names):
    """bcw and sonar are used if WARIFU_TEST_DATA names a folder with bcw.csv and sonar.csv."""
    return [name for name in names if name in BUNDLED or "WARIFU_TEST_DATA" in os.environ]


def dataset(name):
    if name not in BUNDLED:
        frame = pd.read_csv(Path(os.environ["WARIFU_TEST_DATA"]) / f"{name}.csv")
        return frame.rename(columns={frame.columns[-1]: "target"})
    bunch = getattr(datasets, f"load_{name}")(as_frame=True)
    return bunch.frame.assign(target=bunch.target_names[bunch.target]) if name == "iris" else bunch.frame


def folds(name):
    """Five pairs of training and test rows."""
    table = dataset(name)
    splitter = (KFold if name == "diabetes" else StratifiedKFold)(5, shuffle=True, random_state=0)
    return ((table.iloc[train], table.iloc[test]) for train, test in splitter.split(table, table.target))
