"""A trained model, and how it predicts for a user's rows."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pydantic import ValidationError

from ..learning.learners.base import Explanation, Fit, Learner
from ..learning.learners.registry import read_learner, settings_of
from ..learning.privacy.accounting import Guarantee
from ..learning.programs.base import Figures
from ..learning.programs.predict import QUERY_BOUND, decisions
from ..learning.statistics.results import Match
from ..schemas.errors import InputError
from ..schemas.jobs import LearnerSettings
from ..schemas.wire import Id, Record
from ..schemas.wording import phrase
from .columns import Category, Number, Warn
from .encoding import Encoding, encode
from .extrapolation import check_near_training
from .model_file import damaged, read_model_file, write_model_file
from .reading.numbers import NumberReader
from .reading.options import Reading
from .reading.sheet import Sheet
from .reading.sources import Source
from .units import units_of

_BLOCK_ROWS = 2048
_PROBABILITY_PLACES = 10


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
    """Steps, each with the mean loss on the batches before it."""
    shares: tuple[float, ...] = ()
    """The fraction of the training rows that each cluster or rule answers for."""
    positive: str | None = None
    """Of two classes, the label of the event, to which recall and precision refer."""
    warnings: tuple[str, ...] = ()
    """What the user must know before they read the model."""
    privacy: Guarantee | None = None
    """None if the result is exact."""
    matches: tuple[Match, ...] = ()
    """How each join went."""


class _Metadata(Record):
    """What a model file holds beside its arrays, as JSON."""

    training: LearnerSettings
    encoding: Encoding
    report: Report
    kept_as: Id | None = None


def python_warning(text: str) -> None:
    """Issue a warning in Python's usual way."""
    warnings.warn(text, stacklevel=2)


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A learner with its trained parameters, and the encoding of the columns that it was trained on."""

    learner: Learner
    encoding: Encoding
    report: Report
    parameters: np.ndarray | None
    """None if they stay in shares at the workers."""
    kept_as: str | None = None
    """For a model in shares, the transcript that it is kept under."""
    ask_workers: Callable[["Model", np.ndarray], np.ndarray] | None = None
    """For a model in shares, what gets the workers' decisions on encoded rows."""

    def __repr__(self) -> str:
        return f"<warifu {self.learner.name} model, {self.report.metrics}>"

    @property
    def metrics(self) -> dict[str, Any]:
        return self.report.metrics

    @property
    def privacy(self) -> Guarantee | None:
        """Its epsilon and delta, or None if it is exact."""
        return self.report.privacy

    def open_parameters(self) -> np.ndarray:
        """Return the parameters, or explain that they are in shares."""
        if self.parameters is None:
            raise InputError("This model stays in shares at the workers, who give out only its predictions.")
        return self.parameters

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """The parameters by name, as in the model's file."""
        return self.learner.unpack_arrays(self.open_parameters())

    @property
    def classes(self) -> np.ndarray:
        """The labels that it can predict."""
        if not isinstance(self.encoding.target, Category):
            raise InputError("This model does not predict classes.")
        return self.encoding.target.labels()

    def explain(self) -> Explanation:
        """Return what its learner has to show of it, such as coefficients or centres."""
        fit = Fit(self.learner, self.parameters, self.metrics, self.report.shares)
        return self.learner.explain(fit, units_of(self.encoding))

    def predict(self, rows: Source, *, extrapolate: bool = False, **reading: Any) -> np.ndarray:
        """Return a label, a value or a cluster's number for each row of a file or a DataFrame. Columns go by name.

        A value far outside the training rows is an error, unless `extrapolate` allows it.
        """
        decided = self.decide(self.features(rows, Reading.checked(**reading), extrapolate=extrapolate))
        match self.encoding.target:
            case Number() as target:
                return target.decode(decided)
            case Category() as target:
                return target.labels()[decided]
            case None:
                return decided

    def predict_proba(self, rows: Source, *, extrapolate: bool = False, **reading: Any) -> np.ndarray:
        """Return each row's probability of each of `classes`."""
        return self.probabilities(self.features(rows, Reading.checked(**reading), extrapolate=extrapolate))

    def predict_table(
        self,
        rows: Source,
        *,
        keep: Sequence[str] = (),
        extrapolate: bool = False,
        warn: Warn = python_warning,
        **reading: Any,
    ) -> Figures:
        """Return the table that the command prints: the columns to `keep`, the prediction, and any probabilities."""
        keep = [keep] if isinstance(keep, str) else list(keep)
        sheet, numbers = self.encoding.read(rows, Reading.checked(**reading), keep)
        predicted = self._predicted_columns(self._encode(sheet, numbers, warn, extrapolate))
        for name in keep:
            if name in predicted:
                cause = phrase("{keep} cannot name {!r}, because the predictions have a column of that name.", name)
                raise InputError(cause, field="keep")
        return Figures({name: sheet.original_text(name) for name in keep} | predicted)

    def _predicted_columns(self, features: np.ndarray) -> dict[str, list[str] | np.ndarray]:
        scores = None if self.parameters is None else self.scores(features)
        decided = self.decide(features) if scores is None else decisions(self.learner, scores)
        target = self.encoding.target
        if not isinstance(target, Category):
            return {"prediction": target.decode(decided) if target else decided}
        labels = np.array(target.categories, object)[decided].tolist()
        columns: dict[str, list[str] | np.ndarray] = {"prediction": labels}
        if scores is not None:
            probabilities = self._probabilities(scores)
            columns["probability"] = probabilities.max(-1).round(4)
            for label, column in zip(target.categories, probabilities.T, strict=True):
                # Rare outcomes need more places than the winning label does.
                columns[f"probability_{label}"] = column.round(_PROBABILITY_PLACES)
        return columns

    def features(
        self, rows: Source, reading: Reading, warn: Warn = python_warning, extrapolate: bool = False
    ) -> np.ndarray:
        """Read and encode a user's rows, for the methods below."""
        sheet, numbers = self.encoding.read(rows, reading)
        return self._encode(sheet, numbers, warn, extrapolate)

    def _encode(self, sheet: Sheet, numbers: NumberReader, warn: Warn, extrapolate: bool) -> np.ndarray:
        features = encode(self.encoding.inputs, sheet, numbers, warn)
        if not extrapolate:
            check_near_training(features, self.encoding, self.learner.rows, sheet)
        features = clipped(self.learner, features)
        if self.kept_as:
            check_for_shares(features, self.encoding, sheet)
        return features

    def scores(self, features: np.ndarray) -> np.ndarray:
        """Return each encoded row's standardised value, or its score for each class or cluster."""
        parameters = self.open_parameters()
        blocks = [features[start : start + _BLOCK_ROWS] for start in range(0, len(features), _BLOCK_ROWS)]
        return np.concatenate([np.asarray(self.learner.predict(parameters, block)) for block in blocks])

    def decide(self, features: np.ndarray) -> np.ndarray:
        """Return each encoded row's standardised value, or the number of its class or cluster."""
        if self.parameters is not None:
            return decisions(self.learner, self.scores(features))
        if not self.ask_workers:
            raise InputError(
                "This model stays in shares.",
                field="profile",
                remedy=phrase("Give the {profile} it was trained with, or use `client.load`."),
            )
        return self.ask_workers(self, features)

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        """Return each encoded row's probability of each class."""
        return self._probabilities(self.scores(features))

    def _probabilities(self, scores: np.ndarray) -> np.ndarray:
        return self.learner.probabilities(scores.reshape(-1, len(self.classes)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as a safetensors file."""
        facts = _Metadata(
            training=settings_of(self.learner), encoding=self.encoding, report=self.report, kept_as=self.kept_as
        )
        write_model_file(path, facts.model_dump_json(), {} if self.kept_as else self.arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` wrote. A model in shares needs `Client.load` to predict."""
        description, arrays = read_model_file(path)
        try:
            facts = _Metadata.model_validate_json(description)
            learner = read_learner(facts.training)
        except ValidationError:
            raise damaged(path) from None
        learner.check()
        layout = {} if facts.kept_as else learner.layout
        encoding = facts.encoding
        if (
            {name: array.shape for name, array in arrays.items()} != layout
            or (len(encoding.features), len(encoding.outputs)) != (learner.features, learner.outputs)
            or not all(np.isfinite(array).all() for array in arrays.values())
        ):
            raise damaged(path)
        parameters = None if facts.kept_as else learner.pack_arrays(arrays)
        return cls(learner, encoding, facts.report, parameters, facts.kept_as)


def clipped(learner: Learner, features: np.ndarray) -> np.ndarray:
    """Return encoded rows as the learner takes them."""
    return features.clip(-learner.input_limit, learner.input_limit)


def check_for_shares(features: np.ndarray, encoding: Encoding, sheet: Sheet) -> None:
    """Refuse rows that are too far out for a model in shares, naming the first such cell."""
    is_far = np.abs(features) > QUERY_BOUND
    if is_far.any():
        feature = int(is_far.any(0).argmax())
        cell = sheet.describe_first(sheet.find(encoding.features[feature]), is_far[:, feature])
        raise InputError(
            f"{cell} is over {QUERY_BOUND:g} standard deviations from the training rows, too far for a model in "
            "shares.",
            remedy="Correct or remove the row.",
        )
