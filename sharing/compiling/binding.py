"""A routine as compiled loops and calls on fixed memory.

Every array that a step reads or writes keeps its address from run to run. So views are made once and cost nothing
afterwards, and a loop's arguments are ready before it is called.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..ring import Shape
from ..tracing.graph import Kind, Node, add_all, entries_at
from ..tracing.routines import Routine
from .fusing import Step, loop_shape, steps_of
from .kernels import LANES, Access, Instruction, Kernel, machine_code
from .memory import Allocator
from .products import bound_product

_Call = Callable[[], Any]


class _Loop(NamedTuple):
    """A kernel and its arguments, before it has been compiled."""

    kernel: Kernel
    arguments: list[int | np.ndarray]
    work: int


class CompiledRoutine:
    """Does what an `Interpreter` does, to the same bits."""

    def __init__(
        self,
        routine: Routine,
        given: Mapping[Node, np.ndarray],
        places: Mapping[Node, np.ndarray],
        allocator: Allocator,
    ) -> None:
        binder = _Binder(allocator, {**routine.fixed_values(), **given})
        self._inputs = {node: binder.place(node) for node in routine.sources if node.kind is Kind.INPUT}
        binder.arrays |= {node: places[target] for node, target in routine.writes.items()}
        stages = [[call for step in steps for call in binder.bind(step)] for steps in steps_of(routine)]
        code = machine_code(call.kernel for calls in stages for call in calls if isinstance(call, _Loop))
        self._stages = [
            [code[call.kernel].bound(call.arguments, call.work) if isinstance(call, _Loop) else call for call in calls]
            for calls in stages
        ]

    def begin(self, inputs: Mapping[Node, np.ndarray]) -> None:
        """Start a run."""
        for node, array in self._inputs.items():
            array[...] = inputs[node]

    def run(self, stage: int) -> None:
        """Carry out one stage."""
        for call in self._stages[stage]:
            call()


def _assign(target: np.ndarray, function: Callable[..., Any], arguments: list[Any]) -> None:
    target[...] = function(*arguments)


class _Binder:
    """Gives the nodes of one step after another their memory, and returns the calls that fill it."""

    def __init__(self, allocator: Allocator, arrays: dict[Node, np.ndarray]) -> None:
        self.arrays = arrays
        self._allocator = allocator
        self._blocks: dict[Node, np.ndarray] = {}
        self._offsets: dict[tuple[Shape, Shape], np.ndarray] = {}

    def place(self, node: Node) -> np.ndarray:
        """Return a node's array, which is a new one unless it has its place already."""
        if node.dtype == object:
            return self.arrays.setdefault(node, np.empty(node.shape, object))
        if node not in self.arrays:
            self._blocks[node] = self._allocator.take(math.prod(node.shape) * node.dtype.itemsize)
            self.arrays[node] = np.ndarray(node.shape, node.dtype, self._blocks[node])
        return self.arrays[node]

    def bind(self, step: Step) -> list[_Call | _Loop]:
        calls = [self._loop(step)] if step.is_loop else self._calls(step.nodes[0])
        # Only now, so that no step writes where it reads.
        for node in step.released:
            if node in self._blocks:
                self._allocator.give_back(self._blocks.pop(node))
        return [*calls]

    def _calls(self, node: Node) -> list[_Call]:
        function = node.function
        assert function
        arguments: list[Any] = [self.arrays[each] if isinstance(each, Node) else each for each in node.arguments]
        if node.is_rearranged and np.may_share_memory(view := function(*arguments), arguments[0]):
            self.arrays[node] = view
            return []
        target = self.place(node)
        if function is np.matmul:
            left, right = arguments
            return [bound_product(target, left, right, self._allocator)]
        if isinstance(function, np.ufunc):
            return [partial(function, *arguments, target)]
        return [partial(_assign, target, function, arguments)]

    def _loop(self, step: Step) -> _Loop:
        shape = loop_shape(step.nodes[0])
        count = math.prod(shape)
        instructions: list[Instruction] = []
        arguments: list[int | np.ndarray] = [count]
        numbers: dict[Node, int] = {}
        kept = set(step.kept)

        def add(instruction: Instruction, *arrays: np.ndarray) -> int:
            instructions.append(instruction)
            arguments.extend(arrays)
            return len(instructions) - 1

        def operand(source: Node | np.generic) -> int:
            if isinstance(source, np.generic):
                return add(Instruction(Access.NUMBER, source.dtype, number=source.item()))
            if source not in numbers:
                access, arrays = self._access(source, shape)
                numbers[source] = add(Instruction(access, source.dtype), *arrays)
            return numbers[source]

        for node in step.nodes:
            assert node.function
            operands = tuple(operand(each) for each in node.arguments if isinstance(each, Node | np.generic))
            instruction = Instruction(node.function, node.dtype, operands)
            if node.function is add_all:
                add(instruction, self.place(node))
                continue
            tables = [each for each in node.arguments if isinstance(each, np.ndarray)]
            if node.function is entries_at:
                instruction = instruction._replace(number=len(tables[0]))
            numbers[node] = add(instruction, *tables)
            if node in kept:
                add(Instruction(Access.STORE, node.dtype, (numbers[node],)), self.place(node))
        kernel = Kernel(LANES if count >= LANES else 1, tuple(instructions))
        return _Loop(kernel, arguments, count * len(instructions))

    def _access(self, node: Node, shape: Shape) -> tuple[Access, list[np.ndarray]]:
        """Return how a loop over this shape reads a node, and the arrays that it needs for that."""
        array = self.arrays[node]
        if array.shape != shape:
            array = np.broadcast_to(array, shape)
        if array.flags.c_contiguous:
            return Access.CONTIGUOUS, [array]
        axes = zip(array.strides, shape, strict=True)
        strides = tuple(stride // array.itemsize if size > 1 else 0 for stride, size in axes)
        if not any(strides):
            return Access.SINGLE, [array]
        if (shape, strides) not in self._offsets:
            along_axes = np.indices(shape, np.int32, sparse=True)
            offsets = sum(places * np.int32(stride) for places, stride in zip(along_axes, strides, strict=True))
            self._offsets[shape, strides] = np.ascontiguousarray(offsets)
        return Access.SCATTERED, [array, self._offsets[shape, strides]]
