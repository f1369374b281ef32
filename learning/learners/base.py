"""What every learner is: a state, and a step from one state to the next.

Arrays have two leading axes, folds and copies, so that many models cost the rounds of one.
A batch of rows is [folds, 1, rows, columns] and parameters are [folds, copies, count].
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ...schemas.jobs import Training
from ...sharing import ops
from ...sharing.engine import Stored, Values
from ...sharing.ops import Array
from ...sharing.ring import Shape
from ..training.folds import Folds

State = dict[str, Array]
Schedule = dict[str, Any]

_BLOCK_WORK = 30_000
_TIE = 2.0**-14


@dataclass(frozen=True)
class Learner(ABC):
    """Methods that take `Array`s are traced on shares, so they must not branch on a value."""

    training: Training

    remedy: ClassVar[str] = "Lower --learning-rate, and check the table for extreme values."

    @property
    def limit(self) -> float:
        """On standardised data, only a diverging run has a parameter this large. A swarm's strays get room."""
        return 512.0 if self.training.search else 64.0

    @property
    def fence(self) -> float:
        """A swarm keeps its particles within this, because one that left the range would fail the job for all."""
        return 16.0

    @property
    def reach(self) -> float:
        """An input beyond this counts as this when the model predicts."""
        return math.inf

    @property
    @abstractmethod
    def layout(self) -> dict[str, Shape]:
        """The named arrays that lie end to end in the parameters."""

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.layout.values()))

    @property
    @abstractmethod
    def work_a_row(self) -> int:
        """What one model's step costs for each row, counted in sigmoids."""

    def rows_a_block(self, models: int) -> int:
        """How many rows to score at once. Small models take many, which saves rounds."""
        return max(self.training.batch_size, _BLOCK_WORK // (models * self.work_a_row))

    @abstractmethod
    def start(self, data: Folds, copies: int, random: np.random.RandomState) -> Stored:
        """The first parameters."""

    def fresh_state(self, data: Folds, parameters: Stored) -> Values:
        return {"parameters": parameters}

    @abstractmethod
    def schedule(self, step: int, steps: int, batch_size: int) -> Schedule:
        """The public numbers of one step."""

    @abstractmethod
    def step(self, state: State, rows: Array, schedule: State) -> State:
        """What changes in the state, and as "loss" the batch's summed loss."""

    @abstractmethod
    def answer(self, parameters: Array, x: Array) -> Array:
        """For each row: its value, or a score for each class or cluster, of which the highest wins."""

    @abstractmethod
    def judge(self, parameters: Array, x: Array, y: Array) -> State:
        """For each row: its "loss", and whatever else is summed for the metrics. All are [..., rows, n]."""

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Each class's sigmoid, scaled to add up to one."""
        logarithms = -np.logaddexp(0, -scores)
        shares = np.exp(logarithms - logarithms.max(-1, keepdims=True))
        return shares / shares.sum(-1, keepdims=True)

    def against_targets(self, answers: Array, errors: Array, y: Array) -> State:
        """`judge` for a learner with a target."""
        verdict = {"loss": squared_length(errors), "sums": y, "squares": squared_length(y)}
        if self.training.task == "classification":
            lead = (answers * y).sum(-1, keepdims=True) - answers + y - _TIE
            beaten_by = ops.negative(lead).sum(-1, keepdims=True)
            verdict["correct"] = ops.lookup(np.arange(y.shape[-1] + 1) == 0, beaten_by)
        return verdict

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


def squared_length(vectors: Array) -> Array:
    return (vectors * vectors).sum(-1, keepdims=True)
