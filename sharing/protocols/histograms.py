"""Sums of the rows' values in each column of a table of bits, for groups of rows that secret columns have split.

All that is as long as the rows is held modulo 2^32, which halves its traffic. With the table opened once as C = B + R,
and a group's values as D = V + S,

    [V B] = [V] C - D [R] + S R

The dealer takes S R off the mask under which the sums are opened next, so nothing is dealt for the product.

A split picks a column by the same equation modulo 2. Each row's bit b is then opened as e = b XOR m, and

    [V b] = D [b] - e [S] - (1 - 2e) [S m]          where [b] = e + (1 - 2e) [m]

is opened under a fresh mask. Those are the values of the rows whose bit is 1. The others' opening is the difference,
and so are their sums. So each new pair of groups costs one opening and one product.
"""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..ring import HALF_WORD, WORD
from ..tracing.bit_tables import TracedBits
from ..tracing.forms import Form, Opening, Term
from ..tracing.graph import Node, apply, call, constant
from ..tracing.range_checks import RangeChecks
from ..tracing.secret import Secret
from ..tracing.shares import Dealt, Linear, open_masked

MAX_SUM_BITS = 29
"""No sum may be larger than 2 to this, in last places. It can then be compared on its own opening."""

_HALF_BITS = 32
_SPLITS_BY_PRODUCT = 4


class _Opened(NamedTuple):
    """Half words under a mask, of which the workers hold shares."""

    public: Node
    mask: Node
    mask_share: Node

    @classmethod
    def of(cls, held: Node, dealers_part: Node | None = None) -> "_Opened":
        """Open what the workers hold, plus any part that the dealer knows, in one round."""
        public, fresh = open_masked(held)
        # Shares of the mask are dealt only if it is not the fresh one, and only if they are used.
        mask = fresh if dealers_part is None else Dealt(fresh.value - dealers_part)
        return cls(public, mask.value, mask.share)

    @property
    def share(self) -> Node:
        return self.public.first_only() - self.mask_share

    def map(self, linear: Linear) -> "_Opened":
        return _Opened(*map(linear, self))


class _Sums(NamedTuple):
    """Half words under a mask that only the dealer has."""

    public: Node
    mask: Node

    @classmethod
    def of(cls, held: Node, dealers_part: Node) -> "_Sums":
        """Open what the workers hold plus what the dealer knows, in one round."""
        return cls(*_Opened.of(held, dealers_part)[:2])

    def as_secret(self, checks: RangeChecks, scale: int, bound: float) -> Secret:
        """Return them as whole words, which takes no round: the opening is moved to the words' upper half."""
        public, mask = (node.astype(WORD) << _HALF_BITS for node in self)
        return Secret(checks, Opening(public, Dealt(mask)).form, scale + _HALF_BITS, bound)


class _Bits(NamedTuple):
    """A bit for each row, as [lanes, rows]: the workers' e XOR the dealer's m."""

    opened: Node
    mask: Dealt

    def times(self, values: _Opened) -> Node:
        """Return shares of values of [lanes, groups, channels, rows] times the bits."""
        shape = values.public.shape
        both_masks = Dealt(call(operator.mul, shape, HALF_WORD, values.mask, self.mask.value[:, None, None]))
        signs = -self.opened | 1
        factors = self.opened.first_only() + signs * self.mask.share
        parts = (values.public, factors, values.mask_share, self.opened, both_masks.share, signs)
        return call(_share_of_product, shape, HALF_WORD, *parts)

    def as_secret(self, checks: RangeChecks) -> Secret:
        opened = self.opened.astype(WORD)
        return Secret(checks, Form(opened, None, (Term(-opened | 1, Dealt(self.mask.value.astype(WORD))),)), 0, 1)


def _share_of_product(*parts: np.ndarray) -> np.ndarray:
    """Return D [b] - e [S] - (1 - 2e) [S m], a line at a time, so that nothing else is as large as the result."""
    public, bits, mask, opened, both_masks, signs = parts
    product = public * bits[:, None, None]
    for line in np.ndindex(product.shape[:-1]):
        product[line] -= mask[line] * opened[line[0]] + both_masks[line] * signs[line[0]]
    return product


def _rest_and_part(whole: Node, part: Node) -> Node:
    """Return the groups after a split, given those before it and their rows whose bit is 1."""
    shape = (part.shape[0], 2 * part.shape[1], *part.shape[2:])
    return call(lambda whole, part: np.concatenate([whole - part, part], 1), shape, HALF_WORD, whole, part)


def _half_words(x: Secret, scale: int) -> Node:
    return x.at_scale(scale).sharing.share.astype(HALF_WORD)


def _on_table(method: str) -> Callable[..., np.ndarray]:
    """Return a function that calls a method of a party's part of the table."""
    return lambda table, *arrays: getattr(table.item().part, method)(*arrays)


