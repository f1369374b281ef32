"""Runs a routine with one numpy call for each node. Only large matrix products use compiled code."""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from ..compiling.products import matmul
from ..tracing.graph import Node
from ..tracing.routines import Routine

_Slots = list[Any]
"""The values that a routine works on: arrays, and the plain arguments of its calls."""

# A function, what picks its arguments from the slots, and the slot for its result. Plain tuples unpack fastest.
_Instruction = tuple[Callable[..., Any], Callable[[_Slots], Sequence[Any]], int]


class Interpreter:
    """A routine's instructions for numpy."""

    def __init__(self, routine: Routine, given: Mapping[Node, np.ndarray], places: Mapping[Node, np.ndarray]) -> None:
        """`given` has the sources that stay in one place from run to run, and `places` the arrays for the results."""
        self._initial: _Slots = []
        values = {**routine.fixed_values(), **given}
        self._slot_of = {node: self._new_slot(values.get(node)) for node in routine.sources}
        self._last_use = {parent: node for nodes in routine.stages for node in nodes for parent in node.parents}
        self._free_slots: list[int] = []
        self._targets = {node: places[target] for node, target in routine.writes.items()}
        self._stages = [[self._instruction(node) for node in nodes] for nodes in routine.stages]
        self._slots: _Slots = []

    def begin(self, inputs: Mapping[Node, np.ndarray]) -> None:
        """Start a run."""
        self._slots = self._initial.copy()
        for node, value in inputs.items():
            if node in self._slot_of:
                self._slots[self._slot_of[node]] = value

    def run(self, stage: int) -> None:
        """Carry out one stage."""
        slots = self._slots
        for function, fetch, target in self._stages[stage]:
            slots[target] = function(*fetch(slots))
        if stage == len(self._stages) - 1:
            slots.clear()

    def _instruction(self, node: Node) -> _Instruction:
        function = matmul if node.function is np.matmul else node.function
        assert function
        sources = [self._slot_of[each] if isinstance(each, Node) else self._new_slot(each) for each in node.arguments]
        if node in self._targets:
            function = np.copyto
            sources.insert(0, self._new_slot(self._targets[node]))
        # Writing over a value after its last use frees it, which keeps the working set in the cache.
        self._free_slots += {self._slot_of[parent] for parent in node.parents if self._last_use[parent] is node}
        self._slot_of[node] = self._free_slots.pop() if self._free_slots else self._new_slot(None)
        # For a single index, `itemgetter` would not return a sequence.
        fetch = itemgetter(*sources) if len(sources) > 1 else itemgetter(slice(sources[0], sources[0] + 1))
        return function, fetch, self._slot_of[node]

    def _new_slot(self, value: object) -> int:
        self._initial.append(value)
        return len(self._initial) - 1
