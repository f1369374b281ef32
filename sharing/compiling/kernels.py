"""Compiles a list of elementwise operations into one loop, which keeps all values between them in registers.

A kernel knows neither shapes nor addresses, so circuits of any size share it. Its arguments are the number of elements,
and then the addresses that its instructions need, in their order.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from ..tracing.graph import add_all, entries_at
from .machine import I32, I64, POINTER, MachineCode, Value, Writer, compiled

LANES = 4
_MAX_CACHED = 4096

# The builder's methods for whole numbers, and for floats.
_ARITHMETIC = {
    np.add: (Writer.add, Writer.fadd),
    np.subtract: (Writer.sub, Writer.fsub),
    np.multiply: (Writer.mul, Writer.fmul),
    np.bitwise_and: (Writer.and_, None),
    np.bitwise_or: (Writer.or_, None),
    np.bitwise_xor: (Writer.xor, None),
}
_SHIFTS = (np.left_shift, np.right_shift)

FUNCTIONS = frozenset({*_ARITHMETIC, *_SHIFTS, np.negative, np.asarray, np.bitwise_count, entries_at, add_all})
"""The functions of nodes that a kernel can compute."""


class Access(Enum):
    """How a kernel gets a value or leaves a result."""

    NUMBER = auto()
    """It is part of the code."""
    SINGLE = auto()
    """One element serves for all."""
    CONTIGUOUS = auto()
    SCATTERED = auto()
    """A second array has each element's offset."""
    STORE = auto()


class Instruction(NamedTuple):
    operation: Access | Callable[..., Any]
    dtype: np.dtype
    operands: tuple[int, ...] = ()
    """The numbers of earlier instructions."""
    number: float = 0
    """The value of a `NUMBER`, or the length of a table."""


class Kernel(NamedTuple):
    """All that the code of a loop depends on."""

    lanes: int
    instructions: tuple[Instruction, ...]


_cache: OrderedDict[Kernel, MachineCode] = OrderedDict()
_lock = threading.Lock()


def machine_code(kernels: Iterable[Kernel]) -> dict[Kernel, MachineCode]:
    """Return the code of some kernels. Those that are new are compiled together."""
    wanted = dict.fromkeys(kernels)
    with _lock:
        new = {f"kernel{number}": kernel for number, kernel in enumerate(wanted) if kernel not in _cache}
        if new:
            module = ir.Module()
            for name, kernel in new.items():
                _KernelWriter(module, name, kernel.lanes).write(kernel.instructions)
            _cache.update(zip(new.values(), compiled(module, [*new]), strict=True))
        found = {kernel: _cache.pop(kernel) for kernel in wanted}
        _cache.update(found)
        while len(_cache) > _MAX_CACHED:
            _cache.popitem(last=False)
    return found


def _element_type(dtype: np.dtype) -> ir.Type:
    return ir.DoubleType() if dtype == np.float64 else ir.IntType(8 * dtype.itemsize)


