"""The memory in which one party runs a circuit. It is set up once, and each run overwrites it."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ...schemas.errors import BadMessageError
from ..tracing.circuits import Circuit
from ..tracing.graph import Node, Side, mask_of
from ..tracing.routines import BufferLayout, Routine, Slots
from .observer import CircuitBegan, OpenedArray, Outline

OpenRound = Callable[[memoryview, Callable[[bytes], None]], None]
"""See `WorkerLink.open`."""


def check_size(payload: bytes, buffer: memoryview) -> None:
    """Refuse another party's payload unless it fits the buffer exactly."""
    if len(payload) != len(buffer):
        raise BadMessageError("The parties' calculations are out of step.", remedy="Run the same version everywhere.")


class RoundBuffer:
    """One round at a worker. Its own shares go into the buffer, and the others' are added to them there."""

    def __init__(self, layout: BufferLayout, routine: Routine) -> None:
        self._total = np.empty(layout.size, np.uint8)
        self.views = layout.views(self._total)
        self._sources = [(view, routine.slot_of[opened.parents[0]]) for opened, view in self.views.items()]
        self._sections = [
            (np.bitwise_xor if xor else np.add, self._total[place].view(dtype), place.start)
            for place, dtype, xor in layout.sections
        ]

    def open(self, slots: Slots, open_round: OpenRound) -> None:
        """Take the worker's shares from its slots, and leave the opened values in `views`."""
        for view, slot in self._sources:
            view[...] = slots[slot]
        open_round(self._total.data, self._add)

    def _add(self, payload: bytes) -> None:
        check_size(payload, self._total.data)
        for add, total, start in self._sections:
            add(total, np.frombuffer(payload, total.dtype, len(total), start), total)


class Buffers:
    """One circuit's masks, dealt values and rounds at one party, and the routine that works on them."""

    def __init__(self, circuit: Circuit, side: Side, first_worker: bool = False) -> None:
        self._circuit = circuit
        self.routine = circuit.routine(side, first_worker)
        self.masks = np.empty(circuit.masks.size, np.uint8)
        self.mask_views = circuit.masks.views(self.masks)
        self.dealt = np.empty(circuit.dealt.size, np.uint8)
        self.dealt_views = circuit.dealt.views(self.dealt)
        self.rounds = [RoundBuffer(layout, self.routine) for layout in circuit.rounds] if side is Side.WORKERS else []

        views = self.mask_views | self.dealt_views
        views |= {share: self.mask_views[mask] for share, mask in circuit.mask_shares.items()}
        for round_buffer in self.rounds:
            views |= round_buffer.views
        self._base_slots = self.routine.slots(views)

    def slots(self, inputs: list[np.ndarray]) -> Slots:
        """Return the slots for one run on these inputs."""
        return self.routine.slots(dict(zip(self._circuit.inputs, inputs, strict=True)), self._base_slots)

    def as_event(self) -> CircuitBegan:
        """Describe the circuit and the masks that were just drawn, for an observer."""
        return CircuitBegan(self._outline, tuple(view.copy() for view in self.mask_views.values()))

    @cached_property
    def _outline(self) -> Outline:
        mask_numbers: dict[Node | None, int] = {mask: number for number, mask in enumerate(self.mask_views)}

        def describe(node: Node, place: slice) -> OpenedArray:
            return OpenedArray(node.shape, node.dtype, node.xor, place.start, mask_numbers.get(mask_of(node)))

        rounds = tuple(
            tuple(describe(node, place) for node, place in layout.places.items()) for layout in self._circuit.rounds
        )
        return Outline(tuple(self._circuit.outputs), rounds)
