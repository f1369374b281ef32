"""Fixed-point numbers as words modulo 2^64, their additive shares, and the arrays that a party keeps of them.

A real number v is held as the word round(v * 2^scale), in two's complement. A secret word is the sum of Q shares, one
at each worker. Any Q-1 of those are uniform and independent, so all but one can be sent and stored as a short seed.
"""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, cast

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import ArrayLike

from ..schemas.errors import RangeError

PRECISION = 16
"""Fractional bits of every stored number."""

ROOM = 2.0**62
"""Words stay below this in magnitude, because exact truncation needs the two bits above it."""

WORD = np.dtype("<u8")
WORD_BITS = 64
HALF_WORD = np.dtype("<u4")
SEED_BYTES = 32

Shape = tuple[int, ...]

_AxisIndex = int | np.integer | slice | EllipsisType | np.ndarray | Sequence[int] | None
Index = _AxisIndex | tuple[_AxisIndex, ...]
"""What may stand between square brackets. It is always public."""

_ZEROS = memoryview(bytes(1 << 18))

# The first byte of a share says what follows it.
_SEED_TAG = b"s"
_WORDS_TAG = b"w"


def encode(values: ArrayLike, scale: int = PRECISION) -> np.ndarray:
    """Return numbers as words with `scale` fractional bits, or refuse those that do not fit."""
    scaled = np.rint(np.ldexp(np.asarray(values, np.float64), scale))
    if not (np.abs(scaled) < ROOM).all():
        raise RangeError("A number is too large to be held in fixed point.", remedy="Scale it down.")
    return np.asarray(scaled).astype(np.int64).view(WORD)


def decode(words: np.ndarray, scale: int = PRECISION) -> np.ndarray:
    """Return the numbers that words with `scale` fractional bits stand for."""
    return np.ldexp(words.view(np.int64).astype(np.float64), -scale)


def blank(shape: Shape, dtype: np.dtype = WORD) -> np.ndarray:
    """Return read-only zeros that take no memory."""
    return np.ndarray(shape, dtype, _ZEROS, strides=(0,) * len(shape))


class Stream:
    """The AES-256-CTR key stream of a seed. It only moves forward, so no byte is drawn twice."""

    def __init__(self, seed: bytes) -> None:
        self._cipher = Cipher(algorithms.AES256(seed), modes.CTR(bytes(16))).encryptor()

    def fill(self, buffer: np.ndarray) -> None:
        """Overwrite a flat array with the next bytes."""
        target = buffer.view(np.uint8).data
        for start in range(0, len(target), len(_ZEROS)):
            piece = target[start : start + len(_ZEROS)]
            self._cipher.update_into(_ZEROS[: len(piece)], piece)

    def words(self, shape: Shape) -> np.ndarray:
        """Draw the next words."""
        words = np.empty(math.prod(shape), WORD)
        self.fill(words)
        return words.reshape(shape)

    def seed(self) -> bytes:
        """Draw the seed of another stream."""
        return self.words((SEED_BYTES // WORD.itemsize,)).tobytes()


def split(values: np.ndarray, parts: int, long_part: int = 0) -> list[bytes]:
    """Return uniform additive shares of numbers. Share `long_part` is written out in words, and the rest are seeds."""
    return split_words(encode(values), parts, long_part)


def split_words(words: np.ndarray, parts: int, long_part: int = 0) -> list[bytes]:
    """Return uniform additive shares of words, as `split` does of numbers. It overwrites `words`."""
    seeds = [os.urandom(SEED_BYTES) for _ in range(parts - 1)]
    for seed in seeds:
        words -= Stream(seed).words(words.shape)
    shares = [_SEED_TAG + seed for seed in seeds]
    shares.insert(long_part % parts, _WORDS_TAG + words.tobytes())
    return shares


def expand(share: bytes, shape: Shape) -> np.ndarray:
    """Return the words of one share that `split` made."""
    if share[:1] == _SEED_TAG:
        return Stream(share[1:]).words(shape)
    return np.frombuffer(share, WORD, offset=1).reshape(shape)


def _select(words: np.ndarray, index: Index) -> np.ndarray:
    """Return words[index], always as an array."""
    # For whole rows `take` is twice as fast, but it would first copy an array that is not contiguous.
    if isinstance(index, np.ndarray) and index.dtype.kind == "i" and words.flags.c_contiguous:
        return np.asarray(words.take(index, axis=0))
    return np.asarray(words[cast(Any, index)])


@dataclass(eq=False, repr=False)
class Origin:
    """A circuit's result. It lives as long as anything that was cut or joined from it, and checkpoints save it."""

    words: np.ndarray | None
    """None if a resumed job skipped the circuit, and the checkpoint lacks this result."""


@dataclass(frozen=True, repr=False)
class Shared:
    """One party's part of a secret array between circuits. The dealer's words are blank."""

    words: np.ndarray
    bound: float
    """Public: no element is larger than this in magnitude."""
    origins: tuple[Origin, ...] = ()

    @property
    def shape(self) -> Shape:
        return self.words.shape

    def __len__(self) -> int:
        return len(self.words)

    def __getitem__(self, index: Index) -> "Shared":
        return Shared(_select(self.words, index), self.bound, self.origins)

    def reshape(self, *shape: int) -> "Shared":
        return Shared(self.words.reshape(shape), self.bound, self.origins)


@dataclass(frozen=True, repr=False)
class Masked:
    """One party's part of a secret array that the workers have opened under a mask. Circuits need not open it again."""

    public: np.ndarray | None
    """The value plus the mask. The dealer never has it."""
    mask: np.ndarray
    """A worker's share of the mask, or at the dealer the whole."""
    bound: float

    @property
    def shape(self) -> Shape:
        return self.mask.shape

    def __len__(self) -> int:
        return len(self.mask)

    def __getitem__(self, index: Index) -> "Masked":
        return self._rearranged(lambda words: _select(words, index))

    def reshape(self, *shape: int) -> "Masked":
        return self._rearranged(lambda words: words.reshape(shape))

    def _rearranged(self, rearrange: Callable[[np.ndarray], np.ndarray]) -> "Masked":
        public = None if self.public is None else rearrange(self.public)
        return Masked(public, rearrange(self.mask), self.bound)
