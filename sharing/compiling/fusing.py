"""Groups the nodes of a routine into as few steps as it can. A step is one loop, or one call of a node's function."""

from typing import NamedTuple

from ..ring import Shape
from ..tracing.graph import Node, add_all
from ..tracing.routines import Routine
from .kernels import FUNCTIONS


class Step(NamedTuple):
    """Nodes that are computed together."""

    nodes: list[Node]
    kept: list[Node]
    """Those that later steps read, or that are results. The others never reach memory."""
    released: list[Node]
    """The nodes whose memory no later step reads."""

    @property
    def is_loop(self) -> bool:
        return len(self.nodes) > 1


def loop_shape(node: Node) -> Shape:
    """Return the shape of the elements that computing a node goes through."""
    return node.parents[0].shape if node.function is add_all else node.shape


def steps_of(routine: Routine) -> list[list[Step]]:
    """Return each stage's steps."""
    stages = [[Step(nodes, [], []) for nodes in _groups(stage)] for stage in routine.stages]
    steps = [step for stage in stages for step in stage]
    number_of = {node: number for number, step in enumerate(steps) for node in step.nodes}
    last_read = dict(number_of)
    for node, number in reversed(number_of.items()):
        # A view keeps the memory of its parent in use.
        until = last_read[node] if node.is_rearranged else number
        for parent in node.parents:
            last_read[parent] = max(last_read.get(parent, 0), until)
    for node, number in number_of.items():
        if last_read[node] > number or node in routine.writes:
            steps[number].kept.append(node)
            steps[last_read[node]].released.append(node)
    return stages


def _groups(nodes: list[Node]) -> list[list[Node]]:
    """Put each node as late as it can go, where it most often shares a loop with the nodes that read it."""
    steps_from_end = dict.fromkeys(nodes, 0)
    for node in reversed(nodes):
        for parent in node.parents:
            if parent in steps_from_end:
                distance = steps_from_end[node] + (not _can_share_loop(parent, node))
                steps_from_end[parent] = max(steps_from_end[parent], distance)
    groups: dict[tuple[int, Shape | Node], list[Node]] = {}
    for node in nodes:
        groups.setdefault((steps_from_end[node], loop_shape(node) if _is_fusible(node) else node), []).append(node)
    return [groups[key] for key in sorted(groups, key=lambda key: -key[0])]


def _is_fusible(node: Node) -> bool:
    return node.function in FUNCTIONS and 0 not in loop_shape(node)


def _can_share_loop(parent: Node, child: Node) -> bool:
    is_elementwise = _is_fusible(parent) and parent.function is not add_all
    return is_elementwise and _is_fusible(child) and parent.shape == loop_shape(child)
