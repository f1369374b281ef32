"""What the engines of a worker and of the dealer have in common.

All parties run the same program, and so the same circuits in the same order. That is all that keeps them in step: no
message says which circuit it belongs to.

Each worker has a seed that the dealer knows too, and both draw from its stream in the same order. For each circuit,

    1. every worker draws its share of the masks. A mask is the sum of all those draws, so it costs no traffic.
    2. the dealt values are cut into pieces, for which the workers take turns. All but the one whose turn it is draw
       their share of a piece. The dealer computes the values from the masks, subtracts those draws, and sends what
       remains, the *corrections*, to that one worker as its share.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from ...schemas.errors import RangeError
from ..engine import Stored, Values
from ..protocols.lookups import is_zero
from ..ring import HALF_WORD, PRECISION, WORD, Masked, Shape, Shared
from ..tracing.bit_tables import BitTable
from ..tracing.circuits import FAULT_WORD, Argument, Circuit, circuit_for
from ..tracing.graph import shared_input
from ..tracing.range_checks import CheckWeights
from ..tracing.secret import Secret
from ..tracing.shares import open_masked, reveal
from .bit_tables import padded_shape, row_blocks
from .observer import Decided, Observer
from .resuming import ResumePoint, Resumer, check_known
from .sorters import Sorter

_MASKED_CELLS_PER_ROUND = 1 << 17
_BITS_PER_BLOCK = 1 << 19


@cache
def zero_test_circuit(count: int) -> Circuit:
    """Return the circuit that tells the workers which words are zero."""
    words = shared_input((count,))
    return Circuit([words], {"zero": reveal(is_zero(words))})


@lru_cache(maxsize=4)
def masking_circuit(shape: Shape, dtype: np.dtype = WORD) -> Circuit:
    """Return the circuit that opens an array under a mask, and hands on the opening and the shares of the mask."""
    words = shared_input(shape)
    public, mask = open_masked(words.astype(dtype))
    return Circuit([words], {"public": public, "mask": mask.share})


def masking_blocks(rows: Shared) -> list[slice]:
    """Cut a table into the blocks of rows that are opened in one round each."""
    count = max(1, _MASKED_CELLS_PER_ROUND // rows.shape[1])
    return [slice(start, start + count) for start in range(0, len(rows), count)]


def _step_circuit(shape: Shape, bound: float) -> Circuit:
    """Return what stands for a longer step in the count of circuits, and gives its result a place in checkpoints."""
    words = shared_input(shape)
    circuit = Circuit([words], {"values": words})
    circuit.bounds["values"] = bound
    return circuit


def _unchanged(values: Secret) -> dict[str, Secret]:
    return {"values": values}


@dataclass(frozen=True)
class _InLastPlaces:
    """Makes a function give its bits as words of 0 and 1."""

    function: Callable[..., Mapping[str, Secret]]

    def bits(self, *arguments: Secret) -> dict[str, Secret]:
        bits = self.function(*arguments)["bits"]
        if bits.scale:
            raise TypeError("a table of bits takes only bits")
        return {"bits": bits.shifted(-PRECISION)}


class SecureEngine(ABC):
    """Takes one party through a job's circuits, skipping those before its checkpoint. See `Engine` for the methods."""

    def __init__(self, workers: int, public_seed: bytes, start: ResumePoint | None, observer: Observer | None) -> None:
        """All parties know `public_seed`, but nobody did when the job's inputs were made."""
        self.noise_sources = workers
        self._check_weights = CheckWeights(public_seed)
        self._observer = observer or Observer()
        self._observed = self._observer.is_watching
        self._resumer = Resumer(start or ResumePoint(), self._observer.rounds_between_checkpoints)
        self._fault_word = np.zeros(1, WORD)
        self._expected_runs = 0
        self._may_have_faults = True
        """False while no range check has been made since the fault word was found to be zero."""
        self._turns = itertools.cycle(range(workers))
        """The worker that gets each piece of corrections."""

    def run(self, function: Callable[..., Mapping[str, Any]], *arguments: Argument) -> Values:
        circuit, inputs, secrets = circuit_for(function, arguments)
        circuit.runs_ahead = max(circuit.runs_ahead, self._expected_runs)
        self._expected_runs = 0
        if self._resumer.skipping:
            return dict(self._resumer.skip(circuit))
        for table in arguments:
            if isinstance(table, BitTable) and table.part is None:
                table.part = self._open_bits(padded_shape(*table.shape), table.columns, self._blocks_of(table))
        return dict(self._resumer.ran(circuit, self._execute_checked(circuit, inputs, secrets)))

    def _execute_checked(
        self, circuit: Circuit, inputs: list[np.ndarray], secrets: list[Shared]
    ) -> dict[str, np.ndarray]:
        """Run a traced function's circuit, and carry its range checks on."""
        check_known(secrets)
        weights = self._check_weights.cut(circuit.weight_ends)
        with np.errstate(over="ignore"):
            outputs = self._execute(circuit, [self._fault_word, *inputs, *weights])
        self._fault_word = outputs.pop(FAULT_WORD)
        self._may_have_faults |= bool(weights)
        return outputs

    def bit_table(
        self, function: Callable[..., Mapping[str, Any]], rows: Shared | Masked, *arguments: Shared, columns: int
    ) -> BitTable:
        return BitTable(function, rows, arguments, columns)

    def _blocks_of(self, table: BitTable) -> Iterator[tuple[slice, Circuit, np.ndarray]]:
        """Compute a table's bits. Yield each block's rows, the circuit that opens it, and this party's padded words."""
        shape = padded_shape(*table.shape)
        blocks = list(row_blocks(shape, _BITS_PER_BLOCK))
        for block in blocks:
            call = circuit_for(_InLastPlaces(table.function).bits, (table.rows[block], *table.arguments))
            if block.stop - block.start == blocks[0].stop:
                call.circuit.runs_ahead = max(call.circuit.runs_ahead, len(blocks))
            self._resumer.count_work(call.circuit)
            bits = self._execute_checked(*call)["bits"]
            words = np.zeros((block.stop - block.start, shape[1]), WORD)
            words[: len(bits), : table.columns] = bits
            yield block, masking_circuit(words.shape, HALF_WORD), words

    def expect_runs(self, count: int) -> None:
        self._expected_runs = count

    def join(self, parts: Sequence[Shared | Masked], axis: int, bound: float | None = None) -> Shared:
        shared = [self._as_shared(part) if isinstance(part, Masked) else part for part in parts]
        words = self._concatenate([part.words for part in shared], axis)
        origins = tuple(origin for part in shared for origin in part.origins)
        return Shared(words, bound or max(part.bound for part in shared), origins)

    def merge(self, blocks: Sequence[Shared]) -> Shared:
        joined = self.join(blocks, 0)
        result = _step_circuit(joined.shape, joined.bound)
        if self._resumer.skipping:
            return self._resumer.skip(result)["values"]
        check_known(blocks)
        return self._resumer.ran(result, {"values": joined.words})["values"]

    def sorted_places(self, keys: Sequence[Shared]) -> Shared:
        result = _step_circuit(keys[0].shape, bound=keys[0].shape[-1])
        return self._sorting_step(result, keys, lambda sorter: sorter.sorted_places(keys))

    def move_rows(self, places: Shared, table: Shared | Masked, backwards: bool) -> Shared:
        shared = self.join([table], 0)
        result = _step_circuit(table.shape, table.bound)
        return self._sorting_step(result, [places, shared], lambda sorter: sorter.move_rows(places, shared, backwards))

    def _sorting_step(self, result: Circuit, inputs: Sequence[Shared], step: Callable[[Sorter], np.ndarray]) -> Shared:
        """Take a step that opens a random permutation. A resumed job skips it whole, and needs none of its openings."""
        if self._resumer.skipping:
            return self._resumer.skip(result)["values"]
        check_known(inputs)
        # After a failed range check, keys may be beyond their bounds and places no permutation. Openings would show it.
        self._check_ranges()
        return self._resumer.ran(result, {"values": step(self._sorter())})["values"]

    def _execute_in_step(self, circuit: Circuit, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        self._resumer.count_work(circuit)
        with np.errstate(over="ignore"):
            return self._execute(circuit, inputs)

    def begin_checkpoints(self) -> None:
        self._resumer.begin()

    def decide(self, bit: Shared) -> bool:
        decision = self._resumer.earlier_decision()
        if decision is None:
            check_known([bit])
            # With the fault word added, the answer says nothing about a bit that a fault may have spoilt.
            is_sound, is_zero = self._are_zero(np.r_[self._fault_word, self._fault_word + bit.words.reshape(1)])
            self._note_soundness(is_sound)
            decision = self._decision(not is_zero)
            if self._observed:
                self._observer.see(Decided(decision))
        self._resumer.note_decision(decision)
        return decision

    def add_noise(self, values: Shared, deviation: int) -> Stored:
        self._resumer.begin()
        noisy = values if self._resumer.skipping else self._with_own_noise(values, deviation)
        # Checkpoints hold only the results of circuits. Without one, a resumed job would add other noise.
        return self.run(_unchanged, noisy)["values"]

    def commit(self) -> None:
        self._resumer.begin()
        was_committed = self._resumer.skipping
        # With this circuit, the point of the answer is one that no other checkpoint has.
        self.run(_unchanged, self.constant(np.zeros(1)))
        self._commit(is_saved=was_committed)

    def release(self, step: int, values: Mapping[str, Shared], final: bool = False) -> None:
        if self._resumer.skipping:
            return
        check_known(values.values())
        if values or final:
            self._check_ranges()
        self._release(step, values, final)

    def keep(self, values: Shared) -> None:
        check_known([values])
        self._check_ranges()
        self._keep(values)

    def _check_ranges(self) -> None:
        """Fail the job if any range check has failed so far."""
        if self._may_have_faults:
            (is_sound,) = self._are_zero(self._fault_word)
            self._note_soundness(is_sound)

    def _note_soundness(self, is_sound: bool) -> None:
        if not is_sound:
            raise RangeError("A value left its range.")
        self._may_have_faults = False

    @abstractmethod
    def constant(self, values: np.ndarray) -> Shared: ...

    @abstractmethod
    def _sorter(self) -> Sorter:
        """Return this party's part of sorting."""

    @abstractmethod
    def _open_bits(self, shape: Shape, columns: int, blocks: Iterator[tuple[slice, Circuit, np.ndarray]]) -> object:
        """Open a table of bits under a mask that has seeds of its own, and return this party's part of it."""

    @abstractmethod
    def _with_own_noise(self, values: Shared, deviation: int) -> Shared:
        """Add this party's draw of the noise to its words."""

    @abstractmethod
    def _commit(self, is_saved: bool) -> None:
        """Do this party's part of settling on the answer. It `is_saved` if the attempt has resumed from there."""

    @abstractmethod
    def _execute(self, circuit: Circuit, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        """Do this party's part of one run, and return its words of the outputs."""

    @abstractmethod
    def _are_zero(self, words: np.ndarray) -> list[bool]:
        """Do this party's part of opening which shared words are zero, in three rounds.

        The dealer never learns the answer, and returns True for each.
        """

    @abstractmethod
    def _decision(self, opened: bool) -> bool:
        """Return the bit that the workers opened, once every party can know it."""

    @abstractmethod
    def _keep(self, values: Shared) -> None:
        """Do this party's part of keeping a model."""

    @abstractmethod
    def _release(self, step: int, values: Mapping[str, Shared], final: bool) -> None:
        """Do this party's part of a release."""

    @abstractmethod
    def _as_shared(self, values: Masked) -> Shared:
        """Turn an opened array back into plain shares."""

    @abstractmethod
    def _concatenate(self, arrays: list[np.ndarray], axis: int) -> np.ndarray:
        """Join this party's words."""
