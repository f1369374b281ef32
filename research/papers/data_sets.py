"""Loads the HPSO paper's four data sets, which come from the UCI repository. Iris and wine ship with scikit-learn."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np

from ...schemas.errors import InputError
from ...schemas.wording import phrase
from ...tables.columns import Texts
from ...tables.reading.numbers import NumberReader
from ...tables.reading.sources import read_sheet

_OPENML_IDS = {"sonar": 40, "bcw": 15}
_SHAPES = {"iris": (150, 4), "wine": (178, 13), "sonar": (208, 60), "bcw": (683, 9)}
"""The numbers of rows and of inputs, from the paper's Table X."""

_InputsAndLabels = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class DataSet:
    """A classification problem, scaled as in the paper."""

    name: str
    x: np.ndarray
    """The inputs. Each column is divided by its maximum, except in sonar."""
    labels: np.ndarray
    """Each row's class, counted from 0."""

    @property
    def classes(self) -> int:
        return int(self.labels.max()) + 1

    def columns(self) -> dict[str, np.ndarray]:
        """Return the inputs as a table that `Client.train` takes."""
        return {f"x{number}": column for number, column in enumerate(self.x.T)}


def load(name: str, folder: Path | None) -> DataSet:
    """Return a data set's complete rows. Sonar and bcw are read from `folder`, or without one from OpenML."""
    if name not in _OPENML_IDS:
        x, labels = _from_scikit_learn(name)
    elif folder:
        x, labels = _from_file(folder / f"{name}.csv")
    else:
        x, labels = _from_openml(name)
    complete = ~np.isnan(x).any(1)
    x = x[complete]
    _, class_numbers = np.unique(labels[complete], return_inverse=True)
    if x.shape != _SHAPES[name]:
        rows, inputs = _SHAPES[name]
        raise InputError(
            f"{name} should have {rows} complete rows of {inputs} numbers, and then the label.", field="data"
        )
    return DataSet(name, x if name == "sonar" else x / x.max(0), class_numbers)


def _from_scikit_learn(name: str) -> _InputsAndLabels:
    from sklearn import datasets

    return getattr(datasets, f"load_{name}")(return_X_y=True)


def _from_file(path: Path) -> _InputsAndLabels:
    sheet = read_sheet(path)
    *inputs, target = sheet.columns
    numbers = NumberReader(sheet, None)
    x = np.column_stack([numbers.strictly(column) for column in inputs])
    return x, Texts.of(sheet.columns[target]).codes


def _from_openml(name: str) -> _InputsAndLabels:
    from sklearn.datasets import fetch_openml

    try:
        rows = fetch_openml(data_id=_OPENML_IDS[name], return_X_y=True, as_frame=False, parser="liac-arff", n_retries=1)
    except OSError:
        raise InputError(
            f"OpenML cannot be reached for {name}.",
            field="data",
            remedy=phrase("Pass {data} with a folder that has {}.csv.", name),
        ) from None
    return cast(_InputsAndLabels, rows)
