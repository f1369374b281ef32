"""The pieces of a scheduled circuit: straight-line code, and the buffers that it reads and fills.

These run thousands of times a second, so whatever can be worked out once is.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from operator import itemgetter
from typing import Any

import numpy as np

from ..ring import blank
from .graph import Kind, Node


class BufferLayout:
    """Places for some nodes in one buffer, grouped by how their shares combine."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.places: dict[Node, slice] = {}
        self.sections: list[tuple[slice, np.dtype, bool]] = []
        groups: dict[tuple[np.dtype, bool], list[Node]] = {}
        for node in nodes:
            groups.setdefault((node.dtype, node.xor), []).append(node)
        end = 0
        for (dtype, xor), members in sorted(groups.items(), key=lambda group: -group[0][0].itemsize):
            start = end
            for node in members:
                self.places[node] = slice(end, end := end + math.prod(node.shape) * dtype.itemsize)
            self.sections.append((slice(start, end), dtype, xor))
        self.size = end

    def views(self, buffer: np.ndarray) -> dict[Node, np.ndarray]:
        return {node: buffer[place].view(node.dtype).reshape(node.shape) for node, place in self.places.items()}

    def combine(self, total: np.ndarray, part: np.ndarray, arithmetic: np.ufunc) -> None:
        for place, dtype, xor in self.sections:
            target = total[place].view(dtype)
            (np.bitwise_xor if xor else arithmetic)(target, part[place].view(dtype), out=target)


class Routine:
    """One party's code, in stages. It works on a list of slots that hold the live values."""

    def __init__(self, stages: list[list[Node]], first_worker: bool) -> None:
        """`stages` lists what must be known at the end of each stage."""

        def computed(node: Node) -> bool:
            return (node.kind is Kind.COMPUTED and not node.is_constant) or (
                node.kind is Kind.FIRST_ONLY and first_worker
            )

        order: list[list[Node]] = []
        seen: set[Node] = set()
        for wanted in stages:
            order.append([n for n in ancestors(wanted, lambda n: computed(n) and n not in seen) if n not in seen])
            seen.update(order[-1])
        last_use = {parent: node for nodes in order for node in nodes if computed(node) for parent in node.parents}
        kept = {node for wanted in stages for node in wanted}

        self.slot_of: dict[Node, int] = {}
        self._initial: list[Any] = []
        self._stages: list[list[tuple[Any, Callable[[list[Any]], Any], int]]] = [[] for _ in stages]
        free: list[int] = []
        for nodes, steps in zip(order, self._stages, strict=True):
            for node in nodes:
                if not computed(node):
                    self.slot_of[node] = self._new_slot(
                        node.constant if node.is_constant else blank(node.shape, node.dtype)
                    )
                    continue
                sources = [self.slot_of[a] if isinstance(a, Node) else self._new_slot(a) for a in node.arguments]
                # Writing over a value after its last use frees it, which keeps the working set in the cache.
                free += {self.slot_of[p] for p in node.parents if computed(p) and last_use[p] is node and p not in kept}
                self.slot_of[node] = free.pop() if free else self._new_slot(None)
                fetch = itemgetter(*sources) if sources[1:] else itemgetter(slice(sources[0], sources[0] + 1))
                steps.append((node.function, fetch, self.slot_of[node]))

    def _new_slot(self, value: Any) -> int:
        self._initial.append(value)
        return len(self._initial) - 1

    def slots(self, values: Mapping[Node, np.ndarray], base: list[Any] | None = None) -> list[Any]:
        """A new list of slots with these values in place."""
        slots = (base or self._initial).copy()
        for node, value in values.items():
            if node in self.slot_of:
                slots[self.slot_of[node]] = value
        return slots

    def run(self, slots: list[Any], stage: int) -> None:
        for function, fetch, target in self._stages[stage]:
            slots[target] = function(*fetch(slots))


def ancestors(nodes: Iterable[Node], follow: Callable[[Node], bool]) -> list[Node]:
    """The nodes and what they depend on, in the order of their making."""
    found, pending = set(nodes), list(nodes)
    while pending:
        node = pending.pop()
        if follow(node):
            new = set(node.parents) - found
            found |= new
            pending += new
    return sorted(found, key=lambda node: node.serial)
