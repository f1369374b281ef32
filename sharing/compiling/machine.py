"""Has LLVM compile functions for this processor, and calls them.

Every compiled function takes one pointer, to an array of 64-bit arguments. It checks none of them.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

Value = Any
"""A value in LLVM's code. llvmlite declares no types for these."""

I32 = ir.IntType(32)
I64 = ir.IntType(64)
POINTER = ir.PointerType()

_MIN_WORK_WITHOUT_LOCK = 50_000  # handing the interpreter's lock to another thread takes as long as this many additions
_KEEPING_LOCK = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)
_RELEASING_LOCK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@cache
def can_compile() -> bool:
    """Return whether this process may run code that it wrote. systemd's MemoryDenyWriteExecute, for one, forbids it."""
    try:
        llvm.check_jit_execution()
    except OSError:
        return False
    return True


@dataclass(frozen=True)
class MachineCode:
    """A compiled function."""

    address: int
    engine: llvm.ExecutionEngine
    """The code lives only as long as this."""

    def bound(self, arguments: Sequence[int | np.ndarray], work: int) -> Callable[[], None]:
        """Return a call with these arguments, in which an array stands for its address. `work` counts operations."""
        words = np.array([address_of(each) if isinstance(each, np.ndarray) else each for each in arguments], np.int64)
        prototype = _KEEPING_LOCK if work < _MIN_WORK_WITHOUT_LOCK else _RELEASING_LOCK
        call = partial(prototype(self.address), ctypes.c_void_p(address_of(words)))
        vars(call)["keeps_alive"] = (self, words, arguments)
        return call


def address_of(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def compiled(module: ir.Module, names: Sequence[str]) -> list[MachineCode]:
    """Compile a module, and return the named functions."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(llvm.get_host_cpu_name(), features, opt=1)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(module)), machine)
    engine.finalize_object()
    return [MachineCode(engine.get_function_address(name), engine) for name in names]


@dataclass
class Loop:
    """A loop that is being written."""

    index: Value
    carried: list[Value]
    """The values that pass from one turn to the next. The body replaces them, and after the loop they are its last."""


class Writer(ir.IRBuilder):
    """Writes one function of a module."""

    def __init__(self, module: ir.Module, name: str) -> None:
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER]), name)
        super().__init__(function.append_basic_block())
        self._arguments_read = 0

    def argument(self, kind: ir.Type = I64) -> Value:
        """Read the next argument."""
        place = self.at(self.function.args[0], I64, I64(self._arguments_read))
        self._arguments_read += 1
        return self.load(place, typ=kind)

    def at(self, pointer: Value, kind: ir.Type, index: Value) -> Value:
        """Return the address of an array's element."""
        return self.gep(pointer, [index], source_etype=kind)

    def lower(self, one: Value, other: Value) -> Value:
        return self.select(self.icmp_signed("<", one, other), one, other)

    def splat(self, value: Value, lanes: int) -> Value:
        """Return a vector with one value in every lane."""
        first = self.insert_element(ir.VectorType(value.type, lanes)(None), value, I32(0))
        return self.shuffle_vector(first, first, ir.VectorType(I32, lanes)([0] * lanes))

    def intrinsic(self, name: str, result: ir.Type, *arguments: Value) -> Value:
        """Call one of LLVM's own functions."""
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.call(self.module.globals.get(name) or ir.Function(self.module, kind, name), arguments)

    @contextmanager
    def loop(self, end: Value, step: int | Value = 1, carried: Sequence[Value] = ()) -> Iterator[Loop]:
        """Repeat what is written inside for each index from 0 up to `end`, which must be positive."""
        before = self.block
        body = self.append_basic_block()
        self.branch(body)
        self.position_at_end(body)
        firsts = [I64(0), *carried]
        phis = [self.phi(value.type) for value in firsts]
        loop = Loop(phis[0], list(phis[1:]))
        yield loop
        following = self.add(loop.index, I64(step) if isinstance(step, int) else step)
        for phi, first, later in zip(phis, firsts, [following, *loop.carried], strict=True):
            phi.add_incoming(first, before)
            phi.add_incoming(later, self.block)
        after = self.append_basic_block()
        self.cbranch(self.icmp_signed("<", following, end), body, after)
        self.position_at_end(after)
