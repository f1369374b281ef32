"""One party's part of a circuit, as straight-line code in stages."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..ring import blank
from .graph import Kind, Node, call


class Routine:
    """What a party computes in each stage. A worker opens a round between one stage and the next."""

    def __init__(self, results: Sequence[Mapping[Node, Node]], first_worker: bool) -> None:
        """`results` has, for each stage, the nodes whose places it must fill, and the node to fill each from."""
        self._first_worker = first_worker
        self.writes: dict[Node, Node] = {}
        """The nodes that copy a result out, and the node whose place each goes to."""
        self.sources: list[Node] = []
        """The nodes that it reads and does not compute."""
        self.stages: list[list[Node]] = []
        self.runs = 0
        """How often this process has run it, in any job."""
        seen: set[Node] = set()
        for stage in results:
            writes = {_copy(source, target): target for target, source in stage.items()}
            self.writes |= writes
            needed = ancestors([*writes], lambda node: self._is_computed(node) and node not in seen)
            needed = [node for node in needed if node not in seen]
            seen.update(needed)
            self.sources += [node for node in needed if not self._is_computed(node)]
            self.stages.append([node for node in needed if self._is_computed(node)])

    def _is_computed(self, node: Node) -> bool:
        """Say whether this party works the node out in each run. Any other is given to it, constant, or zero."""
        if node.kind is Kind.FIRST_ONLY:
            return self._first_worker
        return node.kind is Kind.COMPUTED and (not node.is_constant or node in self.writes)

    def fixed_values(self) -> dict[Node, np.ndarray]:
        """Return the sources that are the same in every run."""
        zeros = {node: blank(node.shape, node.dtype) for node in self.sources if node.kind is Kind.FIRST_ONLY}
        return zeros | {node: np.asarray(node.constant) for node in self.sources if node.is_constant}


def _copy(source: Node, target: Node) -> Node:
    return call(np.asarray, target.shape, target.dtype, source)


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
