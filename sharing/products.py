"""Matrix products modulo 2^64.

Integers get no BLAS, and numpy's own loops are slow. So for large products LLVM compiles a kernel for this processor,
which computes the result in tiles of 4 by 4 words.
"""

import ctypes
import math
from collections.abc import Callable
from functools import cache

import numpy as np

from .ring import WORD, Shape

_TILE = 4
_FOUR_WORDS = np.dtype((np.void, _TILE * WORD.itemsize))
_WORTH_A_CALL = 20_000  # multiplications in one product
_WORTH_COMPILING = 200_000  # multiplications in a stack of products
_MIN_EINSUM_INNER = 16  # on long inner axes einsum vectorises, and on short ones it only adds overhead


def matmul(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return left @ right, by whichever way is fastest for these shapes."""
    rows, inner = left.shape[-2:]
    columns = right.shape[-1]
    large = rows * inner * columns >= _WORTH_A_CALL and max(left.size * columns, right.size * rows) >= _WORTH_COMPILING
    if large and min(rows, columns) >= _TILE:
        return _by_tiles(left, right)
    if inner < _MIN_EINSUM_INNER:
        return left @ right
    if columns == 1:
        return np.einsum("...ik,...kj->...ij", left, right)
    return np.einsum("...ik,...jk->...ij", np.ascontiguousarray(left), np.ascontiguousarray(right.mT))


def _by_tiles(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return left @ right from the compiled kernel."""
    rows, inner = left.shape[-2:]
    columns = right.shape[-1]
    # The kernel checks nothing.
    if right.shape[-2] != inner or not left.dtype == right.dtype == WORD:
        raise ValueError("these are not two matrices of words that fit each other")
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    lefts = _strips(left.mT)
    rights = _strips(right)
    tiles_down = lefts.shape[-3]
    tiles_across = rights.shape[-3]
    products = np.empty((*stack, tiles_down * _TILE, tiles_across * _TILE), WORD)
    calls = zip(_addresses(products, 2, stack), _addresses(lefts, 3, stack), _addresses(rights, 3, stack), strict=True)
    for addresses in calls:
        _kernel()(*addresses, tiles_down, tiles_across, inner)
    return products[..., :rows, :columns]


def _strips(matrix: np.ndarray) -> np.ndarray:
    """Return the columns by fours as [..., strip, row, 4], the order in which the kernel reads them."""
    *stack, rows, columns = matrix.shape
    whole, rest = divmod(columns, _TILE)
    strips = np.empty((*stack, math.ceil(columns / _TILE), rows, _TILE), WORD)
    source = matrix[..., : columns - rest].reshape(*stack, rows, whole, _TILE)
    target = strips[..., :whole, :, :]
    if source.strides[-1] == WORD.itemsize:  # numpy copies one long item much faster than four short ones
        source = source.view(_FOUR_WORDS)
        target = target.view(_FOUR_WORDS)
    target[...] = source.swapaxes(-3, -2)
    if rest:  # what the padding holds reaches only products that are cut off
        strips[..., whole, :, :rest] = matrix[..., columns - rest :]
    return strips


def _addresses(array: np.ndarray, own_axes: int, stack: Shape) -> list[int]:
    """Return the address of a contiguous array's matrix for each place in the stack."""
    first = array.ctypes.data
    if math.prod(stack) == 1:
        return [first]
    own_stack = array.shape[:-own_axes]
    offsets = np.arange(0, array.nbytes, array.nbytes // math.prod(own_stack)).reshape(own_stack)
    return [first + offset for offset in np.broadcast_to(offsets, stack).reshape(-1).tolist()]


def _for_each_row(lines: str) -> str:
    """Repeat assembly text for each row of a tile, with the row's number in place of #."""
    return "".join(lines.replace("#", str(row)) for row in range(_TILE))


# Most processors multiply only 32-bit halves at speed. Modulo 2^64, a product is that of the low halves plus 2^32 times
# the two crossed products, and of those the low 32 bits suffice. So each row of a tile keeps two sums.
_SUMS = """
  %low# = phi <4 x i64> [zeroinitializer, %tile], [%next.low#, %term]
  %crossed# = phi <8 x i32> [zeroinitializer, %tile], [%next.crossed#, %term]"""
_ADD_TERM = """
  %a.at# = getelementptr [4 x i64], ptr %left.strip, i64 %k, i64 #
  %a.word# = load i64, ptr %a.at#
  %a.first# = insertelement <4 x i64> poison, i64 %a.word#, i64 0
  %a# = shufflevector <4 x i64> %a.first#, <4 x i64> poison, <4 x i32> zeroinitializer
  %a.low# = and <4 x i64> %a#, splat (i64 4294967295)
  %a.halves# = bitcast <4 x i64> %a# to <8 x i32>
  %low.term# = mul <4 x i64> %a.low#, %b.low
  %crossed.term# = mul <8 x i32> %a.halves#, %b.swapped
  %next.low# = add <4 x i64> %low#, %low.term#
  %next.crossed# = add <8 x i32> %crossed#, %crossed.term#"""
_STORE = """
  %pairs# = bitcast <8 x i32> %next.crossed# to <4 x i64>
  %one# = shl <4 x i64> %pairs#, splat (i64 32)
  %other# = and <4 x i64> %pairs#, splat (i64 -4294967296)
  %high# = add <4 x i64> %one#, %other#
  %total# = add <4 x i64> %next.low#, %high#
  %offset# = mul i64 %across, #
  %total.at# = getelementptr [4 x i64], ptr %corner, i64 %offset#
  store <4 x i64> %total#, ptr %total.at#, align 8"""
_SOURCE = f"""
define void @multiply(ptr %out, ptr %left, ptr %right, i64 %down, i64 %across, i64 %inner) {{
start:
  %tiles = mul i64 %down, %across
  br label %tile
tile:
  %t = phi i64 [0, %start], [%next.t, %store]
  %i = udiv i64 %t, %across
  %j = urem i64 %t, %across
  %left.offset = mul i64 %i, %inner
  %left.strip = getelementptr [4 x i64], ptr %left, i64 %left.offset
  %right.offset = mul i64 %j, %inner
  %right.strip = getelementptr [4 x i64], ptr %right, i64 %right.offset
  br label %term
term:
  %k = phi i64 [0, %tile], [%next.k, %term]{_for_each_row(_SUMS)}
  %b.at = getelementptr [4 x i64], ptr %right.strip, i64 %k
  %b = load <4 x i64>, ptr %b.at, align 8
  %b.low = and <4 x i64> %b, splat (i64 4294967295)
  %b.halves = bitcast <4 x i64> %b to <8 x i32>
  %b.swapped = shufflevector <8 x i32> %b.halves, <8 x i32> poison,
    <8 x i32> <i32 1, i32 0, i32 3, i32 2, i32 5, i32 4, i32 7, i32 6>{_for_each_row(_ADD_TERM)}
  %next.k = add i64 %k, 1
  %more.terms = icmp ult i64 %next.k, %inner
  br i1 %more.terms, label %term, label %store
store:
  %band = mul i64 %i, %across
  %band.start = getelementptr [16 x i64], ptr %out, i64 %band
  %corner = getelementptr [4 x i64], ptr %band.start, i64 %j{_for_each_row(_STORE)}
  %next.t = add i64 %t, 1
  %more.tiles = icmp ult i64 %next.t, %tiles
  br i1 %more.tiles, label %tile, label %done
done:
  ret void
}}
"""


@cache
def _kernel() -> Callable[..., None]:
    """Compile the kernel, at its first use."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    processor = llvm.get_host_cpu_name()
    features = llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(processor, features)
    compiler = llvm.create_mcjit_compiler(llvm.parse_assembly(_SOURCE), machine)
    compiler.finalize_object()
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 3)
    kernel = signature(compiler.get_function_address("multiply"))
    vars(kernel)["compiler"] = compiler  # the machine code lives only as long as its compiler
    return kernel
