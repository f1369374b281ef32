"""Tries to rebuild the rows from what a group of parties sees under the secure protocol.

It knows nothing of the learner. It takes every opened array that has an axis as long as the batch, removes the masks
that the group knows, and looks among all those columns for one that follows a feature. It may see the true rows of the
first half of the steps to choose, and is judged on the second half.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...learning.learners.base import Learner
from ...learning.privacy.gate import Gate
from ...learning.training.folds import Folds
from ...learning.training.loop import train
from ...schemas.jobs import ReleasePolicy
from ...sharing.engine import PlainEngine, Values
from ...sharing.ring import WORD, decode
from .recording import Recording


class Guess(NamedTuple):
    """Rebuilt rows, up to a factor and a shift for each column, beside the true ones."""

    rows: np.ndarray
    truth: np.ndarray


class GroupView(NamedTuple):
    """A job's openings, less the masks that a group of parties knows."""

    columns: np.ndarray
    """[steps, rows, columns]: the words of each training step that have one entry for each row of its batch."""
    masked: bytes
    """All the words, which should look uniform."""


def _is_step(outputs: Iterable[str]) -> bool:
    """Say whether these are a training step's outputs. No other circuit has both."""
    return {"loss", "parameters"} <= set(outputs)


class _BatchNotingEngine(PlainEngine):
    """Trains in floats, and keeps the rows of each step."""

    def __init__(self) -> None:
        super().__init__()
        self.batches: list[np.ndarray] = []

    def run(self, function: Callable[..., Mapping[str, Any]], *arguments: Any) -> Values:
        outputs = super().run(function, *arguments)
        if _is_step(outputs):
            _state, _loss, rows, _schedule = arguments
            self.batches.append(rows[0, 0])
        return outputs


def true_batches(learner: Learner, matrix: np.ndarray) -> np.ndarray:
    """Return each step's features as [steps, rows, features]. Which rows a step takes is public."""
    engine = _BatchNotingEngine()
    rows = Folds(engine, matrix, [np.arange(len(matrix))])
    train(Gate(engine, ReleasePolicy()), learner, rows, None, {})
    return np.array(engine.batches)[..., : learner.features]


def view_of(recording: Recording, group: Sequence[str]) -> GroupView:
    """Return what a group makes of the job's openings."""
    batch_size = recording.model.learner.batch_size
    steps = []
    masked = []
    for outline, unmasked in zip(recording.circuits, recording.unmasked(group), strict=True):
        arrays = [each.words for each in unmasked if each.opened.dtype == WORD]
        masked += [array.tobytes() for array in arrays]
        if _is_step(outline.outputs):
            columns = [by_row(array, batch_size) for array in arrays if batch_size in array.shape]
            steps.append(np.concatenate(columns, axis=1))
    return GroupView(np.array(steps), b"".join(masked))


def by_row(array: np.ndarray, batch_size: int) -> np.ndarray:
    """Return an array that has an axis of this length as [rows, columns]."""
    return np.moveaxis(array, array.shape.index(batch_size), 0).reshape(batch_size, -1)


def best_guess(words: np.ndarray, truth: np.ndarray) -> Guess:
    """Choose for each feature the column that fits it best on the first steps, and return those of the later steps."""
    # Differences within a step take off any public offset.
    chosen_on, tested_on = _centred_halves(decode(words - words[:, :1]))
    known, hidden = _centred_halves(truth)
    spreads = chosen_on.std(0)
    standardised = (chosen_on - chosen_on.mean(0)) / np.where(spreads, spreads, np.inf)
    fits = (known - known.mean(0)).T @ standardised
    return Guess(tested_on[:, np.abs(fits).argmax(1)], hidden)


def _centred_halves(steps: np.ndarray) -> list[np.ndarray]:
    """Centre each step's columns, and return the first and the second half of all rows."""
    centred = steps - steps.mean(1, keepdims=True)
    return np.array_split(centred.reshape(-1, centred.shape[-1]), 2)


def guesses(recording: Recording, group: Sequence[str], view: GroupView, matrix: np.ndarray) -> dict[str, Guess]:
    """Return a group's guess at the rows by each method."""
    learner = recording.model.learner
    truth = true_batches(learner, matrix)
    found = {
        "opened values": best_guess(view.columns, truth),
        "differences between steps": best_guess(np.diff(view.columns, axis=0), np.diff(truth, axis=0)),
    }
    shares = [share for party in group for share in recording.chunks(party)]
    if shares:
        total = decode(np.sum(shares, axis=0))
        found["stored shares"] = Guess(total[:, : learner.features], matrix[:, : learner.features])
    return found
