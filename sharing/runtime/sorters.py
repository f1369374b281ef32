"""What a worker and the dealer do to sort rows, and to move them to secret places.

Both begin with a fresh shuffle (see `shuffling.py`). After it, what the workers open bare is a uniformly random
permutation, whatever the data:

    to sort    They open comparisons of the shuffled keys (see `protocols/sample_sort.py`). The row's number before
               the shuffle is the last key, so no two rows are tied. Undoing the shuffle on the ranks gives the places.
    to move    They open the shuffled places, and each moves its own shares.

The dealer knows the shuffle, and so must never see those openings. It does the same in every run.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Protocol

import numpy as np

from ..protocols.comparison import Comparands, verdict
from ..protocols.lookups import packed
from ..protocols.sample_sort import plan, sorted_rows
from ..ring import PRECISION, WORD, Shape, Shared, blank
from ..tracing.circuits import Circuit
from ..tracing.graph import shared_input
from ..tracing.shares import narrowest, open_masked, reveal
from .shuffling import DealerShuffle, WorkerShuffle, inverse

BLOCK_COMPARISONS = 1 << 18
_SPARE_BITS = 8  # for a sign, and for the top digit to lie wholly inside the opening

Execute = Callable[[Circuit, list[np.ndarray]], dict[str, np.ndarray]]


class Sorter(Protocol):
    """One party's part of `Engine.sorted_places` and `Engine.move_rows`. Each returns its words of the result."""

    def sorted_places(self, keys: Sequence[Shared]) -> np.ndarray: ...

    def move_rows(self, places: Shared, table: Shared, backwards: bool) -> np.ndarray: ...


@lru_cache(maxsize=32)
def _comparing_circuit(count: int, spans: tuple[int, ...]) -> Circuit:
    """Return the circuit that opens whether the first difference of keys that is not zero is negative.

    `spans` has the largest difference of each key, in words.
    """
    differences = [shared_input((count,)) for _ in spans]
    comparands = []
    for difference, span in zip(differences, spans, strict=True):
        public, mask = open_masked(difference.astype(narrowest(span.bit_length() + _SPARE_BITS)))
        comparands.append(Comparands(public.astype(WORD), mask.value.astype(WORD), 0, span))
    share, flip = packed([verdict(comparands)])
    return Circuit(differences, {"is_before": reveal(share ^ flip.first_only(), xor=True)})


@lru_cache(maxsize=8)
def _revealing_circuit(count: int) -> Circuit:
    places = shared_input((count,))
    return Circuit([places], {"places": reveal(places)})


def _spans(keys: Sequence[Shared]) -> tuple[int, ...]:
    """Return the largest difference of each key, and of the rows' numbers."""
    return (*(math.ceil(math.ldexp(2 * key.bound, PRECISION)) for key in keys), keys[0].shape[-1])


def _as_lists(shape: Shape) -> Shape:
    return math.prod(shape[:-1]), shape[-1]


def _blocks(count: int) -> tuple[int, int]:
    """Return the number and the size of the equal blocks in which a batch of comparisons is made."""
    blocks = math.ceil(count / BLOCK_COMPARISONS)
    return blocks, math.ceil(count / blocks)


class WorkerSorter:
    """The `Sorter` of a worker."""

    def __init__(self, execute: Execute, new_shuffle: Callable[[Shape], WorkerShuffle], is_first: bool) -> None:
        self._execute = execute
        self._new_shuffle = new_shuffle
        self._is_first = is_first

    def sorted_places(self, keys: Sequence[Shared]) -> np.ndarray:
        lists, rows = _as_lists(keys[0].shape)
        row_numbers = np.tile(np.arange(rows), lists)
        shuffle = self._new_shuffle((lists, rows))
        shuffled = shuffle.apply(np.stack([*(key.words.ravel() for key in keys), self._share_of(row_numbers)], 1))

        def is_before(ones: np.ndarray, others: np.ndarray) -> np.ndarray:
            return self._are_negative(shuffled.take(ones, axis=0) - shuffled.take(others, axis=0), _spans(keys))

        ranks = row_numbers[inverse(sorted_rows(lists, rows, is_before))]
        places = shuffle.apply(self._share_of(ranks << PRECISION)[:, None], backwards=True)
        return places.reshape(keys[0].shape)

    def move_rows(self, places: Shared, table: Shared, backwards: bool) -> np.ndarray:
        shape = _as_lists(places.shape)
        column = places.words.reshape(-1, 1)
        words = table.words.reshape(len(column), -1)
        shuffle = self._new_shuffle(shape)
        if backwards:
            opened = self._opened_places(shuffle.apply(column)[:, 0], shape)
            return shuffle.apply(words.take(opened, axis=0), backwards=True).reshape(table.shape)
        shuffled = shuffle.apply(np.concatenate([column, words], 1))
        opened = self._opened_places(shuffled[:, 0], shape)
        return shuffled[inverse(opened), 1:].reshape(table.shape)

    def _share_of(self, public: np.ndarray) -> np.ndarray:
        return public.astype(WORD) if self._is_first else blank(public.shape)

    def _are_negative(self, differences: np.ndarray, spans: tuple[int, ...]) -> np.ndarray:
        """Open the verdict for each row of [comparisons, keys]."""
        count = len(differences)
        blocks, size = _blocks(count)
        circuit = _comparing_circuit(size, spans)
        if blocks * size > count:
            differences = np.pad(differences, [(0, blocks * size - count), (0, 0)])
        verdicts = [self._execute(circuit, [*block.T])["is_before"] for block in np.split(differences, blocks)]
        return np.concatenate(verdicts)[:count].astype(np.intp)

    def _opened_places(self, shares: np.ndarray, shape: Shape) -> np.ndarray:
        """Open shuffled places, and return them counted through all lists."""
        lists, rows = shape
        words = self._execute(_revealing_circuit(len(shares)), [shares])["places"]
        places = (words >> PRECISION).astype(np.intp).reshape(shape)
        if not (np.sort(places) == np.arange(rows)).all():
            raise AssertionError("the places of an order are not a permutation")
        return (places + rows * np.arange(lists)[:, None]).ravel()


class DealerSorter:
    """The `Sorter` of the dealer."""

    def __init__(self, execute: Execute, new_shuffle: Callable[[Shape], DealerShuffle]) -> None:
        self._execute = execute
        self._new_shuffle = new_shuffle

    def sorted_places(self, keys: Sequence[Shared]) -> np.ndarray:
        lists, rows = _as_lists(keys[0].shape)
        spans = _spans(keys)
        shuffle = self._new_shuffle((lists, rows))
        shuffle.apply(len(spans))
        for count in (count for stage in plan(lists, rows) for count in stage.batches):
            blocks, size = _blocks(count)
            for _ in range(blocks):
                self._execute(_comparing_circuit(size, spans), [blank((size,))] * len(spans))
        shuffle.apply(1, backwards=True)
        return blank(keys[0].shape)

    def move_rows(self, places: Shared, table: Shared, backwards: bool) -> np.ndarray:
        columns = table.words.size // places.words.size
        shuffle = self._new_shuffle(_as_lists(places.shape))
        shuffle.apply(1 if backwards else 1 + columns)
        self._execute(_revealing_circuit(places.words.size), [blank((places.words.size,))])
        if backwards:
            shuffle.apply(columns, backwards=True)
        return blank(table.shape)
