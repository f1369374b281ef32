"""Matrix products modulo 2^64.

Integers get no BLAS, and numpy's own loops are slow. So one compiled kernel computes a result in tiles of 4 by 4 words,
and another takes a product with a single row or column. A very large product is split among the cores.
"""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from ..ring import WORD
from .machine import I32, I64, POINTER, MachineCode, Value, Writer, address_of, can_compile, compiled
from .memory import Allocator, Memory

_TILE = 4
_WORDS = ir.VectorType(I64, _TILE)
_HALVES = ir.VectorType(I32, 2 * _TILE)

_WORTH_COMPILING = 200_000  # multiplications
_WORTH_A_THREAD = 16_000_000


def matmul(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return left @ right, by whichever way is fastest for these shapes."""
    if max(left.size * right.shape[-1], right.size * left.shape[-2]) < _WORTH_COMPILING or not can_compile():
        return left @ right
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    product = np.empty((*stack, left.shape[-2], right.shape[-1]), WORD)
    bound_product(product, left, right, Allocator(Memory()))()
    return product


def bound_product(product: np.ndarray, left: np.ndarray, right: np.ndarray, allocator: Allocator) -> Callable[[], Any]:
    """Return a call that writes left @ right into `product`. The arrays may have any strides."""
    *stack, rows, columns = product.shape
    inner = left.shape[-1]
    # The kernels check nothing.
    fit = (left.shape[-2], *right.shape[-2:]) == (rows, inner, columns)
    if not fit or not product.dtype == left.dtype == right.dtype == WORD:
        raise ValueError("these are not two matrices of words that fit each other")
    if not product.size * inner:
        return partial(product.fill, 0)
    left = np.broadcast_to(left, (*stack, rows, inner))
    right = np.broadcast_to(right, (*stack, inner, columns))
    if rows < columns:  # the narrower side is the one that is copied whole
        product, left, right = product.mT, right.mT, left.mT
        rows, columns = columns, rows

    threads = max(1, min(os.cpu_count() or 1, product.size * inner // _WORTH_A_THREAD))
    band = math.ceil(rows / threads)
    bands = [(..., slice(start, start + band), slice(None)) for start in range(0, rows, band)]
    scratch_bytes = (math.ceil(columns / _TILE) + 1) * _TILE * inner * WORD.itemsize
    scratches = [allocator.take(scratch_bytes) for _ in bands]
    calls = [_bound_band(product[each], left[each], right, own) for each, own in zip(bands, scratches, strict=True)]
    for scratch in scratches:
        allocator.give_back(scratch)
    return calls[0] if len(calls) == 1 else partial(_in_parallel, calls)


def _bound_band(product: np.ndarray, left: np.ndarray, right: np.ndarray, scratch: np.ndarray) -> Callable[[], None]:
    matrices = (product, left, right)
    addresses = np.stack([_addresses(each) for each in matrices], axis=-1)
    strides = [stride // WORD.itemsize for each in matrices for stride in each.strides[-2:]]
    sizes = [*left.shape[-2:], right.shape[-1]]
    by_tiles, by_dots = _kernels()
    kernel = by_tiles if right.shape[-1] > 1 else by_dots
    # The kernel does not read the last arguments, which only keep the matrices alive.
    arguments = [addresses.size, addresses, *sizes, *strides, scratch, *matrices]
    return kernel.bound(arguments, work=product.size * left.shape[-1])


def _addresses(matrices: np.ndarray) -> np.ndarray:
    """Return the address of each matrix of a stack."""
    places = np.indices(matrices.shape[:-2], np.int64, sparse=True)
    offsets = sum(along_axis * stride for along_axis, stride in zip(places, matrices.strides, strict=False))
    return np.asarray(offsets + address_of(matrices), np.int64)


def _in_parallel(calls: Sequence[Callable[[], None]]) -> None:
    with ThreadPoolExecutor(len(calls)) as pool:
        for call in calls:
            pool.submit(call)


@cache
def _kernels() -> list[MachineCode]:
    module = ir.Module()
    _ProductWriter(module, "by_tiles").write(_ProductWriter.by_tiles)
    _ProductWriter(module, "by_dots").write(_ProductWriter.by_dots)
    return compiled(module, ["by_tiles", "by_dots"])


class _Matrix(NamedTuple):
    start: Value
    row_stride: Value
    column_stride: Value

    @property
    def transposed(self) -> "_Matrix":
        return _Matrix(self.start, self.column_stride, self.row_stride)


class _ProductWriter(Writer):
    """Writes a kernel. Where a tile reaches over an edge, it takes the last row or column again."""

    def write(self, multiply: Callable[["_ProductWriter", _Matrix, _Matrix, _Matrix], None]) -> None:
        address_count = self.argument()
        addresses = self.argument(POINTER)
        self._rows, self._inner, self._columns = (self.argument() for _ in range(3))
        strides = [(self.argument(), self.argument()) for _ in range(3)]
        self._scratch = self.argument(POINTER)
        with self.loop(address_count, step=3) as stack:
            places = [self.at(addresses, I64, self.add(stack.index, I64(number))) for number in range(3)]
            starts = [self.load(place, typ=POINTER) for place in places]
            multiply(self, *(_Matrix(start, *pair) for start, pair in zip(starts, strides, strict=True)))
        self.ret_void()

    def by_dots(self, product: _Matrix, left: _Matrix, right: _Matrix) -> None:
        """Multiply by one column, four rows at a time."""
        with self.loop(self._rows, _TILE) as band:
            rows = self._four_from(band.index, self._rows)
            with self.loop(self._inner, carried=[I64(0)] * _TILE) as inner:
                factor = self._word(right, inner.index, I64(0))
                terms = [self.mul(self._word(left, row, inner.index), factor) for row in rows]
                inner.carried = [*map(self.add, inner.carried, terms)]
            for row, total in zip(rows, inner.carried, strict=True):
                self.store(total, self._cell(product, row, I64(0)))

    def by_tiles(self, product: _Matrix, left: _Matrix, right: _Matrix) -> None:
        """Multiply tile by tile, from copies that lie in the order in which they are read."""

        def right_strip(first_column: Value) -> Value:
            return self.at(self._scratch, I64, self.mul(self.add(first_column, I64(_TILE)), self._inner))

        with self.loop(self._columns, _TILE) as across:
            self._copy_strip(right.transposed, self._four_from(across.index, self._columns), right_strip(across.index))
        with self.loop(self._rows, _TILE) as down:
            rows = self._four_from(down.index, self._rows)
            self._copy_strip(left, rows, self._scratch)
            with self.loop(self._columns, _TILE) as across:
                tile = self._tile(self._scratch, right_strip(across.index))
                for lane, column in enumerate(self._four_from(across.index, self._columns)):
                    for row, totals in zip(rows, tile, strict=True):
                        self.store(self.extract_element(totals, I32(lane)), self._cell(product, row, column))

    def _four_from(self, first: Value, count: Value) -> list[Value]:
        last = self.sub(count, I64(1))
        return [self.lower(self.add(first, I64(number)), last) for number in range(_TILE)]

    def _cell(self, matrix: _Matrix, row: Value, column: Value) -> Value:
        row_start = self.at(matrix.start, I64, self.mul(row, matrix.row_stride))
        return self.at(row_start, I64, self.mul(column, matrix.column_stride))

    def _word(self, matrix: _Matrix, row: Value, column: Value) -> Value:
        return self.load(self._cell(matrix, row, column), typ=I64, align=1)

    def _copy_strip(self, matrix: _Matrix, rows: list[Value], strip: Value) -> None:
        """Copy four rows, column by column."""
        with self.loop(self._inner) as inner:
            four = self.at(strip, _WORDS, inner.index)
            for lane, row in enumerate(rows):
                self.store(self._word(matrix, row, inner.index), self.at(four, I64, I64(lane)))

    def _tile(self, left_strip: Value, right_strip: Value) -> list[Value]:
        """Return the rows of one tile.

        Most processors multiply only 32-bit halves at speed. Modulo 2^64, a product is that of the low halves plus 2^32
        times the two crossed products, and of those the low 32 bits suffice. So each row keeps two sums.
        """
        low_half = _WORDS([2**32 - 1] * _TILE)
        with self.loop(self._inner, carried=[_WORDS(None), _HALVES(None)] * _TILE) as inner:
            right = self.load(self.at(right_strip, _WORDS, inner.index), typ=_WORDS, align=8)
            halves = self.bitcast(right, _HALVES)
            swapped = self.shuffle_vector(halves, halves, _HALVES([lane ^ 1 for lane in range(2 * _TILE)]))
            four = self.at(left_strip, _WORDS, inner.index)
            terms = []
            for row in range(_TILE):
                left = self.splat(self.load(self.at(four, I64, I64(row)), typ=I64), _TILE)
                terms.append(self.mul(self.and_(left, low_half), self.and_(right, low_half)))
                terms.append(self.mul(self.bitcast(left, _HALVES), swapped))
            inner.carried = [*map(self.add, inner.carried, terms)]
        rows = []
        for low, crossed in zip(inner.carried[::2], inner.carried[1::2], strict=True):
            pairs = self.bitcast(crossed, _WORDS)
            high = self.add(self.shl(pairs, _WORDS([32] * _TILE)), self.and_(pairs, self.not_(low_half)))
            rows.append(self.add(low, high))
        return rows
