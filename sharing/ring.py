"""Fixed-point numbers as words modulo 2^64, and uniform words from a seed."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import ArrayLike

from ..schemas.errors import RangeError

PRECISION = 16
"""Fractional bits of every stored number."""

ROOM = 2.0**62
"""Words stay below this in magnitude, because exact truncation needs the two bits above it."""

WORD = np.dtype("<u8")
SEED_BYTES = 32

Shape = tuple[int, ...]

_ZEROS = memoryview(bytes(1 << 18))


def encode(values: ArrayLike, scale: int = PRECISION) -> np.ndarray:
    scaled = np.rint(np.ldexp(np.asarray(values, np.float64), scale))
    if not (np.abs(scaled) < ROOM).all():
        raise RangeError("A number is too large to be held in fixed point. Scale it down.")
    return np.asarray(scaled).astype(np.int64).view(WORD)


def decode(words: np.ndarray, scale: int = PRECISION) -> np.ndarray:
    return np.ldexp(words.view(np.int64).astype(np.float64), -scale)


def blank(shape: Shape, dtype: np.dtype = WORD) -> np.ndarray:
    """Zeros that take no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


class Stream:
    """The AES-256-CTR key stream of a seed. It only moves forward, so no byte is drawn twice."""

    def __init__(self, seed: bytes) -> None:
        self._cipher = Cipher(algorithms.AES256(seed), modes.CTR(bytes(16))).encryptor()

    def fill(self, buffer: np.ndarray) -> None:
        target = buffer.view(np.uint8).data
        for start in range(0, len(target), len(_ZEROS)):
            piece = target[start : start + len(_ZEROS)]
            self._cipher.update_into(_ZEROS[: len(piece)], piece)

    def words(self, shape: Shape) -> np.ndarray:
        words = np.empty(math.prod(shape), WORD)
        self.fill(words)
        return words.reshape(shape)


def split(values: np.ndarray, parts: int, long_part: int = 0) -> list[bytes]:
    """Uniform additive shares of `values`: one is written out in words, and the others are seeds."""
    return split_words(encode(values), parts, long_part)


def split_words(rest: np.ndarray, parts: int, long_part: int = 0) -> list[bytes]:
    """The same for words, which it overwrites."""
    seeds = [os.urandom(SEED_BYTES) for _ in range(parts - 1)]
    for seed in seeds:
        rest -= Stream(seed).words(rest.shape)
    shares = [b"s" + seed for seed in seeds]
    shares.insert(long_part % parts, b"w" + rest.tobytes())
    return shares


def expand(share: bytes, shape: Shape) -> np.ndarray:
    """The words of one result of `split`."""
    if share[:1] == b"s":
        return Stream(share[1:]).words(shape)
    return np.frombuffer(share[1:], WORD).reshape(shape)


def _picked(words: np.ndarray, index: Any) -> np.ndarray:
    # For whole rows `take` is twice as fast, but it would first copy an array that is not contiguous.
    rows = isinstance(index, np.ndarray) and index.dtype.kind == "i" and words.flags.c_contiguous
    return np.asarray(words.take(index, axis=0) if rows else words[index])


@dataclass(eq=False, repr=False)
class Origin:
    """A circuit's result. It lives as long as anything that was cut or joined from it."""

    words: np.ndarray | None
    """None if a resumed job skipped it."""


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

    def __getitem__(self, index: Any) -> "Shared":
        return Shared(_picked(self.words, index), self.bound, self.origins)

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

    def _map(self, rearrange: Callable[[np.ndarray], np.ndarray]) -> "Masked":
        return Masked(None if self.public is None else rearrange(self.public), rearrange(self.mask), self.bound)

    def __getitem__(self, index: Any) -> "Masked":
        return self._map(lambda words: _picked(words, index))

    def reshape(self, *shape: int) -> "Masked":
        return self._map(lambda words: words.reshape(shape))
