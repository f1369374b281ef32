"""A worker's engine: it computes on shares, opens rounds with the other workers, and releases results.

No value leaves it before the workers have opened that no range check failed. And whatever leaves it is re-randomised:
the dealer knows all that went into a share except the openings, so a share as computed would give those away.
"""

import hmac
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np

from ..engine import storable
from ..noise import DiscreteGaussian
from ..ring import SEED_BYTES, WORD, Masked, Shape, Shared, Stream, blank, encode
from ..tracing.circuits import FAULT_WORD, STORED_BOUND, Circuit
from ..tracing.graph import Side
from ..tracing.layouts import BufferLayout
from .base import SecureEngine, masking_blocks, masking_circuit, zero_test_circuit
from .bit_tables import WorkerBits
from .buffers import AddShare, BufferCache, check_size
from .observer import CheckpointSaved, ModelKept, Observer, RoundOpened, SharesReleased
from .resuming import ResumePoint
from .shuffling import TurnLink, WorkerShuffle
from .sorters import WorkerSorter


class WorkerLink(TurnLink, Protocol):
    """How a worker's engine reaches the other parties and its own disk."""

    def open(self, total: memoryview, add: AddShare) -> None:
        """Run one round. `total` holds this worker's shares, and afterwards the sum of all. `add` adds another's."""
        ...

    def corrections(self) -> bytes:
        """Return this worker's next piece of corrections."""
        ...

    def used(self, size_bytes: int) -> None:
        """Note that a circuit has begun for which the dealer sent this much, to all workers together."""
        ...

    def announce(self, bit: bool) -> None:
        """Tell the dealer what was decided."""
        ...

    def keep(self, words: np.ndarray) -> None:
        """Store this worker's share of a model."""
        ...

    def save(self, progress: ResumePoint) -> None:
        """Store a checkpoint."""
        ...

    def commit(self) -> None:
        """Record that the latest checkpoint is the job's answer, and that no attempt may compute another."""
        ...

    def release(self, step: int, shares: dict[str, np.ndarray], final: bool) -> None:
        """Send shares to the job's submitter."""
        ...


