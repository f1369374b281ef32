"""What a worker and the dealer keep of a table of bits B, which the workers have opened as C = B + R modulo 2^32.

A worker keeps C. It draws its share of R again from a seed whenever it needs it, which halves its memory. The dealer
keeps R. All keep the lowest bits a second time, packed by column, since B is C XOR R there.

The table is padded with rows and columns of zeros, to the shape that the kernel takes.
"""

import threading
from collections.abc import Callable, Iterator
from weakref import WeakValueDictionary

import numpy as np

from ..compiling.half_products import LANES, add_product
from ..ring import HALF_WORD, Shape, Stream

ROW_STEP = 8
"""Blocks of rows are multiples of this, so that their bits fill whole bytes."""

_REDRAWN_BYTES = 256 << 10

_opened_by_name: WeakValueDictionary[bytes, np.ndarray] = WeakValueDictionary()
"""C is the same at every worker, so those that share a process keep it once."""
_lock = threading.Lock()


def padded_shape(rows: int, columns: int) -> tuple[int, int]:
    """Return the shape in which a table is kept."""
    return rows + -rows % ROW_STEP, columns + -columns % LANES


def row_blocks(shape: Shape, max_cells: int) -> Iterator[slice]:
    """Cut the rows of a padded table into blocks."""
    rows, columns = shape
    step = max(1, max_cells // columns // ROW_STEP) * ROW_STEP
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


class _LowBits:
    """The lowest bit of each cell of a matrix."""

    def __init__(self, shape: Shape) -> None:
        rows, columns = shape
        self._by_column = np.empty((columns, rows // ROW_STEP), np.uint8)

    def put(self, rows: slice, cells: np.ndarray) -> None:
        packed = np.packbits(cells.astype(np.uint8) & 1, axis=0)
        self._by_column[:, rows.start // ROW_STEP : rows.stop // ROW_STEP] = packed.T

    def times(self, selectors: np.ndarray) -> np.ndarray:
        """Return, for each line of `selectors`, the XOR of the columns at which it is odd, as packed bits."""
        # Every column is read, so that the time says nothing of a share.
        masks = (selectors & 1).astype(np.uint8) * np.uint8(255)
        columns = self._by_column[: selectors.shape[-1]]
        return np.stack([np.bitwise_xor.reduce(columns & each[:, None]) for each in masks])


def _as_factors(values: np.ndarray, rows: int) -> np.ndarray:
    """Return [..., rows] as a matrix that the kernel takes."""
    lines = values.reshape(-1, values.shape[-1])
    padding = [(0, len(lines) % 2), (0, rows - lines.shape[1])]
    return np.pad(lines, padding) if np.any(padding) else np.ascontiguousarray(lines)


def _unpadded(sums: np.ndarray, values: np.ndarray, columns: int) -> np.ndarray:
    return sums[: values.size // values.shape[-1], :columns].reshape(*values.shape[:-1], columns)


class WorkerBits:
    """A worker's part."""

    def __init__(self, shape: Shape, columns: int, name: bytes, new_mask_stream: Callable[[], Stream]) -> None:
        """All workers give the table one `name`. `new_mask_stream` gives a share of R, each time from its start."""
        self._columns = columns
        self._new_mask_stream = new_mask_stream
        with _lock:
            self._opened = _opened_by_name.setdefault(name, np.empty(shape, HALF_WORD))
        self._opened_bits = _LowBits(shape)
        self._mask_bits = _LowBits(shape)

    def put(self, rows: slice, opened: np.ndarray, mask_share: np.ndarray) -> None:
        """Keep a block of C."""
        self._opened[rows] = opened
        self._opened_bits.put(rows, opened)
        self._mask_bits.put(rows, mask_share)

    def sums(self, share: np.ndarray, opened: np.ndarray) -> np.ndarray:
        """Return [V] C - D [R], for values V with the opening D = V + S. That is a share of V B - S R."""
        rows, columns = self._opened.shape
        factors = _as_factors(opened, rows)
        sums = np.zeros((len(factors), columns), HALF_WORD)
        stream = self._new_mask_stream()
        blocks = list(row_blocks(self._opened.shape, _REDRAWN_BYTES // HALF_WORD.itemsize))
        scratch = np.empty((blocks[0].stop, columns), HALF_WORD)
        for block in blocks:
            mask_share = scratch[: block.stop - block.start]
            stream.fill(mask_share.reshape(-1))
            add_product(sums, factors[:, block], mask_share)
        np.negative(sums, sums)
        add_product(sums, _as_factors(share, rows), self._opened)
        return _unpadded(sums, share, self._columns)

    def picked(self, share: np.ndarray, opened: np.ndarray) -> np.ndarray:
        """Return the same modulo 2, and along the other axis: an XOR share of the chosen columns, and of R S."""
        return self._opened_bits.times(share) ^ self._mask_bits.times(opened)


class DealerBits:
    """The dealer's part."""

    def __init__(self, shape: Shape, columns: int) -> None:
        self._columns = columns
        self._mask = np.empty(shape, HALF_WORD)
        self._mask_bits = _LowBits(shape)

    def put(self, rows: slice, mask: np.ndarray) -> None:
        """Keep a block of R."""
        self._mask[rows] = mask
        self._mask_bits.put(rows, mask)

    def sums(self, mask: np.ndarray) -> np.ndarray:
        """Return S R."""
        rows, columns = self._mask.shape
        factors = _as_factors(mask, rows)
        sums = np.zeros((len(factors), columns), HALF_WORD)
        add_product(sums, factors, self._mask)
        return _unpadded(sums, mask, self._columns)

    def picked(self, mask: np.ndarray) -> np.ndarray:
        """Return R S modulo 2, as packed bits."""
        return self._mask_bits.times(mask)
