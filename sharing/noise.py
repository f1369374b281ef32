"""Draws the discrete Gaussian exactly, from a key stream and with whole numbers alone.

It is algorithm D of Karney, "Sampling exactly from the normal distribution" (2016), for a whole deviation s and a mean
of zero, on many draws at once. A candidate is k s + j, with j uniform below s. With x = j / s, its due weight is

    exp(-(k + x)^2 / 2) = exp(-k / 2) * exp(-k (k - 1) / 2) * exp(-x)^k * exp(-x^2 / 2)

The first factor makes k geometric. Each of the others is a coin that can reject the candidate.
"""

from collections.abc import Callable

import numpy as np

from .ring import WORD, Stream

MAX_DEVIATION = 1 << 40

_CANDIDATES_PER_DRAW = 2.5  # about half are accepted
_MIN_CANDIDATES = 4096  # fewer take no less time

_Coin = Callable[[np.ndarray], np.ndarray]
"""Is given the numbers of some candidates, and tosses a coin for each."""


class DiscreteGaussian:
    """A source of whole numbers n with a probability proportional to exp(-n^2 / (2 deviation^2))."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._unused: dict[int, np.ndarray] = {}
        """Spare draws, by their deviation."""

    def draw(self, deviation: int, count: int) -> np.ndarray:
        """Return the next independent draws."""
        if not 1 <= deviation <= MAX_DEVIATION:
            raise ValueError("the deviation of the noise is out of range")
        draws = self._unused.get(deviation, np.empty(0, np.int64))
        while len(draws) < count:
            candidates = max(_MIN_CANDIDATES, int(_CANDIDATES_PER_DRAW * (count - len(draws))))
            draws = np.concatenate([draws, self._accepted_of(candidates, deviation)])
        self._unused[deviation] = draws[count:]
        return draws[:count]

    def _accepted_of(self, candidates: int, deviation: int) -> np.ndarray:
        alive = np.arange(candidates)
        k = self._geometric(candidates)
        j = self._below(deviation, candidates)
        is_negative = self._half(alive)

        def with_chance_x(chosen: np.ndarray) -> np.ndarray:
            return self._below(deviation, len(chosen)) < j[chosen]

        def with_half_x_squared(chosen: np.ndarray) -> np.ndarray:
            return with_chance_x(chosen) & with_chance_x(chosen) & self._half(chosen)

        alive = alive[~(is_negative & (k == 0) & (j == 0))]  # or zero would count twice
        alive = self._survivors(alive, self._half, k * (k - 1))
        alive = self._survivors(alive, with_chance_x, k)
        alive = alive[self._exp_of_minus(with_half_x_squared, alive)]
        sizes = k[alive] * deviation + j[alive]
        return np.where(is_negative[alive], -sizes, sizes)

    def _geometric(self, count: int) -> np.ndarray:
        """Return numbers k from 0 up, with a probability proportional to exp(-k / 2)."""
        k = np.zeros(count, np.int64)
        going = np.arange(count)
        while len(going):
            going = going[self._exp_of_minus(self._half, going)]
            k[going] += 1
        return k

    def _survivors(self, alive: np.ndarray, coin: _Coin, times: np.ndarray) -> np.ndarray:
        """Return some of the candidates, each with probability exp(-its `times` * the coin's chance)."""
        survives = np.ones(len(times), bool)
        tosses = 0
        going = alive
        while len(going := going[survives[going] & (times[going] > tosses)]):
            survives[going] = self._exp_of_minus(coin, going)
            tosses += 1
        return alive[survives[alive]]

    def _exp_of_minus(self, coin: _Coin, chosen: np.ndarray) -> np.ndarray:
        """Return bits that are set with probability exp(-p), where p is the coin's chance.

        Toss n has the chance p / n. The series of exp(-p) is the probability that the first miss has an odd number.
        """
        is_odd = np.ones(len(chosen), bool)
        going = np.flatnonzero(coin(chosen))
        toss = 1
        while len(going):
            toss += 1
            is_odd[going] = toss % 2
            going = going[self._below(toss, len(going)) == 0]
            going = going[coin(chosen[going])]
        return is_odd

    def _half(self, chosen: np.ndarray) -> np.ndarray:
        """Toss a fair coin for each candidate."""
        words = self._stream.words((len(chosen) // 64 + 1,))
        return np.unpackbits(words.view(np.uint8), count=len(chosen)).view(bool)

    def _below(self, limit: int, count: int) -> np.ndarray:
        """Return uniform whole numbers below a limit. A word in the last, incomplete run of residues is drawn again."""
        highest = WORD.type(2**64 - 2**64 % limit - 1)
        words = self._stream.words((count,))
        while (is_high := words > highest).any():
            words[is_high] = self._stream.words((int(is_high.sum()),))
        return (words % WORD.type(limit)).astype(np.int64)