class WorkerEngine(SecureEngine):
    """The engine of worker `index`, counted from 0."""

    def __init__(
        self,
        index: int,
        workers: int,
        seed: bytes,
        workers_seed: bytes,
        public_seed: bytes,
        link: WorkerLink,
        start: ResumePoint | None = None,
        observer: Observer | None = None,
    ) -> None:
        """The dealer knows `seed`. All workers know `workers_seed`, and the dealer must not."""
        super().__init__(workers, public_seed, start, observer)
        if start and start.results:
            self._fault_word = start.results[FAULT_WORD]
        self._index = index
        self._workers = workers
        self._is_first = index == 0
        self._buffers = BufferCache(Side.WORKERS, self._is_first)
        self._link = link
        self._mask_stream = self._observer.mask_stream(seed)
        self._workers_seed = workers_seed
        self._workers_stream = Stream(workers_seed)
        # No other party knows this seed, and no other attempt has it.
        self._noise = DiscreteGaussian(self._observer.noise_stream(os.urandom(SEED_BYTES)))

    def constant(self, values: np.ndarray) -> Shared:
        words = encode(storable(values))
        return Shared(words if self._is_first else blank(words.shape), STORED_BOUND)

    def for_reuse(self, rows: Shared) -> Masked:
        # The opening takes the place of the shares, which may be most of the memory.
        public = np.require(rows.words, requirements=["C", "W"])
        mask = np.empty(rows.shape, WORD)
        for block in masking_blocks(rows):
            outputs = self._execute(masking_circuit(mask[block].shape), [public[block]])
            public[block] = outputs["public"]
            mask[block] = outputs["mask"]
        return Masked(public, mask, rows.bound)

    def _open_bits(self, shape: Shape, columns: int, blocks: Iterator[tuple[slice, Circuit, np.ndarray]]) -> WorkerBits:
        new_stream = partial(self._observer.mask_stream, self._mask_stream.seed())
        table = WorkerBits(shape, columns, self._workers_stream.seed(), new_stream)
        masks = new_stream()
        for rows, circuit, words in blocks:
            outputs = self._execute(circuit, [words], masks)
            table.put(rows, outputs["public"], outputs["mask"])
        return table

    def _sorter(self) -> WorkerSorter:
        return WorkerSorter(self._execute_in_step, self._new_shuffle, self._is_first)

    def _new_shuffle(self, shape: Shape) -> WorkerShuffle:
        party = (self._index, self._workers)
        return WorkerShuffle(shape, *party, self._mask_stream, self._link, self._take_shares, self._observer)

    def _keep(self, values: Shared) -> None:
        share = self._refreshed(values.words, self._workers_stream)
        self._link.keep(share)
        if self._observed:
            self._observer.see(ModelKept(share.copy()))

    def _with_own_noise(self, values: Shared, deviation: int) -> Shared:
        noise = self._noise.draw(deviation, values.words.size).view(WORD).reshape(values.shape)
        return replace(values, words=values.words + noise)

    def _commit(self, is_saved: bool) -> None:
        if not is_saved:
            self._save(self._resumer.here())
        # These rounds end only when every worker has saved. So whoever commits knows that all can resume from here.
        self._are_zero(np.zeros(1, WORD))
        self._link.commit()

    def _execute(
        self, circuit: Circuit, inputs: list[np.ndarray], masks: Stream | None = None
    ) -> dict[str, np.ndarray]:
        buffers = self._buffers.of(circuit)
        masks = masks or self._mask_stream
        for piece in circuit.masks.pieces:
            masks.fill(buffers.masks[piece.place])
        self._take_shares(circuit.dealt, buffers.dealt)

        open_round = self._link.open
        if self._observed:
            self._observer.see(buffers.as_event())
            open_round = self._open_observed_round

        code = buffers.begin(inputs)
        for stage, round_buffer in enumerate(buffers.rounds):
            code.run(stage)
            round_buffer.open(open_round)
        code.run(len(buffers.rounds))
        # They are copied, since the next run overwrites the buffers.
        return {name: buffers.outputs[node].copy() for name, node in circuit.outputs.items()}

    def _take_shares(self, layout: BufferLayout, dealt: np.ndarray) -> None:
        """Fill a buffer with this worker's shares of what the dealer deals next."""
        for piece in layout.pieces:
            self._take_share(dealt[piece.place])
        self._link.used(layout.size)

    def _take_share(self, piece: np.ndarray) -> None:
        """Fill a piece of the dealt values with the dealer's corrections if it is this worker's turn, or draw it."""
        if next(self._turns) == self._index:
            corrections = self._link.corrections()
            check_size(corrections, piece.data)
            piece.data[:] = corrections
        else:
            self._mask_stream.fill(piece)

    def _open_observed_round(self, total: memoryview, add: AddShare) -> None:
        sent = bytes(total)
        self._link.open(total, add)
        self._observer.see(RoundOpened(sent, bytes(total)))

    def _are_zero(self, words: np.ndarray) -> list[bool]:
        return self._execute(zero_test_circuit(len(words)), [words])["zero"].astype(bool).tolist()

    def _decision(self, opened: bool) -> bool:
        self._link.announce(opened)
        return opened

    def _release(self, step: int, values: Mapping[str, Shared], final: bool) -> None:
        if not final and (point := self._resumer.due()):
            self._save(point)
        shares = {name: self._refreshed(values[name].words, self._workers_stream) for name in sorted(values)}
        self._link.release(step, shares, final)
        if self._observed:
            self._observer.see(SharesReleased(step, _copies(shares), final))

    def _save(self, point: ResumePoint) -> None:
        """Store a checkpoint, with the fault word, which may not have been tested yet."""
        shares = {}
        for key, words in {**(point.results or {}), FAULT_WORD: self._fault_word}.items():
            # A seed for each result, since the workers' garbage collectors may not have freed the same ones.
            seed = hmac.digest(self._workers_seed, f"{point.circuits} {key}".encode(), "sha256")
            shares[key] = self._refreshed(words, Stream(seed))
        self._link.save(replace(point, results=shares))
        if self._observed:
            self._observer.see(CheckpointSaved(point.circuits, _copies(shares)))

    def _refreshed(self, words: np.ndarray, stream: Stream) -> np.ndarray:
        """Return the words plus a share of zero, from a stream that all workers have and the dealer has not."""
        draws = stream.words((self._workers, words.size))
        return (words.reshape(-1) + draws[self._index] - draws[self._index - 1]).reshape(words.shape)

    def _as_shared(self, values: Masked) -> Shared:
        words = -values.mask
        if self._is_first:
            words = words + values.public
        return Shared(words, values.bound)

    def _concatenate(self, arrays: list[np.ndarray], axis: int) -> np.ndarray:
        return np.concatenate(arrays, axis) if len(arrays) > 1 else arrays[0]


def _copies(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: array.copy() for name, array in arrays.items()}
