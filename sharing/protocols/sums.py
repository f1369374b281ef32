"""The weighted sum of the gateways' shared updates, of which only the high bits can be opened.

Values and weights each have 24 fractional bits, and the weights are public. So each worker can weigh and add its shares
by itself, and the coordinator adds the workers' parts. Two things keep that from showing a single update:

- Each worker adds a share of zero, so that its part is uniform and fits only the other parts of this very sum.
- Each worker drops the low 24 bits of its part. The exact sum would give a summand away: reduced modulo the others'
  common weight, it leaves that one alone.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ..ring import WORD, Stream

VALUE_BITS = 24
WEIGHT_BITS = 24
VALUE_LIMIT = 128.0
"""With weights that add up to under 256, a sum of such values fits the ring."""

_BLOCK_WORDS = 1 << 15

# A part holds the top 32 bits of every word, and then the next 8 bits of every word.
_HIGH = np.dtype("<u4")
_LOW = np.dtype("u1")


def _blocks(words: np.ndarray) -> Iterator[np.ndarray]:
    """Yield consecutive views of an array, so that what is computed from each stays in the processor's cache."""
    for start in range(0, len(words), _BLOCK_WORDS):
        yield words[start : start + _BLOCK_WORDS]


def refreshed(words: np.ndarray, seeds: tuple[bytes, bytes]) -> np.ndarray:
    """Add a share of zero to words, in place. The worker has one seed in common with each neighbour in a circle."""
    with_next, with_previous = map(Stream, seeds)
    for block in _blocks(words):
        block += with_next.words(block.shape)
        block -= with_previous.words(block.shape)
    return words


def weighted_part(shares: Iterable[np.ndarray], weights: Sequence[int], size: int, seeds: tuple[bytes, bytes]) -> bytes:
    """Return one worker's part of the sum: the high 40 bits of each word."""
    total = refreshed(np.zeros(size, WORD), seeds)
    product = np.empty(_BLOCK_WORDS, WORD)
    for share, weight in zip(shares, weights, strict=True):
        for block, of_share in zip(_blocks(total), _blocks(share), strict=True):
            block += np.multiply(of_share, WORD.type(weight), product[: len(block)])
    return b"".join((total.view(_HIGH)[1::2].copy().data, total.view(_LOW)[3::8].copy().data))


def open_sum(parts: Sequence[bytes]) -> np.ndarray:
    """Add up all workers' parts, and return the weighted sum as numbers."""
    size = len(parts[0]) // (_HIGH.itemsize + _LOW.itemsize)
    high = np.zeros(size, _HIGH)
    low = np.zeros(size, np.uint16)  # with room for the carries
    for part in parts:
        high += np.frombuffer(part, _HIGH, size)
        low += np.frombuffer(part, _LOW, size, offset=_HIGH.itemsize * size)
    high += low >> 8
    total = high.view("<i4") * 256.0
    total += low & 255
    # Each part was rounded down, by half a unit on average.
    total += len(parts) / 2
    total *= 2.0**-VALUE_BITS
    return total
