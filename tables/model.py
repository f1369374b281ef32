"""A trained model, and its safetensors file."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ..learning.training import learner_for
from ..schemas.errors import InputError
from ..schemas.jobs import Training
from ..schemas.wire import Record
from .columns import Category, Number, Warn
from .encoding import Encoding, Reading, encode, with_target
from .files import write_whole
from .numbers import NumberReader
from .reading import Source

FORMAT_VERSION = "1"
_BLOCK_ROWS = 16_384


class Report(Record):
    """How the training went."""

    job: str
    protocol: str
    rows: int
    steps: int
    rounds: int
    train_seconds: float
    metrics: dict[str, Any]
    losses: tuple[tuple[int, float], ...]
    """The mean loss on the batches before each of these steps."""


class _Card(Record):
    training: Training
    encoding: Encoding
    report: Report


def _python_warning(text: str) -> None:
    warnings.warn(text, stacklevel=2)


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    training: Training
    encoding: Encoding
    report: Report
    parameters: np.ndarray

    def __repr__(self) -> str:
        return f"<warifu {self.training.learner} model, {self.report.metrics}>"

    @property
    def metrics(self) -> dict[str, Any]:
        return self.report.metrics

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return learner_for(self.training).unpack(self.parameters)

    def answers(self, features: np.ndarray) -> np.ndarray:
        """The learner's raw answers for encoded rows."""
        learner, starts = learner_for(self.training), range(0, len(features), _BLOCK_ROWS)
        return np.concatenate([learner.answer(self.parameters, features[at : at + _BLOCK_ROWS]) for at in starts])

    def answers_for(self, rows: Source, reading: Reading, warn: Warn = _python_warning) -> np.ndarray:
        return self.answers(encode(self.encoding.inputs, *self.encoding.read(rows, reading), warn))

    def predict(self, rows: Source, *, decimal: str | None = None, sheet: str | None = None) -> np.ndarray:
        """A label or a value for each row of a file or a DataFrame. Columns are matched by name."""
        answers, target = self.answers_for(rows, Reading(decimal, sheet)), self.encoding.target
        return target.labels()[answers.argmax(-1)] if isinstance(target, Category) else target.decode(answers[:, 0])

    def predict_proba(self, rows: Source, *, decimal: str | None = None, sheet: str | None = None) -> np.ndarray:
        """One column for each of `classes`."""
        self._classes_column()
        return probabilities(self.answers_for(rows, Reading(decimal, sheet)))

    @property
    def classes(self) -> np.ndarray:
        return self._classes_column().labels()

    def _classes_column(self) -> Category:
        if not isinstance(self.encoding.target, Category):
            raise InputError("This model does not predict classes.")
        return self.encoding.target

    def score(self, test: "TestRows") -> dict[str, float]:
        answers, target = self.answers(test.features), self.encoding.target
        if isinstance(target, Number):
            return regression_metrics(np.square(answers - test.targets).mean(), test.targets.var(), target)
        return {"accuracy": float(test.targets[np.arange(len(answers)), answers.argmax(-1)].mean())}

    def save(self, path: str | os.PathLike[str]) -> None:
        card = _Card(training=self.training, encoding=self.encoding, report=self.report)
        metadata = {"format": "warifu", "format_version": FORMAT_VERSION, "model": card.model_dump_json()}
        write_whole(Path(path), save({name: array.copy() for name, array in self.arrays.items()}, metadata))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Model":
        damaged = InputError(f"{path} is not a warifu model, or it is damaged. Name a file that `--out` wrote.")
        if not Path(path).is_file():
            raise InputError(f"There is no model file {path}.")
        try:
            with safe_open(os.fspath(path), "numpy") as file:
                metadata = file.metadata() or {}
                if metadata["format"] == "warifu" and metadata["format_version"] != FORMAT_VERSION:
                    raise InputError(f"{path} has a newer format than this warifu reads. Upgrade warifu.")
                card = _Card.model_validate_json(metadata["model"])
                learner = learner_for(card.training)
                arrays = {name: file.get_tensor(name) for name in learner.layout}
        except (SafetensorError, ValidationError, KeyError, OSError, TypeError):
            raise damaged from None
        widths = len(card.encoding.features), len(card.encoding.target.features)
        if (
            {name: array.shape for name, array in arrays.items()} != learner.layout
            or widths != (card.training.features, card.training.outputs)
            or not all(np.isfinite(array).all() for array in arrays.values())
        ):
            raise damaged
        return cls(card.training, card.encoding, card.report, learner.pack(arrays))


@dataclass(frozen=True)
class TestRows:
    features: np.ndarray
    targets: np.ndarray

    @classmethod
    def read(cls, source: Source, encoding: Encoding, reading: Reading, warn: Warn) -> "TestRows":
        sheet = with_target(encoding.read(source, reading)[0], encoding.target.name)
        numbers = NumberReader(sheet, reading.decimal)
        return cls(encode(encoding.inputs, sheet, numbers, warn), encode([encoding.target], sheet, numbers, warn))


def probabilities(scores: np.ndarray) -> np.ndarray:
    """Each class's sigmoid, scaled to add up to one."""
    logarithms = -np.logaddexp(0, -scores)
    shares = np.exp(logarithms - logarithms.max(-1, keepdims=True))
    return shares / shares.sum(-1, keepdims=True)


def regression_metrics(squared_error: float, variance: float, target: Number) -> dict[str, float]:
    """From figures in standard deviations of the training target. R² needs a target that varies."""
    metrics = {"rmse": float(np.sqrt(max(squared_error, 0)) * target.unit)}
    return metrics | ({"r2": float(1 - squared_error / variance)} if variance > 1e-9 else {})
