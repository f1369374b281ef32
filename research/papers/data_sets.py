"""The HPSO paper's four tables, from the UCI repository. Iris and wine ship with scikit-learn."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...schemas.errors import InputError
from ...tables.columns import Texts
from ...tables.reading.numbers import NumberReader
from ...tables.reading.sources import read_sheet

_OPENML = {"sonar": 40, "bcw": 15}
_SHAPES = {"iris": (150, 4), "wine": (178, 13), "sonar": (208, 60), "bcw": (683, 9)}
"""Table X"""


@dataclass(frozen=True)
class DataSet:
    name: str
    x: np.ndarray
    """Each column over its maximum, but sonar's as they are."""
    labels: np.ndarray

    @property
    def classes(self) -> int:
        return int(self.labels.max()) + 1

    def columns(self) -> dict[str, np.ndarray]:
        return {f"x{number}": column for number, column in enumerate(self.x.T)}


def load(name: str, folder: Path | None) -> DataSet:
    from sklearn import datasets

    if name not in _OPENML:
        x, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
    elif folder:
        sheet = read_sheet(folder / f"{name}.csv")
        *inputs, target = sheet.columns
        x, labels = (
            np.column_stack(list(map(NumberReader(sheet, None).strictly, inputs))),
            Texts.of(sheet.columns[target]).codes,
        )
    else:
        x, labels = _from_openml(name)
    complete = ~np.isnan(x).any(1)
    x, labels = x[complete], np.unique(labels[complete], return_inverse=True)[1]
    if x.shape != _SHAPES[name]:
        raise InputError(
            f"{name} should have {_SHAPES[name][0]} complete rows of {_SHAPES[name][1]} numbers, and then the label."
        )
    return DataSet(name, x if name == "sonar" else x / x.max(0), labels)


def _from_openml(name: str) -> Any:
    from sklearn.datasets import fetch_openml

    try:
        return fetch_openml(data_id=_OPENML[name], return_X_y=True, as_frame=False, parser="liac-arff", n_retries=1)
    except OSError:
        raise InputError(
            f"OpenML cannot be reached for {name}. Pass --data with a folder that has {name}.csv."
        ) from None
