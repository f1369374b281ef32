"""Products of a few long rows with a large table, modulo 2^32.

The table may be far larger than the caches. So it is read once, from top to bottom, and never copied.
"""

from functools import cache

import numpy as np
from llvmlite import ir

from ..ring import HALF_WORD
from .machine import I32, I64, POINTER, MachineCode, Value, Writer, can_compile, compiled

LANES = 8
"""A table's width must be a multiple of this."""
ROWS_AT_ONCE = 4
"""Its height must be a multiple of this."""

_SUMS_AT_ONCE = 2
_STRIP_BYTES = 128 << 10  # stays in the second cache while all factors go over it
_VECTOR = ir.VectorType(I32, LANES)


def add_product(sums: np.ndarray, factors: np.ndarray, table: np.ndarray) -> None:
    """Add factors @ table to `sums`, whose height must be even. The rows of `factors` may lie apart."""
    height, width = table.shape
    # The kernel checks nothing.
    fits = sums.shape == (len(factors), width) and factors.shape[1] == height
    is_aligned = not (width % LANES or height % ROWS_AT_ONCE or len(sums) % _SUMS_AT_ONCE)
    is_dense = sums.flags.c_contiguous and table.flags.c_contiguous and factors[0].flags.c_contiguous
    if not (
        fits and is_aligned and is_dense and table.size and sums.dtype == factors.dtype == table.dtype == HALF_WORD
    ):
        raise ValueError("these are not three matrices of half words that fit each other")
    if not can_compile():
        sums += factors @ table
        return
    strip = max(1, _STRIP_BYTES // table[:ROWS_AT_ONCE].nbytes) * ROWS_AT_ONCE
    sizes = [len(sums), height, width, factors.strides[0] // HALF_WORD.itemsize, strip]
    _kernel().bound([*sizes, sums, factors, table], work=len(sums) * table.size)()


@cache
def _kernel() -> MachineCode:
    module = ir.Module()
    _HalfProductWriter(module, "add_product").write()
    return compiled(module, ["add_product"])[0]


class _HalfProductWriter(Writer):
    """Writes the kernel. It adds multiples of four rows of the table to two rows of the sums at a time."""

    def write(self) -> None:
        count, height, self._width, self._factors_stride, strip = (self.argument() for _ in range(5))
        self._sums, self._factors, self._table = (self.argument(POINTER) for _ in range(3))
        with self.loop(height, strip) as strips:
            strip_height = self.lower(strip, self.sub(height, strips.index))
            with self.loop(count, _SUMS_AT_ONCE) as pairs, self.loop(strip_height, ROWS_AT_ONCE) as down:
                self._add_rows(pairs.index, self.add(strips.index, down.index))
        self.ret_void()

    def _add_rows(self, first_sum: Value, first_row: Value) -> None:
        sums = [self.add(first_sum, I64(number)) for number in range(_SUMS_AT_ONCE)]
        rows = [self.add(first_row, I64(number)) for number in range(ROWS_AT_ONCE)]
        factors = [[self._factor(each, row) for row in rows] for each in sums]
        row_starts = [self._row(self._table, row, self._width) for row in rows]
        sum_starts = [self._row(self._sums, each, self._width) for each in sums]
        with self.loop(self._width, LANES) as across:
            cells = [self.load(self.at(start, I32, across.index), typ=_VECTOR, align=4) for start in row_starts]
            for start, own_factors in zip(sum_starts, factors, strict=True):
                place = self.at(start, I32, across.index)
                total = self.load(place, typ=_VECTOR, align=4)
                for factor, cell in zip(own_factors, cells, strict=True):
                    total = self.add(total, self.mul(factor, cell))
                self.store(total, place, align=4)

    def _row(self, matrix: Value, number: Value, stride: Value) -> Value:
        return self.at(matrix, I32, self.mul(number, stride))

    def _factor(self, number: Value, row: Value) -> Value:
        place = self.at(self._row(self._factors, number, self._factors_stride), I32, row)
        return self.splat(self.load(place, typ=I32), LANES)
