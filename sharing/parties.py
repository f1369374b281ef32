"""The engines of a worker and of the dealer. Both run the same learner, and so the same circuits.

A mask is the sum of all workers' seed streams, so it costs no traffic. For a value computed from masks,
all workers but the last draw their share from their stream, and the dealer sends the last the difference.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, Protocol

import numpy as np

from ..schemas.errors import BadMessageError, RangeError
from .circuits import FAULTS, STORED_BOUND, Circuit, Layout, circuit_for
from .engine import Values, storable
from .graph import Side, reveal, shared_input
from .lookups import is_zero
from .ring import WORD, Shared, Stream, blank, encode


class WorkerLink(Protocol):
    def exchange(self, payload: bytes) -> list[bytes]:
        """One round: send to every other worker, and return what they sent."""
        ...

    def corrections(self) -> bytes: ...

    def announce(self, bit: bool) -> None:
        """Tell the dealer what was decided."""
        ...

    def release(self, step: int, shares: dict[str, np.ndarray], final: bool) -> None: ...


class DealerLink(Protocol):
    def send_corrections(self, payload: bytes) -> None: ...

    def decision(self) -> bool: ...


@cache
def _zero_test() -> Circuit:
    word = shared_input((1,))
    return Circuit([word], {"zero": reveal(is_zero(word))})


def _received(payload: bytes, layout: Layout) -> np.ndarray:
    if len(payload) != layout.size:
        raise BadMessageError("The parties' calculations are out of step. Run the same version everywhere.")
    return np.frombuffer(payload, np.uint8)


class _Buffers:
    """One circuit's memory at one party. Each run overwrites it."""

    def __init__(self, circuit: Circuit) -> None:
        self.masks, self.dealt = np.empty(circuit.masks.size, np.uint8), np.empty(circuit.dealt.size, np.uint8)
        self.mask_views, self.dealt_views = circuit.masks.views(self.masks), circuit.dealt.views(self.dealt)
        self.share_views = {share: self.mask_views[mask] for share, mask in circuit.mask_shares.items()}
        self.rounds = [np.empty(layout.size, np.uint8) for layout in circuit.rounds]
        self.round_views = [layout.views(each) for layout, each in zip(circuit.rounds, self.rounds, strict=True)]


class _Party:
    def __init__(self) -> None:
        self._faults = np.zeros(1, WORD)
        self._buffers = lru_cache(maxsize=4)(_Buffers)

    def _execute(self, circuit: Circuit, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        raise NotImplementedError

    def run(self, function: Callable[..., Mapping[str, Any]], *arguments: Any) -> Values:
        circuit, inputs = circuit_for(function, arguments)
        with np.errstate(over="ignore"):
            outputs = self._execute(circuit, [self._faults, *inputs])
        self._faults = outputs.pop(FAULTS)
        return {name: Shared(words, STORED_BOUND) for name, words in outputs.items()}


class WorkerEngine(_Party):
    def __init__(self, index: int, workers: int, seed: bytes, workers_seed: bytes, link: WorkerLink) -> None:
        """The dealer knows `seed`. All workers know `workers_seed`, and the dealer must not."""
        super().__init__()
        self._index, self._workers, self._link = index, workers, link
        self._stream, self._workers_stream = Stream(seed), Stream(workers_seed)

    def _execute(self, circuit: Circuit, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        routine, buffers = circuit.routine(Side.WORKERS, self._index == 0), self._buffers(circuit)
        self._stream.fill(buffers.masks)
        if self._index == self._workers - 1:
            buffers.dealt[:] = _received(self._link.corrections(), circuit.dealt)
        else:
            self._stream.fill(buffers.dealt)
        slots = routine.slots()
        for values in (dict(zip(circuit.inputs, inputs, strict=True)), buffers.share_views, buffers.dealt_views):
            routine.store(slots, values)
        for stage, layout in enumerate(circuit.rounds):
            routine.run(slots, stage)
            total, views = buffers.rounds[stage], buffers.round_views[stage]
            for opened, view in views.items():
                view[...] = routine.load(slots, opened.parents[0])
            for payload in self._link.exchange(total.tobytes()):
                layout.combine(total, _received(payload, layout), np.add)
            routine.store(slots, views)
        routine.run(slots, len(circuit.rounds))
        return {name: np.array(routine.load(slots, node)) for name, node in circuit.outputs.items()}

    def constant(self, values: np.ndarray) -> Shared:
        words = encode(storable(values))
        return Shared(words if self._index == 0 else blank(words.shape), STORED_BOUND)

    def stack(self, parts: Sequence[Shared], bound: float) -> Shared:
        return Shared(np.concatenate([part.words for part in parts]) if parts[1:] else parts[0].words, bound)

    def _is_zero(self, word: np.ndarray) -> bool:
        return bool(self._execute(_zero_test(), [word.reshape(1)])["zero"][0])

    def _check_guards(self) -> None:
        if not self._is_zero(self._faults):
            raise RangeError("A value left its range.")

    def decide(self, bit: Shared) -> bool:
        self._check_guards()
        decision = not self._is_zero(bit.words)
        self._link.announce(decision)
        return decision

    def release(self, step: int, values: Values, final: bool = False) -> None:
        self._check_guards()
        self._link.release(step, {name: self._refreshed(values[name].words) for name in sorted(values)}, final)

    def _refreshed(self, words: np.ndarray) -> np.ndarray:
        """The dealer knows all that went into a share but the openings, so a share would give those away."""
        draws = self._workers_stream.words((self._workers, words.size))
        return (words.reshape(-1) + draws[self._index] - draws[self._index - 1]).reshape(words.shape)


class DealerEngine(_Party):
    """Runs ahead of the workers, on shapes alone."""

    def __init__(self, seeds: Sequence[bytes], link: DealerLink) -> None:
        super().__init__()
        self._streams, self._link = [Stream(seed) for seed in seeds], link
        self._scratch = np.empty(0, np.uint8)

    def _execute(self, circuit: Circuit, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        routine, buffers = circuit.routine(Side.DEALER), self._buffers(circuit)
        self._streams[0].fill(buffers.masks)
        for stream in self._streams[1:]:
            circuit.masks.combine(buffers.masks, self._draw(stream, circuit.masks.size), np.add)
        slots = routine.slots()
        routine.store(slots, dict(zip(circuit.inputs, inputs, strict=True)))
        routine.store(slots, buffers.mask_views)
        routine.run(slots, 0)
        for share, view in buffers.dealt_views.items():
            view[...] = routine.load(slots, share.parents[0])
        for stream in self._streams[:-1]:
            circuit.dealt.combine(buffers.dealt, self._draw(stream, circuit.dealt.size), np.subtract)
        self._link.send_corrections(buffers.dealt.tobytes())
        return {name: blank(node.shape) for name, node in circuit.outputs.items()}

    def _draw(self, stream: Stream, size: int) -> np.ndarray:
        if len(self._scratch) < size:
            self._scratch = np.empty(size, np.uint8)
        stream.fill(self._scratch[:size])
        return self._scratch[:size]

    def constant(self, values: np.ndarray) -> Shared:
        return Shared(blank(values.shape), STORED_BOUND)

    def stack(self, parts: Sequence[Shared], bound: float) -> Shared:
        return Shared(blank((sum(map(len, parts)), *parts[0].shape[1:])), bound)

    def _deal_zero_test(self) -> None:
        self._execute(_zero_test(), [self._faults])

    def decide(self, bit: Shared) -> bool:
        self._deal_zero_test()
        self._deal_zero_test()
        return self._link.decision()

    def release(self, step: int, values: Values, final: bool = False) -> None:
        self._deal_zero_test()
