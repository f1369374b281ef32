"""The pieces of a scheduled circuit: straight-line code, and the layout of the buffers that it reads and fills.

These run thousands of times a second, so whatever can be worked out once is.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from ..ring import blank
from .graph import Kind, Node

Slots = list[Any]
"""The values that a routine works on: arrays, and the plain arguments of its calls."""

# A function, what picks its arguments from the slots, and the slot for its result. Plain tuples unpack fastest.
_Instruction = tuple[Callable[..., Any], Callable[[Slots], Sequence[Any]], int]


class Section(NamedTuple):
    """A stretch of a buffer whose shares all combine in the same way."""

    place: slice
    dtype: np.dtype
    xor: bool


class BufferLayout:
    """Places for some nodes in one buffer of bytes, grouped so that few numpy calls can combine two such buffers."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        groups: dict[tuple[np.dtype, bool], list[Node]] = {}
        for node in nodes:
            groups.setdefault((node.dtype, node.xor), []).append(node)
        self.places: dict[Node, slice] = {}
        self.sections: list[Section] = []
        self.size = 0
        # With the widest types first, every array is aligned.
        for members in sorted(groups.values(), key=lambda members: -members[0].dtype.itemsize):
            self._add_section(members)

    def _add_section(self, members: list[Node]) -> None:
        start = self.size
        for node in members:
            length = math.prod(node.shape) * node.dtype.itemsize
            self.places[node] = slice(self.size, self.size + length)
            self.size += length
        self.sections.append(Section(slice(start, self.size), members[0].dtype, members[0].xor))

    def views(self, buffer: np.ndarray) -> dict[Node, np.ndarray]:
        """Return each node's array inside a buffer."""
        return {node: buffer[place].view(node.dtype).reshape(node.shape) for node, place in self.places.items()}

    def combine(self, total: np.ndarray, part: np.ndarray, arithmetic: np.ufunc) -> None:
        """Add or subtract one buffer of shares into another. Sections of XOR shares use XOR for both."""
        for place, dtype, xor in self.sections:
            operation = np.bitwise_xor if xor else arithmetic
            target = total[place].view(dtype)
            operation(target, part[place].view(dtype), out=target)


class Routine:
    """One party's code for a circuit, in stages. A worker opens a round between one stage and the next."""

    def __init__(self, stages: list[list[Node]], first_worker: bool) -> None:
        """`stages` lists what must be known at the end of each stage."""
        self.slot_of: dict[Node, int] = {}
        self._first_worker = first_worker
        self._initial: Slots = []
        self._stages = self._compile(stages)

    def slots(self, values: Mapping[Node, np.ndarray], base: Slots | None = None) -> Slots:
        """Return a copy of `base`, or of the initial slots, with these values in place."""
        slots = (base or self._initial).copy()
        for node, value in values.items():
            if node in self.slot_of:
                slots[self.slot_of[node]] = value
        return slots

    def run(self, slots: Slots, stage: int) -> None:
        """Carry out one stage."""
        for function, fetch, target in self._stages[stage]:
            slots[target] = function(*fetch(slots))

    def _is_computed(self, node: Node) -> bool:
        """Say whether this party works the node out in each run. Any other is given to it, constant, or zero."""
        if node.kind is Kind.FIRST_ONLY:
            return self._first_worker
        return node.kind is Kind.COMPUTED and not node.is_constant

    def _schedule(self, stages: list[list[Node]]) -> list[list[Node]]:
        """Put each node in the first stage that needs it."""
        schedule: list[list[Node]] = []
        seen: set[Node] = set()
        for wanted in stages:
            needed = ancestors(wanted, lambda node: self._is_computed(node) and node not in seen)
            schedule.append([node for node in needed if node not in seen])
            seen.update(needed)
        return schedule

    def _compile(self, stages: list[list[Node]]) -> list[list[_Instruction]]:
        """Give every node a slot, and return each stage's instructions."""
        schedule = self._schedule(stages)
        computed = [node for nodes in schedule for node in nodes if self._is_computed(node)]
        temporary = set(computed).difference(*stages)
        last_use = {parent: node for node in computed for parent in node.parents if parent in temporary}
        free_slots: list[int] = []
        code: list[list[_Instruction]] = [[] for _ in stages]
        for nodes, instructions in zip(schedule, code, strict=True):
            for node in nodes:
                if not self._is_computed(node):
                    initial = node.constant if node.is_constant else blank(node.shape, node.dtype)
                    self.slot_of[node] = self._new_slot(initial)
                    continue
                # Writing over a value after its last use frees it, which keeps the working set in the cache.
                free_slots += {self.slot_of[parent] for parent in node.parents if last_use.get(parent) is node}
                self.slot_of[node] = free_slots.pop() if free_slots else self._new_slot(None)
                instructions.append(self._instruction(node))
        return code

    def _instruction(self, node: Node) -> _Instruction:
        assert node.function
        sources = [self.slot_of[each] if isinstance(each, Node) else self._new_slot(each) for each in node.arguments]
        # For a single index, `itemgetter` would not return a sequence.
        fetch = itemgetter(*sources) if len(sources) > 1 else itemgetter(slice(sources[0], sources[0] + 1))
        return node.function, fetch, self.slot_of[node]

    def _new_slot(self, value: object) -> int:
        self._initial.append(value)
        return len(self._initial) - 1


def ancestors(nodes: Sequence[Node], follow: Callable[[Node], bool]) -> list[Node]:
    """Return the nodes and what they depend on, in the order of their making. `follow` says where to go on."""
    found = set(nodes)
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if follow(node):
            new = set(node.parents) - found
            found |= new
            pending += new
    return sorted(found, key=lambda node: node.serial)
