"""What a training run needs from its arithmetic, and the version of that in floating point."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from ..schemas.errors import InputError, RangeError
from .tracing.circuits import STORED_LIMIT

Stored = Any
"""An array between circuits: numpy's under the plain engine, and a `Shared` or `Masked` under the others.
Only its shape and indexing are open to a learner."""

Values = dict[str, Stored]


class Engine(Protocol):
    def run(self, function: Callable[..., Mapping[str, Any]], *arguments: Any) -> Values:
        """Call a pure function of arrays. On shares it is traced once for each set of shapes."""
        ...

    def constant(self, values: np.ndarray) -> Stored:
        """Public numbers, as the starting value of something secret."""
        ...

    def join(self, parts: Sequence[Stored], axis: int, bound: float | None = None) -> Stored:
        """Concatenate. A caller that gives a bound vouches for it."""
        ...

    def for_reuse(self, rows: Stored) -> Stored:
        """The same rows, in a form that spares every later circuit their opening.

        It uses `rows` up, and comes before `begin_checkpoints`, so that each attempt draws a new mask.
        """
        ...

    def begin_checkpoints(self) -> None:
        """What is computed from here on is saved now and then, and skipped by a job that resumes."""
        ...

    def decide(self, bit: Stored) -> bool:
        """Tell every server one bit, such as whether to stop."""
        ...

    def keep(self, values: Stored) -> None:
        """Leave a model with the workers, in shares."""
        ...

    def release(self, step: int, values: Values, final: bool = False) -> None:
        """Send values to the job's submitter, unless a range guard has failed."""
        ...


def storable(values: Any) -> np.ndarray:
    array = np.asarray(values, np.float64)
    if not (np.abs(array) <= STORED_LIMIT).all():
        raise RangeError("A value left its range.")
    return array


class PlainEngine:
    def __init__(self, on_release: Callable[[int, Values, bool], None] = lambda *_: None) -> None:
        self._on_release = on_release

    def run(self, function: Callable[..., Mapping[str, Any]], *arguments: Any) -> Values:
        return {name: storable(value) for name, value in function(*arguments).items()}

    def constant(self, values: np.ndarray) -> Stored:
        return storable(values)

    def join(self, parts: Sequence[Stored], axis: int, bound: float | None = None) -> Stored:
        return np.concatenate(parts, axis)

    def for_reuse(self, rows: Stored) -> Stored:
        return rows

    def begin_checkpoints(self) -> None:
        pass

    def decide(self, bit: Stored) -> bool:
        return bool(bit.item())

    def keep(self, values: Stored) -> None:
        raise InputError("--keep-shared needs the secure protocol.")

    def release(self, step: int, values: Values, final: bool = False) -> None:
        self._on_release(step, values, final)
