"""Ranks and minima, from comparisons (see `comparison.py`).

To rank n values, each is opened once. The difference of two openings is an opening of the difference, so all pairs are
compared in the same rounds, and a rank is a sum of verdicts.

The minimum of a small array is found from all pairs too. In a large one, a knockout halves the candidates until that
is cheap. It takes one comparison for each candidate that drops out.
"""

import math
from functools import reduce
from operator import mul

import numpy as np

from ..ring import WORD, encode
from ..tracing.forms import Form
from ..tracing.graph import call, constant
from ..tracing.secret import Secret, concatenate
from ..tracing.shares import ROUND_BYTES, Sharing
from .comparison import EXACT, Comparands, is_below, negative
from .lookups import lookup

_MAX_MULTIPLIED = 4  # a product of n bits costs the dealer 2^n words
_COMPARISON_BYTES = 128  # with its openings, which weigh more than dealt bytes
_KNOCKOUT_ROUNDS = 4


def ranks(x: Secret, tolerance: float = EXACT) -> Secret:
    """Return each element's place, from 0, in ascending order of the last axis. Ties go to the lower index.

    All pairs are compared on the same openings, so rounding cannot make the order circular.
    """
    count = x.shape[-1]
    earlier, later = np.triu_indices(count, 1)

    def places_moved(overtakes: np.ndarray) -> np.ndarray:
        # An element moves back for each later one that overtakes it, and forward for each that it overtakes.
        square = np.zeros((*overtakes.shape[:-1], count, count), WORD)
        square[..., earlier, later] = overtakes
        return np.einsum("...ij->...i", square) - np.einsum("...ij->...j", square)

    moves = call(places_moved, x.shape, WORD, _overtakes(x, tolerance).sharing.share)
    places = Secret(x.checks, Sharing(moves), scale=0, bound=count) + np.arange(count)
    places.bound = count
    return places


def smallest(x: Secret, tolerance: float = EXACT) -> Secret:
    """Return 1 at the first minimum of the last axis, and 0 elsewhere."""
    count = x.shape[-1]
    # Halving the candidates spares three quarters of the pairs, and adds a comparison for every two.
    spared = 3 * count * (count - 2) / 8 - count / 2
    if spared * math.prod(x.shape[:-1]) * _COMPARISON_BYTES > _KNOCKOUT_ROUNDS * ROUND_BYTES:
        return _smallest_by_knockout(x, tolerance)
    if 1 < count <= _MAX_MULTIPLIED:
        return _smallest_of_few(x, tolerance)
    return lookup(np.arange(count) == 0, ranks(x, tolerance))


def _smallest_by_knockout(x: Secret, tolerance: float) -> Secret:
    """Let neighbours play, and find the minimum among the winners. Of an odd number, the last goes through."""
    *rows, count = x.shape
    pairs = count // 2
    earlier = x[..., 0 : 2 * pairs : 2]
    gap = x[..., 1::2] - earlier
    later_wins = negative(gap, tolerance)
    winners = earlier + later_wins.select(gap)
    winners.bound = x.bound
    if count % 2:
        winners = concatenate([winners, x[..., -1:]], -1)

    in_pair = smallest(winners, tolerance)
    is_later = in_pair[..., :pairs] * later_wins
    both = concatenate([(in_pair[..., :pairs] - is_later)[..., None], is_later[..., None]], -1)
    is_smallest = both.reshape(*rows, 2 * pairs)
    if count % 2:
        is_smallest = concatenate([is_smallest, in_pair[..., -1:]], -1)
    is_smallest.bound = 1
    return is_smallest


def _smallest_of_few(x: Secret, tolerance: float) -> Secret:
    """Multiply each element's verdicts against all the others, which takes no further round."""
    count = x.shape[-1]
    places = np.arange(count)
    overtakes = _overtakes(x, tolerance)
    pair_numbers = np.zeros((count, count), int)
    pair_numbers[np.triu_indices(count, 1)] = range(overtakes.shape[-1])
    pair_numbers = pair_numbers + pair_numbers.T

    def beats(rivals: np.ndarray) -> Form:
        # The later of a pair wins with the verdict, and the earlier with 1 minus the verdict.
        verdicts = overtakes.map(lambda node: node[..., pair_numbers[places, rivals]])
        is_earlier = places < rivals
        signed = verdicts.times(constant(encode(1 - 2 * is_earlier, 0)))
        return signed.plus(constant(encode(is_earlier, 0)))

    beats_all = reduce(mul, (beats((places + gap) % count) for gap in range(1, count)))
    return Secret(x.checks, beats_all.sharing, scale=0, bound=1)


def _overtakes(x: Secret, tolerance: float) -> Form:
    """Return, for each pair of the last axis, whether the later is below the earlier."""
    public, mask, dropped_bits, max_difference = Comparands.of(x, tolerance)
    earlier, later = np.triu_indices(x.shape[-1], 1)
    # Each element is rounded once, before the differences are taken.
    public, mask = ((words >> dropped_bits << dropped_bits).broadcast_to(x.shape) for words in (public, mask))
    public_gaps = public[..., later] - public[..., earlier]
    mask_gaps = mask[..., later] - mask[..., earlier]
    return is_below(Comparands(public_gaps, mask_gaps, dropped_bits, 2 * max_difference))
