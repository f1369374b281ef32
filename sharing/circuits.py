"""Trace a function of secret arrays, and schedule it so that independent openings share a round."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from ..schemas.errors import InputError
from .graph import Kind, Node, Side, public_input, shared_input
from .guards import SLACK, Faults
from .ring import PRECISION, Shape, Shared, blank
from .secret import Public, Secret

STORED_LIMIT = 2.0**27
"""Whatever one circuit hands to the next is guarded to this, so that the next may rely on it."""
STORED_BOUND = STORED_LIMIT * SLACK

MOST_DEALT_BYTES = 240 << 20


class Layout:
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
    """One party's straight-line code, in stages. It works on a list of slots, one for each value."""

    def __init__(self, stages: list[list[Node]], first_worker: bool) -> None:
        """`stages` lists what must be known at the end of each stage."""
        self._slot_of: dict[Node, int] = {}
        self._initial: list[Any] = []
        self._stages: list[list[tuple[Callable[..., Any], list[int], int, list[int]]]] = []

        def computed(node: Node) -> bool:
            return node.kind is Kind.COMPUTED or (node.kind is Kind.FIRST_ONLY and first_worker)

        for wanted in stages:
            steps = []
            for node in _ancestors(wanted, lambda node: computed(node) and node not in self._slot_of):
                if node in self._slot_of:
                    continue
                self._slot_of[node] = self._new_slot(blank(node.shape, node.dtype))
                if computed(node) and node.function:
                    sources = [self._slot_of[a] if isinstance(a, Node) else self._new_slot(a) for a in node.arguments]
                    steps.append((node.function, sources, self._slot_of[node], []))
            self._stages.append(steps)
        # Dropping each value after its last use keeps the working set in the cache.
        kept = {self._slot_of[node] for wanted in stages for node in wanted}
        for steps in reversed(self._stages):
            for _, sources, _, dropped in reversed(steps):
                dropped.extend(set(sources) - kept)
                kept.update(sources)

    def _new_slot(self, value: Any) -> int:
        self._initial.append(value)
        return len(self._initial) - 1

    def slots(self) -> list[Any]:
        return self._initial.copy()

    def store(self, slots: list[Any], values: Mapping[Node, np.ndarray]) -> None:
        for node, value in values.items():
            if (slot := self._slot_of.get(node)) is not None:
                slots[slot] = value

    def load(self, slots: list[Any], node: Node) -> np.ndarray:
        return slots[self._slot_of[node]]

    def run(self, slots: list[Any], stage: int) -> None:
        for function, sources, target, dropped in self._stages[stage]:
            slots[target] = function(*[slots[source] for source in sources])
            for slot in dropped:
                slots[slot] = None


def _ancestors(nodes: Iterable[Node], follow: Callable[[Node], bool]) -> list[Node]:
    """The nodes and what they depend on, in the order of their making."""
    found, pending = set(nodes), list(nodes)
    while pending:
        node = pending.pop()
        if follow(node):
            new = set(node.parents) - found
            found |= new
            pending += new
    return sorted(found, key=lambda node: node.serial)


class Circuit:
    """What each party computes, draws and sends to get from `inputs` to `outputs`."""

    def __init__(self, inputs: list[Node], outputs: dict[str, Node]) -> None:
        self.inputs, self.outputs = inputs, outputs
        live = _ancestors(list(outputs.values()), lambda _: True)
        self.masks = Layout(node for node in live if node.kind is Kind.MASK)
        self.dealt = Layout(node for node in live if node.kind is Kind.DEALT_SHARE)
        if self.dealt.size > MOST_DEALT_BYTES:
            raise InputError(
                f"One step would need {self.dealt.size >> 20} MB from the coordinator, and the limit is "
                f"{MOST_DEALT_BYTES >> 20} MB. Use a smaller batch, a smaller model or fewer folds."
            )
        self.mask_shares = {node: node.parents[0] for node in live if node.kind is Kind.MASK_SHARE}
        openings = [node for node in live if node.kind is Kind.OPENED]
        last_round = max((node.round for node in openings), default=0)
        self.rounds = [Layout(n for n in openings if n.round == each + 1) for each in range(last_round)]
        self._routines: dict[tuple[Side, bool], Routine] = {}

    def routine(self, side: Side, first_worker: bool = False) -> Routine:
        if (side, first_worker) not in self._routines:
            layouts = [self.dealt] if side is Side.DEALER else self.rounds
            stages = [[node.parents[0] for node in layout.places] for layout in layouts]
            if side is Side.WORKERS:
                stages.append(list(self.outputs.values()))
            self._routines[side, first_worker] = Routine(stages, first_worker)
        return self._routines[side, first_worker]


FAULTS = "faults"
"""The name of the output that carries the fault word on. That word is also the first input."""


@dataclass(frozen=True)
class _Slot:
    """All that a circuit may assume about one argument."""

    shape: Shape
    bound: float
    public_type: np.dtype | None


def circuit_for(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Circuit, list[np.ndarray]]:
    """The circuit of a call, and the arrays for its inputs after the fault word.

    An argument is a `Shared`, a public number or array, or a dict of those.
    """
    arrays: list[np.ndarray] = []

    def describe(value: Any) -> Hashable:
        if isinstance(value, dict):
            return tuple((name, describe(value[name])) for name in sorted(value))
        if isinstance(value, Shared):
            arrays.append(value.words)
            return _Slot(value.shape, value.bound, None)
        array = np.asarray(value)
        arrays.append(array.astype(np.float64 if array.dtype.kind == "f" else np.int64))
        # A coarse bound lets a falling learning rate keep one circuit.
        bound = max(0.25, 2.0 ** math.ceil(math.log2(np.abs(arrays[-1]).max(initial=0) or 0.25)))
        return _Slot(array.shape, bound, arrays[-1].dtype)

    # A bound method compares its object by identity, and a job should find an equal learner's circuits.
    owner = (function.__self__,) if hasattr(function, "__self__") else ()  # pyright: ignore[reportFunctionMemberAccess]
    return _trace(getattr(function, "__func__", function), owner, tuple(map(describe, arguments))), arrays


@lru_cache(maxsize=32)
def _trace(function: Callable[..., Any], owner: tuple[Hashable, ...], signature: tuple[Any, ...]) -> Circuit:
    inputs = [shared_input((1,))]
    faults = Faults(inputs[0])

    def stand_in(slot: _Slot | tuple[Any, ...]) -> Any:
        if isinstance(slot, tuple):
            return {name: stand_in(each) for name, each in slot}
        if slot.public_type is None:
            inputs.append(shared_input(slot.shape))
            return Secret(faults, inputs[-1], PRECISION, slot.bound)
        inputs.append(public_input(slot.shape, slot.public_type))
        return Public(inputs[-1], slot.bound)

    outputs = {}
    with np.errstate(over="ignore"):
        for name, secret in function(*owner, *map(stand_in, signature)).items():
            secret.guard(STORED_LIMIT)
            outputs[name] = secret.stored().share
    return Circuit(inputs, outputs | {FAULTS: faults.word})
