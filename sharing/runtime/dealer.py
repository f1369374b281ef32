"""The dealer's engine: it goes through a job on shapes alone, and supplies the workers' correlated randomness.

It has no data and sees no opening, so it can run ahead of the workers. It waits for them only to learn a decision.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np

from ..ring import WORD, Masked, Shape, Shared, Stream, blank
from ..tracing.circuits import STORED_BOUND, Circuit
from ..tracing.graph import Side
from ..tracing.layouts import PIECE_BYTES, BufferLayout, Piece
from .base import SecureEngine, masking_blocks, masking_circuit, zero_test_circuit
from .bit_tables import DealerBits
from .buffers import BufferCache
from .observer import Observer
from .resuming import ResumePoint
from .shuffling import DealerShuffle
from .sorters import DealerSorter


class DealerLink(Protocol):
    """How the dealer's engine reaches the workers."""

    def make_room(self) -> None:
        """Wait until the workers are near enough for another circuit's corrections."""
        ...

    def send_corrections(self, worker: int, payload: memoryview) -> None:
        """Send a worker, counted from 0, its share of a piece of the dealt values."""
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
        self._buffers = BufferCache(Side.DEALER)
        self._scratch = np.empty(PIECE_BYTES, np.uint8)

    def constant(self, values: np.ndarray) -> Shared:
        return Shared(blank(values.shape), STORED_BOUND)

    def for_reuse(self, rows: Shared) -> Masked:
        mask = np.empty(rows.shape, WORD)
        for block in masking_blocks(rows):
            circuit = masking_circuit(mask[block].shape)
            self._execute(circuit, [rows.words[block]])
            (drawn,) = self._buffers.of(circuit).mask_views.values()
            mask[block] = drawn
        return Masked(None, mask, rows.bound)

    def _open_bits(self, shape: Shape, columns: int, blocks: Iterator[tuple[slice, Circuit, np.ndarray]]) -> DealerBits:
        table = DealerBits(shape, columns)
        masks = [self._observer.mask_stream(stream.seed()) for stream in self._streams]
        for rows, circuit, words in blocks:
            self._execute(circuit, [words], masks)
            (drawn,) = self._buffers.of(circuit).mask_views.values()
            table.put(rows, drawn)
        return table

    def _sorter(self) -> DealerSorter:
        return DealerSorter(self._execute_in_step, self._new_shuffle)

    def _new_shuffle(self, shape: Shape) -> DealerShuffle:
        return DealerShuffle(shape, self._streams, self._deal, self._observer)

    def _keep(self, values: Shared) -> None:
        pass

    def _with_own_noise(self, values: Shared, deviation: int) -> Shared:
        return values

    def _commit(self, is_saved: bool) -> None:
        self._are_zero(self._fault_word)  # in which the workers wait for each other

    def _execute(
        self, circuit: Circuit, inputs: list[np.ndarray], masks: Sequence[Stream] = ()
    ) -> dict[str, np.ndarray]:
        buffers = self._buffers.of(circuit)
        first, *others = masks or self._streams
        for piece in circuit.masks.pieces:
            first.fill(buffers.masks[piece.place])
            for stream in others:
                piece.combine(buffers.masks, self._draw(stream, piece), np.add)
        if self._observed:
            self._observer.see(buffers.as_event())

        buffers.begin(inputs).run(0)
        self._deal(circuit.dealt, buffers.dealt)
        return {name: blank(node.shape) for name, node in circuit.outputs.items()}

    def _deal(self, layout: BufferLayout, dealt: np.ndarray) -> None:
        """Share a buffer among the workers, which overwrites it."""
        self._link.make_room()
        for piece, recipient in zip(layout.pieces, self._turns, strict=False):
            for worker, stream in enumerate(self._streams):
                if worker != recipient:
                    piece.combine(dealt, self._draw(stream, piece), np.subtract)
            self._link.send_corrections(recipient, dealt[piece.place].data)

    def _draw(self, stream: Stream, piece: Piece) -> np.ndarray:
        """Return a worker's next draw, in memory that the draw after it overwrites."""
        draw = self._scratch[: piece.size]
        stream.fill(draw)
        return draw

    def _are_zero(self, words: np.ndarray) -> list[bool]:
        self._execute(zero_test_circuit(len(words)), [words])
        return [True] * len(words)

    def _decision(self, opened: bool) -> bool:
        return self._link.decision()

    def _release(self, step: int, values: Mapping[str, Shared], final: bool) -> None:
        pass

    def _as_shared(self, values: Masked) -> Shared:
        return Shared(blank(values.shape), values.bound)

    def _concatenate(self, arrays: list[np.ndarray], axis: int) -> np.ndarray:
        shape = list(arrays[0].shape)
        shape[axis] = sum(array.shape[axis] for array in arrays)
        return blank(tuple(shape))
