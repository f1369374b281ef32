"""The dealer's engine: it goes through a job on shapes alone, and supplies the workers' correlated randomness.

It has no data and sees no opening, so it can run ahead of the workers. It waits for them only to learn a decision.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from ..ring import WORD, Masked, Shared, Stream, blank
from ..tracing.circuits import STORED_BOUND, Circuit
from ..tracing.graph import Side
from .base import SecureEngine, masking_blocks, masking_circuit, zero_test_circuit
from .observer import Observer
from .resuming import ResumePoint


class DealerLink(Protocol):
    """How the dealer's engine reaches the workers."""

    def send_corrections(self, payload: memoryview) -> None:
        """Send the last worker its share of one circuit's dealt values."""
        ...

    def decision(self) -> bool:
        """Wait for the next bit that the workers announce."""
        ...


class DealerEngine(SecureEngine):
    """The engine of the coordinator. All its arrays are blank, except the masks."""

    def __init__(
        self,
        seeds: Sequence[bytes],
        public_seed: bytes,
        link: DealerLink,
        start: ResumePoint | None = None,
        observer: Observer | None = None,
    ) -> None:
        """`seeds` are the workers', in order."""
        super().__init__(len(seeds), public_seed, start, observer)
        self._streams = [self._observer.mask_stream(seed) for seed in seeds]
        self._link = link
        self._scratch = np.empty(0, np.uint8)

    def constant(self, values: np.ndarray) -> Shared:
        return Shared(blank(values.shape), STORED_BOUND)

    def for_reuse(self, rows: Shared) -> Masked:
        mask = np.empty(rows.shape, WORD)
        for block in masking_blocks(rows):
            circuit = masking_circuit(mask[block].shape)
            self._execute(circuit, [rows.words[block]])
            (drawn,) = self._buffers(circuit, Side.DEALER).mask_views.values()
            mask[block] = drawn
        return Masked(None, mask, rows.bound)

    def keep(self, values: Shared) -> None:
        self._deal_zero_test()

    def _with_own_noise(self, values: Shared, deviation: int) -> Shared:
        return values

    def _commit(self, is_saved: bool) -> None:
        self._deal_zero_test()  # in which the workers wait for each other

    def _execute(self, circuit: Circuit, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        buffers = self._buffers(circuit, Side.DEALER)
        self._streams[0].fill(buffers.masks)
        for stream in self._streams[1:]:
            circuit.masks.combine(buffers.masks, self._draw(stream, circuit.masks.size), np.add)
        if self._observed:
            self._observer.see(buffers.as_event())

        routine = buffers.routine
        slots = buffers.slots(inputs)
        routine.run(slots, 0)
        for share, view in buffers.dealt_views.items():
            view[...] = slots[routine.slot_of[share.parents[0]]]

        for stream in self._streams[:-1]:
            circuit.dealt.combine(buffers.dealt, self._draw(stream, circuit.dealt.size), np.subtract)
        self._link.send_corrections(buffers.dealt.data)
        return {name: blank(node.shape) for name, node in circuit.outputs.items()}

    def _draw(self, stream: Stream, size_bytes: int) -> np.ndarray:
        """Return a worker's next draw, in memory that the draw after it overwrites."""
        if len(self._scratch) < size_bytes:
            self._scratch = np.empty(size_bytes, np.uint8)
        draw = self._scratch[:size_bytes]
        stream.fill(draw)
        return draw

    def _deal_zero_test(self) -> None:
        self._execute(zero_test_circuit(), [self._fault_word])

    def _decide(self, bit: Shared) -> bool:
        self._deal_zero_test()  # of the fault word
        self._deal_zero_test()  # of the bit
        return self._link.decision()

    def _release(self, step: int, values: Mapping[str, Shared], final: bool) -> None:
        if values or final:
            self._deal_zero_test()

    def _as_shared(self, values: Masked) -> Shared:
        return Shared(blank(values.shape), values.bound)

    def _concatenate(self, arrays: list[np.ndarray], axis: int) -> np.ndarray:
        shape = list(arrays[0].shape)
        shape[axis] = sum(array.shape[axis] for array in arrays)
        return blank(tuple(shape))