class _KernelWriter(Writer):
    def __init__(self, module: ir.Module, name: str, lanes: int) -> None:
        super().__init__(module, name)
        self._lanes = lanes

    def write(self, instructions: tuple[Instruction, ...]) -> None:
        """Write the whole function. The elements must be at least as many as the lanes."""
        count = self.argument()
        prepared = [self._prepare(instruction) for instruction in instructions]
        totals = [number for number, each in enumerate(instructions) if each.operation is add_all]
        zeros = self._vector(I64)(None)
        last_start = self.sub(count, I64(self._lanes))
        with self.loop(count, self._lanes, [zeros] * len(totals)) as loop:
            # The last turn overlaps the one before it, so that no element is left over.
            start = self.lower(loop.index, last_start)
            values: list[Any] = []
            for instruction, outside in zip(instructions, prepared, strict=True):
                operands = [values[number] for number in instruction.operands]
                types = [instructions[number].dtype for number in instruction.operands]
                values.append(self._value(instruction, outside, operands, types, start))
            if totals:
                repeated = self.splat(self.sub(loop.index, start), self._lanes)
                is_new = self.icmp_signed(">=", self._vector(I64)([*range(self._lanes)]), repeated)
                summands = [self.select(is_new, values[number], zeros) for number in totals]
                loop.carried = [*map(self.add, loop.carried, summands)]
        for number, sums in zip(totals, loop.carried, strict=True):
            self.store(self.intrinsic(f"llvm.vector.reduce.add.v{self._lanes}i64", I64, sums), prepared[number][0])
        self.ret_void()

    def _vector(self, element: ir.Type) -> ir.VectorType:
        return ir.VectorType(element, self._lanes)

    def _constant(self, element: ir.Type, number: float) -> Value:
        return self._vector(element)([number] * self._lanes)

    def _prepare(self, instruction: Instruction) -> list[Value]:
        """Return what an instruction needs from before the loop."""
        element = _element_type(instruction.dtype)
        operation = instruction.operation
        if operation is Access.NUMBER:
            return [self._constant(element, instruction.number)]
        if operation is Access.SINGLE:
            return [self.splat(self.load(self.argument(POINTER), typ=element, align=1), self._lanes)]
        if operation is Access.SCATTERED:
            return [self.argument(POINTER), self.argument(POINTER)]
        if operation in (Access.CONTIGUOUS, Access.STORE, entries_at, add_all):
            return [self.argument(POINTER)]
        return []

    def _value(
        self,
        instruction: Instruction,
        outside: list[Value],
        operands: list[Value],
        types: list[np.dtype],
        start: Value,
    ) -> Value | None:
        """Write an instruction for the elements from `start` on."""
        operation, dtype, _, length = instruction
        element = _element_type(dtype)
        match operation:
            case Access.NUMBER | Access.SINGLE:
                return outside[0]
            case Access.CONTIGUOUS:
                return self._load(outside[0], element, start)
            case Access.SCATTERED:
                return self._gather(outside[0], element, lambda lane: self._offset(outside[1], start, lane))
            case Access.STORE:
                self.store(operands[0], self.at(outside[0], element, start), align=1)
                return None
        if operation is entries_at:
            indices = self._converted(operands[0], types[0], np.dtype(np.int64))
            inside = self.and_(indices, self._constant(I64, length - 1))
            return self._gather(outside[0], element, lambda lane: self.extract_element(inside, I32(lane)))
        return self._computed(operation, dtype, operands, types)

    def _computed(
        self, function: Callable[..., Any], dtype: np.dtype, operands: list[Value], types: list[np.dtype]
    ) -> Value:
        first = operands[0]
        if function in _ARITHMETIC:
            return _ARITHMETIC[function][dtype.kind == "f"](self, *operands)
        if function in _SHIFTS:
            return self._shifted(function, dtype, *operands)
        if function is np.negative:
            return self.fneg(first) if dtype.kind == "f" else self.sub(first.type(None), first)
        if function is np.bitwise_count:
            first = self.intrinsic(f"llvm.ctpop.v{self._lanes}i{8 * types[0].itemsize}", first.type, first)
        return self._converted(first, types[0], dtype)

    def _load(self, pointer: Value, element: ir.Type, start: Value) -> Value:
        return self.load(self.at(pointer, element, start), typ=self._vector(element), align=1)

    def _offset(self, offsets: Value, start: Value, lane: int) -> Value:
        return self.load(self.at(offsets, I32, self.add(start, I64(lane))), typ=I32)

    def _gather(self, pointer: Value, element: ir.Type, index_of: Callable[[int], Value]) -> Value:
        vector = self._vector(element)(None)
        for lane in range(self._lanes):
            value = self.load(self.at(pointer, element, index_of(lane)), typ=element, align=1)
            vector = self.insert_element(vector, value, I32(lane))
        return vector

    def _shifted(self, function: Callable[..., Any], dtype: np.dtype, value: Value, count: Value) -> Value:
        """Shift as numpy does, for which a count beyond the width shifts everything out. LLVM leaves that undefined."""
        highest = self._constant(_element_type(dtype), 8 * dtype.itemsize - 1)
        fits = self.icmp_unsigned("<=", count, highest)
        if function is np.right_shift and dtype.kind == "i":
            return self.ashr(value, self.select(fits, count, highest))
        shift = self.shl if function is np.left_shift else self.lshr
        return self.select(fits, shift(value, count), value.type(None))

    def _converted(self, value: Value, old: np.dtype, new: np.dtype) -> Value:
        vector = self._vector(_element_type(new))
        if value.type == vector:
            return value
        if new.kind == "f":
            return (self.sitofp if old.kind == "i" else self.uitofp)(value, vector)
        if old.kind == "f":
            return (self.fptosi if new.kind == "i" else self.fptoui)(value, vector)
        if new.itemsize < old.itemsize:
            return self.trunc(value, vector)
        return (self.sext if old.kind == "i" else self.zext)(value, vector)
