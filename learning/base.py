"""What every learner is: a state, and a step from one state to the next.

Arrays have two leading axes, folds and copies, so that many models cost the rounds of one.
A batch of rows is [folds, 1, rows, columns] and parameters are [folds, copies, count].
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..schemas.jobs import Training
from ..sharing import ops
from ..sharing.engine import Stored, Values
from ..sharing.ops import Array
from ..sharing.ring import Shape
from .data import Data

State = dict[str, Array]


@dataclass(frozen=True)
class Learner(ABC):
    """Methods that take `Array`s are traced on shares, so they must not branch on a value."""

    training: Training

    limit: ClassVar[float] = 64.0
    """On standardised data, only a diverging run has a parameter this large."""
    remedy: ClassVar[str] = "Lower --learning-rate, and check the table for extreme values."

    @property
    @abstractmethod
    def layout(self) -> dict[str, Shape]:
        """The named arrays that lie end to end in the parameters."""

    @property
    @abstractmethod
    def work_a_row(self) -> int:
        """What one model's step costs for each row, counted in sigmoids."""

    @property
    def rows_a_block(self) -> int:
        """How many rows to score at once. Small models take many, which saves rounds."""
        return max(self.training.batch_size, 30_000 // self.work_a_row)

    @abstractmethod
    def start(self, data: Data, copies: int, random: np.random.RandomState) -> Stored:
        """The first parameters."""

    def fresh_state(self, data: Data, parameters: Array) -> Values:
        return {"parameters": parameters}

    @abstractmethod
    def schedule(self, step: int, steps: int, batch_size: int) -> dict[str, np.ndarray | float]:
        """The public numbers of one step."""

    @abstractmethod
    def step(self, state: State, rows: Array, schedule: dict[str, Array]) -> State:
        """The next state, and as "loss" the batch's summed loss."""

    @abstractmethod
    def answer(self, parameters: Array, x: Array) -> Array:
        """For each row: a score for each class, or its value."""

    @abstractmethod
    def losses(self, answers: Array, y: Array) -> Array:
        """Each row's loss."""

    def columns(self, rows: Array) -> tuple[Array, Array]:
        return rows[..., : self.training.features], rows[..., self.training.features :]

    def unpack(self, parameters: Array) -> dict[str, Array]:
        arrays, end = {}, 0
        for name, shape in self.layout.items():
            piece = parameters[..., end : (end := end + math.prod(shape))]
            arrays[name] = piece.reshape(*parameters.shape[:-1], *shape)
        return arrays

    def pack(self, arrays: dict[str, Array]) -> Array:
        flat = []
        for name, shape in self.layout.items():
            flat.append(arrays[name].reshape(*arrays[name].shape[: -len(shape)], math.prod(shape)))
        return ops.concatenate(flat)
