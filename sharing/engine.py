"""The interface between a program and its arithmetic, and the engine that implements it in floating point.

A program hands the engine pure functions of arrays, and holds their results as `Stored` values. The same program then
runs on floats, as a worker and as the dealer.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from ..schemas.errors import InputError, RangeError
from ..schemas.wording import phrase
from .noise import DiscreteGaussian
from .ring import SEED_BYTES, WORD, Masked, Shared, Stream, decode, encode
from .tracing.circuits import STORED_LIMIT

_BLOCK_CELLS = 1 << 20

Stored = np.ndarray | Shared | Masked
"""An array between circuits. A program may index and reshape it, and must leave arithmetic to `Engine.run`."""

Values = dict[str, Stored]
OnRelease = Callable[[int, dict[str, np.ndarray], bool], None]
"""Is given the step, the released values, and whether they are the job's last."""


class Engine(Protocol):
    """What a program can do with secrets. Each engine takes only the kind of `Stored` value that it made."""

    noise_sources: int
    """How many parties each add a whole draw of the noise."""

    def run(self, function: Callable[..., Mapping[str, Any]], *arguments: Any) -> Values:
        """Call a pure function of arrays. On shares it is traced once for each set of shapes."""
        ...

    def expect_runs(self, count: int) -> None:
        """Say how often the next function will run, so that the engine need not wait to see if compiling it pays."""
        ...

    def constant(self, values: np.ndarray) -> Stored:
        """Store public numbers, as the starting value of something secret."""
        ...

    def join(self, parts: Sequence[Any], axis: int, bound: float | None = None) -> Stored:
        """Concatenate stored values. A caller that gives a bound vouches for it."""
        ...

    def merge(self, blocks: Sequence[Any]) -> Stored:
        """Join blocks of rows into a value that checkpoints save whole. So the blocks need not stay in memory."""
        ...

    def for_reuse(self, rows: Any) -> Stored:
        """Return the same rows in a form that spares every later circuit their opening.

        It uses `rows` up, and comes before `begin_checkpoints`, so that each attempt draws a new mask.
        """
        ...

    def bit_table(self, function: Callable[..., Mapping[str, Any]], rows: Any, *arguments: Any, columns: int) -> Any:
        """Return a table of bits that functions can take as an argument of their own. See `histograms.py`.

        function(a block of the rows, *arguments) gives the block's "bits". The table is too large for a checkpoint, so
        a resumed job makes it again.
        """
        ...

    def sorted_places(self, keys: Sequence[Any]) -> Stored:
        """Return each row's place when the last axis is sorted by the first key, then the next. See `sorting.py`."""
        ...

    def move_rows(self, places: Any, table: Any, backwards: bool) -> Stored:
        """Move each row of a table to its place, or fetch it from there. See `sorting.py`."""
        ...

    def begin_checkpoints(self) -> None:
        """From here on, save what is computed now and then, so that a job that resumes can skip it."""
        ...

    def decide(self, bit: Any) -> bool:
        """Tell every server one bit, such as whether to stop."""
        ...

    def add_noise(self, values: Any, deviation: int) -> Stored:
        """Return the values in whole last places, plus a discrete Gaussian of this many from each source."""
        ...

    def commit(self) -> None:
        """Settle on the values computed so far as the job's only answer. Any later attempt releases the same."""
        ...

    def keep(self, values: Any) -> None:
        """Leave a model with the workers, in shares."""
        ...

    def release(self, step: int, values: Mapping[str, Any], final: bool = False) -> None:
        """Send values to the job's submitter, unless a range check has failed."""
        ...


def storable(values: Any) -> np.ndarray:
    """Return values as floats, after the range check that all stored values must pass."""
    array = np.asarray(values, np.float64)
    if not (np.abs(array) <= STORED_LIMIT).all():
        raise RangeError("A value left its range.")
    return array


class PlainEngine:
    """The `Engine` that computes in floating point, on the user's own machine."""

    noise_sources = 1

    def __init__(self, on_release: OnRelease = lambda *_: None) -> None:
        self._on_release = on_release
        self._noise = DiscreteGaussian(Stream(os.urandom(SEED_BYTES)))

    def run(self, function: Callable[..., Mapping[str, Any]], *arguments: Any) -> Values:
        return {name: storable(value) for name, value in function(*arguments).items()}

    def expect_runs(self, count: int) -> None:
        pass

    def constant(self, values: np.ndarray) -> np.ndarray:
        return storable(values)

    def join(self, parts: Sequence[np.ndarray], axis: int, bound: float | None = None) -> np.ndarray:
        return np.concatenate(parts, axis)

    def merge(self, blocks: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(blocks)

    def for_reuse(self, rows: np.ndarray) -> np.ndarray:
        return rows

    def bit_table(
        self, function: Callable[..., Mapping[str, Any]], rows: np.ndarray, *arguments: np.ndarray, columns: int
    ) -> np.ndarray:
        table = np.empty((len(rows), columns), np.float32)
        step = max(1, _BLOCK_CELLS // columns)
        for start in range(0, len(rows), step):
            table[start : start + step] = function(rows[start : start + step], *arguments)["bits"]
        return table

    def sorted_places(self, keys: Sequence[np.ndarray]) -> np.ndarray:
        return np.lexsort(keys[::-1]).argsort().astype(np.float64)

    def move_rows(self, places: np.ndarray, table: np.ndarray, backwards: bool) -> np.ndarray:
        sources = places.astype(np.intp) if backwards else places.argsort()
        further_axes = (1,) * (table.ndim - places.ndim)
        return np.take_along_axis(table, sources.reshape(*places.shape, *further_axes), places.ndim - 1)

    def begin_checkpoints(self) -> None:
        pass

    def decide(self, bit: np.ndarray) -> bool:
        return bool(bit.item())

    def add_noise(self, values: np.ndarray, deviation: int) -> np.ndarray:
        # The sum is one of whole numbers, since the last bits of a sum of floats would show the summands.
        noise = self._noise.draw(deviation, values.size).view(WORD).reshape(values.shape)
        return decode(encode(values) + noise)

    def commit(self) -> None:
        pass

    def keep(self, values: np.ndarray) -> None:
        raise InputError(phrase("{keep_shared} needs the secure protocol."), field="keep_shared")

    def release(self, step: int, values: Mapping[str, np.ndarray], final: bool = False) -> None:
        self._on_release(step, dict(values), final)