class SecretGroups:
    """The `Groups` on shares. Whatever a circuit does not use of them is never computed."""

    def __init__(self, table: TracedBits, values: Secret, scale: int, bound: float) -> None:
        """Put all rows into one group, in one round."""
        if bound * 2.0**scale > 2**MAX_SUM_BITS:
            raise ValueError("these sums do not fit half a word")
        self._table = table
        self._checks = values.checks
        self._scale = scale
        self._bound = bound
        self._values = _Opened.of(_half_words(values, scale)[:, None])
        self._sums = self._sums_of(self._values)
        self._splits: list[_Bits] = []

    def _sums_of(self, values: _Opened) -> _Sums:
        """Return the sums in each column and then the totals, as [lanes, groups, channels, columns + 1]."""
        table = self._table
        shape = (*values.public.shape[:-1], table.columns)
        held = call(_on_table("sums"), shape, HALF_WORD, table.at_workers, values.share, values.public)
        sums = _Sums.of(held, call(_on_table("sums"), shape, HALF_WORD, table.at_dealer, values.mask))

        def with_totals(sums: Node, values: Node) -> Node:
            totals = call(np.add.reduce, shape[:-1], HALF_WORD, values, -1, HALF_WORD)
            return apply(lambda *parts: np.concatenate(parts, -1), sums, totals[..., None])

        return _Sums(with_totals(sums.public, values.public), with_totals(sums.mask, values.mask))

    def histograms(self) -> Secret:
        sums = _Sums(*(_rest_and_part(each[..., -1:], each[..., :-1]) for each in self._sums))
        return sums.as_secret(self._checks, self._scale, self._bound)

    def split(self, choice: Secret) -> None:
        bits = self._picked(choice)
        part = _Opened.of(bits.times(self._values))
        self._values = _Opened(*map(_rest_and_part, self._values, part))
        self._sums = _Sums(*map(_rest_and_part, self._sums, self._sums_of(part)))
        self._splits.append(bits)

    def _picked(self, choice: Secret) -> _Bits:
        """Return the chosen column of the table, in two rounds."""
        if choice.scale:
            raise TypeError("only bits choose a column")
        table = self._table
        # The lowest bits of additive shares are XOR shares.
        share = choice.sharing.share.astype(np.uint8)
        opened, mask = open_masked(share, xor=True)
        packed = (choice.shape[0], math.ceil(table.rows / 8))
        held = call(_on_table("picked"), packed, share.dtype, table.at_workers, share, opened)
        dealers_part = call(_on_table("picked"), packed, share.dtype, table.at_dealer, mask.value)
        public, fresh = open_masked(held, xor=True)

        def unpacked(node: Node) -> Node:
            return apply(np.unpackbits, node, -1, table.rows).astype(HALF_WORD)

        return _Bits(unpacked(public), Dealt(unpacked(fresh.value ^ dealers_part)))

    def spread(self, values: Secret) -> Secret:
        """The early splits pick some candidates by a matrix product, and each of the last few halves those."""
        if values.bound * 2.0**values.scale > 2 ** (MAX_SUM_BITS - 1):
            raise ValueError("these values do not fit half a word")
        *earlier, last = self._splits
        by_product = min(len(earlier), _SPLITS_BY_PRODUCT)
        members = self._members(earlier[:by_product])
        factors = _Opened.of(_half_words(values, values.scale).reshape((values.shape[0], -1, 1 << by_product)))

        def product(left: Node, right: Node) -> Node:
            return call(np.einsum, (*left.shape[:2], self._table.rows), HALF_WORD, "lcg,lgr->lcr", left, right)

        held = product(factors.share, members.public) - product(factors.public, members.mask_share)
        dealers_part = product(factors.mask, members.mask)
        for bits in earlier[by_product:]:
            changes = _Opened.of(held[:, 1::2] - held[:, 0::2], dealers_part[:, 1::2] - dealers_part[:, 0::2])
            held = held[:, 0::2] + bits.times(changes.map(lambda node: node[:, :, None]))[:, :, 0]
            dealers_part = dealers_part[:, 0::2]

        both = _Sums.of(held, dealers_part).as_secret(self._checks, values.scale, values.bound)
        if_clear = both[:, 0].rounded_to(values.scale)
        change = (both[:, 1] - both[:, 0]).rounded_to(values.scale)
        result = if_clear + last.as_secret(self._checks).select(change)
        result.bound = values.bound
        return result

    def _members(self, splits: list[_Bits]) -> _Opened:
        """Return 1 for the rows of each group after some splits, as [lanes, groups, rows]."""
        shape = (self._values.public.shape[0], 1, 1, self._table.rows)
        ones, zeros = (constant(np.full((), each, HALF_WORD)).broadcast_to(shape) for each in (1, 0))
        members = _Opened(ones, zeros, zeros)
        for bits in splits:
            members = _Opened(*map(_rest_and_part, members, _Opened.of(bits.times(members))))
        return members.map(lambda node: node[:, :, 0])
