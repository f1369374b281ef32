"""A trained model, and its safetensors file."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ..learning.learners.registry import learner_for
from ..learning.limits import check_size
from ..learning.programs.predict import QUERY_BOUND, decisions
from ..schemas.errors import InputError
from ..schemas.jobs import Training
from ..schemas.wire import Id, Record
from .columns import Category, Number, Warn
from .encoding import Encoding, Reading, drop_rows_without, encode
from .files import write_whole
from .reading.numbers import NumberReader
from .reading.sheet import Sheet
from .reading.sources import Source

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
    shares: tuple[float, ...] = ()
    """The share of the training rows that each cluster or rule answers for."""


class _Card(Record):
    training: Training
    encoding: Encoding
    report: Report
    kept_as: Id | None = None


def python_warning(text: str) -> None:
    warnings.warn(text, stacklevel=2)


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    training: Training
    encoding: Encoding
    report: Report
    parameters: np.ndarray | None
    """None if they stay in shares at the workers."""
    kept_as: str | None = None
    """Then, the transcript that they are kept under."""
    oracle: Callable[["Model", np.ndarray], np.ndarray] | None = None
    """Then, what asks the workers about encoded rows."""

    def __repr__(self) -> str:
        return f"<warifu {self.training.learner} model, {self.report.metrics}>"

    @property
    def metrics(self) -> dict[str, Any]:
        return self.report.metrics

    def open_parameters(self) -> np.ndarray:
        if self.parameters is None:
            raise InputError("This model stays in shares at the workers, who give out only its predictions.")
        return self.parameters

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return learner_for(self.training).unpack(self.open_parameters())

    @property
    def classes(self) -> np.ndarray:
        if not isinstance(self.encoding.target, Category):
            raise InputError("This model does not predict classes.")
        return self.encoding.target.labels()

    def predict(self, rows: Source, *, decimal: str | None = None, sheet: str | None = None) -> np.ndarray:
        """A label, a value or a cluster's number for each row of a file or a DataFrame. Columns go by name."""
        decided, target = self.decide(self.features(rows, Reading(decimal, sheet))), self.encoding.target
        return target.decode(decided) if isinstance(target, Number) else target.labels()[decided] if target else decided

    def predict_proba(self, rows: Source, *, decimal: str | None = None, sheet: str | None = None) -> np.ndarray:
        """One column for each of `classes`."""
        return self.probabilities(self.features(rows, Reading(decimal, sheet)))

    # The same on encoded rows.

    def features(self, rows: Source, reading: Reading, warn: Warn = python_warning) -> np.ndarray:
        return _features(self.training, self.encoding, *self.encoding.read(rows, reading), warn)

    def scores(self, features: np.ndarray) -> np.ndarray:
        learner, parameters = learner_for(self.training), self.open_parameters()
        starts = range(0, len(features), _BLOCK_ROWS)
        return np.concatenate([learner.answer(parameters, features[at : at + _BLOCK_ROWS]) for at in starts])

    def decide(self, features: np.ndarray) -> np.ndarray:
        """Each row's standardised value, or the number of its class or cluster."""
        if self.parameters is not None:
            return decisions(learner_for(self.training), self.scores(features))
        if not self.oracle:
            raise InputError(
                "This model stays in shares. Give the --profile it was trained with, or use `client.load`."
            )
        answers = self.oracle(self, features)
        return answers if self.training.task == "regression" else answers.round().astype(np.int64)

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        return learner_for(self.training).probabilities(self.scores(features).reshape(-1, len(self.classes)))

    def score(self, test: "TestRows") -> dict[str, float]:
        target = self.encoding.target
        if not target:
            return {"loss": float((np.square(test.features).sum(1) - self.scores(test.features).max(1)).mean())}
        decided = self.decide(test.features)
        if isinstance(target, Number):
            return regression_metrics(np.square(decided - test.targets[:, 0]).mean(), test.targets.var(), target)
        return {"accuracy": float(test.targets[np.arange(len(decided)), decided].mean())}

    # The file.

    def save(self, path: str | os.PathLike[str]) -> None:
        card = _Card(training=self.training, encoding=self.encoding, report=self.report, kept_as=self.kept_as)
        metadata = {"format": "warifu", "format_version": FORMAT_VERSION, "model": card.model_dump_json()}
        arrays = {} if self.kept_as else {name: array.copy() for name, array in self.arrays.items()}
        write_whole(Path(path), save(arrays, metadata))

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
                check_size(card.training)
                learner = learner_for(card.training)
                layout = {} if card.kept_as else learner.layout
                arrays = {name: file.get_tensor(name) for name in layout}
        except (SafetensorError, ValidationError, KeyError, OSError, TypeError):
            raise damaged from None
        if (
            {name: array.shape for name, array in arrays.items()} != layout
            or (len(card.encoding.features), len(card.encoding.outputs))
            != (card.training.features, card.training.outputs)
            or not all(np.isfinite(array).all() for array in arrays.values())
        ):
            raise damaged
        return cls(card.training, card.encoding, card.report, learner.pack(arrays) if arrays else None, card.kept_as)


def _features(training: Training, encoding: Encoding, sheet: Sheet, numbers: NumberReader, warn: Warn) -> np.ndarray:
    reach = learner_for(training).reach
    features = encode(encoding.inputs, sheet, numbers, warn).clip(-reach, reach)
    if training.keep_shared and (far := np.abs(features) > QUERY_BOUND).any():
        feature = int(far.any(0).argmax())
        raise InputError(
            f"{sheet.first(sheet.find(encoding.features[feature]), far[:, feature])} is over {QUERY_BOUND:g} standard "
            "deviations from the training rows, too far for a model in shares. Correct or remove the row."
        )
    return features


@dataclass(frozen=True)
class TestRows:
    features: np.ndarray
    targets: np.ndarray

    @classmethod
    def read(cls, source: Source, training: Training, encoding: Encoding, reading: Reading, warn: Warn) -> "TestRows":
        sheet, targets = encoding.read(source, reading)[0], [encoding.target] if encoding.target else []
        for target in targets:
            drop_rows_without(sheet, target.name)
        numbers = NumberReader(sheet, reading.decimal)
        return cls(_features(training, encoding, sheet, numbers, warn), encode(targets, sheet, numbers, warn))


def regression_metrics(squared_error: float, variance: float, target: Number) -> dict[str, float]:
    """From figures in standard deviations of the training target. R² needs a target that varies."""
    metrics = {"rmse": float(np.sqrt(max(squared_error, 0)) * target.unit)}
    return metrics | ({"r2": float(1 - squared_error / variance)} if variance > 1e-9 else {})
