"""The memory in which one party runs a circuit, and the choice between numpy and compiled code for it."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Protocol
from weakref import WeakSet

import numpy as np

from ...schemas.errors import BadMessageError
from ..compiling.binding import CompiledRoutine
from ..compiling.machine import can_compile
from ..compiling.memory import Allocator, Memory
from ..tracing.circuits import Circuit
from ..tracing.graph import Node, Side
from ..tracing.layouts import BufferLayout
from ..tracing.shares import mask_of
from .interpreter import Interpreter
from .observer import CircuitBegan, OpenedArray, Outline


class AddShare(Protocol):
    def __call__(self, payload: bytes, stretch: slice | None = None) -> None:
        """Add another worker's shares of a round, or of a stretch of it that begins at a whole word."""


OpenRound = Callable[[memoryview, AddShare], None]
"""See `WorkerLink.open`."""

RUNS_WORTH_COMPILING = 100
"""Compiling a node takes about as long as this many numpy calls. So numpy runs a routine until it has cost that."""
_ELEMENTS_PER_CALL = 1500  # numpy goes through this many in the time that a call itself takes


def check_size(payload: bytes, buffer: memoryview) -> None:
    """Refuse another party's payload unless it fits the buffer exactly."""
    if len(payload) != len(buffer):
        raise BadMessageError("The parties' calculations are out of step.", remedy="Run the same version everywhere.")


class RoundBuffer:
    """One round at a worker. Its own shares go into the buffer, and the others' are added to them there."""

    def __init__(self, layout: BufferLayout, total: np.ndarray) -> None:
        self._layout = layout
        self._array = total
        self._total = total.data
        self.views = layout.views(total)
        self._sections = [
            (np.bitwise_xor if xor else np.add, total[place].view(dtype), place.start)
            for place, dtype, xor in layout.sections
        ]

    def open(self, open_round: OpenRound) -> None:
        """Turn the worker's shares in `views` into the opened values."""
        open_round(self._total, self._add)

    def _add(self, payload: bytes, stretch: slice | None = None) -> None:
        if stretch:
            check_size(payload, self._total[stretch])
            self._layout.piece(stretch).combine(self._array, np.frombuffer(payload, np.uint8), np.add)
            return
        check_size(payload, self._total)
        # `Piece.combine` makes its views anew, and so takes 1.7 times as long for a round of a few kB.
        for add, total, start in self._sections:
            add(total, np.frombuffer(payload, total.dtype, len(total), start), total)


class Buffers:
    """One circuit's masks, dealt values, rounds and outputs at one party. Each run overwrites them."""

    def __init__(self, circuit: Circuit, memory: Memory, side: Side, first_worker: bool) -> None:
        self._circuit = circuit
        self._routine = circuit.routine(side, first_worker)
        self._allocator = Allocator(memory)
        self.masks = self._buffer(circuit.masks)
        self.mask_views = circuit.masks.views(self.masks)
        self.dealt = self._buffer(circuit.dealt)
        self.rounds: list[RoundBuffer] = []
        self.outputs: dict[Node, np.ndarray] = {}
        self._views = self.mask_views | circuit.dealt.views(self.dealt)
        if side is Side.WORKERS:
            self.rounds = [RoundBuffer(layout, self._buffer(layout)) for layout in circuit.rounds]
            self.outputs = circuit.results.views(self._buffer(circuit.results))
            self._views |= {share: self.mask_views[mask] for share, mask in circuit.mask_shares.items()}
            for round_buffer in self.rounds:
                self._views |= round_buffer.views
        self._code: Interpreter | CompiledRoutine | None = None
        self._runs = 0

    def _buffer(self, layout: BufferLayout) -> np.ndarray:
        return self._allocator.take(layout.size)[: layout.size]

    def begin(self, inputs: list[np.ndarray]) -> Interpreter | CompiledRoutine:
        """Start a run on these inputs, and return the code for its stages."""
        self._routine.runs += 1
        if not isinstance(self._code, CompiledRoutine) and self._is_worth_compiling() and can_compile():
            self._code = CompiledRoutine(self._routine, self._views, self._views | self.outputs, self._allocator)
        if self._code is None:
            self._code = Interpreter(self._routine, self._views, self._views | self.outputs)
        self._runs += 1
        self._code.begin(dict(zip(self._circuit.inputs, inputs, strict=True)))
        return self._code

    def _is_worth_compiling(self) -> bool:
        announced = self._circuit.runs_ahead
        if announced and self._runs % announced:  # part of the way through those runs, too few are left to pay for it
            return False
        return max(self._routine.runs, announced) * self._calls_per_node >= RUNS_WORTH_COMPILING

    @cached_property
    def _calls_per_node(self) -> float:
        """What numpy takes for an average node, counted in empty calls."""
        sizes = [math.prod(node.shape) for nodes in self._routine.stages for node in nodes]
        return 1 + sum(sizes) / max(len(sizes), 1) / _ELEMENTS_PER_CALL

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


class BufferCache:
    """The buffers of the circuits that a party has run lately, which all lie in the same memory."""

    MAX_CIRCUITS = 64
    SPARE_BYTES = 16 << 20
    """Above this much memory, all buffers are dropped when a circuit runs for the first time."""

    def __init__(self, side: Side, first_worker: bool = False) -> None:
        self._role = (side, first_worker)
        self._memory = Memory()
        self._buffers: dict[Circuit, Buffers] = {}
        self._seen: WeakSet[Circuit] = WeakSet()

    def of(self, circuit: Circuit) -> Buffers:
        if circuit not in self._buffers:
            is_new = circuit not in self._seen
            if len(self._buffers) >= self.MAX_CIRCUITS or (is_new and self._memory.size_bytes > self.SPARE_BYTES):
                self._buffers.clear()
                self._memory = Memory()
            self._seen.add(circuit)
            self._buffers[circuit] = Buffers(circuit, self._memory, *self._role)
        return self._buffers[circuit]
