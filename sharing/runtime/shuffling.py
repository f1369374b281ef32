"""Shuffles the rows of a shared table, so that no Q-1 workers know their order.

Each worker has a permutation, which the dealer knows too. The table passes from one worker to the next:

1. All others send the first worker their shares, each plus a fresh mask. It adds them to its own, and permutes the sum.
2. It adds a fresh mask and sends the result to the second worker, who permutes it. And so on, in Q rounds.
3. The last worker now holds the shuffled table plus all the masks, each permuted by the workers who came after it. The
   dealer can work that sum out, and deals it. The workers subtract their shares of it.

With the workers in reverse order, and each permutation inverted, the same steps undo the shuffle.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ..ring import WORD, Shape, Stream
from ..tracing.graph import shared_input
from ..tracing.layouts import BufferLayout
from .buffers import AddShare, RoundBuffer
from .observer import Observer, TurnTaken

BLOCK_WORDS = 1 << 21
"""A wider table is shuffled a few columns at a time."""

Deal = Callable[[BufferLayout, np.ndarray], None]
"""Does one party's part of sharing a buffer of the dealer's. A worker's buffer is filled with its shares."""


class Turn(NamedTuple):
    """A round in which some workers send what they hold to one other. Workers are counted from 0."""

    senders: tuple[int, ...]
    recipient: int


class TurnLink(Protocol):
    """What a shuffle needs of a worker's link."""

    def hand_over(self, turn: Turn, total: memoryview, add: AddShare) -> None:
        """Run one round. A sender sends `total`, and the recipient calls `add` with what each has sent."""
        ...


def turns(workers: int, backwards: bool) -> list[Turn]:
    """Return the rounds of a shuffle, or of its undoing."""
    first, *others = reversed(range(workers)) if backwards else range(workers)
    handovers = zip([first, *others], others, strict=False)
    return [Turn(tuple(others), first), *(Turn((sender,), recipient) for sender, recipient in handovers)]


def inverse(permutation: np.ndarray) -> np.ndarray:
    """Return the permutation that undoes this one."""
    inverted = np.empty_like(permutation)
    inverted[permutation] = np.arange(len(permutation))
    return inverted


def _draw_permutation(masks: Stream, shape: Shape, observer: Observer) -> np.ndarray:
    """Return a uniform permutation of the rows of [lists, rows], counted through all lists, that keeps each list."""
    stream = observer.shuffle_stream(masks.seed())
    draws = stream.words(shape)
    order = draws.argsort()
    if not np.diff(np.take_along_axis(draws, order, -1)).all():
        # Machines may order equal draws differently. A second draw decides, which also keeps the order uniform.
        order = np.lexsort([stream.words(shape), draws])
    lists, rows = shape
    return (order + rows * np.arange(lists)[:, None]).ravel()


def _column_blocks(shape: Shape) -> Iterator[tuple[slice, Shape]]:
    """Yield the columns of each block of a table, and its shape."""
    rows, columns = shape
    width = max(1, BLOCK_WORDS // rows)
    for start in range(0, columns, width):
        yield slice(start, start + width), (rows, min(width, columns - start))


def _layout(shape: Shape) -> BufferLayout:
    return BufferLayout([shared_input(shape)])


def _bytes_of(words: np.ndarray) -> np.ndarray:
    return words.reshape(-1).view(np.uint8)


class WorkerShuffle:
    """One worker's part of a fresh shuffle of [lists, rows]."""

    def __init__(
        self, shape: Shape, index: int, workers: int, masks: Stream, link: TurnLink, deal: Deal, observer: Observer
    ) -> None:
        self._index = index
        self._workers = workers
        self._masks = masks
        self._link = link
        self._deal = deal
        self._observer = observer
        self._permutation = _draw_permutation(masks, shape, observer)

    def apply(self, words: np.ndarray, backwards: bool = False) -> np.ndarray:
        """Return shares of a shuffled table. It has a row for each row of each list."""
        permutation = inverse(self._permutation) if backwards else self._permutation
        shuffled = np.empty(words.shape, WORD)
        for columns, shape in _column_blocks(words.shape):
            held = words[:, columns].copy()
            for turn in turns(self._workers, backwards):
                held = self._take_turn(turn, held, permutation)
            all_masks = np.empty(shape, WORD)
            self._deal(_layout(shape), _bytes_of(all_masks))
            np.subtract(held, all_masks, shuffled[:, columns])
        return shuffled

    def _take_turn(self, turn: Turn, held: np.ndarray, permutation: np.ndarray) -> np.ndarray:
        """Return what this worker holds after a round. A sender is left with nothing."""
        mask = self._masks.words(held.shape) if self._index in turn.senders else None
        if mask is not None:
            held += mask
        buffer = RoundBuffer(_layout(held.shape), _bytes_of(held))
        buffer.open(lambda total, add: self._link.hand_over(turn, total, add))
        if self._observer.is_watching:
            self._observer.see(TurnTaken(turn.senders, turn.recipient, held.copy(), mask, permutation.copy()))
        if self._index == turn.recipient:
            return held.take(permutation, axis=0)
        return held if mask is None else np.zeros(held.shape, WORD)


class DealerShuffle:
    """The dealer's part of a fresh shuffle of [lists, rows]."""

    def __init__(self, shape: Shape, masks: Sequence[Stream], deal: Deal, observer: Observer) -> None:
        """`masks` has each worker's stream."""
        self._rows = math.prod(shape)
        self._masks = masks
        self._deal = deal
        self._permutations = [_draw_permutation(stream, shape, observer) for stream in masks]

    def apply(self, columns: int, backwards: bool = False) -> None:
        """Deal for a table with this many columns."""
        permutations = [inverse(each) for each in self._permutations] if backwards else self._permutations
        for _, shape in _column_blocks((self._rows, columns)):
            all_masks = np.zeros(shape, WORD)
            for senders, recipient in turns(len(self._masks), backwards):
                for sender in senders:
                    all_masks += self._masks[sender].words(shape)
                all_masks = all_masks.take(permutations[recipient], axis=0)
            self._deal(_layout(shape), _bytes_of(all_masks))
