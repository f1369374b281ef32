"""The engines of a worker and of the dealer. Both run the same learner, and so the same circuits.

A mask is the sum of all workers' seed streams, so it costs no traffic. For a value computed from masks,
all workers but the last draw their share from their stream, and the dealer sends the last the difference.
"""

import hmac
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, Protocol

import numpy as np

from ...schemas.errors import BadMessageError, RangeError
from ..engine import Values, storable
from ..protocols.lookups import is_zero
from ..ring import WORD, Masked, Shape, Shared, Stream, blank, encode
from ..tracing.circuits import FAULTS, STORED_BOUND, Circuit, circuit_for
from ..tracing.graph import Side, open_masked, reveal, shared_input
from ..tracing.routines import BufferLayout, Routine
from .observer import Observer
from .resuming import ResumePoint, Resumer, check_known

_MASKED_CELLS_A_ROUND = 1 << 17


class WorkerLink(Protocol):
    def open(self, total: memoryview, add: Callable[[bytes], None]) -> None:
        """One round: `total` holds this worker's shares, and afterwards the sum of all. `add` adds another's to it."""
        ...

    def corrections(self) -> bytes: ...

    def announce(self, bit: bool) -> None:
        """Tell the dealer what was decided."""
        ...

    def keep(self, words: np.ndarray) -> None: ...

    def save(self, progress: ResumePoint) -> None: ...

    def release(self, step: int, shares: dict[str, np.ndarray], final: bool) -> None: ...


class DealerLink(Protocol):
    def send_corrections(self, payload: memoryview) -> None: ...

    def decision(self) -> bool: ...


@cache
def _zero_test() -> Circuit:
    word = shared_input((1,))
    return Circuit([word], {"zero": reveal(is_zero(word))})


@lru_cache(maxsize=4)
def _masking(shape: Shape) -> Circuit:
    words = shared_input(shape)
    public, mask = open_masked(words)
    return Circuit([words], {"public": public, "mask": mask.share})


