"""The memory that all circuits of one party's job run in. One runs at a time, so they can all use the same blocks."""

from collections import Counter, defaultdict

import numpy as np

_SIZE_BITS = 3  # sizes are rounded up to this many leading bits, so that similar arrays share blocks
_MIN_BYTES = 64


class Memory:
    """Blocks of bytes, by their size."""

    def __init__(self) -> None:
        self._blocks: defaultdict[int, list[np.ndarray]] = defaultdict(list)
        self.size_bytes = 0

    def block(self, size_bytes: int, number: int) -> np.ndarray:
        blocks = self._blocks[size_bytes]
        if number == len(blocks):
            blocks.append(np.empty(size_bytes, np.uint8))
            self.size_bytes += size_bytes
        return blocks[number]


class Allocator:
    """Hands one circuit blocks that it does not use yet."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._taken: Counter[int] = Counter()
        self._returned: defaultdict[int, list[np.ndarray]] = defaultdict(list)

    def take(self, size_bytes: int) -> np.ndarray:
        """Return a block of at least this size. What it holds lasts only until another circuit runs."""
        shift = max(size_bytes.bit_length() - _SIZE_BITS, 0)
        size_bytes = max(-(-size_bytes >> shift) << shift, _MIN_BYTES)
        if self._returned[size_bytes]:
            return self._returned[size_bytes].pop()
        self._taken[size_bytes] += 1
        return self._memory.block(size_bytes, self._taken[size_bytes] - 1)

    def give_back(self, block: np.ndarray) -> None:
        self._returned[len(block)].append(block)
