"""A weighted sum of shared vectors, of which only the high bits can be opened.

The exact sum would give a summand away: reduced modulo the others' common weight, it leaves that one alone.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from ..ring import WORD, Stream

VALUE_BITS = WEIGHT_BITS = 24
VALUE_LIMIT = 128.0
"""With weights that add up to under 256, a sum of such values fits the ring."""

_HIGH, _LOW = np.dtype("<u4"), np.dtype("u1")


def refreshed(words: np.ndarray, seeds: tuple[bytes, bytes]) -> np.ndarray:
    """Adds a share of zero, in place. Each worker has one seed in common with the next, and one with the last."""
    words += Stream(seeds[0]).words(words.shape)
    words -= Stream(seeds[1]).words(words.shape)
    return words


def weighted_part(shares: Iterable[np.ndarray], weights: Sequence[int], size: int, seeds: tuple[bytes, bytes]) -> bytes:
    """One worker's part: the high 40 bits of each word."""
    total, product = refreshed(np.zeros(size, WORD), seeds), np.empty(size, WORD)
    for share, weight in zip(shares, weights, strict=True):
        total += np.multiply(share, WORD.type(weight), product)
    return total.view(_HIGH)[1::2].tobytes() + total.view(_LOW)[3::8].tobytes()


def open_sum(parts: Sequence[bytes]) -> np.ndarray:
    size = len(parts[0]) // 5
    high, low = np.zeros(size, _HIGH), np.zeros(size, np.uint16)
    for part in parts:
        high += np.frombuffer(part, _HIGH, size)
        low += np.frombuffer(part, _LOW, size, 4 * size)
    high += low >> 8
    total = high.view("<i4") * 256.0
    total += low & 255
    # Each part was rounded down, by half a unit on average.
    total += len(parts) / 2
    total *= 2.0**-VALUE_BITS
    return total