def _blocks(rows: Shared) -> list[slice]:
    count = max(1, _MASKED_CELLS_A_ROUND // rows.shape[1])
    return [slice(start, start + count) for start in range(0, len(rows), count)]


def check_size(payload: bytes, buffer: memoryview) -> None:
    if len(payload) != len(buffer):
        raise BadMessageError("The parties' calculations are out of step. Run the same version everywhere.")


class _Round:
    """A worker's shares go into one buffer, and the others' are added to it there."""

    def __init__(self, layout: BufferLayout, routine: Routine) -> None:
        self._total = np.empty(layout.size, np.uint8)
        self.views = layout.views(self._total)
        self._sources = [(view, routine.slot_of[opened.parents[0]]) for opened, view in self.views.items()]
        self._sections = [
            (np.bitwise_xor if xor else np.add, self._total[place].view(dtype), place.start)
            for place, dtype, xor in layout.sections
        ]

    def open(self, slots: list[Any], link: WorkerLink) -> None:
        for view, slot in self._sources:
            view[...] = slots[slot]
        link.open(self._total.data, self._add)

    def _add(self, payload: bytes) -> None:
        check_size(payload, self._total.data)
        for add, total, start in self._sections:
            add(total, np.frombuffer(payload, total.dtype, len(total), start), total)


class _Memory:
    """One circuit's buffers at one party. Each run overwrites them."""

    def __init__(self, circuit: Circuit, side: Side, first_worker: bool = False) -> None:
        self.routine = circuit.routine(side, first_worker)
        self.masks, self.dealt = np.empty(circuit.masks.size, np.uint8), np.empty(circuit.dealt.size, np.uint8)
        masks, self.dealt_views = circuit.masks.views(self.masks), circuit.dealt.views(self.dealt)
        self.rounds = [_Round(layout, self.routine) for layout in circuit.rounds if side is Side.WORKERS]
        views = masks | self.dealt_views | {share: masks[mask] for share, mask in circuit.mask_shares.items()}
        self._base = self.routine.slots(views | {n: view for each in self.rounds for n, view in each.views.items()})
        self._inputs = circuit.inputs

    def slots(self, inputs: list[np.ndarray]) -> list[Any]:
        return self.routine.slots(dict(zip(self._inputs, inputs, strict=True)), self._base)


class _Party:
    def __init__(self, start: ResumePoint | None) -> None:
        self._resumer = Resumer(start or ResumePoint())
        self._faults = np.zeros(1, WORD)
        self._memory = lru_cache(maxsize=4)(_Memory)

    def _execute(self, circuit: Circuit, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        raise NotImplementedError

    def run(self, function: Callable[..., Mapping[str, Any]], *arguments: Any) -> Values:
        circuit, inputs, secrets = circuit_for(function, arguments)
        if self._resumer.skipping:
            return self._resumer.skip(circuit, [name for name in circuit.outputs if name != FAULTS])
        check_known(secrets)
        with np.errstate(over="ignore"):
            outputs = self._execute(circuit, [self._faults, *inputs])
        self._faults = outputs.pop(FAULTS)
        return self._resumer.ran(circuit, outputs)

    def begin_checkpoints(self) -> None:
        self._resumer.begin()

    def _decide(self, bit: Shared) -> bool:
        raise NotImplementedError

    def decide(self, bit: Shared) -> bool:
        earlier = self._resumer.earlier_decision()
        return self._resumer.decided(self._decide(bit)) if earlier is None else earlier

    def _release(self, step: int, values: Values, final: bool) -> None:
        raise NotImplementedError

    def release(self, step: int, values: Values, final: bool = False) -> None:
        if not self._resumer.skipping:
            self._release(step, values, final)

    def _concatenate(self, arrays: list[np.ndarray], axis: int) -> np.ndarray:
        return np.concatenate(arrays, axis) if arrays[1:] else arrays[0]

    def _shared(self, values: Masked) -> Shared:
        raise NotImplementedError

    def join(self, parts: Sequence[Any], axis: int, bound: float | None = None) -> Shared:
        parts = [self._shared(part) if isinstance(part, Masked) else part for part in parts]
        words, origins = [part.words for part in parts], tuple(each for part in parts for each in part.origins)
        return Shared(self._concatenate(words, axis), bound or max(part.bound for part in parts), origins)


class WorkerEngine(_Party):
    def __init__(
        self,
        index: int,
        workers: int,
        seed: bytes,
        workers_seed: bytes,
        link: WorkerLink,
        start: ResumePoint | None = None,
        observer: Observer | None = None,
    ) -> None:
        """The dealer knows `seed`. All workers know `workers_seed`, and the dealer must not."""
        super().__init__(start)
        self._index, self._workers, self._link = index, workers, link
        self._stream, self._workers_stream = Stream(seed), Stream(workers_seed)
        self._workers_seed = workers_seed

    def _execute(self, circuit: Circuit, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        memory = self._memory(circuit, Side.WORKERS, self._index == 0)
        self._stream.fill(memory.masks)
        if self._index == self._workers - 1:
            check_size(corrections := self._link.corrections(), memory.dealt.data)
            memory.dealt.data[:] = corrections
        else:
            self._stream.fill(memory.dealt)
        routine, slots = memory.routine, memory.slots(inputs)
        for stage, opening in enumerate(memory.rounds):
            routine.run(slots, stage)
            opening.open(slots, self._link)
        routine.run(slots, len(memory.rounds))
        return {name: np.array(slots[routine.slot_of[node]]) for name, node in circuit.outputs.items()}

    def constant(self, values: np.ndarray) -> Shared:
        words = encode(storable(values))
        return Shared(words if self._index == 0 else blank(words.shape), STORED_BOUND)

    def for_reuse(self, rows: Shared) -> Masked:
        public, mask = np.require(rows.words, requirements=["C", "W"]), np.empty(rows.shape, WORD)
        for block in _blocks(rows):
            opened = self._execute(_masking(mask[block].shape), [public[block]])
            public[block], mask[block] = opened["public"], opened["mask"]
        return Masked(public, mask, rows.bound)

    def _shared(self, values: Masked) -> Shared:
        return Shared(-values.mask + (values.public if self._index == 0 else 0), values.bound)

    def _is_zero(self, word: np.ndarray) -> bool:
        return bool(self._execute(_zero_test(), [word.reshape(1)])["zero"][0])

    def _check_guards(self) -> None:
        if not self._is_zero(self._faults):
            raise RangeError("A value left its range.")

    def _decide(self, bit: Shared) -> bool:
        check_known([bit])
        self._check_guards()
        decision = not self._is_zero(bit.words)
        self._link.announce(decision)
        return decision

    def _release(self, step: int, values: Values, final: bool) -> None:
        check_known(values.values())
        self._check_guards()
        self._link.release(step, {name: self._refreshed(values[name].words) for name in sorted(values)}, final)
        # The guards have just passed, so a resumed job can start from a fault word of zero.
        if not final and (progress := self._resumer.due()):
            results = {
                # A seed for each, since a worker's garbage collector may not have freed the same ones.
                key: self._refreshed(
                    words, Stream(hmac.digest(self._workers_seed, f"{progress.circuits} {key}".encode(), "sha256"))
                )
                for key, words in (progress.results or {}).items()
            }
            self._link.save(replace(progress, results=results))

    def keep(self, values: Shared) -> None:
        check_known([values])
        self._check_guards()
        self._link.keep(self._refreshed(values.words))

    def _refreshed(self, words: np.ndarray, stream: Stream | None = None) -> np.ndarray:
        """The dealer knows all that went into a share but the openings, so a share would give those away."""
        draws = (stream or self._workers_stream).words((self._workers, words.size))
        return (words.reshape(-1) + draws[self._index] - draws[self._index - 1]).reshape(words.shape)


class DealerEngine(_Party):
    """Runs ahead of the workers, on shapes alone."""

    def __init__(
        self,
        seeds: Sequence[bytes],
        link: DealerLink,
        start: ResumePoint | None = None,
        observer: Observer | None = None,
    ) -> None:
        super().__init__(start)
        self._streams, self._link = [Stream(seed) for seed in seeds], link
        self._scratch = np.empty(0, np.uint8)

    def _execute(self, circuit: Circuit, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        memory = self._memory(circuit, Side.DEALER)
        self._streams[0].fill(memory.masks)
        for stream in self._streams[1:]:
            circuit.masks.combine(memory.masks, self._draw(stream, circuit.masks.size), np.add)
        routine, slots = memory.routine, memory.slots(inputs)
        routine.run(slots, 0)
        for share, view in memory.dealt_views.items():
            view[...] = slots[routine.slot_of[share.parents[0]]]
        for stream in self._streams[:-1]:
            circuit.dealt.combine(memory.dealt, self._draw(stream, circuit.dealt.size), np.subtract)
        self._link.send_corrections(memory.dealt.data)
        return {name: blank(node.shape) for name, node in circuit.outputs.items()}

    def _draw(self, stream: Stream, size: int) -> np.ndarray:
        if len(self._scratch) < size:
            self._scratch = np.empty(size, np.uint8)
        stream.fill(self._scratch[:size])
        return self._scratch[:size]

    def constant(self, values: np.ndarray) -> Shared:
        return Shared(blank(values.shape), STORED_BOUND)

    def for_reuse(self, rows: Shared) -> Masked:
        mask = np.empty(rows.shape, WORD)
        for block in _blocks(rows):
            self._execute(circuit := _masking(mask[block].shape), [rows.words[block]])
            (mask[block],) = circuit.masks.views(self._memory(circuit, Side.DEALER).masks).values()
        return Masked(None, mask, rows.bound)

    def _shared(self, values: Masked) -> Shared:
        return Shared(blank(values.shape), values.bound)

    def _concatenate(self, arrays: list[np.ndarray], axis: int) -> np.ndarray:
        shape = list(arrays[0].shape)
        shape[axis] = sum(array.shape[axis] for array in arrays)
        return blank(tuple(shape))

    def keep(self, values: Shared) -> None:
        self._deal_zero_test()

    def _deal_zero_test(self) -> None:
        self._execute(_zero_test(), [self._faults])

    def _decide(self, bit: Shared) -> bool:
        self._deal_zero_test()
        self._deal_zero_test()
        return self._link.decision()

    def _release(self, step: int, values: Values, final: bool) -> None:
        self._deal_zero_test()
